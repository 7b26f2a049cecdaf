"""Turns integer indices and masks into checked positions along an axis."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import Kind, require
from symcomp.graph.dtypes import DTYPES, is_integer
from symcomp.graph.leaves import constant, value_of
from symcomp.graph.marks import unwrapped
from symcomp.graph.node import Node, Size, Type, checked, unchecked
from symcomp.ops import views
from symcomp.ops.elementwise import Cast, full
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import Scatter
from symcomp.ops.joining import Iota
from symcomp.ops.notation import describe
from symcomp.ops.reduction import ArgReduce, Cumulative, reduce_all
from symcomp.tensor.axes import flat
from symcomp.tensor.broadcasting import sized, term
from symcomp.transforms.exposing import shortcut

Beneath = Callable[[Node], Node]


def require_within(lowest: Size, highest: Size, x: Node, axis: int, kind: Kind = "sizes") -> Node:
    """A check that indices from `lowest` to `highest` all lie on an axis of `x`."""
    match lowest, highest, x.shape[axis]:
        case int(first), int(last), int(length) if -length <= first and last < length:
            return constant(True)  # wording the error would take most of the time of `x[0]`
    low, high, n = term(lowest), term(highest), term(x.shape[axis])
    message = f"index {{0}} is out of bounds for {sized(x, axis, 1)}"
    offender = highest if lowest in (0, highest) else fn.where(high < n, low, high).node
    inside = (high < n) & (low >= -n)
    return require(inside.node, IndexError, message, offender, n.node, kind=kind)


def as_positions(index: Node, x: Node, axis: int) -> Node:
    """Integer indices into an axis of `x` as int64 positions from its front, with their checks."""
    if not is_integer(index.dtype):
        raise IndexError(f"an index must hold integers, but {describe(index)} is {index.dtype}")
    if 0 in index.shape:
        return Cast("int64")(index)
    general = _positions(index, x, axis, unchecked)
    quick = _positions(index, x, axis, unwrapped) if index.marked else general
    return general if quick is general else shortcut([quick], [general])[0]


def _positions(index: Node, x: Node, axis: int, beneath: Beneath) -> Node:
    """What is found `beneath` the index can save passes over it."""
    raw, n = Cast("int64")(index), x.shape[axis]
    checks = []
    if (extent := _known_extent(beneath(index), beneath)) is None:
        lowest = 0 if _is_natural(beneath(index)) else reduce_all("min", raw)
        extent = lowest, reduce_all("max", raw)
        # The indices are clamped, which is safe if the axis has any element.
        possible = (term(n) > 0) | fn.equal(term(sizes.product(raw.shape)), 0)
        checks.append(require(possible.node, IndexError, f"cannot index {sized(x, axis, 0)}", n))
        checks.append(require_within(*extent, x, axis, "values"))
    else:
        checks.append(require_within(*extent, x, axis))
    if not sizes.is_nonnegative(extent[0]):
        wrapped = Term(raw) + views.spread(sizes.size_node(n), raw.shape)
        raw = fn.where(Term(raw) < 0, wrapped, raw).node
    return checked(raw, *checks)


def _known_extent(index: Node, beneath: Beneath) -> tuple[Size, Size] | None:
    """The lowest and the highest index, where sizes alone give them."""
    while isinstance(index.op, views.Broadcast) and set(sizes.as_shape(index.inputs[1:])) == {1}:
        index = beneath(index.inputs[0])
    if (known := value_of(index)) is not None:
        return int(known.astype("int64").min()), int(known.astype("int64").max())
    if isinstance(index.op, Iota):
        return 0, sizes.subtract(index.shape[0], 1)
    return None


def _is_natural(index: Node) -> bool:
    """Whether no element can be negative as an int64."""
    if index.dtype != "int64":
        return DTYPES[index.dtype].kind == "unsigned" and DTYPES[index.dtype].bits < 64
    if isinstance(index.op, ArgReduce):
        return True
    return not index.ndim and sizes.is_nonnegative(sizes.as_size(index))


def true_positions(mask: Node) -> list[Node]:
    """For each axis of a boolean array, the positions of its true elements in C order."""
    if (known := value_of(unchecked(mask))) is not None:
        return [checked(constant(axis, "int64"), mask) for axis in np.nonzero(known)]
    chosen = flat(mask)
    ones = Cast("int64")(chosen)
    count = sizes.maximum(sizes.as_size(reduce_all("sum", ones)), 0)
    # A false element adds zero to the slot of the true one before it, or to the first.
    slots = Term(Cumulative("sum", 0)(ones)) - 1
    places = fn.where(chosen, Iota()(sizes.size_node(chosen.shape[0])), 0)
    rest = Term(Scatter("add")(full(0, Type("int64", (count,))), places.node, slots.node))
    found = []
    for n in mask.shape[:0:-1]:
        length = views.spread(sizes.size_node(n), (count,))
        found.append((rest % length).node)
        rest //= length
    return [rest.node, *found[::-1]]
