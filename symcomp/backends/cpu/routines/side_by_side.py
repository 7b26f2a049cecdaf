"""Routines for a stack of small matrices, of which each takes one lane of the vector registers.

A call to LAPACK costs more than the arithmetic of such a matrix, and takes a lock.
"""

from typing import Any

from numba import int64

from symcomp.backends.cpu.routines.factorizations import lu
from symcomp.backends.cpu.routines.products import SHARE, transpose
from symcomp.backends.cpu.routines.shared import Array, element_type, shared, shares
from symcomp.backends.cpu.routines.triangular import solve_triangular
from symcomp.backends.cpu.routines.vectors import divide_lanes, fill, lanes, subtract_lanes
from symcomp.backends.cpu.scalars import absolute, minimum, select
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import is_null, launch, offset, routine, scratch, stack

_LARGEST = 32
_MOST_LANES = 16
_GAP = 64  # registers


@routine
def _suits(count: int, n: int, a: Array) -> bool:
    return (n > 0) & (n <= _LARGEST) & (count >= lanes(a))


@routine
def _chunks(count: int, n: int, a: Array) -> int:
    return shares(minimum(count // lanes(a), 16 * count * n * n // SHARE), 1)


@routine
def _room_of_chunk(n: int, a: Array) -> int:
    """For a matrix and a column, with a gap that keeps threads from fetching each other's lines."""
    return (n * n + n + _GAP) * lanes(a)


@routine
def _into_lanes(count: int, size: int, arrays: Array, together: Array) -> None:
    if count < lanes(arrays):  # what an idle lane held might be slow to compute with
        fill(size * lanes(arrays), together, 1.0)
    transpose(count, size, arrays, size, together, lanes(arrays))


@shared
def lu_each(call: Any, a: Array, packed: Array, orders: Array, count: int, n: int) -> int:
    if not _suits(count, n, a):
        return lu(call, a, packed, orders, count, n)
    chunks = _chunks(count, n, a)
    room = scratch(call, -1, element_type(a), chunks * _room_of_chunk(n, a))
    if is_null(room):
        return OUT_OF_MEMORY
    launch(call, _factor, chunks, count, (n, a, packed, orders, room))
    return 0


@routine
def _factor(
    chunk: int, start: int, stop: int, n: int, a: Array, packed: Array, orders: Array, room: Array
) -> None:
    w, pivots = offset(room, chunk * _room_of_chunk(n, a)), stack(element_type(a), _MOST_LANES)
    rows, step = stack(int64, _MOST_LANES), lanes(a)
    for first in range(start, stop, step):
        count = minimum(stop - first, step)
        _into_lanes(count, n * n, offset(a, first * n * n), w)
        for which in range(first, first + count):
            for i in range(n):
                orders[which * n + i] = i
        for k in range(n):
            for lane in range(step):
                pivots[lane], rows[lane] = 0, k
            for i in range(k, n):
                for lane in range(step):
                    entry = w[(i * n + k) * step + lane]
                    is_larger = absolute(entry) > absolute(pivots[lane])
                    rows[lane] = select(is_larger, i, rows[lane])
                    pivots[lane] = select(is_larger, entry, pivots[lane])
            for lane in range(step):
                pivots[lane] += pivots[lane] == 0  # a column of zeros stays as it is
            for lane in range(count):
                order, i = offset(orders, (first + lane) * n), rows[lane]
                order[k], order[i] = order[i], order[k]
                upper, lower = offset(w, k * n * step + lane), offset(w, i * n * step + lane)
                for j in range(0, n * step, step):
                    upper[j], lower[j] = lower[j], upper[j]
            beside = offset(w, (k * n + k + 1) * step)
            for i in range(k + 1, n):
                factors = offset(w, (i * n + k) * step)
                divide_lanes(step, factors, pivots, factors)
                subtract_lanes((n - k - 1) * step, offset(factors, step), factors, beside)
        transpose(n * n, count, w, step, offset(packed, first * n * n), n * n)


@shared
def solve_each(
    call: Any, a: Array, b: Array, x: Array, count: int, n: int, width: int,
    flip: bool, lower: bool, unit: bool,
) -> int:  # fmt: skip
    if width != 1 or not _suits(count, n, a):
        return solve_triangular(call, a, b, x, count, n, width, flip, lower, unit)
    chunks = _chunks(count, n, a)
    room = scratch(call, -1, element_type(a), chunks * _room_of_chunk(n, a))
    if is_null(room):
        return OUT_OF_MEMORY
    launch(call, _substitute, chunks, count, (n, flip, lower, unit, a, b, x, room))
    return 0


@routine
def _substitute(
    chunk: int, start: int, stop: int, n: int, flip: bool, lower: bool, unit: bool,
    a: Array, b: Array, x: Array, room: Array,
) -> None:  # fmt: skip
    w, step = offset(room, chunk * _room_of_chunk(n, a)), lanes(a)
    column = offset(w, n * n * step)
    down, across = select(flip, 1, n) * step, select(flip, n, 1) * step
    for first in range(start, stop, step):
        count = minimum(stop - first, step)
        _into_lanes(count, n * n, offset(a, first * n * n), w)
        _into_lanes(count, n, offset(b, first * n), column)
        for done in range(n):
            j = select(lower, done, n - 1 - done)
            solved = offset(column, j * step)
            if not unit:
                divide_lanes(step, solved, offset(w, j * (down + across)), solved)
            for i in range(select(lower, j + 1, 0), select(lower, n, j)):
                entry = offset(w, i * down + j * across)
                subtract_lanes(step, offset(column, i * step), entry, solved)
        transpose(n, count, column, step, offset(x, first * n), n)
