"""Reads the axes, lengths and shapes that functions take as arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import literal_text, require
from symcomp.graph.node import Node, Shape, Size, checked
from symcomp.ops import views
from symcomp.ops.notation import describe
from symcomp.tensor.broadcasting import as_size, term
from symcomp.tensor.conversion import as_integer, in_order
from symcomp.tensor.variable import Variable

Witnesses = list[Node | None]


def as_axis(axis: Any, x: Node, added: int = 0) -> int:
    """An axis counted from the front, of `x` with `added` more dimensions."""
    rank, position = x.ndim + added, as_integer(axis)
    if not -rank <= position < rank:
        raise np.exceptions.AxisError(position, rank, describe(x))
    return position % rank


def as_axes(axes: Any, x: Node, added: int = 0) -> tuple[int, ...]:
    """Distinct axes in the order given. None stands for all."""
    if axes is None:
        return tuple(range(x.ndim))
    axes = sorted(axes) if isinstance(axes, set | frozenset) else axes
    found = tuple(as_axis(axis, x, added) for axis in as_sequence(axes))
    if len(set(found)) < len(found):
        raise ValueError(f"an axis of {describe(x)} is repeated in {axes}")
    return found


def as_sequence(value: Any) -> list[Any]:
    """The items of a sequence, or a scalar as the only one."""
    if isinstance(value, Variable | np.ndarray):
        return list(value) if value.ndim else [value]
    return in_order(value) if isinstance(value, Iterable) else [value]


def as_length(value: Any, what: str = "a size") -> tuple[Size, Witnesses]:
    """An integer that must not be negative, and the nodes whose checks a result must keep."""
    size, witness = as_size(value, what)
    if sizes.is_nonnegative(size):
        return size, [witness]
    message = f"{literal_text(what)} cannot be negative, as {{0}} is"
    check = require((term(size) >= 0).node, ValueError, message, size)
    return sizes.maximum(size, 0), [witness, check]


def as_shape(value: Any) -> tuple[Shape, Witnesses]:
    """A length or a sequence of them, and the nodes whose checks a result must keep."""
    lengths = [as_length(item) for item in as_sequence(value)]
    return tuple(size for size, _ in lengths), [w for _, kept in lengths for w in kept]


def require_rank(x: Node, least: int, function: str) -> None:
    if x.ndim < least:
        raise ValueError(
            f"{function} needs at least {least} dimensions, but {describe(x)} has {x.ndim}"
        )


def flat(x: Node) -> Node:
    return views.reshape(x, [sizes.product(x.shape)])


def along(x: Node, axis: Any) -> tuple[Node, int]:
    """`x` and an axis of it, where None stands for the one axis of `x` flattened."""
    x = flat(x) if axis is None or not x.ndim else x
    return x, as_axis(0 if axis is None else axis, x)


def drop_axes(x: Node, axes: Sequence[int]) -> Node:
    """`x` without some axes of length 1."""
    return views.reshape(x, views.removed(x.shape, axes))


def kept(reduced: Node, axes: Sequence[int], keepdims: bool) -> Variable:
    """The result of a reduction, with axes of length 1 in the place of those gone if asked."""
    return Variable(views.insert_axes(reduced, dict.fromkeys(axes, 1)) if keepdims else reduced)


def result(value: Node, *witnesses: Node | None) -> Variable:
    """The variable for a node, which raises the errors of the witnesses too."""
    return Variable(checked(value, *witnesses))
