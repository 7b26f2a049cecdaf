"""The elementary functions of complex numbers, with NumPy's branch cuts and C's special values.

The sign of a zero chooses the side of a cut, so no formula here adds a zero to a part. The inverse
functions follow Kahan, "Branch cuts for complex elementary functions" (1987).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph.node import Node, Tangents
from symcomp.ops.complex_parts import Parts
from symcomp.ops.composite import Composite
from symcomp.ops.elementwise import Pointwise, add_all
from symcomp.ops.formula import Term, fn

# Beyond this size, 1 is lost beside a square.
_FAR = 2.0**28


class Holomorphic(Composite, Pointwise):
    """One part of a complex function, from both parts of each operand.

    It is differentiated by its slope, and not through the guards of its formula.
    """

    function: str
    imaginary: bool

    def expand(self, *parts: Node) -> Node:
        value = FUNCTIONS[self.function].value(*_paired(parts))
        return (value.imag if self.imaginary else value.real).node

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        operands, terms = _paired(node.inputs), []
        result = apply(self.function, *operands)
        for k, slope in enumerate(FUNCTIONS[self.function].slopes):
            a, b = slope(result, *operands)
            pairs = zip(tangents[2 * k : 2 * k + 2], (b, a) if self.imaginary else (a, -b))
            terms += [fn.scale(tangent, factor).node for tangent, factor in pairs if tangent]
        return add_all(terms)


def _paired(parts: Any) -> list[Parts]:
    return list(map(Parts, parts[::2], parts[1::2]))


def apply(function: str, *operands: Parts) -> Parts:
    parts = [part.node for z in operands for part in z]
    return Parts(Holomorphic(function, False)(*parts), Holomorphic(function, True)(*parts))


def reciprocal(z: Parts) -> Parts:
    return apply("divide", z.like(1), z)


def _limits(x: Term) -> np.finfo:
    return np.finfo(x.node.dtype)


def _divide(z: Parts, divisor: Parts) -> Parts:
    """Smith's method, in which no square can leave the range."""
    x, y = divisor
    is_wide, is_zero = abs(x) >= abs(y), divisor.is_zero
    long, short = fn.where(is_wide, x, y), fn.where(is_wide, y, x)
    ratio = fn.where(is_zero, 0, short / long)
    direction = Parts(fn.where(is_wide, 1, ratio), -fn.where(is_wide, ratio, 1))
    return z * direction * (1 / fn.where(is_zero, 0, long + short * ratio))


def _halved(x: Term) -> tuple[Term, Term]:
    """Where ``exp(x)`` may overflow though a multiple of it does not; and `x`, halved there."""
    is_large = abs(x) > math.log(_limits(x).max) - 1
    return is_large, fn.where(is_large, 0.5 * x, x)


def _exp(z: Parts) -> Parts:
    x, y = z
    is_large, half = _halved(x)
    size, angle = fn.exp(half), fn.where(fn.isinf(x) & ~fn.isfinite(y), 0, y)
    real, imag = Parts(fn.cos(angle), fn.sin(angle)) * size * fn.where(is_large, size, 1)
    return Parts(real, fn.where(fn.equal(y, 0), y, imag))


def _expm1(z: Parts) -> Parts:
    x, y = z
    sine, (real, imag) = fn.sin(0.5 * y), _exp(z)
    return Parts(fn.where(abs(x) < 1, fn.expm1(x) * fn.cos(y) - 2 * sine * sine, real - 1), imag)


def _hyperbolic(z: Parts, along: Callable[..., Term], across: Callable[..., Term]) -> Parts:
    """``along(x) cos(y) + i across(x) sin(y)``, where a zero beats what is not finite."""
    x, y = z
    is_large, half = _halved(x)
    rest = fn.where(is_large, 2 * fn.cosh(half), 1)
    cosine = fn.where(fn.isinf(x) & ~fn.isfinite(y), 1, fn.cos(y))

    def times(a: Term, b: Term) -> Term:
        zero = fn.copysign(0, a) * fn.copysign(0, b)
        return fn.where(fn.equal(a, 0) | fn.equal(b, 0), zero, a * b * rest)

    return Parts(times(along(half), cosine), times(across(half), fn.sin(y)))


def _tanh(z: Parts) -> Parts:
    x, y = z
    t, s = fn.tan(fn.where(fn.isinf(x) & ~fn.isfinite(y), 0, y)), fn.sinh(x)
    secant = 1 + t * t  # squared
    near = Parts(secant * fn.sqrt(1 + s * s) * s, t) * (1 / (1 + secant * s * s))
    far = Parts(fn.copysign(secant / secant, x), 4 * t / secant * fn.exp(-2 * abs(x)))
    found = far.where(abs(x) > 22, near)
    return Parts(*(fn.where(fn.equal(own, 0), own, part) for own, part in zip(z, found)))


def _tanh_slope(w: Parts, z: Parts) -> Parts:
    """``1 - w**2`` cancels as `w` nears 1 or -1."""
    small = apply("exp", (-z).where(z.real > 0, z) * 2)
    far = apply("divide", small * 4, (small + 1) * (small + 1))
    return far.where(abs(z.real) > 1, (-w + 1) * (w + 1))


def _rescaled(z: Parts, undoing: Callable[[float], float]) -> tuple[Parts, Term]:
    """`z` times a power of 4 that keeps its size normal, and a function of that factor."""
    size, limits = fn.maximum(abs(z.real), abs(z.imag)), _limits(z.real)

    def chosen(f: Callable[[float], float]) -> Term:
        usual = fn.where(size < float(limits.tiny), f(2.0**60), size.like(f(1)))
        return fn.where(size > float(limits.max) / 4, f(0.25), usual)

    return z * chosen(float), chosen(undoing)


