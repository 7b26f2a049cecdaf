"""Filled arrays, ranges, grids, diagonals and triangles against NumPy."""

import pytest

import symcomp.tensor as st
from tests.tensor.against_numpy import (
    lines,
    table_tests,
)

SMOOTH = lines("""
    xp.full((2, n), s); xp.full(A.shape, v); xp.full_like(A, s); xp.arange(s, 3); xp.arange(0, 3, s)
    xp.linspace(s, 3, 5); xp.linspace(0, s, n, endpoint=False, retstep=True)
    xp.linspace(s, v, n, axis=1); xp.logspace(0, s, 4); xp.meshgrid(u, v, w)
    xp.meshgrid(u, v, sparse=True, indexing="ij"); xp.meshgrid(u); xp.diag(v); xp.diag(v, 1)
    xp.diag(v, k); xp.diag(A); xp.diag(B, 2); A.diagonal(k); Q.diagonal(-1, 3, 1); S.trace()
    xp.trace(T, 1, 1, 2); xp.tril(A); xp.tril(T, k); xp.triu(A, 1); xp.triu(v)
""")
OTHERS = lines("""
    xp.zeros(3); xp.zeros(()); xp.zeros((n, zero), "int8"); xp.ones(A.shape, bool); xp.full(2, 7)
    xp.full(n, 2.5, "int32"); xp.zeros_like(I8); xp.ones_like(E, "float32"); xp.full_like(I8, 2.7)
    xp.ones_like(M, shape=(n, 2)); xp.empty((n, 2)).shape; xp.empty_like(A).shape; xp.arange(5)
    xp.arange(n); xp.arange(k); xp.arange(k, n); xp.arange(9, k, -2); xp.arange(9, 0, k)
    xp.arange(0, 9, k); xp.arange(1, 11, n); xp.arange(n, dtype="float32"); xp.arange(0, 1, 0.1)
    xp.arange(1.0, -1, -0.3); xp.arange(2.5, 1); xp.linspace(0, 1, 1, retstep=True)
    xp.linspace(0, 1, zero); xp.linspace(F32, 1, 2); xp.linspace(-3, 4, 6, dtype=int); xp.eye(3)
    xp.eye(n, 5, k, "int8"); xp.eye(0); xp.identity(n); xp.tri(n, 4, 1); xp.tri(2, dtype=bool)
    xp.diag(none); xp.diag(none, 2); xp.diag(odd); xp.diag(m); A.diagonal(7); E.diagonal()
    I8.trace(); xp.tril(M); xp.triu(odd)
""")
ERRORS = lines("""
    xp.zeros(-1); xp.zeros((2, k)); xp.zeros(2.0); xp.full(3, v); xp.full_like(I8, 300); xp.eye(k)
    xp.zeros_like(u + v); xp.arange(0, np.inf); xp.arange(s * np.nan); xp.linspace(0, 1, k)
    xp.diag(T); xp.meshgrid(u, indexing="x"); v.diagonal(); S.diagonal(0, 1, 1)
    xp.eye(2, k=(u + v).shape[0]); xp.arange((u + v).shape[0])
""")

TestTable = table_tests(SMOOTH, OTHERS, ERRORS, compile_every=6)


def test_a_step_of_zero_is_refused():
    step = st.lscalar("step")
    with pytest.raises(ValueError, match="step cannot be zero"):
        st.arange(0, 3, step).eval({step: 0})


def test_known_lengths_stay_static():
    assert st.arange(2, 11, 3).type.shape == (3,)
    assert st.arange(0, 1, 0.25).type.shape == (4,)
    assert st.diag(st.tensor(shape=(3,)), -1).type.shape == (4, 4)


def test_arrays_of_one_symbolic_length_share_one_size():
    n = st.lscalar("n")
    assert st.zeros(n)._node.shape == st.arange(n)._node.shape == st.linspace(0, 1, n)._node.shape
