"""Logarithms, powers and inverse hyperbolic functions, without branches."""

import math

from llvmlite import ir

from symcomp.backends import coefficients
from symcomp.backends.cpu.vector_math import arithmetic
from symcomp.backends.cpu.vector_math.exponential import exp_of_sum
from symcomp.backends.cpu.vector_math.formats import format_of, from_exponent, split
from symcomp.backends.cpu.vector_math.tracing import (
    Value,
    copysign,
    defined_once,
    fma,
    llvm,
    multiply_add,
    only_if,
    out_of_line,
    polynomial,
    rarely,
    where,
)

_ROUNDS = 5


def _decompose_normal(x: Value) -> tuple[Value, Value, Value]:
    """Write x as 2**k (1 + f) with 1 + f between sqrt(1/2) and sqrt(2).

    Return k, f and the biased k as an integer.
    """
    layout = format_of(x)
    lowest = x.like(math.sqrt(0.5)).bits
    moved = x.bits + (x.like(1).bits - lowest)
    biased = moved >> layout.fraction_bits
    # AVX2 cannot convert 64-bit integers, so the exponent becomes a float through its bits.
    k = (biased | x.like(layout.shifter).bits).as_float() - (layout.shifter + layout.bias)
    return k, ((moved & (2**layout.fraction_bits - 1)) + lowest).as_float() - 1, biased


def _decompose(x: Value) -> tuple[Value, Value]:
    """Find k and f for any positive finite x."""
    subnormal = x < 2.0 ** (1 - format_of(x).bias)
    k, f, _ = _decompose_normal(rarely(subnormal, x * 2.0**64, x))
    return rarely(subnormal, k - 64, k), f


def _log1p_near_zero(f: Value) -> Value:
    if f.width == 32:
        return multiply_add(f * f, polynomial(f, coefficients.LOG1P[32]), f)
    # In float64 a division costs less than the 14 terms that it saves.
    s = f / (2 + f)
    square = s * s
    return multiply_add(s, multiply_add(square, polynomial(square, coefficients.ARCTANH), -f), f)


def _with_edges(x: Value, pole: float, result: Value) -> Value:
    """Supply the results at and below the pole, at infinity and at NaN."""
    edge = where(x < pole, math.nan, where(x == pole, -math.inf, x))
    return rarely(~((x > pole) & (x < math.inf)), edge, result)


@defined_once
def log(x: Value) -> Value:
    k, f = _decompose(x)
    return _with_edges(x, 0, multiply_add(k, math.log(2), _log1p_near_zero(f)))


@defined_once
def log2(x: Value) -> Value:
    k, f = _decompose(x)
    return _with_edges(x, 0, multiply_add(_log1p_near_zero(f), 1 / math.log(2), k))


@defined_once
def log10(x: Value) -> Value:
    k, f = _decompose(x)
    # Two parts make the powers of ten exact.
    high, low = split(x, coefficients.LOG10_2)
    rest = multiply_add(_log1p_near_zero(f), math.log10(math.e), k * low)
    return _with_edges(x, 0, fma(k, high, rest))


@defined_once
def log1p(x: Value) -> Value:
    k, f, biased = _decompose_normal(1 + x)
    # Take f from x itself, because 1 + x has lost its low bits.
    inverse = from_exponent(2 * format_of(x).bias - biased)
    f = rarely(x > 2.0**60, f, multiply_add(x, inverse, inverse - 1))
    return _with_edges(x, -1, copysign(multiply_add(k, math.log(2), _log1p_near_zero(f)), x))


@defined_once
def arcsinh(x: Value) -> Value:
    size, square = abs(x), x * x
    huge = size > 2.0**30
    result = log1p(where(huge, size - 1, size + square / (1 + llvm("sqrt", 1 + square))))
    return copysign(where(huge, result + math.log(2), result), x)


@defined_once
def arccosh(x: Value) -> Value:
    excess = x - 1
    huge = x > 2.0**30
    result = log1p(where(huge, excess, excess + llvm("sqrt", excess * (x + 1))))
    return where(x < 1, math.nan, where(huge, result + math.log(2), result))


