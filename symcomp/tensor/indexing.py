"""Reading, setting and incrementing by NumPy's indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.node import Node, Shape, checked
from symcomp.ops import views
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import fn
from symcomp.ops.joining import Iota
from symcomp.tensor import arithmetic, creation, promotion, shapes
from symcomp.tensor.axes import along, flat, require_rank
from symcomp.tensor.broadcasting import broadcast_to
from symcomp.tensor.positions import true_positions
from symcomp.tensor.selection import Item, Selection, is_mask, read_items, require_mask_fits
from symcomp.tensor.variable import Variable, as_tensor, node_of


class Indexed(Variable):
    """``x[index]``, which remembers both so that it can be written to."""

    __slots__ = ("_base", "_items")

    def __init__(self, base: Node, items: list[Item]) -> None:
        super().__init__(Selection(base, items).read())
        self._base, self._items = base, items

    def set(self, values: Any) -> Variable:
        """The whole array with this part replaced. With repeated indices, the last write wins."""
        return self._written(promotion.promoted(as_tensor(values), self.dtype), "set")

    def inc(self, values: Any) -> Variable:
        """The whole array with `values` added to this part. Repeated indices add up."""
        values = as_tensor(values)
        dtype = promotion.result_type([self, values])
        if not np.can_cast(dtype, self.dtype, "same_kind"):
            raise TypeError(
                f"cannot add {values} ({values.dtype}) into {Variable(self._base)} ({self.dtype})"
            )
        if self.dtype == "bool":
            return Indexed(Cast("int64")(self._base), self._items).inc(values).astype("bool")
        return self._written(promotion.promoted(values, self.dtype), "add")

    def _written(self, values: Node, mode: str) -> Variable:
        x, items = self._base, self._items
        if len(items) == 1 and is_mask(items[0]) and values.ndim <= x.ndim - items[0].ndim:
            return Variable(_written_under_mask(x, items[0], values, mode))
        selection = Selection(x, items)
        return Variable(selection.write(_fitted(values, selection.shape, x), mode))


def _fitted(values: Node, shape: Shape, x: Node) -> Node:
    """As in NumPy's assignment, leading axes of length 1 may be left over."""
    values = shapes.squeeze(Variable(values), range(values.ndim - len(shape)))._node
    return broadcast_to(values, shape, f"the indexed part of {Variable(x)}")


def _written_under_mask(x: Node, mask: Node, values: Node, mode: str) -> Node:
    """One value for every true element needs no positions, and so no size that depends on data."""
    checks = require_mask_fits(mask, x, 0)
    leading, trailing = x.shape[: mask.ndim], range(mask.ndim, x.ndim)
    values = views.spread(_fitted(values, x.shape[mask.ndim :], x), leading)
    mask = views.restore_axes(views.conform(mask, leading), trailing, x.shape)
    return checked(fn.where(mask, fn.add(x, values) if mode == "add" else values, x).node, *checks)


def getitem(x: Variable, index: Any) -> Indexed:
    return Indexed(x._node, read_items(index))


def set_subtensor(x: Variable, y: Any) -> Variable:
    """``set_subtensor(a[index], y)`` is ``a[index].set(y)``."""
    return x.set(y)


def inc_subtensor(x: Variable, y: Any, *, set_instead_of_inc: bool = False) -> Variable:
    """``inc_subtensor(a[index], y)`` is ``a[index].inc(y)``."""
    return x.set(y) if set_instead_of_inc else x.inc(y)


def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Variable:
    """The elements at `indices` along an axis, or of the flattened array.

    An index that is out of range raises, or with another `mode` will "wrap" or "clip".
    """
    x, axis = along(node_of(a), axis)
    [item] = read_items((indices,))
    index = Variable(Cast("int64")(item) if is_mask(item) or mode != "raise" else item)
    return Variable(x)[(*[slice(None)] * axis, confined(index, Variable(x).shape[axis], mode))]


def confined(index: Variable, n: Any, mode: str) -> Variable:
    """Indices brought within a length by "wrap" or "clip". With "raise" they stay as they are."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "clip":
        return arithmetic.maximum(arithmetic.minimum(index, n - 1), 0)
    return index % n if mode == "wrap" else index


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Variable:
    """For each line of `arr` along an axis, the elements that the same line of `indices` names."""
    (x, axis), index = along(node_of(arr), axis), as_tensor(indices)
    if index.ndim != x.ndim:
        raise ValueError(f"the indices {index} need the {x.ndim} dimensions of {Variable(x)}")
    if index.dtype == "bool":
        raise IndexError(f"the indices {index} must be integers, not booleans")
    grid = [
        shapes.expand_dims(Variable(Iota()(n)), views.removed(range(x.ndim), [k]))
        for k, n in enumerate(sizes.size_nodes(x.shape))
    ]
    return Variable(x)[views.replaced(grid, axis, index)]


def nonzero(a: Any) -> tuple[Variable, ...]:
    """For each axis, the indices of the elements that are not zero."""
    x = node_of(a)
    require_rank(x, 1, "nonzero")
    return tuple(map(Variable, true_positions(Cast("bool")(x))))


def flatnonzero(a: Any) -> Variable:
    """The indices of the elements that are not zero, in the flattened array."""
    return nonzero(Variable(flat(node_of(a))))[0]


def compress(condition: Any, a: Any, axis: int | None = None) -> Variable:
    """The slices along an axis, or the elements, for which a vector of conditions holds."""
    return take(a, flatnonzero(shapes.specify_shape(condition, [None])), axis)


def extract(condition: Any, arr: Any) -> Variable:
    """The elements for which the condition holds, with both flattened."""
    return take(arr, flatnonzero(condition))


def delete(arr: Any, obj: Any, axis: int | None = None) -> Variable:
    """`arr` without what an index names along an axis, or in the flattened array."""
    x, axis = along(node_of(arr), axis)
    staying = creation.ones(Variable(x).shape[axis], "bool")[obj,].set(False)
    return compress(staying, Variable(x), axis)


def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    """`x` where the condition holds, else `y`; with a condition alone, its `nonzero`.

    The side that is not chosen adds nothing to a gradient.
    """
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("where takes both x and y, or neither")
    return arithmetic.where(condition, x, y)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Variable:
    """For each element, the choice of the first condition that holds, or else the default."""
    conditions, choices = ([as_tensor(x) for x in items] for items in (condlist, choicelist))
    if not conditions or len(conditions) != len(choices):
        raise ValueError("select needs at least one condition, and a choice for each")
    if any(condition.dtype != "bool" for condition in conditions):
        raise TypeError("the conditions of select must be boolean")
    dtype = promotion.result_type([*choices, as_tensor(default)])
    chosen = arithmetic.cast(default, dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        chosen = arithmetic.where(condition, choice, chosen)
    return chosen
