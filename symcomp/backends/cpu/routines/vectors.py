"""Intrinsics that work in whole vector registers: on rows, and on small tiles of matrices.

Ragged edges need no code of their own. Lanes past the last column are masked, and rows past the
last one repeat it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from symcomp.backends.cpu.compiler.short_calls import CODE, WORD
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import ADDRESS, VOID, call_native

_INDEX = ir.IntType(32)


def _register_bytes() -> int:
    with suppress(RuntimeError):  # LLVM cannot list the features on every system
        features = llvm.get_host_cpu_features()
        if features.get("avx512f"):
            return 64
        if features.get("avx2") and features.get("fma"):
            return 32
    return 16


REGISTER_BYTES = _register_bytes()
# Narrower registers have no masks, so there BLAS is faster. Nor would one hold a packed column.
TILES_ARE_FAST = REGISTER_BYTES >= 32
# The sums of a tile fill three quarters of the registers, of which AVX-512 has 32 and AVX2 16.
TILE_ROWS, TILE_VECTORS = 8 if REGISTER_BYTES == 64 else 4, 3
_AHEAD = 16  # steps
_LINE_BYTES = 64


class _Registers:
    """Emits operations on vectors of what a pointer type points to."""

    def __init__(self, context: Any, builder: ir.IRBuilder, pointer: Any, lanes: int = 0) -> None:
        bits = pointer.dtype.bitwidth
        self.builder, self.lanes = builder, lanes or REGISTER_BYTES * 8 // bits
        self.type = ir.VectorType(context.get_value_type(pointer.dtype), self.lanes)
        self.suffix, self.alignment = f"v{self.lanes}f{bits}", bits // 8

    def call(self, name: str, returns: ir.Type, *args: ir.Value) -> ir.Value:
        prototype = ir.FunctionType(returns, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, prototype, f"llvm.{name}")
        return self.builder.call(function, args)

    def shuffle(self, a: ir.Value, b: ir.Value, order: Sequence[int]) -> ir.Value:
        return self.builder.shuffle_vector(a, b, ir.VectorType(_INDEX, self.lanes)(list(order)))

    def spread(self, scalar: ir.Value) -> ir.Value:
        blank = ir.VectorType(scalar.type, self.lanes)(None)
        first = self.builder.insert_element(blank, scalar, _INDEX(0))
        return self.shuffle(first, blank, [0] * self.lanes)

    def first_lanes(self, count: ir.Value) -> ir.Value:
        numbers = ir.VectorType(_INDEX, self.lanes)(list(range(self.lanes)))
        return self.builder.icmp_signed(
            "<", numbers, self.spread(self.builder.trunc(count, _INDEX))
        )

    def row(self, matrix: ir.Value, stride: ir.Value, wanted: int, rows: ir.Value) -> ir.Value:
        """The address of a row, or of the last one if there are too few."""
        last = self.builder.sub(rows, WORD(1))
        number = self.call("smin.i64", WORD, WORD(wanted), last) if wanted else WORD(0)
        return self.builder.gep(matrix, [self.builder.mul(number, stride)])

    def address(self, row: ir.Value, vector: int) -> ir.Value:
        first = self.builder.gep(row, [WORD(vector * self.lanes)])
        return self.builder.bitcast(first, self.type.as_pointer())

    def load(self, row: ir.Value, mask: ir.Value | None, vector: int = 0) -> ir.Value:
        address = self.address(row, vector)
        if mask is None:
            return self.builder.load(address, align=self.alignment)
        arguments = address, _INDEX(self.alignment), mask, self.type(None)
        return self.call(f"masked.load.{self.suffix}.p0", self.type, *arguments)

    def store(self, value: ir.Value, row: ir.Value, mask: ir.Value | None, vector: int = 0) -> None:
        address = self.address(row, vector)
        if mask is None:
            self.builder.store(value, address, align=self.alignment)
        else:
            name = f"masked.store.{self.suffix}.p0"
            self.call(name, VOID, value, address, _INDEX(self.alignment), mask)

    def prefetch(self, row: ir.Value, ahead: ir.Value, cache: int) -> None:
        """Start to bring an element into the first or second cache. It need not exist."""
        reading, locality, data = _INDEX(0), _INDEX(4 - cache), _INDEX(1)
        address = self.builder.bitcast(self.builder.gep(row, [ahead]), ADDRESS)
        self.call("prefetch.p0", VOID, address, reading, locality, data)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.call(f"fmuladd.{self.suffix}", self.type, a, b, c)


@intrinsic
def lanes(typing: Any, pointer: Any) -> Any:
    """Give the number of elements in a register."""
    return types.int64(pointer), lambda *_: WORD(REGISTER_BYTES * 8 // pointer.dtype.bitwidth)


@intrinsic
def thread_room(typing: Any, pointer: Any) -> Any:
    """Give this thread's `THREAD_ROOM` bytes, or end the call. Use them before the next `poll`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        memory = call_native(builder, "symcomp_thread_room", ADDRESS, [])
        with builder.if_then(cgutils.is_null(builder, memory), likely=False):
            builder.ret(CODE(OUT_OF_MEMORY))
        return builder.bitcast(memory, args[0].type)

    return pointer(pointer), emit


