"""Special functions, under SciPy's names."""

from __future__ import annotations

import math
from typing import Any

from symcomp.ops.scipy_names import rows_of
from symcomp.tensor import promotion
from symcomp.tensor.arithmetic import apply_scalar, expit, scalar_function, softplus, where
from symcomp.tensor.gamma_ratios import (
    beta,
    betaln,
    binom,
    comb,
    factorial,
    gamma,
    gammaln,
    gammasgn,
    multigammaln,
    poch,
    rgamma,
    zeta,
)
from symcomp.tensor.incomplete import (
    bdtr,
    betainc,
    betaincc,
    chdtr,
    chdtrc,
    gammainc,
    gammaincc,
    log_betainc,
    log_betaincc,
    log_gammainc,
    log_gammaincc,
    stdtr,
)
from symcomp.tensor.logarithms import (
    boxcox,
    boxcox1p,
    entr,
    exprel,
    kl_div,
    log1mexp,
    log_expit,
    logit,
    rel_entr,
    xlog1py,
    xlogy,
)
from symcomp.tensor.reductions import log_softmax, logsumexp, softmax
from symcomp.tensor.variable import Variable, as_tensor

__all__ = [
    "airy", "bdtr", "beta", "betainc", "betaincc", "betaincinv", "betaln", "binom", "boxcox",
    "boxcox1p", "chdtr", "chdtrc", "comb", "dawsn", "digamma", "ellipe", "ellipk", "entr", "erf",
    "erfc", "erfcinv", "erfcx", "erfi", "erfinv", "eval_chebyt", "eval_chebyu", "eval_gegenbauer",
    "eval_genlaguerre", "eval_hermite", "eval_jacobi", "eval_laguerre", "eval_legendre", "exp1",
    "expi", "expit", "expn", "exprel", "factorial", "fresnel", "gamma", "gammainc", "gammaincc",
    "gammainccinv", "gammaincinv", "gammaln", "gammasgn", "huber", "hyp0f1", "hyp1f1", "hyp2f1",
    "i0", "i0e", "i1", "i1e", "iv", "ive", "j0", "j1", "jv", "k0", "k1", "kl_div", "kv", "kve",
    "lambertw", "log1mexp", "log_betainc", "log_betaincc", "log_expit", "log_gammainc",
    "log_gammaincc", "log_ndtr", "log_softmax", "logit", "logsumexp", "lpmv", "multigammaln",
    "ndtr", "ndtri", "owens_t", "poch", "polygamma", "psi", "rel_entr", "rgamma", "shichi", "sici",
    "softmax", "softplus", "stdtr", "xlog1py", "xlogy", "y0", "y1", "yv", "zeta",
]  # fmt: skip

digamma = psi = scalar_function("digamma", "The derivative of `gammaln`.")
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

