"""Logarithms of single functions whose values overflow, underflow or round to 1."""

from __future__ import annotations

import math

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.barriers import frozen, opaque
from symcomp.rewrite.matching import normal_tail
from symcomp.rewrite.patterns import operand_rule, stabilizing

Pair = tuple[Term, Term]
LOG_2 = math.log(2)
# Past this, exp(-x) is lost in rounding beside 1.
NEGLIGIBLE = 40


@stabilizing
def log_of_exp(x: Term) -> Pair:
    """exp(x) overflows, underflows, and rounds to 1 for tiny x."""
    return fn.log(fn.exp(x)), x


@stabilizing
def log1p_of_expm1(x: Term) -> Pair:
    """expm1(x) overflows, and rounds to -1."""
    return fn.log1p(fn.expm1(x)), x


def _log_one_minus_exp(x: Term) -> Term:
    return fn.where(x < -LOG_2, fn.log1p(opaque(-fn.exp(x))), fn.log(opaque(-fn.expm1(x))))


@stabilizing
def log_of_one_minus_exp(x: Term) -> Pair:
    """1 - exp(x) rounds to 1 for very negative x."""
    return fn.log(-fn.expm1(x)), _log_one_minus_exp(x)


@stabilizing
def log1p_of_minus_exp(x: Term) -> Pair:
    """exp(x) rounds to 1 for tiny x."""
    return fn.log1p(-fn.exp(x)), _log_one_minus_exp(x)


@stabilizing
def log_of_expm1(x: Term) -> Pair:
    """exp(x) - 1 overflows long before its logarithm does."""
    return fn.log(fn.expm1(x)), fn.where(x > NEGLIGIBLE, x, fn.log(opaque(fn.expm1(x))))


@stabilizing
def log_of_softplus(x: Term) -> Pair:
    """softplus(x) underflows for very negative x."""
    return fn.log(fn.softplus(x)), fn.where(x < -NEGLIGIBLE, x, fn.log(opaque(fn.softplus(x))))


@stabilizing
def log_of_cosh(x: Term) -> Pair:
    """cosh(x) overflows, and rounds to 1 for tiny x."""
    half = fn.sinh(0.5 * x)
    moderate = fn.log1p(2 * half * half)
    return fn.log(fn.cosh(x)), fn.where(abs(x) > NEGLIGIBLE / 2, abs(x) - LOG_2, moderate)


@stabilizing
def log_of_normal_cdf(x: Term) -> Pair:
    """ndtr(x) underflows in one tail, and rounds to 1 in the other."""
    return fn.log(fn.ndtr(x)), fn.log_ndtr(x)


@stabilizing
def log_of_normal_survival(x: Term) -> Pair:
    """ndtr(x) rounds to 1 for large x."""
    return fn.log1p(-fn.ndtr(x)), fn.log_ndtr(-x)


@stabilizing
def log_of_logistic_interval(a: Term, b: Term) -> Pair:
    """sigmoid(a) - sigmoid(b) cancels in one tail, and underflows in the other."""
    stable = _log_one_minus_exp(b - a) - fn.softplus(-a) - fn.softplus(b)
    return fn.log(fn.sigmoid(a) - fn.sigmoid(b)), stable


@stabilizing
def log_of_normal_interval(a: Term, b: Term) -> Pair:
    """ndtr(a) - ndtr(b) cancels in one tail, and underflows in the other."""
    plain = fn.log(fn.ndtr(a) - fn.ndtr(b))
    # An infinite cut point does not move, and the slope of log_ndtr there must not be used.
    a, b = (fn.where(fn.isinf(x), frozen(x), x) for x in (a, b))
    high, low = fn.log_ndtr(fn.where(b > 0, -b, a)), fn.log_ndtr(fn.where(b > 0, -a, b))
    gap = fn.where(fn.equal(low, -math.inf), low, low - high)
    central = fn.log(0.5 * (fn.erf(a * math.sqrt(0.5)) - fn.erf(b * math.sqrt(0.5))))
    stable = fn.where((abs(a) < 1) & (abs(b) < 1), central, high + _log_one_minus_exp(gap))
    return plain, stable


def _log_erfc(x: Term) -> Term:
    tail = fn.log_ndtr(-math.sqrt(2) * x) + LOG_2
    return fn.where(x < 0.5, fn.log1p(opaque(-fn.erf(x))), tail)


@stabilizing
def log_of_erfc(x: Term) -> Pair:
    """erfc(x) underflows for large x, and rounds to 1 for tiny x."""
    return fn.log(fn.erfc(x)), _log_erfc(x)


@stabilizing
def log_of_one_plus_erf(x: Term) -> Pair:
    """erf(x) rounds to -1 for very negative x."""
    return fn.log1p(fn.erf(x)), _log_erfc(-x)


@operand_rule("stabilizing", "log")
def log_of_normal_tail(x: Term) -> Term | None:
    """0.5 + 0.5 erf(x), and 1 minus that, round to 0 in one tail and to 1 in the other."""
    if (tail := normal_tail(x)) is None:
        return None
    height, z = tail
    if height == 2:
        return _log_erfc(-z)
    value = fn.log_ndtr(math.sqrt(2) * z)
    return value if height == 1 else value + math.log(height)


@stabilizing
def log_of_tanh_slope(x: Term) -> Pair:
    """1 - tanh(x)**2 rounds to 0 for large x."""
    return fn.log(1 - fn.tanh(x) ** 2), -2 * fn.log(fn.cosh(x))


@stabilizing
def log_of_square(x: Term) -> Pair:
    """x * x overflows or underflows long before its logarithm does."""
    return fn.log(x * x), 2 * fn.log(abs(x))


@stabilizing
def log_of_second_power(x: Term) -> Pair:
    """x**2 overflows or underflows long before its logarithm does."""
    return fn.log(x**2), 2 * fn.log(abs(x))


@stabilizing
def log_of_reciprocal(x: Term) -> Pair:
    """Rounding 1 / x spoils its logarithm near 1."""
    return fn.log(1 / x), -fn.log(x)


RULES = [
    *(log_of_exp, log1p_of_expm1, log_of_one_minus_exp, log1p_of_minus_exp, log_of_expm1),
    *(log_of_softplus, log_of_cosh, log_of_normal_cdf, log_of_normal_survival, log_of_erfc),
    *(log_of_logistic_interval, log_of_normal_interval),
    *(log_of_one_plus_erf, log_of_square, log_of_second_power, log_of_reciprocal),
    *(log_of_normal_tail, log_of_tanh_slope),
]
