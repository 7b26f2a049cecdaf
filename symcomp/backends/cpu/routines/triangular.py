"""Routines for triangular matrices: solves, the Cholesky factor, and the inverse from it.

They take a tile's rows at a time, so that nearly all their arithmetic is in matrix products.
Each works on a stack of `count` row-major matrices, and returns 0 or OUT_OF_MEMORY.
"""

from math import nan
from typing import Any

from numba import int64

from symcomp.backends.cpu.routines.blas import fortran, letter
from symcomp.backends.cpu.routines.products import SHARE, multiply_alone, transpose
from symcomp.backends.cpu.routines.shared import Array, element_type, shared, shares, threads_for
from symcomp.backends.cpu.routines.vectors import (
    TILE_ROWS,
    TILE_VECTORS,
    add_row,
    copy_rows,
    divide_row,
    fill,
    lanes,
)
from symcomp.backends.cpu.scalars import minimum, select, sqrt
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import copy, is_null, launch, offset, routine, scratch, stack

_LARGE = 768  # the size from which LAPACK's threads factor faster
_CHUNKS_PER_THREAD = 8


@shared
def cholesky(call: Any, a: Array, factors: Array, count: int, n: int) -> int:
    chunks = minimum(count, count * n * n * (n + 64) // SHARE) if n < _LARGE else 1
    launch(call, _factor_each, chunks, count, (n, a, factors))
    return 0


@routine
def _factor_each(chunk: int, start: int, stop: int, n: int, a: Array, factors: Array) -> None:
    info = stack(int64, 1)
    for which in range(start, stop):
        # The transposed factor is found, because its rows are what later rows are reduced by.
        upper = offset(factors, which * n * n)
        transpose(n, n, offset(a, which * n * n), n, upper, n)
        if n < _LARGE:
            _factor_upper(n, upper)
        else:
            info[0] = 0
            fortran(threads_for(n), "?potrf", "L", n, upper, n, info)
            if info[0] != 0:
                upper[0] = nan
        _mirror(n, upper)
        for i in range(n):
            fill(n - i - 1, offset(upper, i * n + i + 1), 0.0)


@routine
def _factor_upper(n: int, u: Array) -> None:
    for top in range(0, n, TILE_ROWS):
        end, above, corner = minimum(top + TILE_ROWS, n), offset(u, top), offset(u, top * n + top)
        multiply_alone(
            True, False, end - top, n - top, top, -1.0, above, n, above, n, 1.0, corner, corner, n
        )
        for i in range(top, end):
            row = offset(u, i * n + i)
            for k in range(top, i):
                add_row(n - i, row, -u[k * n + i], offset(u, k * n + i))
            pivot = sqrt(row[0])
            divide_row(n - i, row, pivot, row)
            row[0] = pivot


@routine
def _mirror(n: int, matrix: Array) -> None:
    """Copy the upper triangle onto the lower one."""
    side = lanes(matrix)
    for top in range(0, n, side):
        end = minimum(top + side, n)
        transpose(top, end - top, offset(matrix, top), n, offset(matrix, top * n), n)
        for i in range(top, end):
            for j in range(top, i):
                matrix[i * n + j] = matrix[j * n + i]


@shared
def solve_triangular(
    call: Any, a: Array, b: Array, x: Array, count: int, n: int, width: int,
    flip: bool, lower: bool, unit: bool,
) -> int:  # fmt: skip
    """Solve with `a`, or with its transpose if `flip`; `lower` describes that system."""
    if width == 1:
        copy(x, b, count * n)
        half, turn, diagonal = letter("LU", lower == flip), letter("NT", flip), letter("UN", unit)
        for which in range(count if n else 0):
            matrix, column = offset(a, which * n * n), offset(x, which * n)
            fortran(threads_for(n), "?trsv", half, turn, diagonal, n, matrix, n, column, 1)
        return 0
    band = _band(n, x)
    tasks = count * ((width + band - 1) // band)
    chunks = shares(minimum(tasks, count * n * (n + 16) * width // SHARE), _CHUNKS_PER_THREAD)
    room = scratch(call, -1, element_type(x), chunks * n * band)
    if is_null(room):
        return OUT_OF_MEMORY
    launch(call, _solve_bands, chunks, tasks, (flip, lower, unit, n, width, band, a, b, x, room))
    return 0


@routine
def _band(n: int, x: Array) -> int:
    """How many columns to solve for at once: more, as the matrix outgrows the cache."""
    return TILE_VECTORS * lanes(x) * (1 + (n >= _LARGE))


@routine
def _solve_bands(
    chunk: int, start: int, stop: int, flip: bool, lower: bool, unit: bool, n: int, width: int,
    band: int, a: Array, b: Array, x: Array, room: Array,
) -> None:  # fmt: skip
    bands, own = (width + band - 1) // band, offset(room, chunk * n * band)
    for task in range(start, stop):
        which, left = task // bands, task % bands * band
        columns, first = minimum(band, width - left), which * n * width + left
        copy_rows(n, columns, own, band, offset(b, first), width)
        substitute(flip, lower, unit, n, columns, offset(a, which * n * n), n, own, band)
        copy_rows(n, columns, offset(x, first), width, own, band)


@shared
def substitute(
    flip: bool, lower: bool, unit: bool, n: int, width: int, a: Array, lda: int, x: Array, ldx: int
) -> int:
    """Overwrite `x` with the solution, on this thread alone."""
    down, across = select(flip, 1, lda), select(flip, lda, 1)
    for done in range(0, n, TILE_ROWS):
        rows = minimum(n - done, TILE_ROWS)
        top, known = select(lower, done, n - done - rows), select(lower, 0, n - done)
        block, system = offset(x, top * ldx), offset(a, top * down + known * across)
        multiply_alone(
            flip, False, rows, width, done, -1.0, system, lda, offset(x, known * ldx), ldx,
            1.0, block, block, ldx,
        )  # fmt: skip
        first, step = select(lower, top, top + rows - 1), select(lower, 1, -1)
        for solved in range(rows):
            i = first + solved * step
            row = offset(x, i * ldx)
            if not unit:
                divide_row(width, row, a[i * lda + i], row)
            for waiting in range(solved + 1, rows):
                j = first + waiting * step
                add_row(width, offset(x, j * ldx), -a[j * down + i * across], row)
    return 0


@shared
def cholesky_inverse(call: Any, factors: Array, inverses: Array, count: int, n: int) -> int:
    band = _band(n, inverses)
    tasks = count * ((n + band - 1) // band)
    chunks = shares(minimum(tasks, count * n * n * (n + 64) // SHARE), _CHUNKS_PER_THREAD)
    room = scratch(call, -1, element_type(inverses), chunks * n * band)
    if is_null(room):
        return OUT_OF_MEMORY
    launch(call, _invert_bands, chunks, tasks, (n, band, factors, inverses, room))
    return 0


@routine
def _invert_bands(
    chunk: int, start: int, stop: int, n: int, band: int, factors: Array, out: Array, room: Array
) -> None:
    """The part of some columns from the diagonal down needs only that corner of the factor."""
    bands, x = (n + band - 1) // band, offset(room, chunk * n * band)
    for task in range(start, stop):
        left = task % bands * band
        size, width = n - left, minimum(band, n - left)
        corner = task // bands * n * n + left * n + left
        fill(size * band, x, 0.0)
        for i in range(width):
            x[i * band + i] = 1
        substitute(False, True, False, size, width, offset(factors, corner), n, x, band)
        substitute(True, False, False, size, width, offset(factors, corner), n, x, band)
        copy_rows(size, width, offset(out, corner), n, x, band)
        transpose(size, width, x, band, offset(out, corner), n)