@intrinsic
def prefetch(typing: Any, pointer: Any, index: Any) -> Any:
    """Start to fetch an element. Scattered stores would otherwise wait for their lines in turn."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        _Registers(context, builder, pointer).prefetch(args[0], args[1], 1)

    return types.void(pointer, types.int64), emit


def _along_row(registers: _Registers, length: ir.Value, step: Callable[..., None]) -> None:
    """Emit ``step(start, mask)`` for each register's worth of a row.

    On short rows this is several times as fast as a loop that LLVM vectorizes.
    """
    builder = registers.builder
    rest = builder.and_(length, WORD(registers.lanes - 1))
    whole = builder.sub(length, rest)
    with cgutils.for_range_slice(builder, WORD(0), whole, WORD(registers.lanes)) as (start, _):
        step(start, None)
    with builder.if_then(builder.icmp_signed("!=", rest, WORD(0))):
        step(whole, registers.first_lanes(rest))


def _on_row(combine: Callable[..., ir.Value], by_lane: bool = False) -> Any:
    """Make the intrinsic ``(count, y, number, x)`` for ``y = combine(y, number, x)``.

    With `by_lane`, `number` points to one for each lane.
    """

    def on_row(typing: Any, count: Any, y: Any, number: Any, x: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
            registers = _Registers(context, builder, y)
            numbers = registers.load(args[2], None) if by_lane else registers.spread(args[2])

            def step(start: ir.Value, mask: ir.Value | None) -> None:
                rows = [builder.gep(row, [start]) for row in args[1::2]]
                old, given = (registers.load(row, mask) for row in rows)
                registers.store(combine(registers, old, numbers, given), rows[0], mask)

            _along_row(registers, args[0], step)

        return types.void(types.int64, y, y if by_lane else y.dtype, y), emit

    return intrinsic(on_row)


def _on_rows(combine: Callable[..., ir.Value]) -> Any:
    """Make the intrinsic ``(m, n, y, ldy, x, ldx)`` for ``y = combine(y, x)``, for short rows."""

    def on_rows(typing: Any, m: Any, n: Any, y: Any, ldy: Any, x: Any, ldx: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
            registers = _Registers(context, builder, y)

            def step(start: ir.Value, mask: ir.Value | None) -> None:
                with cgutils.for_range(builder, args[0]) as loop:
                    rows = [
                        builder.gep(matrix, [builder.add(start, builder.mul(loop.index, stride))])
                        for matrix, stride in (args[2:4], args[4:])
                    ]
                    old, given = (registers.load(row, mask) for row in rows)
                    registers.store(combine(builder, old, given), rows[0], mask)

            _along_row(registers, args[1], step)

        size = types.int64
        return types.void(size, size, y, size, y, size), emit

    return intrinsic(on_rows)


add_row = _on_row(lambda registers, y, number, x: registers.multiply_add(number, x, y))
divide_row = _on_row(lambda registers, y, number, x: registers.builder.fdiv(x, number))
set_row = _on_row(lambda registers, y, number, x: registers.builder.fmul(number, x))
divide_lanes = _on_row(lambda registers, y, numbers, x: registers.builder.fdiv(x, numbers), True)
subtract_lanes = _on_row(
    lambda registers, y, numbers, x: registers.multiply_add(registers.builder.fneg(numbers), x, y),
    by_lane=True,
)
add_rows = _on_rows(lambda builder, y, x: builder.fadd(y, x))
copy_rows = _on_rows(lambda builder, y, x: x)


def _pieces(context: Any, builder: ir.IRBuilder, kind: Any, count: ir.Value, *rows: Any) -> Any:
    """Cover short rows, of under 32 elements, without masks: to read back a masked store stalls."""
    for width in (16, 8, 4, 2, 1):
        with builder.if_then(cgutils.is_true(builder, builder.and_(count, WORD(width)))):
            start = builder.and_(count, WORD(-2 * width))
            yield (
                _Registers(context, builder, kind, width),
                *(builder.gep(x, [start]) for x in rows),
            )


@intrinsic
def add_short_row(typing: Any, count: Any, y: Any, number: Any, x: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        for registers, *rows in _pieces(context, builder, y, args[0], *args[1::2]):
            old, given = (registers.load(row, None) for row in rows)
            total = registers.multiply_add(registers.spread(args[2]), given, old)
            registers.store(total, rows[0], None)

    return types.void(types.int64, y, y.dtype, y), emit


@intrinsic
def copy_short_row(typing: Any, count: Any, y: Any, x: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        for registers, target, source in _pieces(context, builder, y, *args):
            registers.store(registers.load(source, None), target, None)

    return types.void(types.int64, y, y), emit


@intrinsic
def clear_short_row(typing: Any, count: Any, y: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        for registers, row in _pieces(context, builder, y, *args):
            registers.store(registers.type(None), row, None)

    return types.void(types.int64, y), emit


@intrinsic
def copy_short(typing: Any, count: Any, y: Any, x: Any) -> Any:
    """Copy at most a register's worth of elements."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        registers = _Registers(context, builder, y)
        mask = registers.first_lanes(args[0])
        registers.store(registers.load(args[2], mask), args[1], mask)

    return types.void(types.int64, y, y), emit


