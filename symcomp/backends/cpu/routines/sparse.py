"""The product of a matrix that is stored by rows, or of its transpose, with a dense one.

It tests each index as it reads it. One that lies outside ends the work, and clears a flag.
"""

from typing import Any

from numba import int64, uint64

from symcomp.backends.cpu.routines.shared import Array, element_type, shared, shares
from symcomp.backends.cpu.routines.vectors import add_row, add_short_row, fill
from symcomp.backends.cpu.scalars import maximum, minimum, select
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import is_null, kernel, launch, offset, poll, routine, scratch

_SHARE = 1 << 13  # multiplications that are worth a thread
_MOST_COPIES = 8
_WIDE = 8


@shared
def sparse_product(
    call: Any, data: Array, indices: Array, indptr: Array, x: Array, y: Array, is_sound: Array,
    stored: int, rows: int, width: int, k: int, transposed: bool,
) -> int:  # fmt: skip
    """`x` and `y` have `k` columns. The matrix has `rows` rows of this `width`."""
    matrix, work = (data, indices, indptr, is_sound, stored, width), (stored + rows) * k
    is_sound[0] = rows > 0 and indptr[0] == 0 and indptr[rows] == stored
    if not transposed:
        chunks = shares(minimum(work // _SHARE, rows), 8)
        launch(call, _multiply_rows, chunks, rows, (*matrix, k, x, y))
        return 0
    # Each chunk sums into a copy of its own, so their number must follow from sizes alone.
    pairs = minimum((stored + 14 * width) // (16 * width + 1), work // (8 * _SHARE))
    chunks, size = maximum(minimum(minimum(2 * pairs, _MOST_COPIES), rows), 1), width * k
    copies = scratch(call, -1, element_type(y), (chunks - 1) * size + 1)
    if is_null(copies):
        return OUT_OF_MEMORY
    launch(call, _add_rows, chunks, rows, (*matrix, k, x, y, copies))
    if chunks > 1:
        launch(call, _add_copies, shares(size // _SHARE, 1), size, (chunks - 1, size, copies, y))
    return 0


@kernel
def _multiply_rows(
    chunk: int, start: int, stop: int, data: Array, indices: Array, indptr: Array,
    is_sound: Array, stored: int, width: int, k: int, x: Array, y: Array,
) -> None:  # fmt: skip
    walk = data, indices, offset(indptr, start), uint64(stored), uint64(width), stop - start
    y, is_vector = offset(y, start * k), k == 1 and stored > 0
    fill(0 if is_vector else (stop - start) * k, y, 0.0)
    if not (_pairs(*walk, x, y, False) if is_vector else _rows(*walk, k, x, y, False)):
        is_sound[0] = False
        fill((stop - start) * k, y, 0.0)


@kernel
def _add_rows(
    chunk: int, start: int, stop: int, data: Array, indices: Array, indptr: Array,
    is_sound: Array, stored: int, width: int, k: int, x: Array, result: Array, copies: Array,
) -> None:  # fmt: skip
    walk = data, indices, offset(indptr, start), uint64(stored), uint64(width), stop - start
    x, y = offset(x, start * k), offset(copies, (chunk - 1) * width * k) if chunk else result
    fill(width * k, y, 0.0)
    if not (_pairs(*walk, x, y, True) if k == 1 and stored else _rows(*walk, k, x, y, True)):
        is_sound[0] = False


@routine
def _pairs(
    data: Array, indices: Array, indptr: Array, stored: int, width: int, rows: int,
    x: Array, y: Array, transposed: bool,
) -> bool:  # fmt: skip
    """For a vector. An odd entry takes no branch, since the lengths of rows are hard to predict."""
    p = int64(indptr[0])
    for i in range(rows):
        end, total, factor = int64(indptr[i + 1]), 0.0, x[i if transposed else 0]
        if uint64(end) < uint64(p) or uint64(end) > stored:
            return False
        while p + 2 <= end:
            a, b = uint64(indices[p]), uint64(indices[p + 1])
            if a >= width or b >= width:
                return False
            if transposed:
                y[a] += data[p] * factor
                y[b] += data[p + 1] * factor
            else:
                total += data[p] * x[a] + data[p + 1] * x[b]
            p += 2
        q = minimum(p, int64(stored) - 1)
        a = uint64(indices[q])
        if a >= width:
            return False
        term = select(p < end, data[q] * (factor if transposed else x[a]), element_type(y)(0))
        if transposed:
            y[a] += term
        else:
            y[i] = total + term
        p = end
    return True


@kernel
def _rows(
    data: Array, indices: Array, indptr: Array, stored: int, width: int, rows: int,
    k: int, x: Array, y: Array, transposed: bool,
) -> bool:  # fmt: skip
    for i in range(rows):
        first, end = int64(indptr[i]), int64(indptr[i + 1])
        if uint64(end) < uint64(first) or uint64(end) > stored:
            return False
        if k >= _WIDE:
            poll(i, maximum(end - first, 1) * k)
        own = i * k
        for p in range(first, end):
            j, number = int64(indices[p]), data[p]
            if uint64(j) >= width:
                return False
            target = offset(y, j * k if transposed else own)
            source = offset(x, own if transposed else j * k)
            if k >= _WIDE:
                add_row(k, target, number, source)
            else:
                add_short_row(k, target, number, source)
    return True


@kernel
def _add_copies(
    chunk: int, start: int, stop: int, count: int, size: int, copies: Array, y: Array
) -> None:
    for j in range(count):
        add_row(stop - start, offset(y, start), 1.0, offset(copies, j * size + start))
