"""Reshaping, joining and splitting against NumPy."""

import numpy as np
import pytest

import symcomp.tensor as st
from tests.tensor.against_numpy import (
    check_values,
    either_sizes,
    lines,
    table_tests,
)

SMOOTH = lines("""
    T.reshape(6, 4); T.reshape(-1); T.reshape((2, -1, n)); T.reshape(T.shape[0], -1)
    xp.reshape(s, 1); A.reshape(A.shape[::-1]); one.reshape(()); T.reshape(4, 6, order="F")
    T.ravel("F"); T.flatten(); row.squeeze(0); xp.expand_dims(A, (0, -1)); T.T; T.mT
    T.transpose(1, -1, 0); T.swapaxes(0, -1); xp.moveaxis(Q, (0, 1), (-1, 1))
    xp.broadcast_to(row, (2, n, 4)); xp.broadcast_to(s, A.shape); xp.broadcast_arrays(A, row, s)
    xp.atleast_1d(s, v); xp.atleast_2d(s, v, A); xp.atleast_3d(s, v, A)
    xp.concatenate([u, v, none]); xp.concatenate([A, row, E]); xp.concatenate([A, B.T.T[:3]], -1)
    xp.concatenate([A, u], None); xp.stack([v, 2 * v], -1); xp.stack([s, 1.0])
    xp.stack([A, A * A], 1); xp.hstack([s, v]); xp.hstack([A, A]); xp.vstack([v, A])
    xp.dstack([A, A]); xp.append(A, u); xp.column_stack([u, A]); xp.split(T, 2, -1)
    xp.split(w, [2, n, 20]); xp.array_split(w, 3)
""")
OTHERS = lines("""
    E.reshape(2, 0, 5); E.reshape(-1, 2); E.ravel(); xp.shape(T); xp.size(T, -1); xp.size(T)
    xp.concatenate([I8, U8]); xp.stack([F32, M]); xp.stack([I8, U8], dtype="float32")
    xp.array_split(u, 5); xp.split(E, 3); xp.broadcast_to(one, 0); xp.unstack(A.reshape(2, 6))
""")
ERRORS = lines("""
    A.reshape(5, 2); A.reshape(5, -1); A.reshape(-1, -1); E.reshape(E.shape[0], -1); A.squeeze(0)
    A.reshape(2.0, 6); T.transpose(0, 1); T.transpose(0, 1, 1); v.mT; xp.expand_dims(v, 2)
    xp.moveaxis(T, (0, 1), 2); xp.broadcast_to(A, (1, 4)); xp.broadcast_to(A, 4)
    xp.broadcast_to(s, k); xp.broadcast_arrays(u, v); xp.concatenate([A, B]); xp.concatenate([A, v])
    xp.concatenate([s, s]); xp.concatenate([A, row], 1); xp.stack([u, v]); xp.stack([u, one])
    xp.stack([]); xp.split(w, 2); xp.array_split(w, 0); (u + v).shape[0] + xp.zeros(2)
    xp.zeros((u + v).shape)
""")

TestTable = table_tests(SMOOTH, OTHERS, ERRORS, compile_every=6)


@either_sizes
@pytest.mark.parametrize(
    ("line", "reference"),
    [
        ("T.dimshuffle(2, 'x', 0, 1)", "T.transpose(2, 0, 1)[:, None]"),
        ("row.dimshuffle([1, 'x'])", "row.T"),
        ("T.flatten(2)", "T.reshape(2, 12)"),
        ("xp.join(1, A, A)", "np.hstack([A, A])"),
        ("xp.shape_padleft(v, 2)", "v[None, None]"),
        ("xp.shape_padright(A)", "A[..., None]"),
        ("xp.specify_shape(A, (n, None))", "A"),
        ("xp.alloc(v, n, 4)", "np.tile(v, (n, 1))"),
        ("A.reshape(counts[1::2] + np.array([0, 3]), ndim=2)", "A.reshape(2, counts[3] + 3)"),
        ("xp.split(w, splits_size=[n, 4])", "np.split(w, [n])"),
        ("xp.as_tensor([[s, 1], [2, s]])", "np.array([[s, 1], [2, s]])"),
    ],
)
def test_theanos_spellings(line, reference, declared):
    check_values(line, reference=reference, declared=declared)


def test_specify_shape_is_known_and_checked():
    x = st.matrix("x")
    fixed = st.specify_shape(x, (None, 3))
    assert fixed.type.shape == (None, 3)
    with pytest.raises(
        ValueError, match="x, of length 4 along axis 1, was specified to have length 3"
    ):
        fixed.shape[1].eval({x: np.zeros((2, 4))})


def test_squeeze_removes_the_axes_known_to_be_one():
    assert st.tensor(shape=(1, None, 1, 3)).squeeze().type.shape == (None, 3)


def test_reshape_keeps_a_static_count():
    x = st.tensor(shape=(None, 4, 6))
    assert x.reshape(x.shape[0], -1, 2).type.shape == (None, 12, 2)


def test_theanos_positional_split_is_refused():
    with pytest.raises(TypeError, match="splits_size"):
        st.split(st.vector(), [2, 3], n_splits=2)