@intrinsic
def fill(typing: Any, count: Any, y: Any, number: Any) -> Any:
    """Set `count` elements to a number."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        registers = _Registers(context, builder, y)
        numbers = registers.spread(args[2])

        def step(start: ir.Value, mask: ir.Value | None) -> None:
            registers.store(numbers, builder.gep(args[1], [start]), mask)

        _along_row(registers, args[0], step)

    return types.void(types.int64, y, y.dtype), emit


@intrinsic
def transpose_tile(typing: Any, m: Any, n: Any, a: Any, lda: Any, b: Any, ldb: Any) -> Any:
    """Set `b` to the transpose of the m-by-n `a`. Both sizes are from 1 to `lanes`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        registers = _Registers(context, builder, a)
        rows, columns, source, source_stride, target, target_stride = args
        count, half = registers.lanes, registers.lanes // 2
        mask = registers.first_lanes(columns)
        tile = [
            registers.load(registers.row(source, source_stride, i, rows), mask)
            for i in range(count)
        ]
        zipped = [lane for i in range(count) for lane in (i, count + i)]
        for _ in range(count.bit_length() - 1):  # each round moves one bit from row to column
            tile = [
                registers.shuffle(tile[i], tile[half + i], order)
                for i in range(half)
                for order in (zipped[:count], zipped[count:])
            ]
        mask = registers.first_lanes(rows)
        for j in reversed(range(count)):  # so that the true last row overwrites its repeats
            registers.store(tile[j], registers.row(target, target_stride, j, columns), mask)

    size = types.int64
    return types.void(size, size, a, size, a, size), emit


