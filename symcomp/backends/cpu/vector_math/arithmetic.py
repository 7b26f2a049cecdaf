"""Exact operations with NumPy's results at the edges, none of which traps or yields poison."""

import math
from collections.abc import Callable, Sequence

from llvmlite import ir

from symcomp.backends.cpu.vector_math import libm
from symcomp.backends.cpu.vector_math.tracing import (
    Value,
    copysign,
    defined_once,
    fma,
    llvm,
    where,
)


def isnan(x: Value) -> Value:
    return x != x


def isinf(x: Value) -> Value:
    return abs(x) == math.inf if x.is_float else x != x


def isfinite(x: Value) -> Value:
    return abs(x) < math.inf if x.is_float else x == x


def signbit(x: Value) -> Value:
    return x.bits >> (x.width - 1) != 0 if x.is_float else x < 0


def sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, abs(x)))


def round_with(instruction: str, x: Value) -> Value:
    """Apply floor, ceil, trunc or rint, which leave integers alone."""
    return llvm(instruction, x) if x.is_float else x


def maximum(x: Value, y: Value) -> Value:
    return where(isnan(x), x, where(x > y, x, y))


def minimum(x: Value, y: Value) -> Value:
    return where(isnan(x), x, where(x < y, x, y))


def _safe_divisor(y: Value) -> Value:
    """Replace by 1 the divisors that can trap, 0 and -1."""
    # Frozen, or LLVM would reason that a product of sizes cannot wrap around to 0.
    frozen = ir.Instruction(y.builder.block, y.type, "freeze", [y.ir])
    y.builder._insert(frozen)
    y = y.wrap(frozen)
    return where((y == 0) | (y == -1) if y.signed else y == 0, 1, y)


@defined_once
def fmod(x: Value, y: Value) -> Value:
    if not x.is_float:
        emit = x.builder.srem if x.signed else x.builder.urem
        return x.wrap(emit(x.ir, _safe_divisor(y).ir))
    # The rounded quotient is right or one too large, and either way the FMA is exact.
    dividend, divisor = abs(x), abs(y)
    quotient = llvm("trunc", dividend / divisor)
    rest = fma(-quotient, divisor, dividend)
    rest = where(rest < 0, rest + divisor, rest)
    usual = (quotient < (2.0**23 if x.width == 32 else 2.0**52)) & isfinite(y)
    return libm.call_if(~usual, "fmod", x, y, otherwise=copysign(rest, x))


def _rounded_up(rest: Value, y: Value) -> Value:
    """Whether the truncating division that left `rest` gave more than the floor."""
    return (rest != 0) & ((rest < 0) ^ (y < 0))


@defined_once
def remainder(x: Value, y: Value) -> Value:
    rest = fmod(x, y)
    rest = where(_rounded_up(rest, y), rest + y, rest)
    return copysign(rest, y) if x.is_float else rest


@defined_once
def floor_divide(x: Value, y: Value) -> Value:
    rest = fmod(x, y)
    if x.is_float:
        # floor(x / y) would be wrong when the quotient rounds up to a whole number.
        quotient = (x - rest) / y
        quotient = where(_rounded_up(rest, y), quotient - 1, quotient)
        whole = llvm("floor", quotient)
        whole = where(quotient - whole > 0.5, whole + 1, whole)
        return where(y == 0, x / y, copysign(whole, x / y))
    emit = x.builder.sdiv if x.signed else x.builder.udiv
    quotient = x.wrap(emit(x.ir, _safe_divisor(y).ir))
    if x.signed:
        quotient = where(y == -1, -x, where(_rounded_up(rest, y), quotient - 1, quotient))
    return where(y == 0, 0, quotient)


def by_squaring(
    multiply: Callable[..., Sequence[Value]],
    one: Sequence[Value],
    base: Sequence[Value],
    exponent: Value,
    rounds: int | None = None,
) -> list[Value]:
    """Raise a number made of several values to an integer, read as unsigned.

    LLVM unrolls the loop for a constant exponent. With `rounds`, only so many bits count, and there
    is no loop to keep the one around it from being vectorized.
    """

    def step(*state: Value) -> list[Value]:
        product, square, bits = state[: len(one)], state[len(one) : -1], state[-1]
        chosen = [where(bits & 1 != 0, *pair) for pair in zip(multiply(*product, *square), product)]
        return [*chosen, *multiply(*square, *square), bits >> 1]

    initial = [*one, *base, exponent]
    if rounds is not None:
        for _ in range(rounds):
            initial = step(*initial)
        return initial[: len(one)]
    builder = exponent.builder
    entry, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    state = [Value(builder, builder.phi(each.type)) for each in initial]
    for phi, first, later in zip(state, initial, stepped := step(*state)):
        phi.ir.add_incoming(first.ir, entry)
        phi.ir.add_incoming(later.ir, loop)
    builder.cbranch((state[-1] > 1).ir, loop, done)
    builder.position_at_end(done)
    return stepped[: len(one)]


