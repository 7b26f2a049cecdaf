"""Matrix products: by register tiles where they are small or skinny, and otherwise by BLAS.

BLAS first repacks both operands, which pays only when all three sizes are large.
"""

from typing import Any

from symcomp.backends.cpu.routines.blas import gemm
from symcomp.backends.cpu.routines.shared import Array, blas_is_held, element_type, shared, shares
from symcomp.backends.cpu.routines.vectors import (
    TILE_ROWS,
    TILE_VECTORS,
    TILES_ARE_FAST,
    add_row,
    copy_short,
    lanes,
    multiply_tile,
    set_row,
    thread_room,
    transpose_tile,
)
from symcomp.backends.cpu.scalars import maximum, minimum, select
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import copy, is_null, launch, offset, poll, routine, scratch

SHARE = 1 << 18  # multiplications that are worth a thread
_SMALL, _LARGE = 128, 512
_MOST_PARTS = 16
_VECTOR_COST = 8  # of a multiplication in a product with a vector, which waits for memory
_BLAS_UNIT = 16  # rows or columns, which its own tiles divide
_LONGEST_PART = 1 << 33  # multiplications between two chances for Ctrl-C
_DEPTH = 192  # rows of a panel of `b`, which stays in the first cache
_HEIGHT = 512  # rows of a block of `a`, which stays in the second
_PACKED_HEIGHT = 16  # the same in registers, for a block that shares `THREAD_ROOM` with a panel
# A large `b` that meets few rows is read only once, by as many rows as the processor can follow.
_STREAMED, _MOST_ROWS_STREAMED, _STREAMS = 1 << 18, 48, 32
_ROWS_WORTH_PACKING = 4 * TILE_ROWS
_SET_UP = 16  # the cost of a tile, beyond its steps along `k`
_PRODUCTS_PER_THREAD = 4


