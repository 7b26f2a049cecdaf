"""The scalar functions: one row each, with its NumPy form, its cost and its partial derivatives.

All operands of a row have one dtype, except the condition of `where`.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from symcomp.ops import special_slopes
from symcomp.ops.formula import Term, fn
from symcomp.ops.special_slopes import TWO_OVER_ROOT_PI

# Rough costs of one element, in additions.
CHEAP, DIVISION, ELEMENTARY, SPECIAL = 1, 6, 16, 60


class Unless(NamedTuple):
    """A partial derivative that is exactly zero where `unused` holds, whatever the tangent."""

    unused: Term
    slope: Any


class Scalar(NamedTuple):
    name: str
    arity: int
    compute: Callable[..., Any]
    cost: int
    # One function for each operand, of the result and then the operands. None gives zero.
    partials: tuple[Callable[..., Any] | None, ...]
    boolean: bool
    commutative: bool


SCALARS: dict[str, Scalar] = {}


def row(
    name: str,
    cost: int,
    *partials: Callable[..., Any] | None,
    compute: Callable[..., Any] | None = None,
    boolean: bool = False,
    commutative: bool = False,
) -> None:
    compute = compute or getattr(np, name, None) or _from_scipy(name)
    SCALARS[name] = Scalar(name, len(partials), compute, cost, partials, boolean, commutative)


def _from_scipy(name: str) -> Callable[..., Any]:
    return lambda *x: getattr(importlib.import_module("scipy.special"), name)(*x)


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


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


# fmt: off
row("add", CHEAP, lambda z, x, y: 1, lambda z, x, y: 1, commutative=True)
row("subtract", CHEAP, lambda z, x, y: 1, lambda z, x, y: -1)
row("negative", CHEAP, lambda z, x: -1)
row("multiply", CHEAP, lambda z, x, y: y, lambda z, x, y: x, commutative=True)
row("divide", DIVISION, lambda z, x, y: 1 / y, lambda z, x, y: -z * (1 / y))
# A product whose first factor gives zero even against NaN. Derivative rules multiply tangents by
# it, and those products then become a `Chain`. It is differentiated as one too.
row("scale", CHEAP, None, None, compute=lambda t, p: np.where(t == 0, 0, t * p))
row("where", CHEAP, None, lambda z, c, x, y: Unless(~c, 1), lambda z, c, x, y: Unless(c, 1))
row("absolute", CHEAP, lambda z, x: fn.sign(x))
row("maximum", CHEAP, lambda z, x, y: _winner(x < y, x, y), lambda z, x, y: _winner(y < x, x, y),
    commutative=True)
row("minimum", CHEAP, lambda z, x, y: _winner(x > y, x, y), lambda z, x, y: _winner(y > x, x, y),
    commutative=True)
row("copysign", CHEAP, lambda z, x, y: fn.sign(x) * fn.copysign(1, y), None)
row("nextafter", ELEMENTARY, lambda z, x, y: 1, None)
row("floor_divide", ELEMENTARY, None, None)
row("remainder", ELEMENTARY, lambda z, x, y: 1, lambda z, x, y: -(x // y))
row("fmod", ELEMENTARY, lambda z, x, y: 1, lambda z, x, y: fn.rint((z - x) / y))
row("power", SPECIAL, _power_by_base,
    lambda z, x, y: z * fn.log(fn.where(fn.equal(x, 0), 1, x)), compute=_power)
row("sqrt", DIVISION, lambda z, x: 0.5 * (1 / z))
row("cbrt", SPECIAL, lambda z, x: 1 / (3 * z * z))
row("hypot", ELEMENTARY, lambda z, x, y: _over_length(x, x, y),
    lambda z, x, y: _over_length(y, x, y), commutative=True)

row("exp", ELEMENTARY, lambda z, x: z)
row("exp2", ELEMENTARY, lambda z, x: math.log(2) * z)
row("expm1", ELEMENTARY, lambda z, x: fn.exp(x))
row("log", ELEMENTARY, lambda z, x: 1 / x)
row("log2", ELEMENTARY, lambda z, x: (1 / math.log(2)) / x)
row("log10", ELEMENTARY, lambda z, x: (1 / math.log(10)) / x)
row("log1p", ELEMENTARY, lambda z, x: 1 / (1 + x))
row("sigmoid", ELEMENTARY, lambda z, x: z * fn.sigmoid(-x), compute=_sigmoid)
row("softplus", ELEMENTARY, lambda z, x: fn.sigmoid(x),
    compute=lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))
row("logaddexp", ELEMENTARY,
    lambda z, x, y: fn.sigmoid(fn.where(fn.equal(x, y) & fn.isinf(x), 0, x - y)),
    lambda z, x, y: fn.sigmoid(fn.where(fn.equal(x, y) & fn.isinf(x), 0, y - x)), commutative=True)

row("sin", ELEMENTARY, lambda z, x: fn.cos(x))
row("cos", ELEMENTARY, lambda z, x: -fn.sin(x))
row("tan", ELEMENTARY, lambda z, x: 1 + z * z)
row("arcsin", SPECIAL, lambda z, x: 1 / fn.sqrt((1 - x) * (1 + x)))
row("arccos", SPECIAL, lambda z, x: -1 / fn.sqrt((1 - x) * (1 + x)))
row("arctan", ELEMENTARY, lambda z, x: 1 / (1 + x * x))
row("arctan2", SPECIAL, lambda z, y, x: _over_length(_over_length(x, x, y), x, y),
    lambda z, y, x: _over_length(_over_length(-y, x, y), x, y))
row("sinh", ELEMENTARY, lambda z, x: fn.cosh(x))
row("cosh", ELEMENTARY, lambda z, x: fn.sinh(x))
row("tanh", ELEMENTARY, lambda z, x: (1 - z) * (1 + z))
row("arcsinh", SPECIAL, lambda z, x: 1 / fn.hypot(x, 1))
row("arccosh", SPECIAL, lambda z, x: 1 / (fn.sqrt(x - 1) * fn.sqrt(x + 1)))
row("arctanh", SPECIAL, lambda z, x: 1 / ((1 - x) * (1 + x)))

row("gamma", SPECIAL, lambda z, x: z * fn.digamma(x))
row("gammaln", SPECIAL, lambda z, x: fn.digamma(x))
row("digamma", SPECIAL, lambda z, x: fn.polygamma(1, x))
row("polygamma", SPECIAL, None, lambda z, n, x: fn.polygamma(n + 1, x))
row("betaln", SPECIAL, lambda z, a, b: special_slopes.betaln(a, b),
    lambda z, a, b: special_slopes.betaln(b, a), commutative=True)
row("erf", ELEMENTARY, lambda z, x: TWO_OVER_ROOT_PI * fn.exp(-x * x))
row("erfc", SPECIAL, lambda z, x: -TWO_OVER_ROOT_PI * fn.exp(-x * x))
row("erfcx", SPECIAL, special_slopes.erfcx)
row("erfinv", SPECIAL, lambda z, x: fn.exp(z * z) * (1 / TWO_OVER_ROOT_PI))
row("ndtr", SPECIAL, lambda z, x: fn.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))
row("ndtri", SPECIAL, lambda z, x: fn.exp(0.5 * z * z) * math.sqrt(2 * math.pi))
row("log_ndtr", SPECIAL, special_slopes.log_ndtr)
row("i0", SPECIAL, lambda z, x: fn.i1(x), compute=_from_scipy("i0"))
row("i1", SPECIAL, special_slopes.i1)
row("i0e", SPECIAL, special_slopes.i0e)
row("i1e", SPECIAL, special_slopes.i1e)
# fmt: on

for _name in ("sign", "floor", "ceil", "trunc", "rint", "invert"):
    row(_name, CHEAP, None)
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    row(_name, CHEAP, None, None, commutative=True)
for _name in ("left_shift", "right_shift"):
    row(_name, CHEAP, None, None)
row("multiply_high", CHEAP, None, None, compute=_multiply_high, commutative=True)
for _name in ("isnan", "isinf", "isfinite", "signbit"):
    row(_name, CHEAP, None, boolean=True)
for _name in ("less", "less_equal", "equal", "not_equal"):
    row(_name, CHEAP, None, None, boolean=True, commutative=not _name.startswith("less"))