@intrinsic
def multiply_tile(
    typing: Any, m: Any, n: Any, k: Any, alpha: Any, a: Any, down: Any, across: Any,
    b: Any, ldb: Any, beta: Any, base: Any, c: Any, ldc: Any,
) -> Any:  # fmt: skip
    """Set ``c = alpha * a @ b + beta * base``, for at least one element and at most a tile.

    `a` has the strides `down` and `across`. `base` is laid out as `c`, may be `c`, and is ignored
    if `beta` is zero.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        registers = _Registers(context, builder, c)
        for vectors in range(1, TILE_VECTORS + 1):
            last = builder.sub(args[1], WORD((vectors - 1) * registers.lanes))
            fits = builder.icmp_unsigned("<", builder.sub(last, WORD(1)), WORD(registers.lanes))
            with builder.if_then(fits):
                # A masked load costs as much as a multiplication, so a last vector rather overlaps.
                starts = [WORD(j * registers.lanes) for j in range(vectors - 1)]
                starts.append(builder.sub(args[1], WORD(registers.lanes)) if starts else WORD(0))
                mask = registers.first_lanes(last) if vectors == 1 else None
                _multiply(registers, starts, mask, args[0], *args[2:])

    size, real = types.int64, c.dtype
    return types.void(size, size, size, real, c, size, size, c, size, real, c, c, size), emit


def _multiply(registers: _Registers, starts: list[ir.Value], mask: Any, *args: ir.Value) -> None:
    m, k, alpha, a, down, across, b, ldb, beta, base, c, ldc = args
    builder, rows = registers.builder, range(TILE_ROWS)

    def vectors_of(matrix: ir.Value) -> list[ir.Value]:
        each_row = (registers.row(matrix, ldc, i, m) for i in rows)
        return [builder.gep(row, [start]) for row in each_row for start in starts]

    sums = []
    for address in vectors_of(c):
        registers.prefetch(address, WORD(0), 2)
        sums.append(cgutils.alloca_once_value(builder, registers.type(None)))
    a_rows = [registers.row(a, down, i, m) for i in rows]

    def add_products(fetches_a: bool, fetches_b: bool) -> None:
        """The processor does not foresee steps from row to row of a wide matrix."""
        with cgutils.for_range(builder, k) as loop:
            # Unless LLVM is told that this loop is long, it gives its registers to the outer ones.
            loop.index.parent.terminator.set_weights([1000, 1])
            along = builder.mul(loop.index, across)
            b_row = builder.gep(b, [builder.mul(loop.index, ldb)])
            right = [registers.load(builder.gep(b_row, [start]), mask) for start in starts]
            if fetches_a:
                registers.prefetch(a, builder.add(along, builder.mul(across, WORD(_AHEAD))), 1)
            for j in range(0, TILE_VECTORS * fetches_b, _LINE_BYTES // REGISTER_BYTES):
                registers.prefetch(b_row, WORD((TILE_VECTORS + j) * registers.lanes), 2)
            totals = iter(sums)
            for row in a_rows:
                left = registers.spread(builder.load(builder.gep(row, [along])))
                for vector, total in zip(right, totals):
                    builder.store(registers.multiply_add(left, vector, builder.load(total)), total)

    if len(starts) == TILE_VECTORS:
        add_products(True, True)
    else:  # a narrower tile has no loads to spare
        with builder.if_else(builder.icmp_signed(">", across, WORD(TILE_ROWS))) as sides:
            for side, is_far in zip(sides, (True, False)):
                with side:
                    add_products(is_far, False)
    alphas, betas = registers.spread(alpha), registers.spread(beta)
    for total in sums:
        builder.store(builder.fmul(alphas, builder.load(total)), total)
    with builder.if_then(builder.fcmp_unordered("!=", beta, beta.type(0))):
        for address, total in zip(vectors_of(base), sums):
            old = registers.load(address, mask)
            builder.store(registers.multiply_add(betas, old, builder.load(total)), total)
    for address, total in zip(vectors_of(c), sums):
        registers.store(builder.load(total), address, mask)
