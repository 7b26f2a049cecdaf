"""The routine that sorts: a stable merge sort of keys, which their positions follow."""

from typing import Any

from numba import int64

from symcomp.backends.cpu.routines.shared import Array, element_type, shared
from symcomp.backends.cpu.scalars import maximum, minimum, select
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import copy, is_null, kernel, launch, offset, routine, scratch

_SHARE = 2048  # keys that are worth a thread
_MOST_CHUNKS = 16


@shared
def argsort(call: Any, x: Array, order: Array, rows: int, n: int) -> int:
    chunks = maximum(minimum(minimum(rows, _MOST_CHUNKS), rows * n // _SHARE), 1)
    keys = scratch(call, -1, element_type(x), chunks * 2 * n)
    spare = scratch(call, -2, int64, chunks * n)
    if is_null(keys) | is_null(spare):
        return OUT_OF_MEMORY
    launch(call, _sort_rows, chunks, rows, (n, x, order, keys, spare))
    return 0


@kernel
def _sort_rows(
    chunk: int, start: int, stop: int, n: int, x: Array, orders: Array, room: Array, spare: Array
) -> None:
    for row in range(start, stop):
        keys, next_keys = offset(room, chunk * 2 * n), offset(room, (chunk * 2 + 1) * n)
        order, next_order = offset(orders, row * n), offset(spare, chunk * n)
        count = _set_nan_aside(n, offset(x, row * n), keys, order)
        run = 1
        while run < count:
            _merge_runs(count, run, keys, order, next_keys, next_order)
            keys, order, next_keys, next_order = next_keys, next_order, keys, order
            run *= 2
        copy(offset(orders, row * n), order, count)


@routine
def _set_nan_aside(n: int, x: Array, keys: Array, order: Array) -> int:
    """List the numbers and count them; the positions of NaN go to their final place."""
    count = 0
    for i in range(n):
        keys[count], order[count] = x[i], i
        count += x[i] == x[i]
    end = count
    for i in range(n if count < n else 0):
        if x[i] != x[i]:
            order[end] = i
            end += 1
    return count


@routine
def _merge_runs(n: int, run: int, keys: Array, order: Array, merged: Array, moved: Array) -> None:
    for first in range(0, n, 2 * run):
        middle, end = minimum(first + run, n), minimum(first + 2 * run, n)
        left, right = first, middle
        for i in range(first, end):
            # No branch: which run comes next cannot be predicted.
            smaller = keys[minimum(right, end - 1)] < keys[minimum(left, middle - 1)]
            from_right = (left == middle) | ((right < end) & smaller)
            taken = select(from_right, right, left)
            merged[i], moved[i] = keys[taken], order[taken]
            right += from_right
            left += 1 - from_right
