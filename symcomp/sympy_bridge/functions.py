"""The scalar functions of SymPy and of symcomp, each in terms of the other's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import sympy

from symcomp import tensor as st
from symcomp.sympy_bridge import compound
from symcomp.tensor.arithmetic import apply_scalar

# SymPy's name and the scalar table's, where they take the same arguments.
_SAME = {name: name for name in ("exp", "log", "sign", "floor", "erf", "erfc", "erfinv", "gamma")}
_SAME |= {name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "polygamma")}
_SAME |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_SAME |= {"atan2": "arctan2", "Abs": "absolute", "ceiling": "ceil", "Mod": "remainder"}
_SAME |= {"Equality": "equal", "Unequality": "not_equal"}
_SAME |= {"StrictLessThan": "less", "LessThan": "less_equal"}
# From sympy.codegen.
_AS_IN_C = ("expm1", "log1p", "exp2", "log2", "log10", "hypot", "logaddexp", "isnan", "isinf")


def _scalar(name: str) -> Callable[..., Any]:
    return functools.partial(apply_scalar, name)


def _folded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(function, values)


def _bessel_i(order: Any, x: Any) -> Any:
    if not isinstance(order, float) or order not in (0, 1):
        raise NotImplementedError("symcomp has besseli only for the orders 0 and 1")
    return apply_scalar(f"i{order:.0f}", x)


FROM_SYMPY: dict[str, Callable[..., Any]] = {
    **{theirs: _scalar(ours) for theirs, ours in _SAME.items()},
    **{name: _scalar(name) for name in _AS_IN_C},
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
    "RisingFactorial": compound.rising_factorial,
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
    "erfcinv": lambda x: -math.sqrt(0.5) * apply_scalar("ndtri", 0.5 * x),
    "besseli": _bessel_i,
    "jn": compound.spherical_j,
    "yn": compound.spherical_y,
    "Max": _folded(st.maximum),
    "Min": _folded(st.minimum),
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
    # The importer sees to it that the operands of re, im and arg are real.
    **dict.fromkeys(["re", "conjugate", "UnevaluatedExpr"], st.positive),
    "im": st.zeros_like,
    "arg": lambda x: st.arctan2(0.0, x),
}


def _normal_cdf(x: Any) -> Any:
    return sympy.erfc(-x / sympy.sqrt(2)) / 2


def _truncated(x: Any) -> Any:
    return sympy.sign(x) * sympy.floor(abs(x))


def _selection(condition: Any, a: Any, b: Any) -> Any:
    return sympy.Piecewise((a, condition), (b, True))


TO_SYMPY: dict[str, Callable[..., Any]] = {
    **{ours: getattr(sympy, theirs) for theirs, ours in _SAME.items()},
    "add": sympy.Add,
    "subtract": lambda a, b: a - b,
    "negative": lambda a: -a,
    "multiply": sympy.Mul,
    "scale": sympy.Mul,
    "divide": lambda a, b: a / b,
    "power": sympy.Pow,
    "sqrt": sympy.sqrt,
    "cbrt": lambda x: sympy.sign(x) * sympy.cbrt(abs(x)),
    "hypot": lambda a, b: sympy.sqrt(a**2 + b**2),
    "floor_divide": lambda a, b: sympy.floor(a / b),
    "fmod": lambda a, b: a - b * _truncated(a / b),
    "trunc": _truncated,
    "copysign": lambda a, b: abs(a) * _selection(b < 0, -1, 1),
    "maximum": sympy.Max,
    "minimum": sympy.Min,
    "where": _selection,
    "exp2": lambda x: 2**x,
    "expm1": lambda x: sympy.exp(x) - 1,
    "log1p": lambda x: sympy.log(1 + x),
    "log2": lambda x: sympy.log(x, 2),
    "log10": lambda x: sympy.log(x, 10),
    "sigmoid": lambda x: 1 / (1 + sympy.exp(-x)),
    "softplus": lambda x: sympy.log(1 + sympy.exp(x)),
    "logaddexp": lambda a, b: sympy.log(sympy.exp(a) + sympy.exp(b)),
    "gammaln": sympy.loggamma,
    "digamma": lambda x: sympy.polygamma(0, x),
    "betaln": lambda a, b: sympy.log(abs(sympy.beta(a, b))),
    "erfcx": lambda x: sympy.exp(x**2) * sympy.erfc(x),
    "ndtr": _normal_cdf,
    "log_ndtr": lambda x: sympy.log(_normal_cdf(x)),
    "ndtri": lambda x: -sympy.sqrt(2) * sympy.erfcinv(2 * x),
    "i0": lambda x: sympy.besseli(0, x),
    "i1": lambda x: sympy.besseli(1, x),
    "i0e": lambda x: sympy.besseli(0, x) * sympy.exp(-abs(x)),
    "i1e": lambda x: sympy.besseli(1, x) * sympy.exp(-abs(x)),
    "signbit": lambda x: x < 0,
    # A formula is about real numbers.
    "isnan": lambda x: sympy.false,
    "isinf": lambda x: sympy.false,
    "isfinite": lambda x: sympy.true,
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
