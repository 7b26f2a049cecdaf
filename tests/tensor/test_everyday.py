"""NumPy's conveniences, which are written in the language itself, against NumPy."""

import pickle

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor.quantiles import _PLACES
from tests.tensor.against_numpy import (
    ARRAYS,
    check_batching,
    check_derivatives,
    check_error,
    check_values,
    lines,
)

GAPS = "xp.where(M, A, np.nan)"  # one row and one column have nothing but NaN
SMOOTH = lines(f"""
    xp.array([[s, 1], v[:2]]); xp.geomspace(s, u**2, 4, axis=1); xp.logspace(u, s, 3, axis=-1)
    xp.block([[A, u[:, None]], [v, s]]); xp.rot90(T, 3, (2, 0)); xp.diagflat(row, -1)
    xp.matvec(T, v); xp.vecmat(row, U); xp.select([M, A > 0], [A**2, v], s); xp.delete(A, i, 1)
    xp.nansum({GAPS}, 0); xp.nanprod({GAPS}, 1); xp.nancumprod({GAPS}); xp.nanmax({GAPS})
    xp.nanmean({GAPS}); xp.nanvar({GAPS}, ddof=1); xp.nanstd({GAPS}[::2], 1); xp.nanmedian({GAPS})
    xp.nanquantile({GAPS}[::2], s, 1); xp.std(A, 0, mean=row); xp.quantile(w, s, method="hazen")
    xp.polyval(u, A); xp.polyval([s, 0, 2], v); xp.polysub(u, w); xp.polyder(w, 2)
    xp.polyint(u, 2, s); xp.vander(v - v[0]); xp.trapezoid(T, u, axis=1); xp.trapezoid(A, dx=s)
    xp.gradient(A, s); xp.gradient(A, rising, axis=1, edge_order=2); xp.corrcoef(A, v)
    xp.cov(A, fweights=counts, aweights=v**2); xp.histogram(w, 3, density=True, weights=w**2)
    xp.linalg.svd(S, compute_uv=False, hermitian=True); xp.unwrap(9 * A, axis=0)
    xp.polyfit(w, w**3, 2, w=w + 9, cov=True); xp.polyfit(v, B, 1, cov="unscaled")
""")
OTHERS = lines(f"""
    xp.array(1, ndmin=2) * F32; xp.array([F32[0, 0], 0.1]); xp.asarray(A, "int8"); xp.copy(M)
    xp.array([F32[0, 0], 0.1], "float32"); xp.array([]); xp.isposinf(odd); xp.isneginf(odd)
    xp.isposinf(I8); xp.bitwise_left_shift(U8, 1); xp.bitwise_right_shift(I8, n)
    xp.geomspace(-1, -n, n, False); xp.geomspace(F32[0, 0], F32[0, 0], 1); xp.geomspace(1, s, 0)
    xp.array_equal(odd, odd); xp.array_equal(odd, odd, True); xp.array_equal(A, A.reshape(4, 3))
    xp.array_equal(v, row); xp.array_equal(v, v[:3]); xp.array_equal(s, s); xp.array_equal(E, E)
    xp.block([[[n]], [[F32[0, 0]]]]); xp.block([T, T]); xp.hsplit(A, 2); xp.hsplit(w, [n])
    xp.vsplit(A, [1]); xp.dsplit(T, 2); xp.fliplr(T); xp.flipud(v); xp.rot90(A); xp.rot90(A, -2)
    xp.select([m], [1]); xp.select([M], [F32], np.nan); xp.compress(m, A, 1); xp.extract(M, I8)
    xp.delete(A, n); xp.delete(w, at[::2]); xp.delete(A, m, 0); xp.delete(u, [])
    xp.delete(w, (1, n)); xp.argwhere(M)
    xp.argwhere(s); xp.argwhere(E); xp.indices((2, n)); xp.indices((n, 0), "int8", True)
    A[xp.ix_(m, i)]; xp.ix_([], i); xp.diag_indices(n, 3); xp.diag_indices_from(S)
    xp.tril_indices(n); xp.triu_indices(n, k, 5); xp.tril_indices_from(A, 1)
    xp.triu_indices_from(E); xp.unravel_index(counts, (2, n)); xp.unravel_index(n, (n, 2), "F")
    xp.ravel_multi_index((i, j), (n, 2), ("wrap", "clip"), "F"); xp.unravel_index(nowhere, n)
    xp.ravel_multi_index((counts, 99), (4, 100)); xp.lexsort((v, i)); xp.lexsort(M)
    xp.lexsort(T > 0, 0); xp.digitize(odd, rising); xp.digitize(rising, rising[::-1], True)
    xp.digitize(v, none); xp.nancumsum(odd); xp.nansum(I8); xp.nanmin({GAPS}, 1, keepdims=True)
    xp.nanmax({GAPS}, 0, initial=0); xp.nanargmax(odd); xp.nanargmin({GAPS}[::2], 1)
    xp.nanmean({GAPS}, 1, where=v > 0); xp.nanvar({GAPS}, 1, ddof=2); xp.nanstd(F32, 0)
    xp.nanmean(none); xp.nanmedian({GAPS}, 0); xp.nanmedian(E, 0); xp.nanmedian(I8)
    xp.nanpercentile({GAPS}, [0, 40, 100], 0, keepdims=True); xp.nanquantile(none, 0.5)
    xp.nanquantile({GAPS}, s, 1, method="lower"); xp.percentile(I8, 30, 1, method="nearest")
    xp.var(F32, mean=s); xp.polyval(i, I8); xp.polyval(none, v); xp.polyval(A, v); xp.polyadd(i, s)
    xp.polyval(F32[0], 2.0); xp.polyder(i, 5); xp.polyint(i, 2, [1, 2]); xp.polyint(none)
    xp.vander(counts, 6, True); xp.vander(F32[0], zero); xp.trapezoid(I8); xp.trapezoid(none)
    xp.trapezoid(F32, A, axis=0); xp.gradient(U8, axis=1); xp.gradient(F32, u, 2); xp.gradient(odd)
    xp.gradient(odd, np.arange(7)); xp.gradient(u, s, edge_order=2)
    xp.gradient(v, n * np.array([0, 1, 3, 7]))
    xp.bartlett(n); xp.hanning(6); xp.hamming(1); xp.blackman(n + 2); xp.hanning(k)
    xp.histogram(i, n); xp.histogram(odd, rising); xp.histogram(odd, 4, (-1, 3)); xp.histogram(none)
    xp.histogram(F32, 2, weights=I8 // 9); xp.histogram(one); xp.histogram_bin_edges(F32, 3, (0, 1))
    xp.corrcoef(v); xp.corrcoef(F32, dtype="float32"); xp.cov(A, aweights=v**2, ddof=0)
    xp.unique(M[:, i], True, True, True, 1); xp.unique(E, axis=0); xp.unique(i, axis=0)
    xp.unique_all(odd[i - 1]); xp.unique_counts(M); xp.unique_inverse(j)
    xp.sort(xp.unique_values(i))
    xp.isin(odd, odd[:5]); xp.isin(j, i + 1, invert=True); xp.isin(v, []); xp.union1d(i, A)
    xp.setdiff1d(odd, i + 1); xp.setdiff1d(j, n, True); xp.intersect1d(odd, i + 1, False, True)
    xp.intersect1d(none, i); xp.unwrap(odd); xp.unwrap(i, period=4); xp.unwrap(9 * F32, 5)
    xp.unwrap(none); xp.polyfit(i, v, 1, full=True); xp.polyfit(F32[0], F32[1], 1)
    xp.quantile(T, [0, s, 1], (2, 1), method="inverted_cdf", weights=M.T, keepdims=True)
    xp.percentile(i, [0, 40, 41], method="inverted_cdf", weights=counts)
    xp.nanquantile({GAPS}[::2], s, 1, method="inverted_cdf", weights=U8[::2])
""")
ERRORS = lines(f"""
    xp.array([u, v]); xp.geomspace(zero, 1); xp.block([u, [v]]); xp.block([(u, v)]); xp.block([])
    xp.vsplit(v, 2); xp.fliplr(v); xp.rot90(A, 1, (0, 0)); xp.matvec(A, u); xp.vecmat(s, A)
    xp.select([i], [v]); xp.select([m], []); xp.compress(v, u); xp.compress(M, A); xp.delete(u, n)
    xp.indices([k]); xp.ix_(j); xp.diag_indices_from(A); xp.tril_indices_from(T)
    xp.unravel_index(i, (2, 2)); xp.unravel_index(s, 3); xp.ravel_multi_index((n, 0), (3, 3))
    xp.ravel_multi_index((n,), (4, 4)); xp.lexsort((u, v)); xp.digitize(v, i); xp.nanmax(none)
    xp.nanargmax({GAPS}, 1); xp.quantile(v, s, method="best"); xp.polyder(v, -1); xp.vander(A)
    xp.polyint(v, 3, [1, 2]); xp.vander(v, k); xp.gradient(one); xp.gradient(v, u)
    xp.gradient(A, 1, 2, 3); xp.gradient(u[:2], edge_order=2); xp.histogram(odd); xp.histogram(v, i)
    xp.histogram(v, zero); xp.histogram(v, 2, (1, s)); xp.histogram(v, weights=u)
    xp.cov(A, aweights=i); xp.cov(A, fweights=0 * i); xp.polyfit(v, v, k)
    xp.quantile(v, s, weights=counts); xp.quantile(v, s, method="inverted_cdf", weights=i)
    xp.quantile(v, s, method="inverted_cdf", weights=0 * i); xp.polyfit(u, u, 2, cov=True)
""")