def whole_power(base: Value, exponent: Value) -> Value:
    [result] = by_squaring(lambda x, y: [x * y], [base.like(1)], [base], exponent)
    return base.wrap(result.ir)


def _fits(count: Value) -> Value:
    """Whether a shift count is neither negative nor as large as the width."""
    return Value(count.builder, count.ir) < count.width


def left_shift(x: Value, count: Value) -> Value:
    return where(_fits(count), x << count, 0)


def right_shift(x: Value, count: Value) -> Value:
    return where(_fits(count), x >> count, x >> (x.width - 1) if x.signed else 0)


def multiply_high(x: Value, y: Value) -> Value:
    """The upper half of the full product."""
    extend, wide = "sext" if x.signed else "zext", ir.IntType(2 * x.width)
    return (x.cast(extend, wide) * y.cast(extend, wide) >> x.width).cast("trunc", x.type)


def scale(tangent: Value, partial: Value) -> Value:
    """A product in which a zero tangent gives zero, even against NaN or infinity."""
    product = tangent * partial
    return where(tangent == 0, 0, product) if tangent.is_float else product


def convert(x: Value, to: Value) -> Value:
    """Convert `x` to the type of `to`, as `astype` does."""
    if to.width == 1:
        return x != 0
    if x.is_float and to.is_float:
        return x.cast("fpext" if to.width > x.width else "fptrunc", to.type)
    if to.is_float:
        return x.cast("sitofp" if x.signed else "uitofp", to.type)
    if x.is_float:
        x = _truncate(x, to)
    extend = "sext" if x.signed else "zext"
    return to.wrap(x.cast(extend if to.width > x.width else "trunc", to.type).ir)


def _truncate(x: Value, to: Value) -> Value:
    """Drop the fraction as x86 does: NaN and what does not fit give the lowest int32 or int64."""
    width = 32 if to.width < 32 or (to.width == 32 and to.signed) else 64
    integer, limit = ir.IntType(width), 2 ** (width - 1)
    whole = where(abs(x) < limit, x.cast("fptosi", integer), -limit)
    if to.width == 64 and not to.signed:
        return where((x >= limit) & (x < 2 * limit), x.cast("fptoui", integer), whole)
    return whole


def accumulate(total: Value, x: Value) -> Value:
    if total.is_float:
        return total.wrap(total.builder.fadd(total.ir, x.ir, flags=["reassoc"]))
    return total | x if total.width == 1 else total + x


def accumulate_dot(x: Value, y: Value, total: Value) -> Value:
    """LLVM vectorizes a sum of products through this intrinsic, and not through `fma`."""
    return llvm("fmuladd", x, y, total, flags=["reassoc"])


def accumulate_product(total: Value, x: Value) -> Value:
    if total.is_float:
        return total.wrap(total.builder.fmul(total.ir, x.ir, flags=["reassoc"]))
    return total & x if total.width == 1 else total * x


def accumulate_max(total: Value, x: Value) -> Value:
    if total.is_float:
        # NumPy does not order the two zeros either, and ordering them doubles the cost on x86.
        return llvm("maximum", total, x, flags=["nsz"])
    return total | x if total.width == 1 else maximum(total, x)


def accumulate_min(total: Value, x: Value) -> Value:
    if total.is_float:
        return llvm("minimum", total, x, flags=["nsz"])
    return total & x if total.width == 1 else minimum(total, x)


def count_of(a: Value, b: Value) -> Value:
    """The product of two sizes, or -1 if it overflows or one of them is already -1."""
    pair = a.builder.smul_with_overflow(a.ir, b.ir)
    product, overflows = (a.wrap(a.builder.extract_value(pair, k)) for k in (0, 1))
    return where(overflows | (product < 0), -1, product)
