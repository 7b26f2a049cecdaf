"""The scalar functions: one row each, with all that the compiler knows of a function.

All operands of a row have one dtype, except the condition of `where`. Saved files name the rows, so
none may go or change its meaning.
"""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph.node import Node, Tangents
from symcomp.ops import special_derivatives
from symcomp.ops.elementwise import Code, Elementwise, Scalar, add_all
from symcomp.ops.formula import Term, fn
from symcomp.ops.special_derivatives import TWO_OVER_ROOT_PI

# Rough costs of one element, in additions.
CHEAP, DIVISION, ELEMENTARY, SPECIAL = 1, 6, 16, 60
# A target has its own code in its `scalars`, and binds `backends/special.py` in its `special`.
OWN, SHARED = Code("scalars", "scalars"), Code("special", "special")
SHARED_ON_CPU = Code("special", "scalars")

SCALARS = Elementwise.rows


class Unless(NamedTuple):
    """A partial derivative that is exactly zero where `unused` holds, whatever the tangent."""

    unused: Term
    slope: Any


def row(
    name: str,
    cost: int,
    *partials: Callable[..., Any] | None,
    sympy: str | Callable[..., Any] | None,
    code: Code = OWN,
    compute: Callable[..., Any] | None = None,
    boolean: bool = False,
    commutative: bool = False,
) -> None:
    """Adds a function with one operand for each of `partials`.

    Parameters
    ----------
    partials
        Each takes the result and then the operands, as terms. None stands for zero.
    sympy
        The name of the same function in SymPy, which then translates both ways; or a formula, which
        takes the module `sympy` and the operands; or None if SymPy cannot say it.
    compute
        The function on arrays, if NumPy and SciPy have none of this name.
    """
    compute = compute or getattr(np, name, None) or _from_scipy(name)
    jvp = functools.partial(_jvp, partials)
    SCALARS[name] = Scalar(cost, compute, partials, jvp, code, sympy, boolean, commutative)


def coded_in(target: str, module: str | None) -> list[str]:
    """The functions that a target takes from one of its modules; for None, those that it lacks."""
    return [name for name, entry in SCALARS.items() if getattr(entry.code, target) == module]


def _jvp(partials: Sequence[Any], node: Node, tangents: Tangents) -> Node | None:
    terms = [Term(x) for x in (node, *node.inputs)]
    pairs = zip(tangents, partials)
    return add_all([_chain(t, partial(*terms)) for t, partial in pairs if t and partial])


def _chain(tangent: Node, partial: Any) -> Node | None:
    """A tangent times a partial derivative."""
    if isinstance(partial, Unless):
        # The selection is outermost, so that in reverse it is applied first.
        return fn.where(partial.unused, 0, _chain(tangent, partial.slope)).node
    if partial is None:
        return None
    if isinstance(partial, int) and abs(partial) == 1:
        return tangent if partial == 1 else fn.negative(tangent).node
    return fn.scale(tangent, partial).node


def _from_scipy(name: str) -> Callable[..., Any]:
    return lambda *x: getattr(importlib.import_module("scipy.special"), name)(*x)


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _betaln(a: Any, b: Any) -> Any:
    """SciPy's subtracts large logarithms, and at ``(1e5, 3)`` has lost five digits."""
    low, high = (f(a, b).astype("float64") for f in (np.minimum, np.maximum))
    total = low + high
    rests = [np.polyval([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12], x**-2) / x for x in (high, total)]
    stirling = low * (1 - np.log(total)) - (high - 0.5) * np.log1p(low / high) + rests[0] - rests[1]
    applies = (low > 0) & (high > 30) & (low < 1e300) & (total < math.inf)
    return np.where(applies, _from_scipy("gammaln")(low) + stirling, _from_scipy("betaln")(a, b))


def _power(x: Any, y: Any) -> Any:
    # A negative integer exponent is caught by a check; here it must only not raise.
    return np.power(x, np.maximum(y, 0) if y.dtype.kind == "i" else y)


def _multiply_high(a: Any, b: Any) -> Any:
    bits = 8 * a.dtype.itemsize
    if bits == 32:
        return (a.astype("uint64") * b) >> 32
    return np.asarray((a.astype(object) * b.astype(object)) >> bits, a.dtype)


