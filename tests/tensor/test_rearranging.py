"""Repeats, rolls, pads, sorting and searching against NumPy."""

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from tests.tensor.against_numpy import (
    assert_same,
    lines,
    table_tests,
)

SMOOTH = lines("""
    xp.tile(v, 2); xp.tile(A, n); xp.tile(v, (2, 1, n)); A.repeat(2); A.repeat(n, 0)
    v.repeat(counts); A.repeat([1, 0, 2], 0); xp.repeat(s, 2); xp.repeat(u, [2]); xp.roll(w, 2)
    xp.roll(A, -5); xp.roll(T, (k, 9), (1, 2)); xp.roll(A, 1, (0, 1)); xp.roll(w, (1, n), 0)
    xp.flip(T); xp.flip(A, -1); xp.diff(w); xp.diff(A, 2, 0); xp.diff(w, 0)
    xp.diff(A, prepend=s, append=A); xp.pad(A, 1)
    xp.pad(A, ((0, n), (2, 1)), constant_values=((s, 1), (2, 3)))
    xp.pad(u, (2, 0), constant_values=s); xp.pad(A, (n, 1), "edge"); xp.pad(u, 8, "wrap")
    xp.pad(u, (8, 5), "reflect"); xp.pad(u, 8, "symmetric"); xp.sort(w); xp.sort(T, 1)
    xp.sort(A, None); xp.interp(A, rising, v); xp.interp(s, rising, v)
    xp.interp(w, rising, v, s, 2); xp.interp(3 * w, rising, v, period=2.1); xp.bincount(counts, v)
""")
OTHERS = lines("""
    xp.tile(E, 2); xp.tile(v, zero); v.repeat(0); v.repeat(counts * 0); none.repeat(nowhere)
    M.repeat(2, 1); xp.roll(none, 2); xp.flip(E); xp.diff(M); xp.diff(U8); xp.diff(one, 3)
    xp.pad(E, 1); xp.pad(M, 1); xp.pad(one, 2, "reflect"); xp.pad(E, ((0, 0), (1, 1)), "wrap")
    xp.pad(I8, [[1], [2]], constant_values=5); xp.sort(odd); xp.sort(E, 0); xp.sort(M)
    xp.argsort(odd, stable=True); T.argsort(0); A.argsort(None); xp.argsort(M, kind="stable")
    xp.searchsorted(rising, A); xp.searchsorted(rising, rising, "right")
    xp.searchsorted(xp.sort(odd), odd); xp.searchsorted(xp.sort(odd), odd, "right")
    xp.searchsorted(none, u); w.searchsorted(s, sorter=w.argsort()); xp.searchsorted(I8[0], 300)
    xp.searchsorted(rising, none); xp.interp(odd, rising, v); xp.interp(rising, rising, v, 8, 9)
    xp.interp(w, one, one, 8, 9); xp.interp(F32, [0, 1], [2, 5])
    xp.interp([0, 0.5, 1, 1.5, 2], [0, 1, 2], [1, np.inf, np.inf]); xp.bincount(counts)
    xp.bincount(m, minlength=n); xp.bincount(nowhere); xp.bincount(nowhere, minlength=2)
""")
ERRORS = lines("""
    xp.tile(v, k); v.repeat(k); v.repeat(i); u.repeat(counts); v.repeat(v); v.repeat([1, -1, 1, 1])
    xp.roll(T, (1, 2), (0, 1, 2)); xp.flip(A, 2); xp.diff(s); xp.diff(v, -1); xp.pad(v, k)
    xp.pad(v, 1.5); xp.pad(A, (1, 2, 3)); xp.pad(none, 1, "edge"); xp.pad(v, 1, "other")
    xp.sort(A, 2); xp.sort(s); xp.searchsorted(A, s); xp.searchsorted(v, s, "up")
    xp.searchsorted(u, s, sorter=i); xp.bincount(i); xp.searchsorted(none, u + v)
    xp.interp(s, none, none); xp.interp(s, rising, u); xp.bincount(v)
    xp.interp(s, rising, v, period=zero); xp.bincount(counts, u); xp.roll(w, (u + v).shape[0])
""")

TestTable = table_tests(SMOOTH, OTHERS, ERRORS, compile_every=6, batched=SMOOTH)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_at_every_length(side):
    table, values = st.lvectors("table", "values")
    search = sc.function([table, values], st.searchsorted(table, values, side), target="numpy")
    for n in range(35):
        entries, wanted = np.arange(n) // 2, np.arange(-1, 20)
        assert_same(search(entries, wanted), np.searchsorted(entries, wanted, side))
