"""The incomplete gamma and beta functions, and the distribution functions that they give.

Each integrates the tail that lies away from the bulk, over the distance u from the argument in the
logarithm or the logit. There the density is log-concave, so one rule of Gauss's serves parameters
of every size. The formulas are smooth, and their derivatives need no code of their own.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symcomp.rewrite.barriers import Logarithm
from symcomp.tensor.arithmetic import (
    apply_scalar,
    equal,
    exp,
    expm1,
    floor,
    hypot,
    isfinite,
    isinf,
    log,
    log1p,
    sqrt,
    where,
)
from symcomp.tensor.broadcasting import broadcast
from symcomp.tensor.gamma_ratios import log_poch, stirling_rest
from symcomp.tensor.logarithms import log1mexp, log_ratio
from symcomp.tensor.precision import frozen, in_double, opaque
from symcomp.tensor.variable import Variable, as_tensor

_LOG_TWO_PI = math.log(2 * math.pi)
_NODES = 48
_DECAY = 39.0  # the integral ends where the logarithm of the density has fallen this far
_SHORT = 1e-3  # huge parameters make the steps so short that the linear terms would cancel
_NEAR_ZERO, _TERMS = 1e-3, 8  # where the power series serves, and its length


class _Tail(NamedTuple):
    """The tail that lies away from the bulk."""

    is_lower: Variable
    logarithm: Variable
    value: Variable  # for its derivatives


@functools.cache
def _rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes in (0, 1) and weights. They crowd towards 0, where the density bends most."""
    t, weights = np.polynomial.legendre.leggauss(_NODES)
    t = (t + 1) / 2
    return t * (1 + 3 * t) / 4, weights * (1 + 6 * t) / 8


def _reach(slope: Variable, bend: Variable) -> Variable:
    """Where ``slope * u + bend * u**2 / (2 + u)``, a lower bound on the fall, reaches `_DECAY`."""
    middle = slope - _DECAY / 2
    return 2 * _DECAY / (middle + hypot(middle, math.sqrt(2 * _DECAY) * sqrt(slope + bend)))


def _series(x: Variable, coefficients: Sequence[Any]) -> Variable:
    """The polynomial with these coefficients, from the constant term up."""
    return functools.reduce(lambda total, c: total * x + c, coefficients[::-1])


def _deviance(x: Variable, mean: Variable, gap: Variable) -> Variable:
    """``mean * log(x / mean) - gap``, where `gap` is ``x - mean``."""
    ratio = opaque(gap / mean)
    near = -gap * ratio * _series(-ratio, [1 / k for k in range(2, 11)])
    return where(abs(ratio) < 0.01, near, mean * log_ratio(x, mean, gap) - gap)


def _integral(
    log_density: Callable[[Variable], Variable], reach: Variable, is_steep: Variable, a: Variable
) -> Variable:
    """The integral of a density up to `reach`, times ``expm1(-a * u)`` where `is_steep`."""
    nodes, weights = _rule()
    reach = frozen(reach)
    u = reach[..., None] * nodes
    factor = where(is_steep[..., None], expm1(-a[..., None] * u), 1)
    return opaque(reach * (weights * factor * opaque(exp(log_density(u)))).sum(-1))


def _edge(zero: Variable) -> Variable:
    """Minus infinity, with no slope. A constant's would be 0, and that of ``exp(log(zero))`` 1."""
    return opaque(log(zero))


def _from_zero(
    tail: Variable, a: Variable, u: Variable, log_factor: Variable, ratio: Callable[[int], Any]
) -> Variable:
    """``exp(tail)``, but near 0 a power of `u` times a series, whose derivatives do not cancel.

    The density is ``u**(a - 1)`` times a series in ``-u``, whose coefficients grow by `ratio`.
    """
    series: Any = 0.0
    for k in range(_TERMS, 0, -1):
        series = -u * ratio(k) * (a / (a + k) + series)
    near = opaque(u) ** opaque(a) * exp(opaque(log_factor)) * opaque(1 + series)
    applies = (u >= 0) & (u < _NEAR_ZERO) & (a > 0.5) & (a < 20) & isfinite(log_factor)
    return where(applies, near, exp(tail))