@pytest.mark.parametrize("line", SMOOTH + OTHERS)
def test_values(line):
    check_values(line)
    check_values(line, declared=True)


@pytest.mark.parametrize("line", SMOOTH)
def test_derivatives_and_batching(line):
    check_derivatives(line)
    check_batching(line)


@pytest.mark.parametrize("line", ERRORS)
def test_errors(line):
    check_error(line, declared=False)


def test_on_each_target(target):
    table = """
        xp.nanmedian(odd); xp.polyval(u, v); xp.histogram(odd, rising); xp.lexsort(M)
        xp.quantile(v, s, method="inverted_cdf", weights=counts)
    """
    check_values(*lines(table), target=target)


@pytest.mark.parametrize("method", _PLACES)
def test_each_method_of_quantiles(method):
    check_values(f"xp.quantile(w[:6], np.arange(17) / 16, method={method!r})")


def test_numpys_own_functions_reach_them():
    table = """
        np.nanstd(odd[:2]); np.gradient(v, s); np.block([[A], [v]]); np.polyval([1, 2], v)
        np.histogram(w); np.select([m], [u]); np.isin(i, 2); np.unravel_index(n, (2, 2)); np.copy(v)
    """
    check_values(*lines(table))


def test_what_is_skipped_has_no_slope():
    x = st.vector("x")
    costs = st.nanstd(x), st.nanprod(x), st.nanmin(x), st.nanmedian(x)
    f = sc.function([x], [sc.grad(cost, x) for cost in costs], target="numpy")
    expected = [[-0.5, 0, 0.5], [4, 0, 0], [1, 0, 0], [0.5, 0, 0.5]]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(f))([0, np.nan, 4]), expected)


def test_a_perfect_correlation_stays_within_one_and_keeps_its_curvature():
    t, x = st.scalar("t"), np.array([-1.0, 0, 1])
    r = st.corrcoef(x, x + t * np.array([1.0, -2, 1]))[0, 1]  # 1 / sqrt(1 + 3 t**2)
    assert sc.grad(sc.grad(r, t), t).eval({t: 0}) == pytest.approx(-3)
    assert abs(st.corrcoef(np.outer(ARRAYS["w"], ARRAYS["v"])).eval()).max() == 1


def test_asarray_keeps_a_variable_that_needs_no_conversion():
    x = st.vector("x")
    assert st.asarray(x) is x and st.asarray(x, np.float64) is x
    assert st.asarray(x, copy=True) is not x and st.array(x) is not x


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda x: st.cov(x, fweights=x), "whole numbers"),
        (lambda x: st.cov(x, aweights=x[1:]), "length 2"),
        (lambda x: st.histogram(x, "auto"), "no estimator 'auto'"),
    ],
)
def test_errors_that_differ_from_numpys(use, cause):
    x = st.vector("x")
    with pytest.raises(ValueError, match=cause):
        use(x).eval({x: [0.5, 1]})