def _power_by_base(out: Term, x: Term, y: Term) -> Any:
    if (known := y.literal) is not None:
        return (
            None if known == 0 else 1 if known == 1 else y * (x if known == 2 else x ** (known - 1))
        )
    return y * x ** fn.where(fn.equal(y, 0) & fn.equal(x, 0), 1, y - 1)


def _winner(loses: Term, x: Term, y: Term) -> Unless:
    return Unless(loses, fn.where(fn.equal(x, y), 0.5, x.like(1)))


def _over_length(a: Term, x: Term, y: Term) -> Term:
    """It is 0 at the origin, where its own slope is not finite."""
    return fn.scale(a, 1 / fn.hypot(x, y))


def _truncated(sp: Any, x: Any) -> Any:
    return sp.sign(x) * sp.floor(abs(x))


def _normal_cdf(sp: Any, x: Any) -> Any:
    return sp.erfc(-x / sp.sqrt(2)) / 2


# fmt: off
row("add", CHEAP, lambda z, x, y: 1, lambda z, x, y: 1, commutative=True,
    sympy=lambda sp, x, y: sp.Add(x, y))
row("subtract", CHEAP, lambda z, x, y: 1, lambda z, x, y: -1, sympy=lambda sp, x, y: x - y)
row("negative", CHEAP, lambda z, x: -1, sympy=lambda sp, x: -x)
row("multiply", CHEAP, lambda z, x, y: y, lambda z, x, y: x, commutative=True,
    sympy=lambda sp, x, y: sp.Mul(x, y))
row("divide", DIVISION, lambda z, x, y: 1 / y, lambda z, x, y: -z * (1 / y),
    sympy=lambda sp, x, y: x / y)
# A product whose first factor gives zero even against NaN. Derivative rules multiply tangents by
# it, and those products then become a `Chain`. It is differentiated as one too.
row("scale", CHEAP, None, None, compute=lambda t, p: np.where(t == 0, 0, t * p),
    sympy=lambda sp, t, p: sp.Mul(t, p))
row("where", CHEAP, None, lambda z, c, x, y: Unless(~c, 1), lambda z, c, x, y: Unless(c, 1),
    sympy=lambda sp, c, x, y: sp.Piecewise((x, c), (y, True)))
row("absolute", CHEAP, lambda z, x: fn.sign(x), sympy="Abs")
row("maximum", CHEAP, lambda z, x, y: _winner(x < y, x, y), lambda z, x, y: _winner(y < x, x, y),
    commutative=True, sympy="Max")
row("minimum", CHEAP, lambda z, x, y: _winner(x > y, x, y), lambda z, x, y: _winner(y > x, x, y),
    commutative=True, sympy="Min")
row("copysign", CHEAP, lambda z, x, y: fn.sign(x) * fn.copysign(1, y), None,
    sympy=lambda sp, x, y: abs(x) * sp.Piecewise((-1, y < 0), (1, True)))