def _gamma_tail(a: Variable, x: Variable) -> _Tail:
    a, x = opaque(a), opaque(x)
    is_lower = x - a < 1
    # The lower tail of a small `a` is nearly 1. Integration by parts gives what it lacks.
    is_steep = is_lower & (a < 1)
    shape, side = where(is_steep, 1, a), where(is_lower, -1.0, 1.0)
    reach = _reach(side * (x - shape), x)
    for _ in range(2):
        reach = where(is_lower, reach, log1p((_DECAY + a * reach) / x))

    def log_density(u: Variable) -> Variable:
        step = side[..., None] * u
        near = step * step * _series(step, [1 / math.factorial(k) for k in range(2, 7)])
        bend = where(u < _SHORT, near, expm1(step) - step)
        return (shape - x)[..., None] * step - x[..., None] * bend

    integral = _integral(log_density, reach, is_steep, a)
    height = _deviance(x, a, x - a) + 0.5 * (log(a) - _LOG_TWO_PI) - stirling_rest(a)
    log_factor = -log_poch(as_tensor(1.0), a)
    by_parts = a * log(x) + log_factor + log1p(opaque(x * exp(-x) * integral))
    tail = where(is_steep, by_parts, height + log(integral))
    tail = where(equal(x, 0), _edge(x), where(equal(a, 0) & ~is_lower, _edge(a), tail))
    tail = where(isinf(a) | isinf(x), -math.inf, tail)
    is_valid = (a >= 0) & (x >= 0) & ~(equal(a, x) & (equal(a, 0) | isinf(a)))
    tail += where(is_valid, 0, math.nan)
    return _Tail(is_lower, tail, _from_zero(tail, a, x, log_factor, lambda k: 1 / k))


def _beta_tail(a: Variable, b: Variable, x: Variable, gap: Any = None) -> _Tail:
    """A caller may know ``(a + b) * x - a`` better than `x` tells it."""
    a, b, x, y = map(opaque, (a, b, x, 1 - x))
    total, gap = a + b, b * x - a * y if gap is None else opaque(gap)
    height = _deviance(x * total, a, gap) + _deviance(y * total, b, -gap)
    height += 0.5 * (log(opaque(a / total)) + log(b) - _LOG_TWO_PI)
    height += stirling_rest(total) - stirling_rest(a) - stirling_rest(b)
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (y >= 0) & (total > 0) & ~(isinf(a) & isinf(b))
    is_lower = equal(x, 0) | ((y > 0) & (isinf(a) | equal(b, 0) | ((gap < y - x) & (a > 0))))

    # From here on, the tail is the lower one.
    a, b, x, y = (opaque(where(is_lower, p, q)) for p, q in [(a, b), (b, a), (x, y), (y, x)])
    is_steep = a < 1
    p, q = where(is_steep, 1, a), where(is_steep, total, b)
    slope = where(is_steep, y - total * x, where(is_lower, -gap, gap))
    variance = x * y
    reach = _reach(slope, (p + q) * variance)
    for _ in range(3):
        reach = log1p(opaque(expm1((_DECAY + q * reach) / (p + q)) / y))
    side, shape, near = where(x < y, -1.0, 1.0), where(x < y, p, q), where(x < y, x, y)
    # The cumulants of a trial with the chance `x`, over its variance and their factorials.
    cumulants = [0.5, (x - y) / 6, 1 / 24 - variance / 4, (x - y) * (1 / 120 - variance / 10)]

    def log_density(u: Variable) -> Variable:
        step, count = side[..., None] * u, (p + q)[..., None]
        far = shape[..., None] * step - count * log1p(near[..., None] * opaque(expm1(step)))
        bend = _series(u, [as_tensor(c)[..., None] for c in cumulants])
        short = -u * (slope[..., None] + count * variance[..., None] * u * bend)
        return where(u < _SHORT, short, far)

    integral = _integral(log_density, reach, is_steep, a)
    log_y = log1p(-x)
    log_factor = log_poch(b, a) - log_poch(as_tensor(1.0), a)
    by_parts = a * (log(x) - log_y) + log_factor
    by_parts += log1p(opaque(total * x * exp(total * log_y) * integral))
    tail = where(is_steep, by_parts, height + log(integral))
    tail = where(equal(x, 0), _edge(x), where(equal(b, 0), _edge(b), tail))
    tail = where(isinf(total), -math.inf, tail) + where(is_valid, 0, math.nan)
    scale = opaque(frozen(b + 1))
    log_factor -= a * log(scale)
    value = _from_zero(tail, a, x * scale, log_factor, lambda k: (b - k) / (k * scale))
    return _Tail(is_lower, tail, value)


