"""NumPy's index, read against one array: what it selects on each axis, to read or to write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.leaves import constant, value_of
from symcomp.graph.node import Node, Shape, Type, checked, unchecked
from symcomp.ops import views
from symcomp.ops.elementwise import Cast, full
from symcomp.ops.formula import fn
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.joining import Pad
from symcomp.ops.notation import describe
from symcomp.ops.schedule import MOST_IN_SMALL, is_large
from symcomp.ops.size_ranges import range_of
from symcomp.rewrite.lifting import lift_checks
from symcomp.tensor.axes import Witnesses, drop_axes
from symcomp.tensor.broadcasting import broadcast_shape, expand, sized, term
from symcomp.tensor.positions import as_positions, require_within, true_positions
from symcomp.tensor.slicing import Span, read_slice
from symcomp.tensor.variable import node_of

Item: TypeAlias = Any  # None, Ellipsis, a slice, or a node of integers or booleans


def read_items(index: Any) -> list[Item]:
    return [_read_item(item) for item in (index if isinstance(index, tuple) else (index,))]


def _read_item(item: Any) -> Item:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    try:
        node = node_of(item)
    except TypeError:
        if hasattr(item, "shape") or isinstance(item, list):
            raise  # an array, which is refused for a cause of its own
        raise IndexError(
            f"an index is made of integers, slices, ..., None and integer or boolean arrays, "
            f"not {item!r:.60}"
        ) from None
    return Cast("int64")(node) if isinstance(item, Sequence) and 0 in node.shape else node


def is_mask(item: Item) -> bool:
    return isinstance(item, Node) and item.dtype == "bool"


def require_mask_fits(mask: Node, x: Node, first_axis: int) -> Witnesses:
    checks: Witnesses = []
    for k, (own, n) in enumerate(zip(mask.shape, x.shape[first_axis:])):
        message = f"the mask {sized(mask, k, 0)}, does not fit {sized(x, first_axis + k, 1)}"
        checks.append(require(fn.equal(term(own), term(n)).node, IndexError, message, own, n))
    return checks


def _axes_used(item: Item) -> int:
    return item.ndim if is_mask(item) else int(item is not None and item is not Ellipsis)


class Selection:
    """The part of an array that an index names.

    Attributes
    ----------
    source
        The array, with an axis of length 1 for each None, so that only two kinds of axis remain.
    spans, picks
        What slices select, and what integers, arrays and masks select, by axis of `source`.
    points
        The picks that are constant integers, as sizes. They can be read without a gather.
    block, block_at
        The shape that the picks broadcast to, and its place among the axes of the result.
    """

    def __init__(self, x: Node, items: Sequence[Item]) -> None:
        self.array = x
        self.spans: dict[int, Span] = {}
        self.picks: dict[int, Node] = {}
        self.points: dict[int, Span] = {}
        self.checks: Witnesses = []
        self._new_axes: list[int] = []
        unused = x.ndim - sum(map(_axes_used, items))
        if unused < 0:
            raise IndexError(f"too many indices for {describe(x)}, which has {x.ndim} dimensions")
        ellipses = sum(item is Ellipsis for item in items)
        if ellipses > 1:
            raise IndexError("an index can hold only one ellipsis")
        for item in items if ellipses else [*items, Ellipsis]:
            for part in [slice(None)] * unused if item is Ellipsis else [item]:
                self._add(part)
        self.source = views.insert_axes(x, dict.fromkeys(self._new_axes, 1))
        self.block = self._broadcast_picks()
        advanced = [k for k, item in enumerate(items) if isinstance(item, Node)]
        adjacent = advanced and advanced[-1] - advanced[0] == len(advanced) - 1
        self.block_at = min(self.picks) if adjacent else 0

    @property
    def shape(self) -> Shape:
        lengths = [span.length for span in self.spans.values()]
        return (*lengths[: self.block_at], *self.block, *lengths[self.block_at :])

    def _add(self, item: Item) -> None:
        x, at = self.array, len(self.spans) + len(self.picks)
        axis = at - len(self._new_axes)
        if item is None:
            self._new_axes.append(at)
            self.spans[at] = Span(0, 1)
        elif isinstance(item, slice):
            self.spans[at], checks = read_slice(item, x.shape[axis])
            self.checks += checks
        elif is_mask(item) and not item.ndim:
            self._new_axes.append(at)
            [self.picks[at]] = true_positions(_as_vector(item))
        elif is_mask(item):
            self.checks += require_mask_fits(item, x, axis)
            self.picks.update(enumerate(true_positions(item), at))
        elif (k := _constant_within(item, x, axis)) is not None:
            self.points[at] = Span(k if k >= 0 else sizes.add(x.shape[axis], k), 1)
            self.picks[at] = sizes.size_node(self.points[at].start)
            self.checks += [item, require_within(k, k, x, axis)]
        else:
            self.picks[at] = as_positions(item, x, axis)

    def _broadcast_picks(self) -> Shape:
        if not self.picks:
            return ()
        picks = list(self.picks.values())
        shape, checks = broadcast_shape(picks, "broadcast the index", "with", error=IndexError)
        self.checks += checks
        return shape

    def read(self) -> Node:
        x = self.source
        # In a loop, `a[i, 0]` is one lookup, whose gradient has no need of a whole column.
        is_moving = any(i.free for i in self.picks.values())
        if x.free and is_large(x) and (is_moving or (len(self.points) > 1 and not self.spans)):
            return checked(self._looked_up(), *self.checks)
        points = {} if x.free and is_moving else self.points
        for axis, span in sorted((self.spans | points).items()):
            x = _read_span(x, axis, span)
        x = drop_axes(x, list(points))
        if gathered := [axis for axis in self.picks if axis not in points]:
            remaining = views.removed(range(self.source.ndim), list(points))
            x = views.permute(x, map(remaining.index, [*gathered, *self.spans]))
            x = Gather()(x, *(expand(self.picks[axis], self.block) for axis in gathered))
            places = range(self.block_at, self.block_at + len(self.block))
            x = views.permute(x, views.inserted(range(len(places), x.ndim), places, range(x.ndim)))
        return checked(x, *self.checks)

    def _looked_up(self) -> Node:
        """One lookup in the array itself. The gradient through a view would be a pass over all."""
        leading = list(self.picks) == list(range(len(self.picks)))
        if not leading or self.block or self._is_narrow():
            return Gather()(self.source, *self._indices())
        x = Gather()(self.source, *self.picks.values())
        for axis, span in enumerate(self.spans.values()):
            x = _read_span(x, axis, span)
        return x

    def _is_narrow(self) -> bool:
        """Whether a slice takes a few places of an axis that may be long."""
        lengths = lift_checks(sizes.size_nodes(span.length for span in self.spans.values())).values
        whole = self.source.shape
        return any(
            range_of(sizes.as_size(n)).high <= MOST_IN_SMALL < range_of(whole[axis]).high
            for axis, n in zip(self.spans, lengths)
        )

    def write(self, values: Node, mode: str) -> Node:
        """The array with `values`, of the selection's shape and dtype, "set" or "add"-ed."""
        regular = not self.picks and all(isinstance(s.step, int) for s in self.spans.values())
        moves = any(sizes.size_node(s.start).free for s in self.spans.values())  # in a loop
        moves = moves or (bool(self.source.free) and self._is_narrow())
        written = (self._blend if regular and not moves else self._scatter)(values, mode)
        return checked(drop_axes(written, self._new_axes), *self.checks)

    def _blend(self, values: Node, mode: str) -> Node:
        """Slices are written element by element, which fuses with the work around them."""
        x, inside = self.source, full(True, Type("bool", values.shape))
        for axis, span in self.spans.items():
            pad, bounds = Pad(axis, span.step), sizes.size_nodes([span.start, x.shape[axis]])  # type: ignore[arg-type]
            values, inside = pad(values, *bounds), pad(inside, *bounds)
        # Adding the padding's zeros would turn -0.0 into 0.0, hence the selection in both modes.
        return fn.where(inside, fn.add(x, values) if mode == "add" else values, x).node

    def _scatter(self, values: Node, mode: str) -> Node:
        return Scatter(mode)(self.source, values, *self._indices())

    def _indices(self) -> list[Node]:
        x, indexed, rank = self.source, self.source.ndim, len(self.shape)
        while self.spans.get(indexed - 1) == Span(0, x.shape[indexed - 1]):
            indexed -= 1  # whole trailing axes are written as rows
        outer = self.shape[: rank - (x.ndim - indexed)]
        block = range(self.block_at, self.block_at + len(self.block))
        place_of = dict(zip(self.spans, views.removed(range(rank), block)))
        indices = []
        for axis in range(indexed):
            if axis in self.picks:
                index, own = expand(self.picks[axis], self.block), list(block)
            else:
                index, own = self.spans[axis].positions(), [place_of[axis]]
            indices.append(views.restore_axes(index, views.removed(range(len(outer)), own), outer))
        return indices


def _as_vector(flag: Node) -> Node:
    known = value_of(unchecked(flag))
    return views.spread(flag, (1,)) if known is None else checked(constant(np.ravel(known)), flag)


def _constant_within(index: Node, x: Node, axis: int) -> int | None:
    """The value of a constant integer index, unless it is known to miss the axis."""
    known, n = value_of(unchecked(index)), x.shape[axis]
    if known is None or known.ndim or known.dtype.kind not in "iu":
        return None
    limit = n if isinstance(n, int) else 2**62
    return int(known) if -limit <= int(known) < limit else None


def _read_span(x: Node, axis: int, span: Span) -> Node:
    if span == Span(0, x.shape[axis]):
        return x
    if isinstance(span.step, int):
        return views.cut(x, axis, span.start, span.length, span.step)
    return views.move_axis(Gather()(views.move_axis(x, axis, 0), span.positions()), 0, axis)
