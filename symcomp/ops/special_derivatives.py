"""Derivatives of special functions, in forms that do not cancel where the textbook's do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symcomp.ops.formula import Term, fn

TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
_ASYMPTOTIC_TERMS = 15
# B(2k) / 2k, for the Bernoulli numbers B.
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132)


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _beyond(x: Term, double: float, single: float) -> Term:
    """Where an asymptotic series has reached the precision of the dtype."""
    return x > (double if x.node.dtype == "float64" else single)


def erfcx(out: Term, x: Term) -> Term:
    u = 0.5 / (x * x)
    series = [float(math.prod(range(-3, -2 * k - 2, -2))) for k in range(_ASYMPTOTIC_TERMS)]
    far = -TWO_OVER_ROOT_PI * u * _polynomial(u, series)
    return fn.where(_beyond(x, 8, 4), far, 2 * x * out - TWO_OVER_ROOT_PI)


def log_ndtr(out: Term, x: Term) -> Term:
    upper = fn.exp(-0.5 * x * x - out) * (1 / math.sqrt(2 * math.pi))
    return fn.where(x > 0, upper, math.sqrt(2 / math.pi) / fn.erfcx(x * -math.sqrt(0.5)))


def betaln(a: Term, b: Term) -> Term:
    """``digamma(a) - digamma(a + b)``. For large `a` the two series are subtracted term by term."""
    p, q = 1 / a, 1 / (a + b)
    quotient: Any = 1  # (p**2k - q**2k) / (p**2 - q**2)
    power, total = q * q, a.like(_DIGAMMA_SERIES[0])
    for coefficient in _DIGAMMA_SERIES[1:]:
        quotient, power = p * p * quotient + power, power * q * q
        total = total + coefficient * quotient
    far = -fn.log1p(b * p) - b * q * p * (0.5 + (p + q) * total)
    return fn.where(_beyond(a, 20, 4) & (b >= 0), far, fn.digamma(a) - fn.digamma(a + b))


def i1(out: Term, x: Term) -> Term:
    return fn.i0(x) - _first_order_over_x(out, x, 1, 1)


def i0e(out: Term, x: Term) -> Term:
    far = fn.sign(x) * _scaled_bessel_tail(0, abs(x))
    return fn.where(_beyond(abs(x), 30, 10), far, fn.i1e(x) - fn.sign(x) * out)


def i1e(out: Term, x: Term) -> Term:
    near = fn.i0e(x) - fn.sign(x) * out - _first_order_over_x(out, x, 1, fn.exp(-abs(x)))
    return fn.where(_beyond(abs(x), 30, 10), _scaled_bessel_tail(1, abs(x)), near)


def _first_order_over_x(out: Term, x: Term, sign: int, scale: Any) -> Term:
    """``i1(x) / x`` for a positive sign, and ``j1(x) / x`` for a negative one."""
    series = [0.5 / ((4 * sign) ** k * math.factorial(k) * math.factorial(k + 1)) for k in range(7)]
    return fn.where(abs(x) < 0.5, _polynomial(x * x, series) * scale, out / x)


def _scaled_bessel_tail(order: Any, x: Term, sign: int = 1) -> Term:
    """The derivative of Hankel's expansion of `ive`, or with a negative sign of ``kve / pi``."""
    inverse, square = 1 / x, 4 * order * order
    total: Any = 0.0
    for k in reversed(range(_ASYMPTOTIC_TERMS)):
        total = ((2 * k + 1) ** 2 - square) * (sign / (8 * (k + 1))) * inverse * total - (k + 0.5)
    return total * inverse * fn.sqrt(inverse) * (1 / math.sqrt(2 * math.pi))


def ive(out: Term, order: Term, x: Term) -> Term:
    near = 0.5 * (fn.ive(order - 1, x) + fn.ive(order + 1, x)) - fn.sign(x) * out
    far = fn.sign(x) * fn.sign(out) * _scaled_bessel_tail(order, abs(x))
    return fn.where(abs(x) > 30 + order * order, far, near)


def kve(out: Term, order: Term, x: Term) -> Term:
    near = out - 0.5 * (fn.kve(order - 1, x) + fn.kve(order + 1, x))
    return fn.where(x > 30 + order * order, math.pi * _scaled_bessel_tail(order, x, -1), near)


def j1(out: Term, x: Term) -> Term:
    return fn.bessel_j0(x) - _first_order_over_x(out, x, -1, 1)


def over_x(sine: Term, x: Term, sign: int) -> Term:
    """``sin(x) / x`` for a negative sign, and ``sinh(x) / x`` for a positive one."""
    series = [sign**k / math.factorial(2 * k + 1) for k in range(9)]
    return fn.where(abs(x) < 0.5, _polynomial(x * x, series), sine / x)


def dawsn(out: Term, x: Term) -> Term:
    u = 0.5 / (x * x)
    series = [float(math.prod(range(1, 2 * k + 2, 2))) for k in range(_ASYMPTOTIC_TERMS)]
    return fn.where(_beyond(abs(x), 8, 4), -u * _polynomial(u, series), 1 - 2 * x * out)


def ellipk(out: Term, m: Term) -> Term:
    far = (fn.ellipe(m) / (1 - m) - out) / (2 * m)
    return fn.where(abs(m) < 0.5, math.pi / 8 * fn.hyp2f1(1.5, 1.5, 2, m), far)


def ellipe(out: Term, m: Term) -> Term:
    far = (out - fn.ellipk(m)) / (2 * m)
    return fn.where(abs(m) < 0.5, -math.pi / 8 * fn.hyp2f1(0.5, 1.5, 2, m), far)


def lpmv(out: Term, order: Term, degree: Term, x: Term) -> Term:
    square = (1 - x) * (1 + x)
    return -fn.lpmv(order + 1, degree, x) / fn.sqrt(square) - order * x * out / square