def _logarithm(of: str, *operands: Variable) -> Variable:
    return Variable(Logarithm(of)(*broadcast([x._node for x in operands])))


def _side(tail: _Tail, lower: Any, name: str = "", *arguments: Variable) -> Variable:
    """The logarithm of the lower or the upper tail, which is the function of this name."""
    wanted = equal(tail.is_lower, lower)
    logarithm = where(wanted, tail.logarithm, log1mexp(_logarithm("", *tail[1:])))
    return _logarithm(name, logarithm, where(wanted, tail.value, exp(logarithm)), *arguments)


@in_double
def log_gammainc(a: Variable, x: Variable, /) -> Variable:
    """``log(gammainc(a, x))``, accurate in both tails."""
    return _side(_gamma_tail(a, x), True, "gammainc", a, x)


@in_double
def log_gammaincc(a: Variable, x: Variable, /) -> Variable:
    """``log(gammaincc(a, x))``, accurate in both tails."""
    return _side(_gamma_tail(a, x), False, "gammaincc", a, x)


@in_double
def log_betainc(a: Variable, b: Variable, x: Variable, /) -> Variable:
    """``log(betainc(a, b, x))``, accurate in both tails."""
    return _side(_beta_tail(a, b, x), True, "betainc", a, b, x)


@in_double
def log_betaincc(a: Variable, b: Variable, x: Variable, /) -> Variable:
    """``log(betaincc(a, b, x))``, accurate in both tails."""
    return _side(_beta_tail(a, b, x), False, "betaincc", a, b, x)


def gammainc(a: Any, x: Any, /) -> Variable:
    """The regularized lower incomplete gamma function."""
    return exp(log_gammainc(a, x))


def gammaincc(a: Any, x: Any, /) -> Variable:
    """``1 - gammainc(a, x)``, without cancellation."""
    return exp(log_gammaincc(a, x))


def betainc(a: Any, b: Any, x: Any, /) -> Variable:
    """The regularized incomplete beta function."""
    return exp(log_betainc(a, b, x))


def betaincc(a: Any, b: Any, x: Any, /) -> Variable:
    """``1 - betainc(a, b, x)``, without cancellation."""
    return exp(log_betaincc(a, b, x))


def chdtr(v: Any, x: Any, /) -> Variable:
    """The chi-square distribution function, for `v` degrees of freedom."""
    return gammainc(as_tensor(v) / 2, as_tensor(x) / 2)


def chdtrc(v: Any, x: Any, /) -> Variable:
    """``1 - chdtr(v, x)``, without cancellation."""
    return gammaincc(as_tensor(v) / 2, as_tensor(x) / 2)


@in_double
def _log_bdtr(k: Variable, n: Variable, p: Variable) -> Variable:
    k = floor(k)
    value = where(equal(k, n), 0, log_betaincc(k + 1, n - k, p))
    return where((k >= 0) & (p >= 0) & (p <= 1), value, math.nan)


def bdtr(k: Any, n: Any, p: Any, /) -> Variable:
    """The probability of at most `k` successes in `n` trials."""
    return exp(_log_bdtr(k, n, p))


@in_double
def _log_stdtr(df: Variable, t: Variable) -> Variable:
    # Student's t is a symmetric beta variable in disguise, and in this form is smooth at 0.
    radius = hypot(sqrt(df), t)
    is_left = t < 0
    size = where(is_left, -t, t)
    small = df / (radius + size) / radius / 2
    tail = _beta_tail(df / 2, df / 2, small, -df / 2 * (size / radius))
    value = where(isinf(df), apply_scalar("log_ndtr", t), _side(tail, is_left))
    return where(df > 0, value, math.nan)


def stdtr(df: Any, t: Any, /) -> Variable:
    """Student's t distribution function, for `df` degrees of freedom."""
    return exp(_log_stdtr(df, t))
