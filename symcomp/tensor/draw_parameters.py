"""Reads the parameters of a random draw, and checks their ranges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph.checks import require
from symcomp.graph.dtypes import as_dtype, inexact, is_float, is_integer
from symcomp.graph.node import Node, Shape
from symcomp.graph.settings import config
from symcomp.ops.formula import Term
from symcomp.ops.reduction import reduce_all
from symcomp.tensor.axes import Witnesses, as_shape, result
from symcomp.tensor.broadcasting import broadcast, broadcast_to, named
from symcomp.tensor.variable import Variable, as_tensor


def parameters(size: Any, *given: Node) -> tuple[Shape, Sequence[Term], Witnesses]:
    """The shape of a draw, its parameters in that shape, and the nodes whose checks it keeps."""
    if size is None:
        nodes = broadcast(given) if given else []
        return nodes[0].shape if nodes else (), [Term(x) for x in nodes], [*nodes]
    shape, kept = as_shape(size)
    nodes = [broadcast_to(x, shape, "the size of the draw") for x in given]
    return shape, [Term(x) for x in nodes], [*kept, *nodes]


def float_type(dtype: Any) -> str:
    dtype = config.floatX if dtype in (None, "floatX") else as_dtype(dtype)
    if not is_float(dtype):
        raise TypeError(f"this distribution needs the dtype float32 or float64, not {dtype}")
    return dtype


def counts(drawn: Node, dtype: Any, *kept: Node | None) -> Variable:
    """Counts in int64 as another dtype, in which they must not wrap around."""
    x, dtype = Variable(drawn), as_dtype(dtype)
    if is_integer(dtype) and np.iinfo(dtype).bits < 64:
        kept += (require_all(x <= np.iinfo(dtype).max, f"a drawn count is too large for {dtype}"),)
    return result(converted(x, dtype), *kept)


def converted(value: Any, dtype: str) -> Node:
    return as_tensor(value).astype(dtype)._node


def text(x: Variable) -> str:
    return named(x._node)


def require_all(holds: Variable, message: str) -> Node:
    return require(reduce_all("min", holds._node), ValueError, message)


def nonnegative(value: Any, dtype: str, name: str) -> Node:
    x = as_tensor(value)
    check = require_all(~(x < 0), f"{name} cannot be negative, as {text(x)} is")
    return result(converted(x, dtype), check)._node


def positive(value: Any, name: str) -> Node:
    x = as_tensor(value)
    check = require_all(~(x <= 0), f"{name} must be positive, but {text(x)} is not")
    return result(converted(x, "float64"), check)._node


def vectors(value: Any, name: str, size: Any, *others: Node) -> tuple[Variable, Sequence[Term]]:
    """A stack of vectors, and other parameters, with a vector or an element for each draw."""
    x = as_tensor(value)
    if not x.ndim:
        raise ValueError(f"{name} needs at least one dimension, but {x} has none")
    shape, (_, *rest), kept = parameters(size, x.sum(-1)._node, *others)
    return result(broadcast_to(x._node, (*shape, x._node.shape[-1])), *kept), rest


def whole(value: Any, name: str) -> Variable:
    x = as_tensor(value)
    if not is_integer(x.dtype):
        raise TypeError(f"{name} must be an integer, but {x} is {x.dtype}")
    return x


def probability(p: Any) -> Node:
    x = as_tensor(p)
    check = require_all((x >= 0) & (x <= 1), f"the probability {text(x)} is not within [0, 1]")
    return result(converted(x, "float64"), check)._node


def distribution(p: Any) -> Variable:
    x = as_tensor(p)
    if not x.ndim:
        raise ValueError(f"the probabilities {x} need at least one dimension")
    slack = float(np.finfo(inexact(x.dtype)).eps) ** 0.5
    chances = Variable(nonnegative(x, "float64", "a probability"))
    message = f"the probabilities {text(x)} do not sum to 1"
    return result(chances._node, require_all(abs(chances.sum(-1) - 1) <= slack, message))
