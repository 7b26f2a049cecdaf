"""Routines that solve banded systems and matrix equations through LAPACK.

LAPACK sees the transpose of each matrix, and the helpers here are column-major too. Each routine
returns 0 or OUT_OF_MEMORY, and gives NaN for a matrix that fails.
"""

from math import nan
from typing import Any

from numba import int64

from symcomp.backends.cpu.routines.blas import fortran, gemm
from symcomp.backends.cpu.routines.factorizations import all_finite
from symcomp.backends.cpu.routines.shared import Array, element_type, shared, threads_for
from symcomp.backends.cpu.routines.vectors import fill
from symcomp.backends.cpu.scalars import hypot, maximum, sqrt
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import copy, is_null, offset, routine, scratch, stack

_SCHUR_ROOM = 66  # for each row: two parts of an eigenvalue, and LAPACK's workspace


@shared
def solve_banded(
    call: Any, band: Array, b: Array, x: Array, count: int, n: int, k: int, lower: int, upper: int
) -> int:
    width, info = lower + upper + 1, stack(int64, 1)
    height = lower + width  # exchanges of rows widen the band
    packed = scratch(call, -1, element_type(b), (height + k) * n)
    swaps = scratch(call, -2, int64, n)
    if is_null(packed) | is_null(swaps):
        return OUT_OF_MEMORY
    columns = offset(packed, height * n)
    for which in range(count if n * k else 0):
        _transposed(width, n, offset(band, which * width * n), offset(packed, lower), height)
        _transposed(n, k, offset(b, which * n * k), columns, n)
        info[0] = 0
        fortran(1, "?gbsv", n, lower, upper, k, packed, height, swaps, columns, n, info)
        if info[0] != 0:
            fill(n * k, columns, nan)
        _transposed(k, n, columns, offset(x, which * n * k), k)
    return 0


@shared
def solve_sylvester(
    call: Any, a: Array, b: Array, c: Array, x: Array, count: int, m: int, n: int
) -> int:
    """In the mirror image, `a` and `b` trade places."""
    s = scratch(call, -1, element_type(a), 2 * (m * m + n * n) + m * n)
    work = scratch(call, -2, element_type(a), _SCHUR_ROOM * maximum(m, n))
    if is_null(s) | is_null(work):
        return OUT_OF_MEMORY
    u, t = offset(s, m * m), offset(s, 2 * m * m)
    v, half = offset(t, n * n), offset(t, 2 * n * n)
    for which in range(count if m * n else 0):
        y = offset(x, which * m * n)
        solved = _schur(m, offset(a, which * m * m), s, u, work)
        if solved and _schur(n, offset(b, which * n * n), t, v, work):
            gemm(False, False, m, n, m, 1.0, u, m, offset(c, which * m * n), n, 0.0, half, n)
            gemm(False, True, m, n, n, 1.0, half, n, v, n, 0.0, y, n)
            if _solve_schur(n, m, t, n, s, m, y):
                _turn_back(m, n, u, y, v, half, y)
                continue
        fill(m * n, y, nan)
    return 0


@shared
def square_root(call: Any, a: Array, x: Array, count: int, n: int, noise: float) -> int:
    """An eigenvalue above ``-noise`` times the largest is not negative."""
    t = scratch(call, -1, element_type(a), 3 * n * n)
    work = scratch(call, -2, element_type(a), _SCHUR_ROOM * n)
    if is_null(t) | is_null(work):
        return OUT_OF_MEMORY
    z, half = offset(t, n * n), offset(t, 2 * n * n)
    for which in range(count if n else 0):
        matrix, root = offset(a, which * n * n), offset(x, which * n * n)
        if _schur(n, matrix, t, z, work) and _root_of_schur(n, t, _is_symmetric(n, matrix), noise):
            _turn_back(n, n, z, t, z, half, root)
        else:
            fill(n * n, root, nan)
    return 0


@routine
def _root_of_schur(n: int, t: Array, is_diagonal: bool, noise: float) -> bool:
    """Replaces a Schur form by its root, a block of one or two columns at a time."""
    floor, j = 0.0, 0
    for i in range(n):
        floor = maximum(floor, noise * abs(t[i * n + i]))
        if is_diagonal:
            fill(i, offset(t, i * n), 0.0)
            fill(n - i - 1, offset(t, i * n + i + 1), 0.0)
    while j < n:
        block, above = offset(t, j * n + j), offset(t, j * n)
        width = 2 if j + 1 < n and block[1] != 0 else 1
        if width == 2:
            imaginary = sqrt(abs(block[1])) * sqrt(abs(block[n]))
            larger = sqrt((hypot(block[0], imaginary) + abs(block[0])) / 2)
            real = larger if block[0] > 0 else imaginary / (2 * larger)
            block[0] = block[n + 1] = real
            block[1], block[n] = block[1] / (2 * real), block[n] / (2 * real)
        elif block[0] < -floor:
            return False
        else:
            block[0] = sqrt(block[0]) if block[0] > 0 else 0.0
        is_coupled = False
        for i in range(j):
            is_coupled |= (above[i] != 0) | (above[(width - 1) * n + i] != 0)
        if is_coupled and not _solve_schur(j, width, t, n, block, n, above):
            return False
        j += width
    return True


@routine
def _schur(n: int, a: Array, t: Array, z: Array, work: Array) -> bool:
    info, unused = stack(int64, 1), stack(int64, 1)
    copy(t, a, n * n)
    info[0] = 1
    if all_finite(n * n, t):
        fortran(
            threads_for(n), "?gees", "V", "N", unused, n, t, n, unused, work, offset(work, n), z, n,
            offset(work, 2 * n), (_SCHUR_ROOM - 2) * n, unused, info,
        )  # fmt: skip
    return info[0] == 0


@routine
def _solve_schur(m: int, n: int, a: Array, lda: int, b: Array, ldb: int, c: Array) -> bool:
    """Sylvester's equation for two Schur forms, in place. `c` has the stride of `a`."""
    info, scale = stack(int64, 1), stack(element_type(a), 1)
    info[0] = 0
    fortran(1, "?trsyl", "N", "N", 1, m, n, a, lda, b, ldb, c, lda, scale, info)
    for j in range(n):
        for i in range(m):
            c[j * lda + i] /= scale[0]
    return info[0] == 0


@routine
def _turn_back(m: int, n: int, u: Array, y: Array, v: Array, half: Array, x: Array) -> None:
    """``x = u.T @ y @ v``, in rows."""
    gemm(True, False, m, n, m, 1.0, u, m, y, n, 0.0, half, n)
    gemm(False, False, m, n, n, 1.0, half, n, v, n, 0.0, x, n)


@routine
def _is_symmetric(n: int, a: Array) -> bool:
    same = True
    for i in range(n):
        for j in range(i):
            same &= a[i * n + j] == a[j * n + i]
    return same


@routine
def _transposed(m: int, n: int, rows: Array, columns: Array, stride: int) -> None:
    for j in range(n):
        for i in range(m):
            columns[j * stride + i] = rows[i * n + j]
