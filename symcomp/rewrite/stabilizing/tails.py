"""Logarithms of single functions whose values overflow, underflow or round to 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.barriers import frozen, model_of, opaque, refined, revealed
from symcomp.rewrite.matching import label_of, operands_of
from symcomp.rewrite.stabilizing.forms import Curve, Sum

LOG_2, ROOT_2 = math.log(2), math.sqrt(2)
# Past this, exp(-x) is lost in rounding beside 1.
NEGLIGIBLE = 40


def log_one_minus_exp(x: Term) -> Term:
    plain = fn.log(opaque(-fn.expm1(x)))
    return refined(fn.where(x < -LOG_2, fn.log1p(opaque(-fn.exp(x))), plain), slope_of=plain)


def exponent_of_complement(x: Term) -> Term | None:
    """y, if `x` came from ``log_one_minus_exp(y)``."""
    model = model_of(x)
    for name in ("log", "opaque", "negative", "expm1"):
        model = model if model is None else next(iter(operands_of(model, name)), None)
    return model


def _log_cosh(x: Term) -> Term:
    half = fn.sinh(0.5 * x)
    return fn.where(abs(x) > NEGLIGIBLE / 2, abs(x) - LOG_2, fn.log1p(opaque(2 * half * half)))


def _log_erfcx(x: Term) -> Term:
    return fn.where(x < 0.5, x * x + fn.log1p(opaque(-fn.erf(x))), fn.log(opaque(fn.erfcx(x))))


def _log_i0(x: Term) -> Term:
    quarter, series = 0.25 * x * x, x.like(1)
    for k in range(12, 1, -1):
        series = 1 + quarter * series * (1 / (k * k))
    far = fn.where(fn.isinf(x), math.inf, abs(x) + fn.log(fn.i0e(x)))
    return fn.where(abs(x) < 2, fn.log1p(opaque(quarter * series)), far)


def _log_sigmoid(x: Term) -> Term:
    return -fn.softplus(-x)


def _log_softplus(x: Term) -> Term:
    return fn.where(x < -NEGLIGIBLE, x, fn.log(opaque(fn.softplus(x))))


def _log_one_plus_erf(x: Term) -> Term:
    return fn.where(x > -0.5, fn.log1p(opaque(fn.erf(x))), fn.log_ndtr(ROOT_2 * x) + LOG_2)


def _log_one_plus_tanh(x: Term) -> Term:
    return fn.where(x > -0.5, fn.log1p(opaque(fn.tanh(x))), _log_sigmoid(2 * x) + LOG_2)


class Tail(NamedTuple):
    """A curve of one sign, and the logarithm of its size."""

    sign: int
    log: Callable[[Term], Term]
    can_overflow: bool = False
    # For a curve that rises to 2, the logarithm of its half, which would otherwise cancel there.
    log_of_half: Callable[[Term], Term] | None = None

    def mirrored(self, sign: int) -> Tail:
        log, half = self.log, self.log_of_half
        return Tail(sign, lambda x: log(-x), False, half and (lambda x: half(-x)))


_SIGMOID, _NDTR = Tail(1, _log_sigmoid), Tail(1, fn.log_ndtr)
_ERF = Tail(1, _log_one_plus_erf, log_of_half=lambda x: fn.log_ndtr(ROOT_2 * x))
_TANH = Tail(1, _log_one_plus_tanh, log_of_half=lambda x: _log_sigmoid(2 * x))

# The key of `shift + f(x) ** power` is (f, power, shift).
TAILS: dict[tuple[str, float, float], Tail] = {
    ("exp", 1, 0): Tail(1, lambda x: x, True),
    ("exp", 1, 1): Tail(1, fn.softplus, True),
    ("expm1", 1, 1): Tail(1, lambda x: x, True),
    ("cosh", 1, 0): Tail(1, _log_cosh, True),
    ("erfcx", 1, 0): Tail(1, _log_erfcx, True),
    ("i0", 1, 0): Tail(1, _log_i0, True),
    ("softplus", 1, 0): Tail(1, _log_softplus),
    ("sigmoid", 1, 0): _SIGMOID,
    ("sigmoid", 1, -1): _SIGMOID.mirrored(-1),
    ("ndtr", 1, 0): _NDTR,
    ("ndtr", 1, -1): _NDTR.mirrored(-1),
    ("erf", 1, 1): _ERF,
    ("erf", 1, -1): _ERF.mirrored(-1),
    ("erfc", 1, 0): _ERF.mirrored(1),
    ("erfc", 1, -2): _ERF._replace(sign=-1),
    ("tanh", 1, 1): _TANH,
    ("tanh", 1, -1): _TANH.mirrored(-1),
    ("tanh", 2, -1): Tail(-1, lambda x: -2 * _log_cosh(x)),
}


def _plus_log(x: Term, factor: float) -> Term:
    return x if factor == 1 else x + math.log(factor)


def log_of_size(curve: Curve) -> Term:
    """log(abs(curve)), for a curve in the table."""
    tail, size = TAILS[curve.key], abs(curve.scale)
    if tail.log_of_half and size != 1:
        return _plus_log(tail.log_of_half(curve.argument), 2 * size)
    return _plus_log(tail.log(curve.argument), size)


def _log_logistic_interval(a: Term, b: Term) -> Term:
    return log_one_minus_exp(b - a) - fn.softplus(-a) - fn.softplus(b)


def _log_normal_interval(a: Term, b: Term) -> Term:
    # An infinite cut point does not move, and the slope of log_ndtr there must not be used.
    a, b = (fn.where(fn.isinf(x), frozen(x), x) for x in (a, b))
    high, low = fn.log_ndtr(fn.where(b > 0, -b, a)), fn.log_ndtr(fn.where(b > 0, -a, b))
    gap = fn.where(fn.equal(low, -math.inf), low, low - high)
    upper, lower = (opaque(fn.erf(x * math.sqrt(0.5))) for x in (a, b))
    central = fn.log(0.5 * (upper - lower))
    return fn.where((abs(a) < 1) & (abs(b) < 1), central, high + log_one_minus_exp(gap))


# For each function, an interval's logarithm, and the numbers that scale its argument and value.
_INTERVALS: dict[str, tuple[Callable[[Term, Term], Term], float, float]] = {
    "sigmoid": (_log_logistic_interval, 1, 1),
    "tanh": (_log_logistic_interval, 2, 2),
    "ndtr": (_log_normal_interval, 1, 1),
    "erf": (_log_normal_interval, ROOT_2, 2),
    "erfc": (_log_normal_interval, -ROOT_2, 2),
}


def log_of_interval(total: Sum) -> tuple[Term, Term] | None:
    """y and r with ``exp(y) * r = c * (F(a) - F(b))``, for a distribution function F."""
    if total.constant or len(total.leaves) != 1:
        return None
    [(leaf, scale)] = total
    if (model := model_of(leaf)) is None or not (sides := operands_of(model, "subtract")):
        return None
    upper, lower = map(revealed, sides)
    if (name := label_of(upper)) not in _INTERVALS or label_of(lower) != name:
        return None
    log, stretch, height = _INTERVALS[name]
    a, b = (stretch * operands_of(side, name)[0] for side in (upper, lower))
    size = log(fn.where(a < b, b, a), fn.where(a < b, a, b))
    size = fn.where(fn.isinf(a) & fn.equal(a, b), -math.inf, size)
    size, sign = _plus_log(size, abs(scale) * height), math.copysign(1, scale)
    rest = fn.where(a < b, -sign, a.like(sign))
    if height == 1:
        return size, rest
    # The difference is accurate in itself unless both ends are far out, and its half is not.
    far = (abs(a) > 1) & (abs(b) > 1)
    return fn.where(far, size, 0), fn.where(far, rest, scale * opaque(leaf))
