"""Quantiles, distinct values and covariances against NumPy."""

import numpy as np

import symcomp as sc
import symcomp.tensor as st
from tests.tensor.against_numpy import lines, table_tests

SMOOTH = lines("""
    xp.median(w); xp.median(A); xp.median(T, (0, 2), keepdims=True); xp.quantile(A, s, 0)
    xp.quantile(T, [0, 0.3, 1], 1, keepdims=True); xp.percentile(w, [[10], [75]]); xp.unique(A)
    xp.cov(A); xp.cov(B, rowvar=False, bias=True); xp.cov(v, rising); xp.cov(w)
    xp.cov(A, v, ddof=2)
""")
OTHERS = lines("""
    xp.median(odd); xp.median(odd[2:]); xp.median(I8, 1); xp.median(F32, 0); xp.median(one)
    xp.quantile(F32, 0.25); xp.quantile(U8, [0.5]); xp.median(A, ()); xp.median(E, 1)
    xp.unique(i, True, True, True); xp.unique(xp.append(odd, odd), return_counts=True)
    xp.unique(M, return_inverse=True); xp.unique(none, True, True, True); xp.cov(I8)
""")
ERRORS = lines("""
    xp.quantile(u, 1.5); xp.quantile(u, -s); xp.quantile(none, 0.5); xp.median(A, 2); xp.cov(T)
    xp.cov(u, v)
""")
TestTable = table_tests(SMOOTH, OTHERS, ERRORS, compile_every=6)


def test_quantiles_of_ties_extremes_and_nothing(target):
    x, q, largest = st.vector("x"), st.vector("q"), np.finfo("float64").max
    quantiles = sc.function([x, q], st.quantile(x, q), target=target)
    assert (quantiles([0.9] * 4, np.linspace(0, 1, 101)) == 0.9).all()
    assert quantiles([1, 2, np.inf], [0, 0.5, 0.75, 1]).tolist() == [1, 2, np.inf, np.inf]
    assert quantiles([-largest, largest], [0, 0.5]).tolist() == [-largest, 0]
    median = sc.function([x], st.median(x), target=target)
    assert np.isnan(median([])) and median([largest] * 2) == largest


def test_the_slope_of_a_quantile_by_its_fraction_at_an_element():
    q = st.vector("q")
    slope = sc.grad(st.quantile([0.0, 2.0, 4.0], q).sum(), q)
    assert slope.eval({q: [0, 0.5, 1]}).tolist() == [4, 4, 4]


def test_a_float32_covariance_far_from_zero():
    values = np.float32([2**24, 2**24 + 2])
    assert st.cov(values).eval() == 2


def test_interp_through_one_point():
    x, xp, fp = st.vector("x"), st.vector("xp"), st.vector("fp")
    y, points = st.interp(x, xp, fp, left=-1, right=9), [np.nan, 0, 1, 2]
    f = sc.function([x, xp, fp], [y, *sc.grad(y.sum(), [x, xp, fp])], target="numpy")
    assert [z.tolist() for z in f(points, [1], [5])] == [[5, -1, 5, 9], [0, 0, 0, 0], [0], [2]]
