"""Python's slices as arithmetic on sizes, in a form that keeps equal lengths identical."""

from __future__ import annotations

from typing import Any, NamedTuple

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.node import Node, Size
from symcomp.ops import views
from symcomp.ops.formula import Term, fn
from symcomp.ops.joining import Iota
from symcomp.ops.size_ranges import NEAR, Range, near, range_of
from symcomp.rewrite.lifting import lift_checks
from symcomp.tensor.axes import Witnesses
from symcomp.tensor.broadcasting import as_size, term

# Numbers up to this stay as they are written, and are multiplied by strides when compiling.
_MODEST = Range(-(2**24), 2**24)


class Span(NamedTuple):
    """Evenly spaced positions inside an axis. `start` means nothing if there are none."""

    start: Size
    length: Size
    step: Size = 1

    def positions(self) -> Node:
        counting = Term(Iota()(sizes.size_node(self.length)))
        if self.step != 1:
            counting *= views.spread(sizes.size_node(self.step), (self.length,))
        if self.start != 0:
            counting += views.spread(sizes.size_node(self.start), (self.length,))
        return counting.node


def read_slice(index: slice, n: Size) -> tuple[Span, Witnesses]:
    """The positions that a slice selects on an axis of length `n`."""
    (start, stop, step), witnesses = zip(*map(_bound, (index.start, index.stop, index.step)))
    start, stop = (None if bound is None else _tamed(bound, n) for bound in (start, stop))
    step = 1 if step is None else step
    check = require(fn.not_equal(term(step), 0).node, ValueError, "a slice's step cannot be zero")
    if not range_of(step).within(_MODEST):
        step = _just_outside(step, sizes.add(n, 1))
    if isinstance(step, int):
        first, width = (_ascending if step > 0 else _descending)(start, stop, n)
        width = _capped(width, *((start, stop) if step > 0 else (stop, start)), n)
        return Span(first, step_count(width, abs(step)), step), [*witnesses]
    descends = _is_negative(step)
    first, width = (
        sizes.add(up, sizes.multiply(descends, sizes.subtract(down, up)))
        for up, down in zip(_ascending(start, stop, n), _descending(start, stop, n))
    )
    stride = sizes.maximum(step, sizes.multiply(-1, step))
    return Span(first, sizes.maximum(step_count(width, stride), 0), step), [*witnesses, check]


def _capped(width: Size, low: Size | None, high: Size | None, n: Size) -> Size:
    """A width in a form which shows that a loop's window, such as ``i : i + 2``, stays short."""
    if not (isinstance(low, Node) and isinstance(high, Node) and low.free):
        return width
    apart = sizes.subtract(high, low)
    most = sizes.maximum(apart, sizes.multiply(n, _is_negative(apart)))
    is_fixed = isinstance(sizes.as_size(lift_checks([sizes.size_node(apart)]).values[0]), int)
    return sizes.minimum(width, most) if is_fixed else width


def step_count(width: Size, stride: Size) -> Size:
    """How many positions, `stride` apart, begin within `width`."""
    if range_of(stride).within(NEAR):
        return sizes.quotient(sizes.add(width, stride, -1), stride)
    return sizes.add(sizes.quotient(sizes.subtract(width, 1), stride), 1)


def _bound(value: Any) -> tuple[Any, Node | None]:
    if value is None:
        return None, None
    size, witness = as_size(value, "a slice's bound")
    return near(size) if isinstance(size, int) else size, witness


def _tamed(bound: Size, n: Size) -> Size:
    """A bound with the same meaning, which can be computed with before it is clamped."""
    has_known_sign = sizes.is_nonnegative(bound) or _is_negative(bound) == 1
    is_tame = range_of(bound).within(_MODEST if isinstance(bound, int) else NEAR)
    return _just_outside(bound, sizes.add(n, 1)) if has_known_sign and not is_tame else bound


def _just_outside(number: Size, limit: Size) -> Size:
    return sizes.maximum(sizes.minimum(number, limit), sizes.multiply(-1, limit))


def _mirrored(position: Size) -> Size:
    """The same place, counted from the other end."""
    return sizes.subtract(-1, position)


def _is_negative(size: Size) -> Size:
    """1 or 0."""
    if sizes.is_nonnegative(_mirrored(size)):
        return 1
    return sizes.multiply(-1, sizes.maximum(sizes.minimum(size, 0), -1))


def _ascending(start: Size | None, stop: Size | None, n: Size) -> tuple[Size, Size]:
    """The first position and the width of ``[start:stop]``.

    A bound is clamped on one side only: past the other, the width is zero anyway.
    """
    start, stop = _from_the_end(start, n), _from_the_end(stop, n)
    if start is None or sizes.is_nonnegative(start):
        first = start or 0
    elif _is_negative(start) == 1:
        first = sizes.subtract(n, sizes.minimum(sizes.multiply(-1, start), n))
    else:
        first = _clamped(start, n)
    if stop is None or sizes.is_nonnegative(stop):
        end = n if stop is None else sizes.minimum(stop, n)
    else:
        end = sizes.add(n, stop) if _is_negative(stop) == 1 else _clamped(stop, n)
    return first, sizes.maximum(sizes.subtract(end, first), 0)


def _from_the_end(bound: Size | None, n: Size) -> Size | None:
    """``x[:n - 1]`` is ``x[:-1]``. From ``n - 3`` on, the two differ on a short axis."""
    if isinstance(bound, Node) and (offset := sizes.subtract(bound, n)) in (-1, -2):
        return offset
    return bound


def _descending(start: Size | None, stop: Size | None, n: Size) -> tuple[Size, Size]:
    start, stop = (None if bound is None else _mirrored(bound) for bound in (start, stop))
    first, width = _ascending(start, stop, n)
    return sizes.add(n, _mirrored(first)), width


def _clamped(bound: Size, n: Size) -> Size:
    """A bound whose sign is not known, as a position from 0 to `n`."""
    position = sizes.add(bound, sizes.multiply(n, _is_negative(bound)))
    return sizes.maximum(sizes.minimum(position, n), 0)
