"""Theano's functions that NumPy has no name for. `theano_names` hands them out."""

from __future__ import annotations

import functools
import operator
from typing import Any

from symcomp.tensor import arithmetic, diagonals, reductions, shapes
from symcomp.tensor.variable import Variable, as_tensor


def batched_dot(a: Any, b: Any) -> Variable:
    """`dot` of each pair along the first axis, of vectors or matrices."""
    x, y = as_tensor(a), as_tensor(b)
    if not {x.ndim, y.ndim} <= {2, 3}:
        raise ValueError("batched_dot takes stacks of vectors or matrices; use st.einsum")
    product = (x[:, None] if x.ndim == 2 else x) @ (y[..., None] if y.ndim == 2 else y)
    return product[:, 0 if x.ndim == 2 else slice(None), 0 if y.ndim == 2 else slice(None)]


def fill(model: Any, value: Any) -> Variable:
    """`value`, broadcast against `model`."""
    return shapes.broadcast_arrays(model, value)[1]


def identity_like(x: Any, dtype: Any = None) -> Variable:
    x = as_tensor(x)
    return diagonals.eye(x.shape[0], x.shape[1], dtype=dtype or x.dtype)


def inv(x: Any) -> Variable:
    """``1 / x``, which unlike NumPy's `reciprocal` is not truncated for integers."""
    return arithmetic.divide(1, x)


def iround(x: Any) -> Variable:
    return arithmetic.rint(x).astype("int64")


def matrix_dot(*matrices: Any) -> Variable:
    return functools.reduce(operator.matmul, map(as_tensor, matrices))


def max_and_argmax(a: Any, axis: int | None = None, keepdims: bool = False) -> list[Variable]:
    return [f(a, axis, keepdims=keepdims) for f in (reductions.max, reductions.argmax)]
