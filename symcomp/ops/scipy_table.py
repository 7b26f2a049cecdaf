"""The rows of the scalar table whose code is SciPy's: Bessel functions and the like."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symcomp.ops import special_derivatives
from symcomp.ops.elementwise import Code
from symcomp.ops.formula import Term, fn
from symcomp.ops.scalar_table import SHARED, SPECIAL, row
from symcomp.ops.scipy_names import source_of
from symcomp.ops.special_derivatives import TWO_OVER_ROOT_PI

CPU_ONLY, ALSO_IN_LIBDEVICE = Code("scipy_special", None), Code("scipy_special", "scalars")
_CALL = 4 * SPECIAL
# A whole first operand takes SciPy's recurrence, which is more accurate than its general formula.
_BY_DEGREE = ("eval_", "expn")


def _row(name: str, *partials: Any, sympy: Any, code: Code = CPU_ONLY) -> None:
    """A partial that is a string names an operand by which the derivative has no formula."""
    rules = (_refusal(name, x) if isinstance(x, str) else _in_double(name, x) for x in partials)
    row(name, _CALL, *rules, sympy=sympy, code=code, compute=functools.partial(_compute, name))


def _in_double(name: str, partial: Callable[..., Term]) -> Callable[..., Term]:
    """Most of these formulas subtract neighbors, for which float32 has no digits to spare."""

    def rule(out: Term, *operands: Term) -> Term:
        if out.node.dtype == "float64":
            return partial(out, *operands)
        wide = [x.astype("float64") for x in operands]
        return partial(getattr(fn, name)(*wide), *wide).astype(out.node.dtype)

    return rule


def _refusal(name: str, operand: str) -> Callable[..., Any]:
    def refuse(*_: Term) -> None:
        raise NotImplementedError(
            f"the derivative of {source_of(name)[0]} by {operand} has no formula; "
            "if it is not needed, pass that operand through stop_gradient"
        )

    return refuse


def _compute(name: str, *operands: Any) -> Any:
    source, position = source_of(name)
    function = getattr(importlib.import_module("scipy.special"), source)
    first, *rest = (np.asarray(x, "float64") for x in operands)
    if not source.startswith(_BY_DEGREE):
        return function(first, *rest) if position is None else function(first, *rest)[position]
    is_whole = (first == np.floor(first)) & (abs(first) < 2**31)
    by_degree = function(np.where(is_whole, first, 0).astype("long"), *rest)
    is_done = is_whole & ~np.isnan(by_degree)
    if is_done.all() or source in ("eval_hermite", "expn"):
        return np.where(is_whole, by_degree, np.nan)
    return np.where(is_done, by_degree, function(first, *rest))


def _lambert_w(x: Any, branch: Any) -> Any:
    w = importlib.import_module("scipy.special").lambertw(x, np.where(branch == -1, -1, 0), 1e-15)
    is_real = (x >= -1 / math.e) & ((branch == 0) | ((branch == -1) & (x <= 0)))
    return np.where(is_real, np.where(x == -1 / math.e, -1, w.real), np.nan)


def _beside(name: str, sign: int, order: Term, x: Term) -> Term:
    """Half the sum, or difference, of a Bessel function's two neighbors in order."""
    below, above = (getattr(fn, name)(order + step, x) for step in (-1, 1))
    return 0.5 * (below + above if sign > 0 else below - above)


def _lowered(degree: Term, slope: Term) -> Term:
    """The slope of a polynomial, by a formula that fails for a constant."""
    return fn.where(fn.equal(degree, 0), 0, slope)


def _mirrored(degree: Term, center: float) -> Term:
    """The degree above `center` of the polynomial that equals this one, but for its sign."""
    return fn.where(degree < center, 2 * center - degree, degree)


def _gamma_density(a: Term, x: Term) -> Term:
    return fn.scale(a - 1, fn.log(x)) - x - fn.gammaln(a)


def _beta_density(a: Term, b: Term, x: Term) -> Term:
    return fn.scale(a - 1, fn.log(x)) + fn.scale(b - 1, fn.log1p(-x)) - fn.betaln(a, b)


# fmt: off
row("lambertw", SPECIAL, lambda z, x, k: fn.exp(-z) / (1 + z), None, code=SHARED,
    compute=_lambert_w, sympy=lambda sp, x, k: sp.LambertW(x, k))

_row("bessel_j0", lambda z, x: -fn.bessel_j1(x), code=ALSO_IN_LIBDEVICE,
     sympy=lambda sp, x: sp.besselj(0, x))
_row("bessel_j1", special_derivatives.j1, code=ALSO_IN_LIBDEVICE,
     sympy=lambda sp, x: sp.besselj(1, x))
_row("bessel_y0", lambda z, x: -fn.bessel_y1(x), code=ALSO_IN_LIBDEVICE,
     sympy=lambda sp, x: sp.bessely(0, x))
_row("bessel_y1", lambda z, x: fn.bessel_y0(x) - z / x, code=ALSO_IN_LIBDEVICE,
     sympy=lambda sp, x: sp.bessely(1, x))
_row("bessel_k0", lambda z, x: -fn.bessel_k1(x), sympy=lambda sp, x: sp.besselk(0, x))
_row("bessel_k1", lambda z, x: -fn.bessel_k0(x) - z / x, sympy=lambda sp, x: sp.besselk(1, x))
_row("jv", "its order", lambda z, v, x: _beside("jv", -1, v, x), sympy="besselj")
_row("yv", "its order", lambda z, v, x: _beside("yv", -1, v, x), sympy="bessely")
_row("iv", "its order", lambda z, v, x: _beside("iv", 1, v, x), sympy="besseli")
_row("kv", "its order", lambda z, v, x: -_beside("kv", 1, v, x), sympy="besselk")
_row("ive", "its order", special_derivatives.ive,
     sympy=lambda sp, v, x: sp.besseli(v, x) * sp.exp(-abs(x)))
