"""Normalization, dropout and embedding."""

from __future__ import annotations

from typing import Any

from symcomp import tensor as st
from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.dtypes import inexact, is_integer
from symcomp.graph.node import Node, Size
from symcomp.ops import views
from symcomp.ops.formula import fn
from symcomp.tensor.axes import require_rank, result
from symcomp.tensor.broadcasting import named, require_equal, term
from symcomp.tensor.draws import drawing
from symcomp.tensor.variable import Variable, node_of


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, *, axis: Any = -1, eps: float = 1e-5
) -> Variable:
    """`x` with mean 0 and variance 1 along `axis`, then times `weight` and plus `bias`."""
    if _is_shape(weight):
        raise TypeError("layer_norm takes no shape, unlike PyTorch's; leave it out, or write axis=")
    x = st.as_tensor(x)
    centred = x - x.mean(axis, keepdims=True)
    y = centred * (1 / st.sqrt((centred * centred).mean(axis, keepdims=True) + eps))
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _is_shape(value: Any) -> bool:
    is_short = isinstance(value, tuple) or (isinstance(value, list) and len(value) == 1)
    return is_short and is_integer(st.as_tensor(value).dtype)


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Any:
    """Standardizes each channel, along axis 1, then times `weight` and plus `bias`.

    Parameters
    ----------
    running_mean, running_var : (channels,)
        The statistics to use outside training. In training both may be None.
    training : bool
        Whether to use the batch's own statistics.
    momentum : scalar
        The batch's share in the next running statistics. Its variance enters them unbiased.

    Returns
    -------
    The result. In training with running statistics, ``(result, next_mean, next_var)``, since
    nothing changes in place.
    """
    x = st.as_tensor(input)
    require_rank(x._node, 2, "batch_norm")
    is_tracked = running_mean is not None or running_var is not None or not training
    if is_tracked and (running_mean is None or running_var is None):
        raise ValueError("batch_norm needs both running statistics, or neither and training=True")
    running = [per_channel(r, x._node, 1) for r in (running_mean, running_var) if is_tracked]
    mean, var = _batch_statistics(x._node) if training else running
    y = (x - mean) * (1 / st.sqrt(var + eps))
    y = y if weight is None else y * per_channel(weight, x._node, 1)
    y = y if bias is None else y + per_channel(bias, x._node, 1)
    if not (training and is_tracked):
        return y
    count = Variable(sizes.size_node(_values_per_channel(x._node))).astype(var.dtype)

    def moved(old: Variable, new: Variable) -> Variable:
        mixed = st.where(count > 0, (1 - momentum) * old + momentum * new, old)
        return mixed.astype(inexact(old.dtype)).ravel()

    return y, *map(moved, running, (mean, var * (count / (count - 1))))


def _values_per_channel(x: Node) -> Size:
    return sizes.product(views.removed(x.shape, [1]))


def _batch_statistics(x: Node) -> list[Variable]:
    message = f"training needs more than one value for each channel of {named(x)}"
    varied = require(fn.not_equal(term(_values_per_channel(x)), 1).node, ValueError, message)
    batch, axes = result(x, varied), views.removed(range(x.ndim), [1])
    return [batch.mean(axes, keepdims=True), batch.var(axes, keepdims=True)]


def per_channel(values: Any, x: Node, axis: int) -> Variable:
    """A vector with one element for each channel of `x`, shaped to broadcast against it."""
    vector = node_of(values)
    if vector.ndim != 1:
        raise ValueError(f"expected a value for each channel, but {Variable(vector)} is not 1-d")
    message = f"{named(vector)} has length {{0}}, but there are {{1}} channels"
    check = require_equal(vector.shape[0], x.shape[axis], message)
    others = dict.fromkeys(views.removed(range(x.ndim), [axis]), 1)
    return result(views.insert_axes(views.conform(vector, (x.shape[axis],)), others), check)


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
