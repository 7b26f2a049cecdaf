"""Normalization, dropout and embedding."""

from __future__ import annotations

from typing import Any

from symcomp import tensor as st
from symcomp.graph.dtypes import is_integer
from symcomp.tensor.draws import drawing
from symcomp.tensor.variable import Variable


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, *, axis: Any = -1, eps: float = 1e-5
) -> Variable:
    """`x` with mean 0 and variance 1 along `axis`, then times `weight` and plus `bias`."""
    x = st.as_tensor(x)
    centred = x - x.mean(axis, keepdims=True)
    y = centred * (1 / st.sqrt((centred * centred).mean(axis, keepdims=True) + eps))
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


@drawing
def dropout(x: Any, rate: Any, stream: st.random.RandomStream) -> Variable:
    """Zeroes each element with probability `rate`, and scales the others to keep the mean.

    The mask is new at each call. For evaluation leave this out, or give a symbolic `rate` of 0.
    """
    x, rate = st.as_tensor(x), st.as_tensor(rate)
    dropped = stream.bernoulli(rate, x.shape, "bool")
    kept = 1.0 * x
    return st.where(dropped, 0, kept * (1 / (1 - rate)).astype(kept.dtype))


def embedding(indices: Any, table: Any) -> Variable:
    """The rows of `table` at integer `indices`."""
    indices = st.as_tensor(indices)
    if not is_integer(indices.dtype):
        raise TypeError(f"the indices {indices} must be integers, not {indices.dtype}")
    return st.take(table, indices, axis=0)
