"""Work on constant data is done once, by code that does not depend on the data."""

import re
import runpy

import numba
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.constant_work import constant_work

DATA = np.arange(100.0) % 9


def likelihood(counts, target="cpu"):
    b, y = st.scalar("b"), st.constant(counts)
    return sc.function([b], (y * b - st.gammaln(y + 1)).sum() + b * y.mean(), target=target)


def expected(y, b):
    return (y * b - scipy.special.gammaln(y + 1)).sum() + b * y.mean()


def kept(inputs, y):
    program = sc.function(inputs, y, target="numpy")._specification.program
    return [node.shape for node in constant_work(program)]


def test_other_data_use_the_same_code(target, monkeypatch):
    f = likelihood(DATA, target)
    assert_allclose(f(0.3), expected(DATA, 0.3))
    if target != "numpy":
        assert "gammaln(" not in "".join(line.split("#")[0] for line in f.source.splitlines())
        monkeypatch.setattr(type(f._executor), "build", lambda *_: pytest.fail("compiled again"))
    assert_allclose(likelihood(DATA[::-1] * 2, target)(0.3), expected(DATA * 2, 0.3))


def test_the_results_reach_exports_and_callers_in_numba(tmp_path):
    f = likelihood(DATA)
    f.export(tmp_path / "model.py")
    exported = runpy.run_path(str(tmp_path / "model.py"))["function"]
    found = exported(0.3), numba.njit(lambda g, b: g(b))(f, 0.3)
    assert_allclose(found, expected(DATA, 0.3))


def test_formulas_are_stabilized_before_they_are_parted():
    b, y = st.scalar("b"), st.constant(DATA * 200)
    f = sc.function([b], [st.log(st.exp(y) + st.exp(b)), b * st.log(1 + st.exp(y))])
    assert_allclose(f(1), np.logaddexp(DATA * 200, [[1], [0]]))
    assert "softplus" in f.explain()


def test_a_constant_matrix_is_factored_once():
    b, matrix = st.vector("b"), np.eye(10) + 0.1
    general, positive = st.linalg.solve(matrix, b), st.linalg.solve(matrix, b, assume_a="pos")
    white = st.linalg.solve_triangular(st.linalg.cholesky(matrix), b, lower=True)
    f = sc.function([b], [general, positive, sc.grad(general @ b + white @ white, b) / 4])
    assert_allclose(f(DATA[:10]), [np.linalg.solve(matrix, DATA[:10])] * 3, atol=1e-14)
    assert not re.search(r"(?m)^ +(lu|cholesky)\(", f.source)


def test_what_is_kept():
    b, y, long = st.scalar("b"), st.constant(DATA), st.constant(np.arange(2000.0))
    assert kept([b], b * ((y - y.mean()) / y.std())[::-1]) == [(100,)]
    assert kept([b], b * st.sort(y)) == [(100,)]
    assert kept([b], b * (y + 1) + st.exp(y[0])) == []
    assert kept([b], b * st.exp(long[:, None] - long)) == []
    assert kept([b], b * st.exp(long[:, None] - long).sum(0)) == [(2000,)]


def test_errors_wait_for_the_call_that_reaches_them():
    b, a = st.scalar("b"), st.constant(-np.eye(9))
    f = sc.function([b], sc.ifelse(b > 0, b * st.linalg.cholesky(a).sum(), b))
    assert f(-1) == -1
    with pytest.raises(np.linalg.LinAlgError):
        f(1)


def test_work_waits_for_a_check_on_its_sizes():
    b, counts = st.scalar("b"), st.constant(np.arange(100) - 1)
    lengths = st.repeat(st.constant(DATA), counts).sum()
    assert kept([b], b * lengths + st.exp(st.constant(DATA))) == []