@defined_once
def arctanh(x: Value) -> Value:
    size = abs(x)
    return copysign(0.5 * log1p(2 * (size / (1 - size))), x)


def _ordered_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """A rounded sum and its rounding error."""
    total = larger + smaller
    return total, smaller - (total - larger)


def _product(x: Value, y: Value | float) -> tuple[Value, Value]:
    """A rounded product and its rounding error."""
    product = x * y
    return product, fma(x, y, -product)


def _extended_log(x: Value) -> tuple[Value, Value]:
    """log(x) with a dozen extra bits, as k log(2) + 2s + 2s**3/3 + ... with s = f / (2 + f)."""
    k, f = _decompose(x)
    inverse = 1 / (2 + f)
    s = f * inverse
    s_error = fma(-s, f, fma(s, -2, f)) * inverse
    square, square_error = _product(s, s)
    cube, cube_error = _product(square, s)
    two_thirds, two_thirds_error = split(x, coefficients.TWO_THIRDS)
    cubic, error = _product(cube, two_thirds)
    error += multiply_add(
        multiply_add(square_error, s, cube_error), two_thirds, cube * two_thirds_error
    )
    error = multiply_add(2 * s_error, multiply_add(square, square, 1 + square), error)
    error = multiply_add(
        cube * square, polynomial(square, coefficients.ARCTANH_TAIL[x.width]), error
    )
    ln2, ln2_error = split(x, coefficients.LN2)
    whole, whole_error = _product(k, ln2)
    total, first_error = _ordered_sum(whole, 2 * s)
    total, second_error = _ordered_sum(total, cubic)
    whole_error = multiply_add(k, ln2_error, whole_error)
    return _ordered_sum(total, (whole_error + first_error) + (second_error + error))


@defined_once
def power(x: Value, y: Value) -> Value:
    if not x.is_float:
        return arithmetic.whole_power(x, y)
    size = abs(x)
    logarithm, logarithm_error = _extended_log(size)
    exponent, error = _product(y, _with_edges(size, 0, logarithm))
    result = exp_of_sum(exponent, multiply_add(y, logarithm_error, error))
    whole = llvm("trunc", y) == y
    odd = whole & (2 * llvm("trunc", 0.5 * y) != y)
    result = where(odd, copysign(result, x), result)
    result = where((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
    return where((y == 0) | (x == 1) | ((x == -1) & arithmetic.isinf(y)), 1, result)


def _extended_product(x: Value, x_error: Value, y: Value, y_error: Value) -> tuple[Value, Value]:
    product, error = _product(x, y)
    return product, fma(x, y_error, fma(x_error, y, error))


def power_by_squaring(x: Value, y: Value) -> Value:
    """`y` is a modest whole number. Each product's rounding error goes along beside it."""
    return _squared(x, y, arithmetic.convert(abs(y), y.wrap(ir.IntType(16)(0))))


@defined_once
def power_by_integers(x: Value, y: Value) -> Value:
    """`y` is whole, and most often small enough for a fixed number of squarings."""
    count = (abs(y) + format_of(y).shifter).bits
    squared = _squared(x, y, count, _ROUNDS)
    return only_if(~(abs(y) < 2**_ROUNDS), lambda: out_of_line(power, x, y), squared)


def _squared(x: Value, y: Value, count: Value, rounds: int | None = None) -> Value:
    inverse, one, zero = 1 / x, x.like(1), x.like(0)
    base = where(y < 0, inverse, x), where(y < 0, fma(-inverse, x, 1) * inverse, zero)
    # Halved, or a product could overflow before its rounding error is taken off.
    is_halved, layout = abs(base[0]) > 2, format_of(x)
    halved = [where(is_halved, 0.5 * part, part) for part in base]
    result, error = arithmetic.by_squaring(_extended_product, (one, zero), halved, count, rounds)
    result = where(abs(error) < abs(result), result + error, result)  # zeros and infinities stay
    restoring = from_exponent((abs(y) + (layout.shifter + layout.bias)).bits)
    return where(is_halved, result * restoring, result)
