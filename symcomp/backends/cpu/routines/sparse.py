"""The product of a matrix that is stored by rows, or of its transpose, with a dense one.

It tests each index as it reads it. One that lies outside is not followed, and clears a flag.
"""

from typing import Any

from numba import int64, uint64

from symcomp.backends.cpu.routines.products import transpose
from symcomp.backends.cpu.routines.shared import Array, element_type, shared, shares
from symcomp.backends.cpu.routines.vectors import (
    add_row,
    add_short_row,
    clear_short_row,
    copy_short_row,
    fill,
)
from symcomp.backends.cpu.scalars import maximum, minimum, select
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import (
    inlined,
    is_null,
    kernel,
    launch,
    offset,
    poll,
    rarely,
    routine,
    scratch,
    stack,
)

_SHARE = 1 << 13  # multiplications that are worth a thread
_MOST_COPIES = 8
_BLOCK = 128  # rows, which stay in cache from one strip to the next
_WIDEST = 16
_COPIED, _BAND = 1 << 15, 32  # elements that are worth a thread, and rows or columns at a time


@shared
def sparse_product(
    call: Any, data: Array, indices: Array, indptr: Array, x: Array, y: Array, is_sound: Array,
    stored: int, rows: int, width: int, k: int, transposed: bool,
) -> int:  # fmt: skip
    """`x` and `y` have `k` columns. The matrix has `rows` rows of this `width`."""
    work, size = (stored + rows) * k, select(transposed, width, rows) * k
    is_sound[0] = rows > 0 and indptr[0] == 0 and indptr[rows] == stored
    chunks, copies = shares(minimum(work // _SHARE, rows), 8), y
    if transposed:
        # Each chunk sums into a copy of its own, so their number must follow from sizes alone. To
        # clear and add a row of a copy costs as much as a few entries: more, if the row is wide.
        spare = stored - minimum(maximum(k, 2), 8) * width
        pairs = minimum(spare // (16 * width + 1) + 1, work // (8 * _SHARE))
        chunks = maximum(minimum(minimum(2 * pairs, _MOST_COPIES), rows), 1)
        copies = scratch(call, -1, element_type(y), (chunks - 1) * size + 1)
        if is_null(copies):
            return OUT_OF_MEMORY
    operands = data, indices, indptr, is_sound, stored, width, transposed, x, y, copies
    if k == 1 and stored:
        launch(call, _times_vector, chunks, rows, operands)
    else:
        launch(call, _times_matrix, chunks, rows, (*operands, k))
    if not is_sound[0]:
        fill(size, y, 0.0)
    elif transposed and chunks > 1:
        launch(call, _add_copies, shares(size // _SHARE, 1), size, (chunks - 1, size, copies, y))
    return 0


@kernel
def _times_vector(
    chunk: int, start: int, stop: int, data: Array, indices: Array, indptr: Array, is_sound: Array,
    stored: int, width: int, transposed: bool, x: Array, y: Array, copies: Array,
) -> None:  # fmt: skip
    walk = data, indices, is_sound, uint64(stored), uint64(width), offset(indptr, start)
    if transposed:
        _pairs(*walk, stop - start, offset(x, start), _cleared(chunk, width, y, copies), True)
    else:
        _pairs(*walk, stop - start, x, offset(y, start), False)


@kernel
def _times_matrix(
    chunk: int, start: int, stop: int, data: Array, indices: Array, indptr: Array, is_sound: Array,
    stored: int, width: int, transposed: bool, x: Array, y: Array, copies: Array, k: int,
) -> None:  # fmt: skip
    own = _cleared(chunk, width * k, y, copies) if transposed else y
    for top in range(start, stop, _BLOCK):
        walk = data, indices, is_sound, uint64(stored), uint64(width), offset(indptr, top)
        rows, left = minimum(stop - top, _BLOCK), 0
        while left < k:
            span = _WIDEST if k - left >= _WIDEST else minimum(k - left, 8)
            poll(top * k + left * rows, stored // (stop - start) + 1, span * rows)
            if transposed:
                _by_span(*walk, rows, offset(x, top * k + left), offset(own, left), True, k, span)
            else:
                _by_span(*walk, rows, offset(x, left), offset(own, top * k + left), False, k, span)
            left += span


@routine
def _cleared(chunk: int, size: int, y: Array, copies: Array) -> Array:
    own = offset(copies, (chunk - 1) * size) if chunk else y
    fill(size, own, 0.0)
    return own


@inlined
def _by_span(
    data: Array, indices: Array, is_sound: Array, stored: int, width: int, indptr: Array,
    rows: int, x: Array, y: Array, transposed: bool, k: int, span: int,
) -> None:  # fmt: skip
    """Each constant gets a loop of its own."""
    walk = data, indices, is_sound, stored, width, indptr, rows, x, y, transposed, k
    if span == _WIDEST:
        _strip(*walk, _WIDEST)
    elif span == 8:
        _strip(*walk, 8)
    elif span == 7:
        _strip(*walk, 7)
    elif span == 6:
        _strip(*walk, 6)
    elif span == 5:
        _strip(*walk, 5)
    elif span == 4:
        _strip(*walk, 4)
    elif span == 3:
        _strip(*walk, 3)
    elif span == 2:
        _strip(*walk, 2)
    else:
        _strip(*walk, 1)


@inlined
def _pairs(
    data: Array, indices: Array, is_sound: Array, stored: int, width: int, indptr: Array,
    rows: int, x: Array, y: Array, transposed: bool,
) -> None:  # fmt: skip
    """For a vector. An odd entry takes no branch, since the lengths of rows are hard to predict."""
    p = int64(indptr[0])
    for i in range(rows):
        end, factor = int64(indptr[i + 1]), x[i if transposed else 0]
        if rarely((uint64(end) < uint64(p)) | (uint64(end) > stored)):
            is_sound[0] = False
            return
        q, odd = minimum(p, int64(stored) - 1), (end - p) & 1
        a = uint64(indices[q])
        if rarely(a >= width):
            is_sound[0] = False
            return
        total = select(odd != 0, data[q] * (factor if transposed else x[a]), element_type(y)(0))
        if transposed:
            y[a] += total
        p += odd
        while p < end:
            a, b = uint64(indices[p]), uint64(indices[p + 1])
            if rarely((a >= width) | (b >= width)):
                is_sound[0] = False
                return
            if transposed:
                y[a] += data[p] * factor
                y[b] += data[p + 1] * factor
            else:
                total += data[p] * x[a] + data[p + 1] * x[b]
            p += 2
        if not transposed:
            y[i] = total


@inlined
def _strip(
    data: Array, indices: Array, is_sound: Array, stored: int, width: int, indptr: Array,
    rows: int, x: Array, y: Array, transposed: bool, k: int, span: int,
) -> None:  # fmt: skip
    """For `span` of the `k` dense columns. The row that all entries meet is `held` in registers."""
    p, held = int64(indptr[0]), stack(element_type(y), _WIDEST)
    for i in range(rows):
        end = int64(indptr[i + 1])
        if rarely((uint64(end) < uint64(p)) | (uint64(end) > stored)):
            is_sound[0] = False
            return
        if transposed:
            copy_short_row(span, held, offset(x, i * k))
        else:
            clear_short_row(span, held)
        while p < end:
            j = int64(indices[p])
            if rarely(uint64(j) >= width):
                is_sound[0] = False
                return
            if transposed:
                add_short_row(span, offset(y, j * k), data[p], held)
            else:
                add_short_row(span, held, data[p], offset(x, j * k))
            p += 1
        if not transposed:
            copy_short_row(span, offset(y, i * k), held)


@kernel
def _add_copies(
    chunk: int, start: int, stop: int, count: int, size: int, copies: Array, y: Array
) -> None:
    for j in range(count):
        add_row(stop - start, offset(y, start), 1.0, offset(copies, j * size + start))


@shared
def transposed_copy(call: Any, a: Array, b: Array, m: int, n: int) -> int:
    """For the m-by-n operand or result of a product whose dense array is on the left."""
    bands = (maximum(m, n) + _BAND - 1) // _BAND
    launch(call, _transpose_bands, shares(minimum(m * n // _COPIED, bands), 1), bands, (m, n, a, b))
    return 0


@routine
def _transpose_bands(chunk: int, start: int, stop: int, m: int, n: int, a: Array, b: Array) -> None:
    """Bands cross the longer axis, so that each array is passed through once."""
    for first in range(start * _BAND, stop * _BAND, _BAND):
        i, j = first * (m >= n), first * (m < n)
        rows, columns = (minimum(m - i, _BAND), n) if m >= n else (m, minimum(n - j, _BAND))
        transpose(rows, columns, offset(a, i * n + j), n, offset(b, j * m + i), m)
