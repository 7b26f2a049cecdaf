"""Quantiles, distinct values and covariances against NumPy."""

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