row("nextafter", ELEMENTARY, lambda z, x, y: 1, None, sympy=None)
row("floor_divide", ELEMENTARY, None, None, sympy=lambda sp, x, y: sp.floor(x / y))
row("remainder", ELEMENTARY, lambda z, x, y: 1, lambda z, x, y: -(x // y), sympy="Mod")
row("fmod", ELEMENTARY, lambda z, x, y: 1, lambda z, x, y: fn.rint((z - x) / y),
    sympy=lambda sp, x, y: x - y * _truncated(sp, x / y))
row("power", SPECIAL, _power_by_base, lambda z, x, y: z * fn.log(fn.where(fn.equal(x, 0), 1, x)),
    compute=_power, sympy=lambda sp, x, y: sp.Pow(x, y))
row("power_by_squaring", ELEMENTARY, _power_by_base, None, code=Code("scalars", None),
    compute=_power, sympy=lambda sp, x, y: sp.Pow(x, y))  # for a known whole exponent
row("power_by_integers", SPECIAL, _power_by_base, None, code=Code("scalars", None),
    compute=_power, sympy=lambda sp, x, y: sp.Pow(x, y))  # for whole exponents of any size
row("sqrt", DIVISION, lambda z, x: 0.5 * (1 / z), sympy="sqrt")
row("cbrt", SPECIAL, lambda z, x: 1 / (3 * z * z), sympy=lambda sp, x: sp.sign(x) * sp.cbrt(abs(x)))
row("hypot", ELEMENTARY, lambda z, x, y: _over_length(x, x, y),
    lambda z, x, y: _over_length(y, x, y), commutative=True,
    sympy=lambda sp, x, y: sp.sqrt(x**2 + y**2))

row("exp", ELEMENTARY, lambda z, x: z, sympy="exp")
row("exp2", ELEMENTARY, lambda z, x: math.log(2) * z, sympy=lambda sp, x: 2**x)
row("expm1", ELEMENTARY, lambda z, x: fn.exp(x), sympy=lambda sp, x: sp.exp(x) - 1)
row("log", ELEMENTARY, lambda z, x: 1 / x, sympy="log")
row("log2", ELEMENTARY, lambda z, x: (1 / math.log(2)) / x, sympy=lambda sp, x: sp.log(x, 2))
row("log10", ELEMENTARY, lambda z, x: (1 / math.log(10)) / x, sympy=lambda sp, x: sp.log(x, 10))
row("log1p", ELEMENTARY, lambda z, x: 1 / (1 + x), sympy=lambda sp, x: sp.log(1 + x))
row("sigmoid", ELEMENTARY, lambda z, x: z * fn.sigmoid(-x), compute=_sigmoid,
    sympy=lambda sp, x: 1 / (1 + sp.exp(-x)))
row("softplus", ELEMENTARY, lambda z, x: fn.sigmoid(x), sympy=lambda sp, x: sp.log(1 + sp.exp(x)),
    compute=lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))
row("logaddexp", ELEMENTARY,
    lambda z, x, y: fn.sigmoid(fn.where(fn.equal(x, y) & fn.isinf(x), 0, x - y)),
    lambda z, x, y: fn.sigmoid(fn.where(fn.equal(x, y) & fn.isinf(x), 0, y - x)),
    commutative=True, sympy=lambda sp, x, y: sp.log(sp.exp(x) + sp.exp(y)))

row("sin", ELEMENTARY, lambda z, x: fn.cos(x), sympy="sin")
row("cos", ELEMENTARY, lambda z, x: -fn.sin(x), sympy="cos")
row("tan", ELEMENTARY, lambda z, x: 1 + z * z, sympy="tan")
row("arcsin", SPECIAL, lambda z, x: 1 / fn.sqrt((1 - x) * (1 + x)), sympy="asin")
row("arccos", SPECIAL, lambda z, x: -1 / fn.sqrt((1 - x) * (1 + x)), sympy="acos")
row("arctan", ELEMENTARY, lambda z, x: 1 / (1 + x * x), sympy="atan")
row("arctan2", SPECIAL, lambda z, y, x: _over_length(_over_length(x, x, y), x, y),
    lambda z, y, x: _over_length(_over_length(-y, x, y), x, y), sympy="atan2")
row("sinh", ELEMENTARY, lambda z, x: fn.cosh(x), sympy="sinh")
row("cosh", ELEMENTARY, lambda z, x: fn.sinh(x), sympy="cosh")
row("tanh", ELEMENTARY, lambda z, x: (1 - z) * (1 + z), sympy="tanh")
row("arcsinh", SPECIAL, lambda z, x: 1 / fn.hypot(x, 1), sympy="asinh")
row("arccosh", SPECIAL, lambda z, x: 1 / (fn.sqrt(x - 1) * fn.sqrt(x + 1)), sympy="acosh")
row("arctanh", SPECIAL, lambda z, x: 1 / ((1 - x) * (1 + x)), sympy="atanh")

row("gamma", SPECIAL, lambda z, x: z * fn.digamma(x), sympy="gamma")
row("gammaln", SPECIAL, lambda z, x: fn.digamma(x), code=SHARED, sympy="loggamma")
row("digamma", SPECIAL, lambda z, x: fn.polygamma(1, x), code=SHARED,
    sympy=lambda sp, x: sp.polygamma(0, x))
row("polygamma", SPECIAL, None, lambda z, n, x: fn.polygamma(n + 1, x), code=SHARED,
    sympy="polygamma")
row("betaln", SPECIAL, lambda z, a, b: special_derivatives.betaln(a, b),
    lambda z, a, b: special_derivatives.betaln(b, a), commutative=True, code=SHARED,
    compute=_betaln, sympy=lambda sp, a, b: sp.log(abs(sp.beta(a, b))))
row("erf", ELEMENTARY, lambda z, x: TWO_OVER_ROOT_PI * fn.exp(-x * x), sympy="erf")
row("erfc", SPECIAL, lambda z, x: -TWO_OVER_ROOT_PI * fn.exp(-x * x), code=SHARED_ON_CPU,
    sympy="erfc")
row("erfcx", SPECIAL, special_derivatives.erfcx, code=SHARED_ON_CPU,
    sympy=lambda sp, x: sp.exp(x**2) * sp.erfc(x))
row("erfinv", SPECIAL, lambda z, x: fn.exp(z * z) * (1 / TWO_OVER_ROOT_PI), code=SHARED_ON_CPU,
    sympy="erfinv")
row("ndtr", SPECIAL, lambda z, x: fn.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)),
    code=SHARED_ON_CPU, sympy=_normal_cdf)
