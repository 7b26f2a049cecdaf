"""Repeats, rolls, flips, pads and differences of arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import constant, value_of
from symcomp.graph.node import Node, Size, Type, checked, unchecked
from symcomp.ops import views
from symcomp.ops.elementwise import Cast, full
from symcomp.ops.formula import Term
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.joining import Concatenate, Pad
from symcomp.ops.reduction import Cumulative, reduce_all
from symcomp.ops.size_limits import is_exact
from symcomp.ops.size_ranges import NEAR, range_of
from symcomp.tensor import arithmetic, joining, promotion, shapes
from symcomp.tensor.axes import (
    along,
    as_axes,
    as_axis,
    as_length,
    as_sequence,
    as_shape,
    flat,
    require_rank,
    result,
)
from symcomp.tensor.broadcasting import as_size, broadcast_to, named, term
from symcomp.tensor.creation import counting
from symcomp.tensor.variable import Variable, as_tensor, node_of


def _gather_along(x: Node, axis: int, positions: Node) -> Node:
    return views.move_axis(Gather()(views.move_axis(x, axis, 0), positions), 0, axis)


def tile(A: Any, reps: Any) -> Variable:
    """Copies of the whole array side by side, `reps` of them along each of the last axes."""
    counts, checks = as_shape(reps)
    x = as_tensor(A, ndim=max(len(counts), node_of(A).ndim))._node
    counts = (1,) * (x.ndim - len(counts)) + counts
    copies = views.insert_axes(x, {2 * axis: n for axis, n in enumerate(counts)})
    return result(views.reshape(copies, map(sizes.multiply, counts, x.shape)), *checks)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Variable:
    """Repeats each element along an axis, by one count or by a count for each."""
    (x, axis), counts = along(node_of(a), axis), node_of(repeats)
    if is_float(counts.dtype) and counts.shape != (0,):
        raise TypeError(f"the repeats must be integers, but {Variable(counts)} is {counts.dtype}")
    counts = (
        Cast("int64")(counts) if value_of(counts) is None else constant(value_of(counts), "int64")
    )
    if counts.ndim:
        counts = broadcast_to(counts, (x.shape[axis],), f"axis {axis} of {Variable(x)}")
        return Variable(_gather_along(x, axis, _repeated_positions(counts)))
    n, checks = as_length(Variable(counts), "the number of repeats")
    shape = views.replaced(x.shape, axis, sizes.multiply(x.shape[axis], n))
    return result(views.reshape(views.insert_axes(x, {axis + 1: n}), shape), *checks)


def _repeated_positions(counts: Node) -> Node:
    """Each position of a vector, as often as it says."""
    if (known := value_of(unchecked(counts))) is not None and (known >= 0).all():
        return checked(constant(np.repeat(np.arange(len(known)), known), "int64"), counts)
    lowest = reduce_all("min", counts)
    message = f"the repeats {named(counts)} cannot be negative, as {{0}} is"
    check = require((Term(lowest) >= 0).node, ValueError, message, lowest)
    whole, real = (reduce_all("sum", Cast(dtype)(counts)) for dtype in ("int64", "float64"))
    message = f"the repeats {named(counts)} are too large: their sum would overflow 64 bits"
    fitting = require(is_exact(whole, Term(real)), ValueError, message)
    total = sizes.maximum(sizes.as_size(whole), 0)
    # A position is the number of runs that have ended by then.
    board = full(0, Type("int64", (sizes.add(total, 1),)))
    ends = Scatter("add")(board, full(1, counts.type), Cumulative("sum", 0)(counts))
    return checked(Cumulative("sum", 0)(views.cut(ends, 0, 0, total)), check, fitting)


def roll(a: Any, shift: Any, axis: Any = None) -> Variable:
    """Moves elements forward along axes, or in the flattened array. Those that leave re-enter."""
    x = node_of(a)
    if axis is None:
        return Variable(views.reshape(roll(Variable(flat(x)), shift, 0)._node, x.shape))
    shifts, axes = as_sequence(shift), [as_axis(k, x) for k in as_sequence(axis)]
    if len(shifts) == 1 or len(axes) == 1:
        shifts, axes = shifts * len(axes), axes * len(shifts)
    if len(shifts) != len(axes):
        raise ValueError(f"cannot roll {len(axes)} axes by {len(shifts)} shifts")
    for value, k in zip(shifts, axes):
        (distance, witness), n = as_size(value, "a shift"), x.shape[k]
        if not range_of(distance).within(NEAR):
            distance = sizes.as_size((term(distance) % term(n)).node)
        back = sizes.multiply(-1, distance)
        start = sizes.subtract(back, sizes.multiply(n, sizes.quotient(back, n)))
        x = checked(views.cut(Concatenate(k)(x, x), k, start, n), witness)
    return Variable(x)


def flip(m: Any, axis: Any = None) -> Variable:
    """Reverses some axes, or all."""
    x = node_of(m)
    for k in as_axes(axis, x):
        x = views.cut(x, k, sizes.subtract(x.shape[k], 1), x.shape[k], -1)
    return Variable(x)


def fliplr(m: Any) -> Variable:
    """Reverses the second axis."""
    return flip(m, 1)


def flipud(m: Any) -> Variable:
    """Reverses the first axis."""
    return flip(m, 0)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Variable:
    """Turns an array by `k` right angles, from the first of two axes towards the second."""
    first, second = as_axes(axes, node_of(m))
    flipped = flip(m, [(), second, (first, second), first][k % 4])
    return shapes.swapaxes(flipped, first, second) if k % 2 else flipped


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Variable:
    """The differences of neighbours along an axis, taken `n` times."""
    x = as_tensor(a)
    if n < 0:
        raise ValueError(f"the order of a difference cannot be negative, as {n} is")
    if n == 0:
        return Variable(x._node)
    require_rank(x._node, 1, "diff")
    axis = as_axis(axis, x._node)
    parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
    dtype, edge = promotion.result_type(parts), views.replaced(x._node.shape, axis, 1)
    x = joining.concatenate(
        [
            p if p.ndim else Variable(views.spread(promotion.promoted(p, dtype), edge))
            for p in parts
        ],
        axis,
    )
    difference = arithmetic.not_equal if dtype == "bool" else arithmetic.subtract
    before = [slice(None)] * axis
    for _ in range(n):
        x = difference(x[(*before, slice(1, None))], x[(*before, slice(-1))])
    return x


# For each mode of padding, the position that an index on an axis of length n stands for.
_EXTENSIONS: dict[str, Callable[[Variable, Variable], Variable]] = {
    "edge": lambda i, n: arithmetic.clip(i, 0, n - 1),
    "wrap": lambda i, n: i % n,
    "reflect": lambda i, n: n - 1 - abs(i % (2 * n - 2) - (n - 1)),
    "symmetric": lambda i, n: arithmetic.minimum(i % (2 * n), (-1 - i) % (2 * n)),
}


def pad(
    array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Variable:
    """Extends each axis at both ends.

    Parameters
    ----------
    pad_width, constant_values
        One number, a pair (before, after), or a pair for each axis.
    mode : {"constant", "edge", "wrap", "reflect", "symmetric"}
        What fills the new places, as in ``numpy.pad``.
    """
    if mode != "constant" and mode not in _EXTENSIONS:
        raise ValueError(f"mode must be constant, {', '.join(_EXTENSIONS)}, not {mode!r}")
    x = node_of(array)
    for axis, (widths, fills) in enumerate(zip(_pairs(pad_width, x), _pairs(constant_values, x))):
        (before, after), checks = as_shape(widths)
        if mode == "constant":
            x = _filled(x, axis, (before, after), [as_tensor(fill) for fill in fills])
        elif (before, after) != (0, 0):
            x = _extended(x, axis, before, after, mode)
        x = checked(x, *checks)
    return Variable(x)


def _pairs(value: Any, x: Node) -> list[list[Any]]:
    """A value broadcast to a pair for each axis of `x`."""
    rows = as_sequence(value)
    nested = any(isinstance(row, list | tuple) or getattr(row, "ndim", 0) for row in rows)
    pairs = [as_sequence(row) for row in (rows if nested else [rows])]
    if len(pairs) not in (1, x.ndim) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError(f"{value} does not give a pair for each of {x.ndim} axes")
    return [[pair[0], pair[-1]] for pair in (pairs * x.ndim)[: x.ndim]]


def _filled(x: Node, axis: int, widths: tuple[Size, Size], fills: list[Variable]) -> Node:
    values = [promotion.promoted(fill, x.dtype) for fill in fills]
    if all(value is constant(0, x.dtype) for value in values):
        return Pad(axis)(x, *sizes.size_nodes([widths[0], sizes.add(x.shape[axis], *widths)]))
    before, after = (
        views.spread(value, views.replaced(x.shape, axis, n)) for value, n in zip(values, widths)
    )
    return Concatenate(axis)(before, x, after)


def _extended(x: Node, axis: int, before: Size, after: Size, mode: str) -> Node:
    n, added = x.shape[axis], sizes.add(before, after)
    message = f"cannot pad {named(x)} in mode {mode}: it is empty along axis {axis}"
    check = require(((term(n) > 0) | (term(added) <= 0)).node, ValueError, message)
    start, length = map(Variable, sizes.size_nodes([before, n]))
    sources = _EXTENSIONS[mode](counting(sizes.add(n, added)) - start, length)
    return checked(_gather_along(x, axis, sources._node), check)
