"""SciPy's functions of logarithms and exponentials, which are right at zero and do not cancel."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symcomp.tensor import promotion
from symcomp.tensor.arithmetic import (
    equal,
    exp,
    expm1,
    isfinite,
    isnan,
    log,
    log1p,
    softplus,
    where,
)
from symcomp.tensor.precision import opaque
from symcomp.tensor.variable import Variable, as_tensor


def xlogy(x: Any, y: Any, /) -> Variable:
    """``x * log(y)``, and 0 where `x` is 0."""
    return _times_logarithm(x, y, log)


def xlog1py(x: Any, y: Any, /) -> Variable:
    """``x * log1p(y)``, and 0 where `x` is 0."""
    return _times_logarithm(x, y, log1p)


def _times_logarithm(x: Any, y: Any, logarithm: Callable[..., Variable]) -> Variable:
    # Selecting the result would lose the slope in x at 0, so only a hopeless logarithm is replaced.
    x, y = as_tensor(x), as_tensor(y)
    y = y.astype(promotion.result_type([x, y]))
    value = logarithm(y)
    return x * where(equal(x, 0) & ~isfinite(value) & ~isnan(y), 0, value)


def logit(x: Any, /) -> Variable:
    """``log(x / (1 - x))``, the inverse of `expit`, accurate near one half too."""
    p = 1.0 * as_tensor(x)
    return where(abs(p - 0.5) < 0.25, log1p((2 * p - 1) / (1 - p)), log(p / (1 - p)))


def log_expit(x: Any, /) -> Variable:
    """``log(expit(x))``, without underflow."""
    return -softplus(-1.0 * as_tensor(x))


def log1mexp(x: Any, /) -> Variable:
    """``log(1 - exp(x))``, accurate near 0 and far below it."""
    x = 1.0 * as_tensor(x)
    return where(x > -math.log(2), log(-expm1(x)), log1p(-exp(x)))


def exprel(x: Any, /) -> Variable:
    """``(exp(x) - 1) / x``, and 1 at 0."""
    x = 1.0 * as_tensor(x)
    series: Any = 1.0
    for k in range(18, 1, -1):  # the quotient's derivatives cancel near 0
        series = 1 + x * series / k
    return where(abs(x) < 0.5, series, where(equal(x, math.inf), x, expm1(x) / x))


def boxcox(x: Any, lmbda: Any, /) -> Variable:
    """``(x**lmbda - 1) / lmbda``, and ``log(x)`` where `lmbda` is 0."""
    return _box_cox(log(1.0 * as_tensor(x)), as_tensor(lmbda))


def boxcox1p(x: Any, lmbda: Any, /) -> Variable:
    """``boxcox(1 + x, lmbda)``, accurate for small `x`."""
    return _box_cox(log1p(1.0 * as_tensor(x)), as_tensor(lmbda))


def _box_cox(logarithm: Variable, power: Variable) -> Variable:
    at_ends = where(equal(power, 0), logarithm, expm1(power * logarithm) / power)
    return where(isfinite(logarithm), logarithm * exprel(power * logarithm), at_ends)


def entr(x: Any, /) -> Variable:
    """``-x * log(x)``, which is 0 at 0 and minus infinity below."""
    x = 1.0 * as_tensor(x)
    return where(x < 0, -math.inf, -xlogy(x, x))


def rel_entr(x: Any, y: Any, /) -> Variable:
    """``x * log(x / y)``, which is 0 where `x` is 0, and infinite outside its domain."""
    x, y = 1.0 * as_tensor(x), 1.0 * as_tensor(y)
    edge = where(equal(x, 0) & (y >= 0), x, math.inf)
    is_edge = (x <= 0) | (y <= 0)
    return where(is_edge & ~isnan(x) & ~isnan(y), edge, x * log_ratio(x, y, x - y))


def kl_div(x: Any, y: Any, /) -> Variable:
    """``rel_entr(x, y) - x + y``."""
    x, y = 1.0 * as_tensor(x), 1.0 * as_tensor(y)
    return rel_entr(x, y) + where((x < 0) | (y < 0), 0, y - x)


def log_ratio(x: Variable, y: Variable, gap: Variable) -> Variable:
    """``log(x / y)`` of positive numbers, given ``x - y`` too."""
    x, y = opaque(x), opaque(y)
    ratio = opaque(x / y)
    far = where((ratio > 1e-37) & (ratio < 1e37), log(ratio), log(x) - log(y))
    return where(abs(gap) < y / 2, log1p(opaque(gap / y)), far)
