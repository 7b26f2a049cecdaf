"""The exponential and the functions built on it, without branches."""

import math

from symcomp.backends import coefficients
from symcomp.backends.cpu.vector_math.formats import format_of, from_exponent, split
from symcomp.backends.cpu.vector_math.tracing import (
    Value,
    at_least,
    at_most,
    copysign,
    defined_once,
    fma,
    multiply_add,
    polynomial,
    rarely,
    where,
)

_LN2 = math.log(2)


def _reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """Write x as k log(2) + r with |r| <= log(2) / 2; return k + offset in the low bits, and r."""
    shifter = format_of(x).shifter + offset
    shifted = multiply_add(x, 1 / _LN2, shifter)
    k = shifted - shifter
    high, low = split(x, coefficients.LN2)
    return shifted.bits, fma(k, -low, fma(k, -high, x))


def _expm1_near_zero(r: Value) -> Value:
    return multiply_add(r * r, polynomial(r, coefficients.EXPM1[r.width]), r)


def _scaled(excess: Value, k: Value, vanishes: Value | None = None) -> Value:
    """(1 + excess) 2**k, for k offset by twice the bias.

    Two factors, each a normal number, let the result overflow or turn subnormal in one rounding.
    A result that `vanishes` gets a factor of zero, since an underflow can take a hundred cycles.
    """
    half = k >> 1
    first, second = from_exponent(half), from_exponent(k - half)
    if vanishes is not None:
        second = rarely(vanishes, 0, second)
    return multiply_add(excess, first, first) * second


def _saturation(x: Value) -> float:
    """An exponent of two beyond which results are 0 or infinite."""
    return sum(format_of(x)) + 2


def _clamp(x: Value, limit: float) -> Value:
    return at_most(at_least(x, -limit), limit)


@defined_once
def exp(x: Value) -> Value:
    limit = _saturation(x) * _LN2
    k, r = _reduce(_clamp(x, limit), 2 * format_of(x).bias)
    return _scaled(_expm1_near_zero(r), k, x < -limit)


@defined_once
def exp2(x: Value) -> Value:
    x = _clamp(x, _saturation(x))
    shifter = format_of(x).shifter + 2 * format_of(x).bias
    shifted = x + shifter
    return _scaled(_expm1_near_zero((x - (shifted - shifter)) * _LN2), shifted.bits)


def exp_of_sum(x: Value, correction: Value) -> Value:
    """exp(x + correction), where the correction is about an ulp of x."""
    limit = _saturation(x) * _LN2
    correction = where(abs(x) < limit, correction, 0)
    x = _clamp(x, limit)
    shifter = format_of(x).shifter + 2 * format_of(x).bias
    shifted = multiply_add(x, 1 / _LN2, shifter)
    k = shifted - shifter
    high, low = split(x, coefficients.LN2)
    r, correction = fma(k, -high, x), fma(k, -low, correction)
    curve = r * r * polynomial(r, coefficients.EXPM1[x.width])
    return _scaled(r + multiply_add(correction, 1 + r + curve, curve), shifted.bits)


def _decay(magnitude: Value) -> Value:
    """exp(-magnitude), which is cheaper than `exp` because it cannot overflow."""
    x = at_least(-magnitude, -_saturation(magnitude) * _LN2)
    k, r = _reduce(x, format_of(x).bias + 64)
    raised = from_exponent(k)
    return multiply_add(_expm1_near_zero(r), raised, raised) * 2.0**-64


@defined_once
def expm1(x: Value) -> Value:
    bias = format_of(x).bias
    # Work with half the result, since 2**k can overflow when the result does not.
    k, r = _reduce(at_most(at_least(x, -40), (bias + 1.25) * _LN2), bias - 1)
    half = from_exponent(k)
    result = 2 * multiply_add(_expm1_near_zero(r), half, half - 0.5)
    return rarely(abs(x) < 2.0**-60, x, result)


@defined_once
def tanh(x: Value) -> Value:
    k, r = _reduce(2 * at_most(abs(x), 20), format_of(x).bias)
    power, excess = from_exponent(k), _expm1_near_zero(r)
    grown = multiply_add(excess, power, power - 1)
    return copysign(grown / (grown + 2), x)


def _half_exponentials(x: Value) -> tuple[Value, Value]:
    """exp(|x|) / 2, which overflows only when it must, and exp(-|x|) / 2."""
    k, r = _reduce(at_most(abs(x), _saturation(x) * _LN2), 2 * format_of(x).bias - 1)
    rising = _scaled(_expm1_near_zero(r), k)
    return rising, 0.25 / rising


@defined_once
def cosh(x: Value) -> Value:
    rising, falling = _half_exponentials(x)
    return rising + falling


@defined_once
def sinh(x: Value) -> Value:
    rising, falling = _half_exponentials(x)
    size, square = abs(x), x * x
    near_zero = multiply_add(size * square, polynomial(square, coefficients.SINH[x.width]), size)
    return copysign(where(size < 1, near_zero, rising - falling), x)


@defined_once
def sigmoid(x: Value) -> Value:
    decay = _decay(abs(x))
    return where(x < 0, decay, 1) / (1 + decay)


@defined_once
def _log1p_of_decay(magnitude: Value) -> Value:
    """log(1 + d) for d = exp(-magnitude), as 2 arctanh(s / 2) with s = d / (1 + d / 2)."""
    decay = _decay(magnitude)
    s = decay / multiply_add(decay, 0.5, 1)
    square = s * s
    return multiply_add(s * square, polynomial(square, coefficients.SOFTPLUS[s.width]), s)


@defined_once
def softplus(x: Value) -> Value:
    return where(x < 0, 0, x) + _log1p_of_decay(abs(x))


def logaddexp(x: Value, y: Value) -> Value:
    # Equal infinities have no difference.
    return where(x > y, x, y) + _log1p_of_decay(where(x == y, 0, abs(x - y)))


@defined_once
def erf(x: Value) -> Value:
    size, square = abs(x), x * x
    near_zero = multiply_add(size, polynomial(square, coefficients.ERF[x.width]), size)
    beyond_one = at_most(size, 4 if x.width == 32 else 6) - 1
    k, r = _reduce(polynomial(beyond_one, coefficients.LOG_ERFC[x.width]), format_of(x).bias)
    power = from_exponent(k)
    return copysign(
        where(size < 1, near_zero, multiply_add(_expm1_near_zero(r), -power, 1 - power)), x
    )
