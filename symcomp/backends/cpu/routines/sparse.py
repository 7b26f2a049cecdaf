"""The product of a matrix that is stored by rows, or of its transpose, with a dense one.

The check of the index arrays may come later, so an entry that lies outside ends the work.
"""

from typing import Any

from numba import int64, uint64

from symcomp.backends.cpu.routines.shared import Array, shared, shares
from symcomp.backends.cpu.routines.vectors import add_row, fill
from symcomp.backends.cpu.scalars import maximum, minimum
from symcomp.backends.cpu.support import kernel, launch, offset, poll, routine

_SHARE = 1 << 14  # multiplications that are worth a thread
_LONGEST_PART = 1 << 28  # and that lie between two chances for Ctrl-C


@shared
def sparse_product(
    call: Any, data: Array, indices: Array, indptr: Array, x: Array, y: Array,
    stored: int, rows: int, width: int, k: int, transposed: bool,
) -> int:  # fmt: skip
    """`x` and `y` have `k` columns. The matrix has `rows` rows of this `width`."""
    matrix, work = (data, indices, indptr, stored, width), (stored + rows) * k
    if transposed:
        _add_rows(*matrix, rows, k, x, y)
    else:
        chunks = maximum(shares(work // _SHARE, 8), work // _LONGEST_PART)
        launch(call, _multiply_rows, maximum(minimum(chunks, rows), 1), rows, (*matrix, k, x, y))
    return 0


@routine
def _clamped(position: int, last: int) -> int:
    return int64(minimum(uint64(position), uint64(last)))


@kernel
def _multiply_rows(
    chunk: int, start: int, stop: int, data: Array, indices: Array, indptr: Array,
    stored: int, width: int, k: int, x: Array, y: Array,
) -> None:  # fmt: skip
    p = _clamped(indptr[start], stored) if start < stop else 0
    if k == 1:
        for i in range(start, stop):
            end, total = _clamped(indptr[i + 1], stored), 0.0
            while p + 4 <= end:  # four products wait for one addition
                a, b = uint64(indices[p]), uint64(indices[p + 1])
                c, d = uint64(indices[p + 2]), uint64(indices[p + 3])
                last = uint64(width)
                if a >= last or b >= last or c >= last or d >= last:
                    break
                first = data[p] * x[a] + data[p + 1] * x[b]
                total += first + (data[p + 2] * x[c] + data[p + 3] * x[d])
                p += 4
            while p < end and uint64(indices[p]) < uint64(width):
                total += data[p] * x[indices[p]]
                p += 1
            y[i] = total
        return
    for i in range(start, stop):
        end, row = _clamped(indptr[i + 1], stored), offset(y, i * k)
        fill(k, row, 0.0)
        while p < end and uint64(indices[p]) < uint64(width):
            add_row(k, row, data[p], offset(x, indices[p] * k))
            p += 1


@kernel
def _add_rows(
    data: Array, indices: Array, indptr: Array, stored: int, width: int,
    rows: int, k: int, x: Array, y: Array,
) -> None:  # fmt: skip
    fill(width * k, y, 0.0)
    p = 0
    if k == 1:
        for i in range(rows):
            end, factor = _clamped(indptr[i + 1], stored), x[i]
            while p < end and uint64(indices[p]) < uint64(width):
                y[indices[p]] += data[p] * factor
                p += 1
        return
    for i in range(rows):
        end, source = _clamped(indptr[i + 1], stored), offset(x, i * k)
        poll(i, maximum(end - p, 1) * k)
        while p < end and uint64(indices[p]) < uint64(width):
            add_row(k, offset(y, indices[p] * k), data[p], source)
            p += 1