_row("kve", "its order", special_derivatives.kve,
     sympy=lambda sp, v, x: sp.besselk(v, x) * sp.exp(x))

_row("airy_ai", lambda z, x: fn.airy_ai_prime(x), sympy="airyai")
_row("airy_bi", lambda z, x: fn.airy_bi_prime(x), sympy="airybi")
_row("airy_ai_prime", lambda z, x: x * fn.airy_ai(x), sympy="airyaiprime")
_row("airy_bi_prime", lambda z, x: x * fn.airy_bi(x), sympy="airybiprime")

_row("ellipk", special_derivatives.ellipk, sympy="elliptic_k")
_row("ellipe", special_derivatives.ellipe, sympy=lambda sp, m: sp.elliptic_e(m))
_row("hyp0f1", "b", lambda z, b, x: fn.hyp0f1(b + 1, x) / b,
     sympy=lambda sp, b, x: sp.hyper([], [b], x))
_row("hyp1f1", "a", "b", lambda z, a, b, x: _lowered(a, a / b * fn.hyp1f1(a + 1, b + 1, x)),
     sympy=lambda sp, a, b, x: sp.hyper([a], [b], x))
_row("hyp2f1", "a", "b", "c",
     lambda z, a, b, c, x: _lowered(a * b, a * b / c * fn.hyp2f1(a + 1, b + 1, c + 1, x)),
     sympy=lambda sp, a, b, c, x: sp.hyper([a, b], [c], x))

_row("exp1", lambda z, x: -fn.exp(-x) / x, sympy=lambda sp, x: sp.expint(1, x))
_row("expi", lambda z, x: fn.exp(x) / x, sympy="Ei")
_row("expn", "its order", lambda z, n, x: -fn.where(n > 0, fn.expn(n - 1, x), z + z / x),
     sympy=lambda sp, n, x: sp.expint(n, x))
_row("sin_integral", lambda z, x: special_derivatives.over_x(fn.sin(x), x, -1), sympy="Si")
_row("sinh_integral", lambda z, x: special_derivatives.over_x(fn.sinh(x), x, 1), sympy="Shi")
_row("cos_integral", lambda z, x: fn.cos(x) / x, sympy=lambda sp, x: sp.Ci(abs(x)))
_row("cosh_integral", lambda z, x: fn.cosh(x) / x, sympy=lambda sp, x: sp.Chi(abs(x)))
_row("fresnel_s", lambda z, x: fn.sin(math.pi / 2 * x * x), sympy="fresnels")
_row("fresnel_c", lambda z, x: fn.cos(math.pi / 2 * x * x), sympy="fresnelc")
_row("erfi", lambda z, x: TWO_OVER_ROOT_PI * fn.exp(x * x), sympy="erfi")
_row("dawsn", special_derivatives.dawsn,
     sympy=lambda sp, x: sp.sqrt(sp.pi) / 2 * sp.exp(-x**2) * sp.erfi(x))
_row("owens_t",
     lambda z, h, a: fn.exp(-0.5 * h * h) * fn.erf(a * h * 0.5**0.5) / -math.sqrt(8 * math.pi),
     lambda z, h, a: fn.exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a)), sympy=None)

_row("gammaincinv", "a", lambda z, a, p: fn.exp(-_gamma_density(a, z)), sympy=None)
_row("gammainccinv", "a", lambda z, a, p: -fn.exp(-_gamma_density(a, z)), sympy=None)
_row("betaincinv", "a", "b", lambda z, a, b, p: fn.exp(-_beta_density(a, b, z)), sympy=None)

_row("eval_chebyt", "its degree", lambda z, n, x: n * fn.eval_chebyu(n - 1, x), sympy="chebyshevt")
_row("eval_chebyu", "its degree",
     lambda z, n, x: _lowered(n * (n + 2), 2 * fn.sign(n + 1)
                              * fn.eval_gegenbauer(_mirrored(n, -1) - 1, 2, x)),
     sympy="chebyshevu")
_row("eval_legendre", "its degree",
     lambda z, n, x: _lowered(n * (n + 1), fn.eval_gegenbauer(_mirrored(n, -0.5) - 1, 1.5, x)),
     sympy="legendre")
_row("eval_hermite", "its degree", lambda z, n, x: _lowered(n, 2 * n * fn.eval_hermite(n - 1, x)),
     sympy="hermite")
_row("eval_gegenbauer", "its degree", "alpha",
     lambda z, n, a, x: _lowered(n, 2 * a * fn.eval_gegenbauer(n - 1, a + 1, x)),
     sympy="gegenbauer")
_row("eval_genlaguerre", "its degree", "alpha",
     lambda z, n, a, x: _lowered(n, -fn.eval_genlaguerre(n - 1, a + 1, x)), sympy="assoc_laguerre")
_row("eval_jacobi", "its degree", "alpha", "beta",
     lambda z, n, a, b, x: _lowered(n * (n + a + b + 1), (n + a + b + 1) / 2
                                    * fn.eval_jacobi(n - 1, a + 1, b + 1, x)),
     sympy="jacobi")
_row("lpmv", "its order", "its degree", special_derivatives.lpmv,
     sympy=lambda sp, m, v, x: sp.assoc_legendre(v, m, x))
# fmt: on