@shared
def matrix_product(
    call: Any, a: Array, b: Array, c: Array, m: int, n: int, k: int,
    flip_a: bool, lda: int, flip_b: bool, ldb: int, alpha: float, beta: float, base: Array,
) -> int:  # fmt: skip
    """Set the m-by-n ``c = alpha * a @ b + beta * base``; a zero `beta` ignores `base`.

    All are row-major, and `a` and `b` are stored transposed if they are flipped. The product is
    complete before it meets `base`, against which its parts could be too small to count.
    """
    shorter, by_blas, top = minimum(m, n), _suits_blas(m, n, k), 0
    parts = _parts_of_sums(m, n, k)
    if parts > 1:
        room, each = scratch(call, -1, element_type(c), parts * m * n), k // parts
        if is_null(room):
            return OUT_OF_MEMORY
        a_step, b_step = each * select(flip_a, lda, 1), each * select(flip_b, 1, ldb)
        layout = a_step, b_step, flip_a, flip_b, m, n, each
        launch(call, _multiply_each, parts, parts, (*layout, 1.0, a, lda, b, ldb, 0.0, room, room))
        left, right = offset(a, parts * a_step), offset(b, parts * b_step)
        multiply_alone(flip_a, flip_b, m, n, k % parts, 1.0, left, lda, right, ldb, 0.0, c, c, n)
        for part in range(parts):
            add_row(m * n, c, 1.0, offset(room, part * m * n))
        finish_product(m, n, alpha, beta, base, c, n)
        return 0
    while top < m:
        rows = m - top
        if by_blas and rows * n * k > _LONGEST_PART:
            # Ctrl-C comes between bands, since BLAS would repack an operand for each thin chunk.
            rows = minimum(rows, maximum(_LONGEST_PART // (n * k), _LARGE))
        # Tiles sum each element in the same order however the product is divided.
        unit = select(by_blas, _BLAS_UNIT, select(m >= n, TILE_ROWS, lanes(c)))
        units, work = (maximum(rows, n) + unit - 1) // unit, rows * n * k
        useful = minimum(units, work * select(shorter < 2, _VECTOR_COST, 1) // SHARE)
        if by_blas:
            poll(0, work)
            chunks = shares(useful, blas_is_held())
        else:
            chunks = maximum(shares(useful, 1), minimum(units, work // _LONGEST_PART))
        band = offset(a, select(flip_a, top, top * lda))
        old, new = offset(base, top * n), offset(c, top * n)
        launch(
            call, _multiply_part, chunks, units,
            (by_blas, unit, flip_a, flip_b, rows, n, k, alpha, band, lda, b, ldb, beta, old, new),
        )  # fmt: skip
        top += rows
    return 0


@routine
def _suits_blas(m: int, n: int, k: int) -> bool:
    shorter, longer = minimum(m, n), maximum(m, n)
    return (shorter < 2) | (minimum(shorter, k) >= _LARGE) | (longer < TILE_ROWS) & (k > _DEPTH)


@routine
def _parts_of_sums(m: int, n: int, k: int) -> int:
    """Threads share a small result by its terms, so that none needs all of both operands."""
    longer = maximum(m, n)
    if longer > _SMALL or _suits_blas(m, n, k) or (m + TILE_ROWS) * (n + _SET_UP) * k < 4 * SHARE:
        return 1
    return minimum(k // maximum(4 * longer, _DEPTH), _MOST_PARTS) // 2 * 2


@shared
def matrix_products(
    call: Any, a: Array, b: Array, c: Array, m: int, n: int, k: int,
    flip_a: bool, lda: int, flip_b: bool, ldb: int, alpha: float, beta: float, base: Array,
    count: int, a_step: int, b_step: int,
) -> int:  # fmt: skip
    """`matrix_product` for `count` matrices. If there are enough, threads take whole ones."""
    work = (m + TILE_ROWS) * (n + lanes(c)) * (k + _SET_UP)
    if (
        count < shares(count + 1, _PRODUCTS_PER_THREAD)
        or work > _LONGEST_PART
        or _suits_blas(m, n, k)
        or _parts_of_sums(m, n, k) > 1
    ):
        for which in range(count):
            left, right = offset(a, which * a_step), offset(b, which * b_step)
            old, new = offset(base, which * m * n), offset(c, which * m * n)
            matrix_product(
                call, left, right, new, m, n, k, flip_a, lda, flip_b, ldb, alpha, beta, old
            )
        return 0
    chunks = maximum(shares(count // (SHARE // work + 1), 1), count // (_LONGEST_PART // work))
    layout = a_step, b_step, flip_a, flip_b, m, n, k
    launch(call, _multiply_each, chunks, count, (*layout, alpha, a, lda, b, ldb, beta, base, c))
    return 0


@routine
def _multiply_each(
    chunk: int, start: int, stop: int, a_step: int, b_step: int, flip_a: bool, flip_b: bool,
    m: int, n: int, k: int, alpha: float,
    a: Array, lda: int, b: Array, ldb: int, beta: float, base: Array, c: Array,
) -> None:  # fmt: skip
    for which in range(start, stop):
        left, right = offset(a, which * a_step), offset(b, which * b_step)
        old, new = offset(base, which * m * n), offset(c, which * m * n)
        _multiply_part(
            0, 0, maximum(m, n), False, 1, flip_a, flip_b, m, n, k,
            alpha, left, lda, right, ldb, beta, old, new,
        )  # fmt: skip


@routine
def _multiply_part(
    chunk: int, start: int, stop: int, by_blas: bool, unit: int, flip_a: bool, flip_b: bool,
    m: int, n: int, k: int, alpha: float,
    a: Array, lda: int, b: Array, ldb: int, beta: float, base: Array, c: Array,
) -> None:  # fmt: skip
    """Compute some rows of the product if it is tall, else some columns."""
    tall, first = m >= n, start * unit
    span = minimum(stop * unit, maximum(m, n)) - first
    row, column = first * tall, first * (not tall)
    a_part = offset(a, select(flip_a, row, row * lda))
    b_part = offset(b, select(flip_b, column * ldb, column))
    rows, columns = select(tall, span, m), select(tall, n, span)
    old, new = offset(base, row * n + column), offset(c, row * n + column)
    at_once = TILES_ARE_FAST & (k <= _DEPTH) & (not by_blas)
    streams = TILES_ARE_FAST & (not flip_b) & (m <= _MOST_ROWS_STREAMED) & (n * k > _STREAMED)
    streams &= n >= _LARGE
    if by_blas:
        gemm(flip_a, flip_b, rows, columns, k, 1.0, a_part, lda, b_part, ldb, 0.0, new, n)
    elif streams:
        for p in range(0, k, _STREAMS):
            multiply_alone(
                flip_a, False, rows, columns, minimum(k - p, _STREAMS), 1.0,
                offset(a_part, select(flip_a, p * lda, p)), lda, offset(b_part, p * ldb), ldb,
                select(p > 0, 1.0, 0.0), new, new, n,
            )  # fmt: skip
    else:
        multiply_alone(
            flip_a, flip_b, rows, columns, k, select(at_once, alpha, 1.0),
            a_part, lda, b_part, ldb, select(at_once, beta, 0.0), old, new, n,
        )  # fmt: skip
    if streams or not at_once:
        finish_product(rows, columns, alpha, beta, old, new, n)


@routine
def finish_product(
    m: int, n: int, alpha: float, beta: float, base: Array, c: Array, ldc: int
) -> None:
    """Set ``c = alpha * c + beta * base``; a zero `beta` ignores `base`."""
    for i in range(m):
        row = offset(c, i * ldc)
        if alpha != 1:
            set_row(n, row, alpha, row)
        if beta != 0:
            add_row(n, row, beta, offset(base, i * ldc))


@shared
def _by_tiles(
    flip_a: bool, flip_b: bool, m: int, n: int, k: int, alpha: float,
    a: Array, lda: int, b: Array, ldb: int, beta: float, base: Array, c: Array, ldc: int,
) -> int:  # fmt: skip
    """Like `matrix_product`, on this thread alone. `base` and `c` have rows `ldc` apart."""
    widest, layers = TILE_VECTORS * lanes(c), maximum((k + _DEPTH - 1) // _DEPTH, 1)
    packs_b = flip_b | ((m >= _ROWS_WORTH_PACKING) & (ldb > 2 * widest))
    # Rows that are far apart would compete for a few sets of the cache.
    packs_a = flip_a & (n > 2 * widest) & (lda > widest)
    height = select(packs_a, _PACKED_HEIGHT * lanes(c), _HEIGHT)
    panel = thread_room(c) if packs_a | packs_b else c
    block = offset(panel, _DEPTH * widest)
    for top in range(0, m, height):
        rows = minimum(m - top, height)
        for layer in range(layers):
            first = k * layer // layers
            depth, j = k * (layer + 1) // layers - first, 0
            weight, old = (beta, base) if layer == 0 else (1.0, c)
            down, across = select(flip_a, 1, lda), select(flip_a, lda, 1)
            left, apart = offset(a, top * down + first * across), down
            if packs_a:
                for p in range(depth):
                    for i in range(0, rows, TILE_ROWS):
                        packed = offset(block, i * depth + p * TILE_ROWS)
                        copy_short(minimum(rows - i, TILE_ROWS), packed, offset(left, p * lda + i))
                left, apart, across = block, depth, TILE_ROWS
            while j < n:
                width = minimum(n - j, widest)
                if widest < n - j <= widest + lanes(c):
                    width -= lanes(c)  # a last tile one register wide would wait for its loads
                right, stride = offset(b, first * ldb + j), ldb
                if flip_b:
                    transpose(width, depth, offset(b, j * ldb + first), ldb, panel, widest)
                elif packs_b:
                    for p in range(depth):
                        set_row(width, offset(panel, p * widest), 1.0, offset(right, p * ldb))
                if packs_b:
                    right, stride = panel, widest
                for i in range(0, rows, TILE_ROWS):
                    corner = (top + i) * ldc + j
                    multiply_tile(
                        rows - i, width, depth, alpha, offset(left, i * apart), down, across,
                        right, stride, weight, offset(old, corner), offset(c, corner), ldc,
                    )  # fmt: skip
                j += width
    return 0


@shared
def multiply_by_blas(
    flip_a: bool, flip_b: bool, m: int, n: int, k: int, alpha: float,
    a: Array, lda: int, b: Array, ldb: int, beta: float, base: Array, c: Array, ldc: int,
) -> int:  # fmt: skip
    for i in range(m * (beta != 0)):
        copy(offset(c, i * ldc), offset(base, i * ldc), n)
    gemm(flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
    return 0


multiply_alone = _by_tiles if TILES_ARE_FAST else multiply_by_blas


@shared
def transpose(m: int, n: int, a: Array, lda: int, b: Array, ldb: int) -> int:
    """Set `b` to the transpose of the m-by-n `a`."""
    side = lanes(a)
    for i in range(0, m, side):
        for j in range(0, n, side):
            rows, columns = minimum(m - i, side), minimum(n - j, side)
            transpose_tile(rows, columns, offset(a, i * lda + j), lda, offset(b, j * ldb + i), ldb)
    return 0
