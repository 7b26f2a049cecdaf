"""The usual uses of a Cholesky factor keep their values, and get derivatives of their own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.rewrite.cholesky_rules import CHOLESKY_RULES
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.phases import run_phase, stabilize_phase
from symcomp.tensor import linalg as la
from symcomp.tensor.variable import Variable
from symcomp.transforms.batching import vectorize

rng = np.random.default_rng(0)


def positive(*shape):
    a = rng.normal(size=shape)
    return a @ a.mT + shape[-1] * np.eye(shape[-1])


def whitened(a, b, **options):
    return la.solve_triangular(la.cholesky(a), b, lower=True, **options)


def log_roots(a, offset=0, **options):
    return st.log(st.diagonal(la.cholesky(a, **options), offset, -2, -1))


A, STACK, B = positive(5, 5), positive(2, 3, 5, 5), rng.normal(size=(5, 5))
# Whether a rule must fire, the expression, and its arguments.
CASES = [
    (True, lambda a: log_roots(a).sum(), A),
    (True, lambda a: log_roots(a).sum(), positive(1, 1)),
    (True, lambda a: log_roots(a, upper=True).sum(-1), STACK),
    (True, lambda a: st.log(st.diagonal(la.cholesky(a), 0, 2, 3).T).sum((0, 1)), STACK),
    (False, lambda a: log_roots(a).sum(0), STACK),
    (False, lambda a: log_roots(a, -1).sum(), A + 100),
    (True, lambda a, b: (whitened(a, b) ** 2).sum(), A, B[0]),
    (True, lambda a, b: st.square(whitened(a, b)).sum(-2), STACK, B),
    (True, lambda a, b: (whitened(a, b, b_ndim=1) ** 2).sum(-1), A, B),
    (True, lambda a, b: whitened(a, b) @ whitened(a, b), A, B[0]),
    (False, lambda a, b: (whitened(a, b) ** 2).sum(1), A, B),
    (False, lambda a, b: whitened(a, b).T @ whitened(a, b), A, B),
    (True, lambda a, b: la.cho_solve((la.cholesky(a), True), b), A, B[0]),
    (True, lambda a, b: la.cho_solve((la.cholesky(a, upper=True), False), b), A, B),
    (False, lambda a, b: la.solve_triangular(la.cholesky(a).T, whitened(a, b).T), A, B),
]


@pytest.mark.parametrize("case", CASES)
def test_rules_keep_values_and_derivatives(case, check_derivatives):
    fires, build, *arrays = case
    inputs = [st.tensor(shape=[None] * a.ndim) for a in arrays]
    result, record = build(*inputs), []
    [named] = run_phase(stabilize_phase(), lift_checks([result._node]).values, record)
    assert any(firing.rule in CHOLESKY_RULES for firing in record) == fires
    written = sc.function(inputs, result, target="numpy", stabilize=False)
    assert_allclose(sc.function(inputs, result, target="numpy")(*arrays), written(*arrays))
    check_derivatives(build, *arrays)
    for k, array in enumerate(arrays):
        lanes = np.stack([array, array + 0.1])
        [batched] = vectorize([named], {inputs[k]._node: st.constant(lanes)._node}, 2)
        expected = [written(*arrays[:k], lane, *arrays[k + 1 :]) for lane in lanes]
        assert_allclose(Variable(batched).eval(dict(zip(inputs, arrays))), expected)


@pytest.mark.parametrize("size", [None, 5])
def test_the_gradient_of_a_normal_density(target, size):
    a, y = st.matrix(shape=(size, size)), st.vector()
    cost = 0.5 * (whitened(a, y) ** 2).sum() + log_roots(a).sum()
    found = sc.function([a, y], sc.grad(cost, a), target=target)(A, B[0])
    weights = np.linalg.solve(A, B[0])
    symmetric = np.linalg.inv(A) - np.outer(weights, weights)
    assert_allclose(found, np.tril(symmetric) - np.diag(np.diag(symmetric)) / 2, atol=1e-14)