def _sqrt(z: Parts) -> Parts:
    x, y = z
    scaled, back = _rescaled(z, lambda factor: factor**-0.5)
    long = fn.sqrt(0.5 * (abs(scaled.real) + scaled.size)) * back
    short = fn.where(z.is_zero, 0, abs(y) / (2 * long))
    long, short = (fn.where(fn.isinf(y), math.inf, part) for part in (long, short))
    return Parts(fn.where(x < 0, short, long), fn.copysign(fn.where(x < 0, long, short), y))


def _log(z: Parts) -> Parts:
    (x, y), excess = _rescaled(z, math.log)
    size, a, b = fn.hypot(x, y), fn.maximum(abs(x), abs(y)), fn.minimum(abs(x), abs(y))
    # Near the unit circle, what the size has lost to rounding is much of its logarithm.
    lost = fn.where(abs(size - 1) < 0.5, ((a - size) * (a + size) + b * b) / (2 * size * size), 0)
    return Parts(fn.log(size) + lost - excess, fn.arctan2(z.imag, z.real))


def _log1p(z: Parts) -> Parts:
    (x, y), (real, imag) = z, _log(z + 1)
    return Parts(fn.where(z.size < 0.5, 0.5 * fn.log1p(x * (2 + x) + y * y), real), imag)


def _power(z: Parts, exponent: Parts) -> Parts:
    at_zero = fn.where(exponent.real > 0, 0, z.real.like(math.nan))
    found = Parts(at_zero, at_zero).where(z.is_zero, _exp(exponent * _log(z)))
    return z.like(1).where(exponent.is_zero, found)


def _power_by_base(w: Parts, z: Parts, exponent: Parts) -> Parts:
    lowered = z.like(1).where(exponent.is_zero & z.is_zero, exponent + -1)
    return exponent * apply("power", z, lowered)


def _roots(z: Parts) -> tuple[Parts, Parts]:
    return apply("sqrt", -z + 1), apply("sqrt", z + 1)


def _is_far(z: Parts) -> Term:
    return (abs(z.real) > _FAR) | (abs(z.imag) > _FAR)


def _arcsin(z: Parts) -> Parts:
    (x, y), (p, q) = z, _roots(z)
    far = Parts(abs(y), fn.copysign(_log(z).real + math.log(2), y))
    across, imag = far.where(_is_far(z), Parts((p * q).real, fn.arcsinh((p.conj() * q).imag)))
    return Parts(fn.where(fn.equal(x, 0), x, fn.arctan2(x, across)), imag)


def _arccos(z: Parts) -> Parts:
    (x, y), (p, q) = z, _roots(z)
    real = fn.where(_is_far(z), fn.arctan2(abs(y), x), 2 * fn.arctan2(p.real, q.real))
    return Parts(fn.where(fn.equal(x, 0), math.pi / 2, real), -_arcsin(z).imag)


def _arcsin_slope(w: Parts, z: Parts) -> Parts:
    p, q = _roots(z)
    return reciprocal(p * q)


def _arctanh(z: Parts) -> Parts:
    x, y = z
    a, size, gap = abs(x), z.size, fn.hypot(1 - abs(x), y)
    at_pole = 0.5 * (math.log(2) - fn.log(gap))
    real = fn.where(gap < 1 / _FAR**2, at_pole, 0.25 * fn.log1p(4 * a / gap / gap))
    far = z.map(lambda part: fn.where(fn.isinf(size), 0, abs(Term(part)) / size / size))
    near = Parts(real, 0.5 * fn.arctan2(2 * abs(y), (1 - a) * (1 + a) - y * y))
    real, imag = Parts(far.real, math.pi / 2 - far.imag).where(_is_far(z), near)
    real = fn.where(fn.equal(x, 0), x, fn.copysign(real, x))
    return Parts(real, fn.where(fn.isnan(y), y, fn.copysign(imag, y)))


class Function(NamedTuple):
    """Each slope takes the result, and then the operands."""

    value: Callable[..., Parts]
    slopes: list[Callable[..., Parts]]


# fmt: off
FUNCTIONS = {
    "divide": Function(_divide, [lambda w, z, d: reciprocal(d),
                                 lambda w, z, d: -w * reciprocal(d)]),
    "power": Function(_power, [_power_by_base,
                               lambda w, z, _: w * apply("log", z.like(1).where(z.is_zero, z))]),
    "sqrt": Function(_sqrt, [lambda w, z: reciprocal(w) * 0.5]),
    "exp": Function(_exp, [lambda w, z: w]),
    "expm1": Function(_expm1, [lambda w, z: apply("exp", z)]),
    "log": Function(_log, [lambda w, z: reciprocal(z)]),
    "log1p": Function(_log1p, [lambda w, z: reciprocal(z + 1)]),
    "sinh": Function(lambda z: _hyperbolic(z, fn.sinh, fn.cosh), [lambda w, z: apply("cosh", z)]),
    "cosh": Function(lambda z: _hyperbolic(z, fn.cosh, fn.sinh), [lambda w, z: apply("sinh", z)]),
    "tanh": Function(_tanh, [_tanh_slope]),
    "arcsin": Function(_arcsin, [_arcsin_slope]),
    "arccos": Function(_arccos, [lambda w, z: -_arcsin_slope(w, z)]),
    "arctanh": Function(_arctanh, [lambda w, z: reciprocal((-z + 1) * (z + 1))]),
}
# fmt: on
