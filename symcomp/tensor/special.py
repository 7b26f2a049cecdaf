"""Special functions, under SciPy's names."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symcomp.tensor import promotion
from symcomp.tensor.arithmetic import (
    apply_scalar,
    equal,
    exp,
    expit,
    expm1,
    isfinite,
    isnan,
    log,
    log1p,
    scalar_function,
    softplus,
    where,
)
from symcomp.tensor.reductions import log_softmax, logsumexp, softmax
from symcomp.tensor.variable import Variable, as_tensor

__all__ = [
    "betaln", "digamma", "erf", "erfc", "erfcx", "erfinv", "expit", "gamma", "gammaln", "i0", "i0e",
    "i1", "i1e", "log1mexp", "log_expit", "log_ndtr", "log_softmax", "logit", "logsumexp", "ndtr",
    "ndtri", "polygamma", "softmax", "xlog1py", "xlogy",
]  # fmt: skip

gamma = scalar_function("gamma", "The gamma function.")
gammaln = scalar_function("gammaln", "``log(abs(gamma(x)))``, without overflow.")
digamma = scalar_function("digamma", "The derivative of `gammaln`.")
betaln = scalar_function("betaln", "The logarithm of the absolute value of the beta function.")
erf = scalar_function("erf", "The error function.")
erfc = scalar_function("erfc", "``1 - erf(x)``, without cancellation.")
erfcx = scalar_function("erfcx", "``exp(x**2) * erfc(x)``, without overflow.")
erfinv = scalar_function("erfinv", "The inverse of `erf`.")
ndtr = scalar_function("ndtr", "The standard normal distribution function.")
ndtri = scalar_function("ndtri", "The inverse of `ndtr`.")
log_ndtr = scalar_function("log_ndtr", "``log(ndtr(x))``, accurate in both tails.")
i0 = scalar_function("i0", "The modified Bessel function of the first kind and order 0.")
i1 = scalar_function("i1", "The modified Bessel function of the first kind and order 1.")
i0e = scalar_function("i0e", "``exp(-abs(x)) * i0(x)``, without overflow.")
i1e = scalar_function("i1e", "``exp(-abs(x)) * i1(x)``, without overflow.")


def polygamma(n: Any, x: Any) -> Variable:
    """The derivative of `digamma` of whole order `n`. It has no derivative by `n`."""
    order, x = as_tensor(n), as_tensor(x)
    return apply_scalar(
        "polygamma", order if order._weak else order.astype(promotion.float_type(x)), x
    )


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
