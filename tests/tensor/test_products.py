"""Matrix products and einsum against NumPy."""

import numpy as np
import pytest

import symcomp.tensor as st
from symcomp.graph.traverse import toposort
from tests.tensor.against_numpy import (
    lines,
    table_tests,
)

SMOOTH = lines("""
    xp.convolve(w, v); xp.convolve(v, w, "same"); xp.convolve(w, u, "valid"); xp.convolve(s, u)
    A @ B; A @ v; u @ A; v @ v; T @ B; T @ v; A @ U; v @ U; T @ U; T[:1] @ U; T[:, None] @ U
    np.ones((2, 3)) @ A; A.dot(B); xp.dot(s, A); xp.dot(T, U); xp.dot(v, U); xp.inner(T, A)
    xp.vdot(A, A.T); xp.vecdot(T, v); xp.vecdot(A, u, axis=0); xp.outer(A, u); xp.kron(A, row)
    xp.kron(u, T); xp.kron(s, s); xp.cross(u, U); xp.cross(A, A[::-1], axis=0); xp.tensordot(T, A)
    xp.tensordot(u, A, 0); xp.tensordot(T, U, ([0, 2], [0, 1])); xp.tensordot(A, T, (0, 1))
    xp.einsum("ij,jk->ik", A, B); xp.einsum("ij, jk", A, B); xp.einsum("ba", A); xp.einsum("ii", S)
    xp.einsum("ii->i", S); xp.einsum("ij->", A); xp.einsum("i,j", u, v); xp.einsum(",i", s, v)
    xp.einsum("bij,bjk->kbi", T, U); xp.einsum("...j,...j", T, row); xp.einsum("ij,ij->i", A, row)
    xp.einsum("i...,i...->...", A, U.mT[0]); xp.einsum("i,ij,jk,kl->l", u, A, S, B)
    xp.einsum("aij,jj,jk,i->ka", T, S, B, u); xp.einsum(A, [0, 1], B, [1, 2], [2, 0])
    xp.einsum(T, [..., 1], v, [1]); xp.einsum("ij,kj->ik", A, u[:, None])
    xp.einsum("ij,jk,kl", A, S, B, optimize=["einsum_path", (1, 2), (0, 1)])
""")
OTHERS = lines("""
    xp.convolve(u, w, "valid"); xp.convolve(w, v, "same"); xp.convolve(i, counts); xp.convolve(m, m)
    I8 @ I8.T; I8 @ U8.T; M @ M.T; F32 @ I8.T; F32 @ v; E @ B; E.T @ E; none @ none; xp.outer(m, m)
    xp.vecdot(I8, I8); xp.vecdot(M, M); xp.einsum("ij,kj", I8, I8); xp.einsum("ij->i", M)
    xp.einsum("ij,ik", E, E); xp.einsum("ij,ij", I8, I8, dtype="int64"); xp.tensordot(E, E, (0, 0))
    xp.einsum("i,i,i,i,i,i,i,j", v, v, v, v, v, v, v, u)
""")
ERRORS = lines("""
    xp.convolve(none, u); xp.convolve(u, none); xp.convolve(A, u); xp.convolve(u, v, "middle")
    A @ A; A @ u; A @ one; s @ A; T @ Q[:, :, :, 0]; xp.dot(u, v); xp.vecdot(A, one); xp.cross(v, v)
    xp.tensordot(A, A.T); xp.tensordot(A, B, ([0, 1], [0])); xp.einsum("ij,jk", A, A)
    xp.einsum("ii", A); xp.einsum("i", A); xp.einsum("ij,jk", A); xp.einsum("ij->k", A)
    xp.einsum("ij->ii", A); xp.einsum("i.j", A); xp.einsum("...j->j", A); xp.einsum("ijk...", A)
""")

TestTable = table_tests(SMOOTH, OTHERS, ERRORS, compile_every=5, batched=SMOOTH)


def test_einsum_multiplies_a_chain_from_its_vector_end():
    a, b, c, x = *st.matrices("abc"), st.vector("x")
    nodes = toposort([st.einsum("ij,jk,kl,l->i", a, b, c, x)._node])
    products = [node for node in nodes if node.op.label == "matmul"]
    assert len(products) == 3
    assert all(1 in node.shape for node in products)


def test_a_mismatch_names_both_operands():
    x, w = st.matrix("X"), st.vector("w")
    with pytest.raises(ValueError, match="X, of length 3 along axis 1, and w, of length 2"):
        (x @ w).eval({x: np.ones((2, 3)), w: np.ones(2)})