row("ndtri", SPECIAL, lambda z, x: fn.exp(0.5 * z * z) * math.sqrt(2 * math.pi),
    code=SHARED_ON_CPU, sympy=lambda sp, x: -sp.sqrt(2) * sp.erfcinv(2 * x))
row("log_ndtr", SPECIAL, special_derivatives.log_ndtr, code=SHARED,
    sympy=lambda sp, x: sp.log(_normal_cdf(sp, x)))
row("i0", SPECIAL, lambda z, x: fn.i1(x), compute=_from_scipy("i0"), code=SHARED,
    sympy=lambda sp, x: sp.besseli(0, x))
row("i1", SPECIAL, special_derivatives.i1, code=SHARED, sympy=lambda sp, x: sp.besseli(1, x))
row("i0e", SPECIAL, special_derivatives.i0e, code=SHARED,
    sympy=lambda sp, x: sp.besseli(0, x) * sp.exp(-abs(x)))
row("i1e", SPECIAL, special_derivatives.i1e, code=SHARED,
    sympy=lambda sp, x: sp.besseli(1, x) * sp.exp(-abs(x)))

row("sign", CHEAP, None, sympy="sign")
row("floor", CHEAP, None, sympy="floor")
row("ceil", CHEAP, None, sympy="ceiling")
row("trunc", CHEAP, None, sympy=_truncated)
row("rint", CHEAP, None, sympy=None)
row("invert", CHEAP, None, sympy=None)
row("bitwise_and", CHEAP, None, None, commutative=True, sympy=None)
row("bitwise_or", CHEAP, None, None, commutative=True, sympy=None)
row("bitwise_xor", CHEAP, None, None, commutative=True, sympy=None)
row("left_shift", CHEAP, None, None, sympy=None)
row("right_shift", CHEAP, None, None, sympy=None)
row("multiply_high", CHEAP, None, None, compute=_multiply_high, commutative=True, sympy=None)

row("less", CHEAP, None, None, boolean=True, sympy="StrictLessThan")
row("less_equal", CHEAP, None, None, boolean=True, sympy="LessThan")
row("equal", CHEAP, None, None, boolean=True, commutative=True, sympy="Equality")
row("not_equal", CHEAP, None, None, boolean=True, commutative=True, sympy="Unequality")
row("signbit", CHEAP, None, boolean=True, sympy=lambda sp, x: x < 0)
# SymPy's formulas are about real numbers.
row("isnan", CHEAP, None, boolean=True, sympy=lambda sp, x: sp.false)
row("isinf", CHEAP, None, boolean=True, sympy=lambda sp, x: sp.false)
row("isfinite", CHEAP, None, boolean=True, sympy=lambda sp, x: sp.true)
# fmt: on
