"""The scalar functions of SymPy and of symcomp, each in terms of the other's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import sympy

from symcomp import tensor as st
from symcomp.ops.scalar_table import SCALARS
from symcomp.sympy_bridge import compound
from symcomp.tensor import special
from symcomp.tensor.arithmetic import apply_scalar

# From sympy.codegen.
_AS_IN_C = ("expm1", "log1p", "exp2", "log2", "log10", "hypot", "logaddexp", "isnan", "isinf")


def _scalar(name: str) -> Callable[..., Any]:
    return functools.partial(apply_scalar, name)


def _folded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(function, values)


def _bessel(kind: str) -> Callable[..., Any]:
    """The orders 0 and 1 have quicker functions, and most of those run on CUDA too."""

    def function(order: Any, x: Any) -> Any:
        if isinstance(order, float) and order in (0, 1):
            return getattr(special, f"{kind}{int(order)}")(x)
        return apply_scalar(f"{kind}v", order, x)

    return function


FROM_SYMPY: dict[str, Callable[..., Any]] = {
    **{row.sympy: _scalar(name) for name, row in SCALARS.items() if isinstance(row.sympy, str)},
    **{name: _scalar(name) for name in _AS_IN_C},
    # The rest have no row, or differ from it in their operands or their domain.
    "log": lambda x, base=None: st.log(x) if base is None else st.log(x) / st.log(base),
    "Sqrt": st.sqrt,
    "Cbrt": st.cbrt,
    "cot": lambda x: 1 / st.tan(x),
    "sec": lambda x: 1 / st.cos(x),
    "csc": lambda x: 1 / st.sin(x),
    "coth": lambda x: 1 / st.tanh(x),
    "sech": lambda x: 1 / st.cosh(x),
    "csch": lambda x: 1 / st.sinh(x),
    "acot": lambda x: st.arctan(1 / x),
    "asec": lambda x: st.arctan2(compound.leg(x), st.sign(x)),
    "acsc": lambda x: st.arctan(st.sign(x) / compound.leg(x)),
    "acoth": lambda x: st.sign(x) * st.log1p(2 / (abs(x) - 1)) / 2,
    "asech": lambda x: st.arcsinh(st.sqrt((1 - x) / x) * st.sqrt((1 + x) / x)),
    "acsch": lambda x: st.arcsinh(1 / x),
    "sinc": compound.sinc,
    "frac": lambda x: x - st.floor(x),
    "loggamma": lambda x: st.where(x < 0, math.nan, st.gammaln(x)),
    "factorial": lambda x: apply_scalar("gamma", x + 1),
    "factorial2": compound.double_factorial,
    "RisingFactorial": special.poch,
    "FallingFactorial": compound.falling_factorial,
    "beta": compound.beta,
    "binomial": compound.binomial,
    "catalan": compound.catalan,
    "harmonic": compound.harmonic,
    "erf2": compound.erf_between,
    "fma": lambda a, b, c: a * b + c,
    "logaddexp2": st.logaddexp2,
    "SingularityFunction": compound.singularity,
    "LeviCivita": compound.levi_civita,
    "erfcinv": special.erfcinv,
    **{f"bessel{kind}": _bessel(kind) for kind in "ijky"},
    "LambertW": lambda x, branch=0.0: apply_scalar("lambertw", x, st.trunc(branch)),
    "lowergamma": compound.lower_gamma,
    "uppergamma": lambda a, x: st.exp(special.log_gammaincc(a, x) + st.gammaln(a)),
    "betainc": lambda a, b, *ends: special.beta(a, b) * compound.beta_between(a, b, *ends),
    "betainc_regularized": compound.beta_between,
    "zeta": special.zeta,
    "bernoulli": compound.bernoulli,
    "elliptic_e": compound.elliptic_e,
    "expint": compound.exponential_integral,
    "li": lambda x: special.expi(st.log(x)),
    "Ci": lambda x: st.where(x < 0, math.nan, special.sici(x)[1]),
    "Chi": lambda x: st.where(x < 0, math.nan, special.shichi(x)[1]),
    "laguerre": special.eval_laguerre,
    "assoc_legendre": lambda degree, order, x: special.lpmv(order, degree, x),
    "cosm1": lambda x: -2 * st.sin(x / 2) ** 2,
    "powm1": compound.power_less_one,
    "DiracDelta": compound.dirac_delta,
    "jn": compound.spherical_j,
    "yn": compound.spherical_y,
    **dict.fromkeys(["Max", "maximum"], _folded(st.maximum)),
    **dict.fromkeys(["Min", "minimum"], _folded(st.minimum)),
    "Heaviside": lambda x, at_zero=0.5: st.heaviside(x, at_zero),
    "KroneckerDelta": lambda i, j: compound.choice(st.equal(i, j), 1.0, 0.0),
    "StrictGreaterThan": st.greater,
    "GreaterThan": st.greater_equal,
    "And": _folded(st.logical_and),
    "Or": _folded(st.logical_or),
    "Xor": _folded(st.logical_xor),
    "Not": st.logical_not,
    "Implies": lambda a, b: st.logical_or(st.logical_not(a), b),
    "ITE": st.where,
    "UnevaluatedExpr": st.positive,
    "re": st.real,
    "im": st.imag,
    "conjugate": st.conjugate,
    "arg": lambda x: st.arctan2(0.0, x),
}


def _in_sympy(form: Any) -> Callable[..., Any]:
    return getattr(sympy, form) if isinstance(form, str) else functools.partial(form, sympy)


TO_SYMPY = {name: _in_sympy(row.sympy) for name, row in SCALARS.items() if row.sympy}
INCOMPLETE_TO_SYMPY: dict[str, Callable[..., Any]] = {
    "gammainc": lambda a, x: sympy.lowergamma(a, x) / sympy.gamma(a),
    "gammaincc": lambda a, x: sympy.uppergamma(a, x) / sympy.gamma(a),
    "betainc": lambda a, b, x: sympy.betainc_regularized(a, b, 0, x),
    "betaincc": lambda a, b, x: sympy.betainc_regularized(a, b, x, 1),
}
LOGIC_TO_SYMPY: dict[str, Callable[..., Any]] = {
    "bitwise_and": sympy.And,
    "bitwise_or": sympy.Or,
    "bitwise_xor": sympy.Xor,
    "invert": sympy.Not,
    "equal": sympy.Equivalent,
    "not_equal": sympy.Xor,
    "where": sympy.ITE,
}
