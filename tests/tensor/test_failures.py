"""``on_error="nan"``: NaN for just the matrices that fail, in values and in derivatives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.traverse import toposort
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.phases import phases, run_phases
from symcomp.tensor import linalg as la

GOOD = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, 0.2], [0.5, 0.2, 2.0]])
SINGULAR, NOT_FINITE = np.diag([1.0, 0.0, 2.0]), np.diag([1.0, np.nan, 2.0])
B = np.array([1.0, 0.0, -2.0])
SOLVES = {
    "cholesky": lambda a, b, **k: la.cholesky(a, **k),
    "upper": lambda a, b, **k: la.cholesky(a, upper=True, **k),
    "solve": lambda a, b, **k: la.solve(a, b, b_ndim=1, **k),
    "sym": lambda a, b, **k: la.solve(a, b, assume_a="sym", transposed=True, b_ndim=1, **k),
    "pos": lambda a, b, **k: la.solve(a, b, assume_a="pos", b_ndim=1, **k),
    "triangular": lambda a, b, **k: la.solve(a, b, assume_a="lower triangular", b_ndim=1, **k),
    "cho_solve": lambda a, b, **k: la.cho_solve((a, False), b, b_ndim=1, **k),
    "inv": lambda a, b, **k: la.inv(a, **k),
    "product": lambda a, b, **k: la.inv(a, **k) @ b[..., None],
    "power": lambda a, b, **k: la.matrix_power(a, -2, **k),
}
SPECTRAL = {
    "eigh": lambda a, b, **k: la.eigh(a, **k)[1] ** 2,
    "eigvalsh": lambda a, b, **k: la.eigvalsh(a, **k),
    "svd": lambda a, b, **k: la.svd(a, **k)[0] ** 2,
    "svdvals": lambda a, b, **k: la.svdvals(a, **k),
    "pinv": lambda a, b, **k: la.pinv(a, **k),
    "qr": lambda a, b, **k: la.qr(a, **k)[0] ** 2,
}


def with_slopes(y, a, b):
    return [y, *sc.grad(st.sin(y).sum(), [a, b], disconnected_inputs="ignore")]


def compare(names, size, target):
    a, b = st.tensor("a", shape=(None, size, size)), st.matrix("b", shape=(None, size))
    bad = SINGULAR if names[0] in SOLVES else NOT_FINITE
    builds = [(SOLVES | SPECTRAL)[name] for name in names]
    lenient = [with_slopes(build(a, b, on_error="nan"), a, b) for build in builds]
    strict = [with_slopes(build(a, b), a, b) for build in builds]
    found = sc.function([a, b], lenient, target=target)([GOOD, bad, 2 * GOOD], [B] * 3)
    expected = sc.function([a, b], strict, target="numpy")([GOOD, 2 * GOOD], [B] * 2)
    for name, own, right in zip(names, found, expected):
        y, by_a, by_b = own = [x.get() if hasattr(x, "get") else x for x in own]
        assert np.isnan(y[1]).all(), name
        assert np.isnan(by_a[1][right[1][0] != 0]).all(), name
        assert np.isnan(by_b[1][right[2][0] != 0]).all(), name
        for x, z in zip(own, right):
            assert_allclose(x[::2], z, 1e-9, 1e-12, equal_nan=False, err_msg=name)


@pytest.mark.parametrize("names", [SOLVES, SPECTRAL])
def test_only_the_failed_matrices_are_nan(names):
    compare(list(names), None, "numpy")


@pytest.mark.parametrize("size", [None, 3], ids=["library", "inlined"])
def test_nan_on_each_target(size, target):
    compare(["cholesky", "solve"], size, target)


def log_density(a, b, **options):
    factor = la.cholesky(a, **options)
    z = la.solve_triangular(factor, b, lower=True, b_ndim=1)
    return -0.5 * (z**2).sum(-1) - st.log(la.diagonal(factor)).sum(-1)


@pytest.mark.parametrize("name", [*SOLVES, "eigvalsh", "svdvals", "density"])
def test_a_failed_matrix_that_is_not_selected_adds_nothing(name):
    build = (SOLVES | SPECTRAL).get(name, log_density)
    a, b = st.tensor3("a"), st.matrix("b")
    y = build(a, b, on_error="nan")
    slopes = sc.grad(st.where(st.isnan(y), 0, y).sum(), [a, b], disconnected_inputs="ignore")
    bad = NOT_FINITE if name in SPECTRAL else SINGULAR
    for slope in sc.function([a, b], slopes, target="numpy")([GOOD, bad], [B, B]):
        assert np.isfinite(slope).all() and not slope[1].any()


def test_nan_within_loops_and_lanes():
    shifts = st.vector("shifts")

    def case(shift):
        return log_density(GOOD + shift * np.eye(3), B, on_error="nan")

    ways = (
        sc.loop(lambda _, shift: (None, case(shift)), None, shifts)[1],
        sc.vectorize(case)(shifts),
    )
    f = sc.function([shifts], [[y, sc.grad(y.sum(), shifts)] for y in ways], target="numpy")
    assert (np.isnan(f([0.0, -3.0, 1.0])) == [False, True, False]).all()


def test_nan_costs_no_further_factorization_or_solve():
    a, b = st.matrix("a"), st.vector("b")

    def routines(**options):
        cost = log_density(a, b, **options) + la.solve(a, b, **options).sum()
        program = lift_checks([cost._node, sc.grad(cost, a)._node])
        program = run_phases(program, phases(stabilize=True, fastmath=False))
        labels = (x.op.label for x in toposort(program.roots))
        return sorted(x for x in labels if x in ("cholesky", "lu", "triangular_solve"))

    assert routines(on_error="nan") == routines()


def test_a_wrong_option_and_wrong_sizes_still_raise():
    a = st.matrix("a")
    with pytest.raises(ValueError, match="on_error must be 'raise' or 'nan', not 'ignore'"):
        la.cholesky(a, on_error="ignore")
    with pytest.raises(np.linalg.LinAlgError, match="square"):
        la.inv(a, on_error="nan").eval({a: np.ones((2, 3))})
