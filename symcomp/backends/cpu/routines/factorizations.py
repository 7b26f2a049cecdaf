"""Routines that factor stacks of row-major matrices through LAPACK.

LAPACK is column-major, so it sees the transpose of each matrix. Where the problem has a mirror
image, the routine asks for that instead of copying. Each returns 0 or OUT_OF_MEMORY.
"""

from math import nan
from typing import Any

from numba import float64, int32, int64

from symcomp.backends.cpu.routines.blas import fortran, letter
from symcomp.backends.cpu.routines.shared import (
    Array,
    element_type,
    is_complex,
    shared,
    threads_for,
)
from symcomp.backends.cpu.scalars import isfinite, maximum, minimum
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import copy, is_null, offset, routine, scratch, stack


@shared
def lu(call: Any, a: Array, packed: Array, orders: Array, count: int, n: int) -> int:
    swaps, info = scratch(call, -1, int32, 2 * n), stack(int64, 1)
    if is_null(swaps):
        return OUT_OF_MEMORY
    copy(packed, a, count * n * n)
    for which in range(count if n else 0):
        factors, order = offset(packed, which * n * n), offset(orders, which * n)
        _transpose(n, factors)  # the mirror image would exchange columns, not rows
        fortran(threads_for(n), "?getrf", n, n, factors, n, swaps, info)
        # Rows count from 1, so a zero here is the upper half of a 64-bit integer.
        step = 2 if n > 1 and swaps[1] == 0 else 1
        _transpose(n, factors)
        for i in range(n):
            order[i] = i
        for i in range(n):
            # NaN can confuse the search.
            other = minimum(maximum(int64(swaps[i * step]) - 1, i), n - 1)
            order[i], order[other] = order[other], order[i]
    return 0


@shared
def eigh(call: Any, a: Array, w: Array, v: Array, count: int, n: int, wanted: bool) -> int:
    """`v` is written only if it is `wanted`."""
    if count * n == 0:
        return 0
    job, info = letter("VN", wanted), stack(int64, 1)
    asked, whole_asked = stack(element_type(a), 1), stack(int64, 1)
    whole_asked[0], real_asked = 0, stack(element_type(w), 1)
    fortran(
        0, "?syevd", job, "U", n, a, n, w,
        asked, -1, ((), (real_asked, -1)), whole_asked, -1, info,
    )  # fmt: skip
    room, whole_room = _room(asked[0].real), whole_asked[0]
    real_room = _room(real_asked[0]) if is_complex(a) else 0
    spare = scratch(call, -1, element_type(a), 0 if wanted else n * n)
    work = scratch(call, -2, element_type(a), room + real_room)
    whole = scratch(call, -3, int64, whole_room)
    if is_null(spare) | is_null(work) | is_null(whole):
        return OUT_OF_MEMORY
    for which in range(count):
        basis, values = offset(v, which * n * n) if wanted else spare, offset(w, which * n)
        _copy_lower(n, offset(a, which * n * n), basis)
        info[0] = 1
        if all_finite(n * n, basis):
            fortran(
                threads_for(n), "?syevd", job, "U", n, basis, n, values,
                work, room, ((), (offset(work, room), real_room)), whole, whole_room, info,
            )  # fmt: skip
        if info[0] != 0:
            _fill(n, values, nan)
            _fill(n * n, basis, nan)
        if wanted:
            _transpose(n, basis)
            for i in range(n * n * is_complex(a)):  # the mirror image is the conjugate
                basis[i] = basis[i].conjugate()
    return 0


@shared
def eig(call: Any, a: Array, w: Array, v: Array, count: int, n: int, wanted: bool) -> int:
    """`v` is written only if it is `wanted`."""
    if count * n == 0:
        return 0
    job, info, asked = letter("VN", wanted), stack(int64, 1), stack(element_type(a), 1)
    spare = stack(element_type(a), 1)  # even a question about room writes to more than its answer
    fortran(
        0, "?geev", "N", job, n, spare, n, ((spare, spare), (spare,)),
        spare, 1, spare, n, asked, -1, ((), (spare,)), info,
    )  # fmt: skip
    room = _room(asked[0].real)
    spoiled = scratch(call, -1, element_type(a), n * n * (1 + wanted))
    work = scratch(call, -2, element_type(a), room + 2 * n)
    if is_null(spoiled) | is_null(work):
        return OUT_OF_MEMORY
    rows, first, second = offset(spoiled, n * n), offset(work, room), offset(work, room + n)
    for which in range(count):
        values, basis = offset(w, which * n), offset(v, which * n * n)
        copy(spoiled, offset(a, which * n * n), n * n)
        _transpose(n, spoiled)
        info[0] = 1
        if all_finite(n * n, spoiled):
            fortran(
                threads_for(n), "?geev", "N", job, n, spoiled, n, ((first, second), (first,)),
                rows, 1, rows, n, work, room, ((), (second,)), info,
            )  # fmt: skip
        if info[0] != 0:
            _fill(n, values, nan)
            _fill(n * n * wanted, basis, nan)
            continue
        for j in range(n):
            # A real matrix has conjugate pairs, whose vectors' two parts follow one another.
            turn = 0.0 if is_complex(a) else second[j].real
            values[j], start = first[j] + 1j * turn, (j - (turn < 0)) * n
            for i in range(n * wanted):
                part = rows[start + n + i].real if turn != 0 else 0.0
                basis[i * n + j] = rows[start + i] + 1j * (-part if turn < 0 else part)
    return 0


