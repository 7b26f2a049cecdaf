"""Reductions against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.special

import symcomp.tensor as st
from tests.tensor.against_numpy import (
    ARRAYS,
    assert_same,
    check_values,
    lines,
    table_tests,
)

SMOOTH = lines("""
    xp.sum(T); T.sum(1); T.sum((2, 0), keepdims=True); T.sum(()); xp.sum(s); xp.sum(s, 0)
    xp.sum(A, 1, where=M, initial=2); T.prod(); T.prod((0, -1)); xp.prod(A, 0, where=M); T.max()
    T.min((0, 1)); T.max(-1, keepdims=True); xp.max(A, 1, where=M, initial=-9); xp.ptp(A, 0)
    T.mean(); T.mean((0, 2), keepdims=True); xp.mean(A, 0, where=m[:, None]); T.var()
    T.var(1, ddof=1); T.std((1, 2), keepdims=True); xp.std(A, 1, correction=0.5); xp.var(A, where=M)
    xp.average(A, 1, returned=True); xp.average(A, 1, v * v, True); xp.average(A, weights=A * A)
    xp.average(T, (2, 1), A.T * A.T, keepdims=True); T.cumsum(); T.cumsum(1); A.cumprod(-1)
    xp.cumprod(s); xp.cumprod(w)
""")
OTHERS = lines("""
    T.argmax(); T.argmin(1); T.argmax(-1, keepdims=True); T.argmin(keepdims=True); xp.argmax(s)
    odd.max(); odd.min(); odd.argmax(); odd.argmin(); odd.sum(); odd.any(); odd.all(); M.argmax(1)
    E.sum(0); E.prod(); E.mean(0); E.max(1); E.argmax(1); E.var(0); E.any(0); E.all(); E.cumsum(0)
    xp.max(none, initial=2); one.var(ddof=1); u.var(ddof=5); I8.sum(dtype="int8"); A.sum(dtype=bool)
    F32.mean(dtype="float64"); I8.mean(0, "int16"); M.cumsum(1, bool); xp.any(A > 0, 1, where=M)
    xp.count_nonzero(M, 0); xp.average(I8, 1, counts); xp.average(F32, 1, counts); xp.ptp(I8)
    xp.allclose(A, F32); xp.allclose(A, A + 1e-9); xp.allclose(odd, odd, equal_nan=True)
""")
ERRORS = lines("""
    none.max(); E.min(0); E.argmax(); E.argmin(0); xp.ptp(none); A.sum(2); A.sum((0, -2))
    A.cumsum(-3); xp.max(A, where=M); xp.sum(u, where=M); xp.sum(A, where=m); xp.average(A, 1, u)
    xp.average(A, weights=v); xp.average(v, weights=v - v); (u + v).sum()
""")

TestTable = table_tests(SMOOTH, OTHERS, ERRORS, compile_every=6)


@pytest.mark.parametrize("array", ["F32", "I8", "U8", "M"])
def test_dtypes(array):
    names = "sum prod max min mean var std any all argmax argmin cumsum cumprod average"
    check_values(*(f"xp.{name}({array}, 1)" for name in names.split()))


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [None, -1, (0, 2)])
def test_exponential_reductions_do_not_overflow(name, axis):
    x, value = st.tensor3("x"), 900 * ARRAYS["T"]
    assert_same(
        getattr(st, name)(x, axis).eval({x: value}), getattr(scipy.special, name)(value, axis)
    )


def test_logsumexp_of_nothing_is_minus_infinity():
    x = st.matrix("x")
    assert st.logsumexp(x, 1, keepdims=True).eval({x: np.zeros((2, 0))}).tolist() == [[-np.inf]] * 2


def test_the_maximum_of_nothing_names_the_variable():
    x = st.vector("prices")
    with pytest.raises(ValueError, match=r"max of prices, which is empty(.|\n)*test_reductions.py"):
        x.max().eval({x: []})