j0 = scalar_function("bessel_j0", "The Bessel function of the first kind and order 0.")
j1 = scalar_function("bessel_j1", "The Bessel function of the first kind and order 1.")
y0 = scalar_function("bessel_y0", "The Bessel function of the second kind and order 0.")
y1 = scalar_function("bessel_y1", "The Bessel function of the second kind and order 1.")
k0 = scalar_function("bessel_k0", "The modified Bessel function of the second kind and order 0.")
k1 = scalar_function("bessel_k1", "The modified Bessel function of the second kind and order 1.")
jv = scalar_function("jv", "The Bessel function of the first kind, of an order and `x`.")
yv = scalar_function("yv", "The Bessel function of the second kind, of an order and `x`.")
iv = scalar_function("iv", "The modified Bessel function of the first kind, of an order and `x`.")
kv = scalar_function("kv", "The modified Bessel function of the second kind, of an order and `x`.")
ive = scalar_function("ive", "``exp(-abs(x)) * iv(v, x)``, without overflow.")
kve = scalar_function("kve", "``exp(x) * kv(v, x)``, without underflow.")
ellipk = scalar_function("ellipk", "The complete elliptic integral of the first kind.")
ellipe = scalar_function("ellipe", "The complete elliptic integral of the second kind.")
hyp0f1 = scalar_function("hyp0f1", "The hypergeometric function ``0F1(; b; x)``.")
hyp1f1 = scalar_function("hyp1f1", "The hypergeometric function ``1F1(a; b; x)``.")
hyp2f1 = scalar_function("hyp2f1", "The hypergeometric function ``2F1(a, b; c; x)``.")
exp1 = scalar_function("exp1", "The exponential integral E1.")
expi = scalar_function("expi", "The exponential integral Ei.")
expn = scalar_function("expn", "The exponential integral of a whole order and `x`.")
erfi = scalar_function("erfi", "The imaginary error function.")
dawsn = scalar_function("dawsn", "Dawson's integral.")
owens_t = scalar_function("owens_t", "Owen's function ``T(h, a)``.")
gammaincinv = scalar_function("gammaincinv", "The inverse of `gammainc` in its last operand.")
gammainccinv = scalar_function("gammainccinv", "The inverse of `gammaincc` in its last operand.")
betaincinv = scalar_function("betaincinv", "The inverse of `betainc` in its last operand.")
eval_chebyt = scalar_function("eval_chebyt", "Chebyshev's polynomial ``T(n, x)``.")
eval_chebyu = scalar_function("eval_chebyu", "Chebyshev's polynomial ``U(n, x)``.")
eval_legendre = scalar_function("eval_legendre", "Legendre's polynomial ``P(n, x)``.")
eval_hermite = scalar_function("eval_hermite", "The physicists' Hermite polynomial ``H(n, x)``.")
eval_gegenbauer = scalar_function("eval_gegenbauer", "Gegenbauer's polynomial ``C(n, alpha, x)``.")
eval_genlaguerre = scalar_function("eval_genlaguerre", "Laguerre's polynomial ``L(n, alpha, x)``.")
eval_jacobi = scalar_function("eval_jacobi", "Jacobi's polynomial ``P(n, alpha, beta, x)``.")


def polygamma(n: Any, x: Any) -> Variable:
    """The derivative of `digamma` of whole order `n`. It has no derivative by `n`."""
    order, x = as_tensor(n), as_tensor(x)
    return apply_scalar(
        "polygamma", order if order._weak else order.astype(promotion.float_type(x)), x
    )


def erfcinv(y: Any, /) -> Variable:
    """The inverse of `erfc`."""
    return 0.0 - math.sqrt(0.5) * ndtri(as_tensor(y) / 2)


def huber(delta: Any, r: Any, /) -> Variable:
    """``r**2 / 2`` up to ``abs(r) == delta``, and linear beyond."""
    delta, r = 1.0 * as_tensor(delta), 1.0 * as_tensor(r)
    return where(
        delta < 0, math.inf, where(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))
    )


def lambertw(z: Any, k: int = 0) -> Variable:
    """The real `w` with ``w * exp(w) == z``, on the branch 0 or -1. It is NaN if there is none."""
    if k not in (0, -1):
        raise NotImplementedError(f"lambertw is real only on the branches 0 and -1, not {k}")
    return apply_scalar("lambertw", z, float(k))


def airy(z: Any, /) -> tuple[Variable, ...]:
    """The Airy functions and their derivatives: Ai, Ai', Bi and Bi'."""
    return _results("airy", z)


def fresnel(z: Any, /) -> tuple[Variable, ...]:
    """The Fresnel integrals S and C."""
    return _results("fresnel", z)


def sici(x: Any, /) -> tuple[Variable, ...]:
    """The sine and cosine integrals."""
    return _results("sici", x)


def shichi(x: Any, /) -> tuple[Variable, ...]:
    """The hyperbolic sine and cosine integrals."""
    return _results("shichi", x)


def _results(function: str, x: Any) -> tuple[Variable, ...]:
    return tuple(apply_scalar(row, x) for row in rows_of(function))


def lpmv(m: Any, v: Any, x: Any, /) -> Variable:
    """The associated Legendre function of order `m` and degree `v`."""
    # For the order 0, SciPy's routine goes on beyond 1 with a series that diverges there.
    return where(as_tensor(m) == 0, eval_legendre(v, x), apply_scalar("lpmv", m, v, x))


def eval_laguerre(n: Any, x: Any, /) -> Variable:
    """The Laguerre polynomial of degree `n`."""
    return eval_genlaguerre(n, 0, x)
