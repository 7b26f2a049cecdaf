"""Circular functions and their inverses; only huge angles leave the vector unit."""

import math

from symcomp.backends import coefficients
from symcomp.backends.cpu.vector_math import libm
from symcomp.backends.cpu.vector_math.arithmetic import signbit
from symcomp.backends.cpu.vector_math.formats import format_of, split
from symcomp.backends.cpu.vector_math.tracing import (
    Value,
    copysign,
    defined_once,
    fma,
    llvm,
    multiply_add,
    polynomial,
    where,
)

# Up to these angles, three terms of pi / 2 leave an accurate remainder.
_LARGEST_REDUCED = {32: 2.0**17, 64: 2.0**40}


def _reduce(x: Value) -> tuple[Value, Value, Value]:
    """Write |x| as k pi/2 + r with |r| <= pi/4; return k in the low bits, sin(r) and cos(r)."""
    shifter = format_of(x).shifter
    r = abs(x)
    shifted = multiply_add(r, 2 / math.pi, shifter)
    k = shifted - shifter
    for part in split(x, coefficients.HALF_PI, 3):
        r = fma(k, -part, r)
    square = r * r
    sine = multiply_add(r * square, polynomial(square, coefficients.SIN[x.width]), r)
    cosine = multiply_add(square, polynomial(square, coefficients.COS[x.width]), 1)
    return shifted.bits, sine, cosine


def _flip(x: Value, sign: Value) -> Value:
    """Negate x if the top bit of the integer `sign` is set."""
    return (x.bits ^ (sign & (1 << (x.width - 1)))).as_float()


def _unless_huge(name: str, x: Value, result: Value) -> Value:
    return libm.call_if(abs(x) > _LARGEST_REDUCED[x.width], name, x, otherwise=result)


@defined_once
def sin_of_moderate(x: Value) -> Value:
    """sin(x) for an angle that is known not to be huge."""
    k, sine, cosine = _reduce(x)
    return _flip(where(k & 1 == 0, sine, cosine), (k << (x.width - 2)) ^ x.bits)


@defined_once
def sin(x: Value) -> Value:
    return _unless_huge("sin", x, sin_of_moderate(x))


@defined_once
def cos(x: Value) -> Value:
    k, sine, cosine = _reduce(x)
    result = _flip(where(k & 1 == 0, cosine, sine), (k + 1) << (x.width - 2))
    return _unless_huge("cos", x, result)


@defined_once
def tan_of_moderate(x: Value) -> Value:
    """tan(x) for an angle that is known not to be huge."""
    k, sine, cosine = _reduce(x)
    even = k & 1 == 0
    return _flip(where(even, sine, -cosine) / where(even, cosine, sine), x.bits)


@defined_once
def tan(x: Value) -> Value:
    return _unless_huge("tan", x, tan_of_moderate(x))


def _angle(rise: Value, run: Value) -> Value:
    """arctan(rise / run) in the first quadrant, measured from the nearest multiple of pi/4."""
    slope = math.tan(math.pi / 8)
    flat, steep = rise <= slope * run, run <= slope * rise
    numerator = where(flat, rise, where(steep, -run, rise - run))
    t = numerator / where(flat, run, where(steep, rise, rise + run))
    eighths = where(flat, 0, where(steep, t.like(1), 0.5))
    high, low = split(t, coefficients.HALF_PI)
    square = t * t
    rest = multiply_add(t * square, polynomial(square, coefficients.ARCTAN[t.width]), eighths * low)
    return multiply_add(eighths, high, t + rest)


@defined_once
def arctan(x: Value) -> Value:
    return copysign(_angle(abs(x), x.like(1)), x)


@defined_once
def arctan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    angle = _angle(rise, run)
    result = copysign(where(signbit(x), math.pi - angle, angle), y)
    bound = 2.0 ** (format_of(x).bias - 8)
    extreme = (rise + run > bound) | (rise + run < 1 / bound)
    return libm.call_if(extreme, "atan2", y, x, otherwise=result)


def _cosine_of_arcsin(x: Value) -> Value:
    return llvm("sqrt", fma(-x, x, 1))


@defined_once
def arcsin(x: Value) -> Value:
    return copysign(_angle(abs(x), _cosine_of_arcsin(x)), x)


@defined_once
def arccos(x: Value) -> Value:
    angle = _angle(_cosine_of_arcsin(x), abs(x))
    return where(x < 0, math.pi - angle, angle)


@defined_once
def hypot(x: Value, y: Value) -> Value:
    square = fma(x, x, y * y)
    bound = 2.0 ** (format_of(x).bias - 27)
    usual = ((square < bound) & (square > 1 / bound)) | ((x == 0) & (y == 0))
    return libm.call_if(~usual, "hypot", x, y, otherwise=llvm("sqrt", square))