@shared
def qr(call: Any, a: Array, q: Array, r: Array, count: int, m: int, n: int, k: int) -> int:
    """`q` has `k` columns. Its mirror image is the LQ factorization."""
    if count * k == 0:
        return 0
    rank, stride, threads = minimum(m, n), maximum(n, 1), threads_for(maximum(m, n))
    info, asked = stack(int64, 1), stack(element_type(a), 2)
    fortran(0, "?gelqf", n, m, a, stride, a, asked, -1, info)
    fortran(0, "?orglq", k, m, rank, q, k, a, offset(asked, 1), -1, info)
    room = _room(maximum(asked[0].real, asked[1].real))
    packed = scratch(call, -1, element_type(a), m * n + rank)
    work = scratch(call, -2, element_type(a), room)
    if is_null(packed) | is_null(work):
        return OUT_OF_MEMORY
    scales = offset(packed, m * n)
    for which in range(count):
        basis, upper = offset(q, which * m * k), offset(r, which * k * n)
        copy(packed, offset(a, which * m * n), m * n)
        fortran(threads, "?gelqf", n, m, packed, stride, scales, work, room, info)
        copy(upper, packed, k * n)
        for i in range(k):
            _fill(minimum(i, n), offset(upper, i * n), 0.0)
        for i in range(m):
            copy(offset(basis, i * k), offset(packed, i * n), rank)
        fortran(threads, "?orglq", k, m, rank, basis, k, scales, work, room, info)
    return 0


@shared
def svd(
    call: Any, a: Array, s: Array, u: Array, vh: Array, count: int, m: int, n: int,
    wanted: bool, complete: bool,
) -> int:  # fmt: skip
    """`u` and `vh` are written only if they are `wanted`. In the mirror image they trade places."""
    rank, threads = minimum(m, n), threads_for(maximum(m, n))
    width, height = (m if complete else rank) * wanted, (n if complete else rank) * wanted
    job = letter("AS", complete) if wanted else letter("NN", complete)
    info, asked, ldu = stack(int64, 1), stack(element_type(a), 1), maximum(width, 1)
    asked[0] = 0
    if count * rank:
        fortran(0, "?gesdd", job, n, m, a, n, s, vh, n, u, ldu, asked, -1, ((), (s,)), info, info)
    room = _room(asked[0].real)
    real_room = is_complex(a) * rank * (4 + wanted * (3 * rank + maximum(m, n)))  # in pairs
    spoiled = scratch(call, -1, element_type(a), m * n)
    work = scratch(call, -2, element_type(a), room + real_room)
    whole = scratch(call, -3, int64, 8 * rank)
    if is_null(spoiled) | is_null(work) | is_null(whole):
        return OUT_OF_MEMORY
    for which in range(count):
        values = offset(s, which * rank)
        left, right = offset(u, which * m * width), offset(vh, which * height * n)
        copy(spoiled, offset(a, which * m * n), m * n)
        info[0] = 1
        if rank and all_finite(m * n, spoiled):
            fortran(
                threads, "?gesdd", job, n, m, spoiled, n, values, right, n, left, ldu,
                work, room, ((), (offset(work, room),)), whole, info,
            )  # fmt: skip
        if info[0] != 0:
            _fill(rank, values, nan)
            _identity(m, width, left)
            _identity(height, n, right)
    return 0


@routine
def _room(asked: float) -> int:
    """LAPACK gives the size of its workspace as a float, which may have been rounded down."""
    return int64(float64(asked) * 1.000001) + 1


@routine
def _fill(count: int, array: Array, value: float) -> None:
    for i in range(count):
        array[i] = value


@routine
def _copy_lower(n: int, matrix: Array, lower: Array) -> None:
    for i in range(n):
        copy(offset(lower, i * n), offset(matrix, i * n), i + 1)
        _fill(n - i - 1, offset(lower, i * n + i + 1), 0.0)


@routine
def _transpose(n: int, matrix: Array) -> None:
    for band in range(0, n, 8):  # eight rows at a time, so that columns use whole cache lines
        for j in range(band + 1, n):
            for i in range(band, minimum(band + 8, j)):
                matrix[i * n + j], matrix[j * n + i] = matrix[j * n + i], matrix[i * n + j]


@routine
def _identity(m: int, n: int, matrix: Array) -> None:
    _fill(m * n, matrix, 0.0)
    for i in range(minimum(m, n)):
        matrix[i * n + i] = 1


@routine
def all_finite(count: int, array: Array) -> bool:
    finite = True
    for i in range(count):
        finite &= isfinite(array[i].real) & isfinite(array[i].imag)
    return finite
