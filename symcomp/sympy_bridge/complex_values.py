"""SymPy's functions of complex operands.

SymPy's zeros have no sign, so on a branch cut each function has one value: the limit from the side
that SymPy chooses. Adding ``0j`` makes the zeros of an operand positive, and keeps its derivatives.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symcomp import tensor as st
from symcomp.sympy_bridge.functions import FROM_SYMPY

# The forms of these for real operands hold for complex ones too.
_WITHOUT_CUTS = (
    *("exp", "exp2", "expm1", "sin", "cos", "tan", "cot", "sec", "csc", "sinc", "cosm1", "fma"),
    *("sinh", "cosh", "tanh", "coth", "sech", "csch", "Abs", "sign", "re", "im", "conjugate"),
    *("Equality", "Unequality", "KroneckerDelta", "isnan", "isinf", "UnevaluatedExpr"),
)


def from_above(z: Any) -> Any:
    return z + 0j if st.iscomplexobj(z) else z


def _on_sympys_side(function: Callable[..., Any], is_other: Callable[..., Any]) -> Any:
    """For two cuts. On the one where `is_other` holds, the zeros are negative."""
    return lambda z: function(st.where(is_other(z), -from_above(-z), from_above(z)))


def _log(z: Any, base: Any = math.e) -> Any:
    return st.log(from_above(z)) if base is math.e else _log(z) / _log(base + 0j)


_INVERSES = {
    **{f: _on_sympys_side(FROM_SYMPY[f], lambda z: z.real > 0) for f in ("asin", "acos", "atanh")},
    **{f: _on_sympys_side(FROM_SYMPY[f], lambda z: z.imag < 0) for f in ("asinh", "atan")},
    "acosh": lambda z: st.arccosh(from_above(z)),
}
_OF_RECIPROCALS = {"acsc": "asin", "asec": "acos", "acot": "atan"}
_OF_RECIPROCALS |= {"acsch": "asinh", "asech": "acosh", "acoth": "atanh"}

ON_COMPLEX: dict[str, Callable[..., Any]] = {
    **{name: FROM_SYMPY[name] for name in _WITHOUT_CUTS},
    **_INVERSES,
    **{name: lambda z, f=f: _INVERSES[f](1 / z) for name, f in _OF_RECIPROCALS.items()},
    **{
        name: lambda z, name=name: FROM_SYMPY[name](from_above(z))
        for name in ("log1p", "log2", "log10", "Sqrt")
    },
    "log": _log,
    "arg": lambda z: st.angle(from_above(z)),
}


def function_for(expr: Any, name: str, promotes: bool) -> Callable[..., Any]:
    """SymPy's function of this name. If it `promotes`, real operands count as complex."""

    def function(*values: Any) -> Any:
        if not promotes and not any(map(st.iscomplexobj, values)):
            return FROM_SYMPY[name](*values)
        if name not in ON_COMPLEX:
            raise NotImplementedError(
                f"symcomp has {name} only for real numbers, and {expr!s:.80} may not be one"
            )
        return ON_COMPLEX[name](*(st.as_tensor(x + 0j if promotes else x) for x in values))

    return function
