"""NumPy's elementwise functions, and Theano's."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from symcomp.graph.checks import require
from symcomp.graph.dtypes import COMPLEX, DTYPES, is_float, is_inexact
from symcomp.graph.node import Node, Type, checked, complex_refusal, unchecked
from symcomp.ops.complex_parts import Parts
from symcomp.ops.elementwise import Cast, Elementwise, full, literal
from symcomp.ops.formula import Term, fn
from symcomp.ops.reduction import reduce_all
from symcomp.ops.scalar_table import SCALARS
from symcomp.tensor import promotion
from symcomp.tensor.broadcasting import broadcast, named
from symcomp.tensor.variable import Variable, as_tensor

_WORDS = {
    "add": ("add", "to"),
    "multiply": ("multiply", "by"),
    "divide": ("divide", "by"),
    "subtract": ("take the difference of", "and"),
}
# What the functions that only make sense for floats give on other dtypes.
_ON_WHOLE = {"isnan": False, "isinf": False, "isfinite": True}
_ON_WHOLE_IDENTITY = ("floor", "ceil", "trunc")
_KEEPS_INTEGERS = ("add", "subtract", "multiply", "floor_divide", "remainder", "fmod")


def apply_scalar(name: str, *values: Any) -> Variable:
    """A row of the scalar table, with NumPy's promotion and broadcasting."""
    operands = [as_tensor(value) for value in values]
    weak = all(x._weak for x in operands)
    kind = DTYPES[operands[0]._node.dtype].kind
    if kind == "complex" and name == "absolute":
        return Variable(Parts.of(operands[0]._node).size.node, weak)
    if kind not in ("float", "complex"):
        if name in _ON_WHOLE:
            [x] = (x._node for x in operands)
            return Variable(checked(full(_ON_WHOLE[name], Type("bool", x.shape)), x))
        if name in _ON_WHOLE_IDENTITY or (name == "absolute" and kind != "signed"):
            return Variable(operands[0]._node, weak)
    if name in _KEEPS_INTEGERS and not weak:
        _refuse_long_integers(values, operands)
    if any(x._node.dtype in COMPLEX for x in operands) and not Elementwise(name)._takes_complex():
        raise complex_refusal(name)
    dtypes = _operand_types(name, operands)
    words = _WORDS.get(name, (f"apply {name} to", "and"))
    nodes = broadcast([promotion.promoted(x, d) for x, d in zip(operands, dtypes)], *words)
    if len(set(dtypes)) > 1:
        return Variable(_compare_signed_with_unsigned(name, *nodes))
    result = Elementwise(name)(*nodes)
    if weak:
        result = checked(result, promotion.require_exact(name, result, nodes))
    if name == "power" and DTYPES[dtypes[0]].kind == "signed":
        result = checked(result, _require_whole_power(nodes[1]), *nodes)
    return Variable(result, weak)


def _refuse_long_integers(values: tuple[Any, ...], operands: list[Variable]) -> None:
    """A Python integer beyond 64 bits is held as a float, which would round an integer array."""
    floats = [type(value) for value, x in zip(values, operands) if is_float(x._node.dtype)]
    if floats == [int]:
        long = next(value for value in values if type(value) is int)
        raise OverflowError(f"the Python integer {long} is out of bounds for an integer array")


def _operand_types(name: str, operands: list[Variable]) -> tuple[str, ...]:
    ufunc = getattr(np, name, None)
    if not isinstance(ufunc, np.ufunc):  # a function of floats that NumPy lacks
        if len(operands) > 2:
            common = cast(0, promotion.result_type(operands))
            return (promotion.float_type(common),) * len(operands)
        ufunc = np.exp if len(operands) == 1 else np.hypot
    dtypes = promotion.loop_types(ufunc, operands)
    if SCALARS[name].boolean and not all(map(promotion.fits, operands, dtypes)):
        return tuple("uint64" if x.dtype == "uint64" else "int64" for x in operands)
    return dtypes


def _compare_signed_with_unsigned(name: str, a: Node, b: Node) -> Node:
    """Exact, though no dtype holds both: a negative number is below every uint64."""
    signed = a if a.dtype == "int64" else b
    if_negative = name == "not_equal" or (name != "equal" and signed is a)
    compared = Elementwise(name)(Cast("uint64")(a), Cast("uint64")(b))
    return fn.where(Term(signed) < 0, if_negative, compared).node


def _require_whole_power(exponent: Node) -> Node | None:
    known = literal(exponent)
    if known is not None and known >= 0:
        return None
    valid = False if known is not None else reduce_all("min", (Term(exponent) >= 0).node)
    message = f"integers cannot be raised to negative integer powers, as in {named(exponent)}"
    return require(valid, ValueError, message, kind="values")


def scalar_function(name: str, doc: str | None = None) -> Callable[..., Variable]:
    """The public function for a row of the scalar table."""

    arity = SCALARS[name].arity

    def function(*operands: Any) -> Variable:
        if len(operands) != arity:
            raise TypeError(f"{name} takes {arity} positional arguments, not {len(operands)}")
        return apply_scalar(name, *operands)

    names = [f"x{k + 1}" for k in range(arity)] if arity > 1 else ["x"]
    parameters = [Parameter(x, Parameter.POSITIONAL_ONLY, annotation="Any") for x in names]
    vars(function)["__signature__"] = Signature(parameters, return_annotation="Variable")
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or f"Elementwise, as ``numpy.{name}``."
    return function


add, subtract, multiply, divide = map(scalar_function, ["add", "subtract", "multiply", "divide"])
negative, absolute, sign, power = map(scalar_function, ["negative", "absolute", "sign", "power"])
floor_divide, remainder, fmod = map(scalar_function, ["floor_divide", "remainder", "fmod"])
maximum, minimum, copysign = map(scalar_function, ["maximum", "minimum", "copysign"])
floor, ceil, trunc, rint = map(scalar_function, ["floor", "ceil", "trunc", "rint"])
sqrt, cbrt, hypot, nextafter = map(scalar_function, ["sqrt", "cbrt", "hypot", "nextafter"])
exp, exp2, expm1, logaddexp = map(scalar_function, ["exp", "exp2", "expm1", "logaddexp"])
log, log2, log10, log1p = map(scalar_function, ["log", "log2", "log10", "log1p"])
sin, cos, tan, arctan2 = map(scalar_function, ["sin", "cos", "tan", "arctan2"])
arcsin, arccos, arctan = map(scalar_function, ["arcsin", "arccos", "arctan"])
sinh, cosh, tanh = map(scalar_function, ["sinh", "cosh", "tanh"])
arcsinh, arccosh, arctanh = map(scalar_function, ["arcsinh", "arccosh", "arctanh"])
isnan, isinf, isfinite, signbit = map(scalar_function, ["isnan", "isinf", "isfinite", "signbit"])
less, less_equal = map(scalar_function, ["less", "less_equal"])
equal, not_equal, invert = map(scalar_function, ["equal", "not_equal", "invert"])
bitwise_and, bitwise_or = map(scalar_function, ["bitwise_and", "bitwise_or"])
bitwise_xor = scalar_function("bitwise_xor")
left_shift, right_shift = map(scalar_function, ["left_shift", "right_shift"])
sigmoid = scalar_function("sigmoid", "``1 / (1 + exp(-x))``, without overflow.")
softplus = scalar_function("softplus", "``log(1 + exp(x))``, without overflow.")


def cast(x: Any, dtype: Any) -> Variable:
    """`x` converted to a dtype, as by ``astype``."""
    return Variable(Cast(promotion.named_dtype(dtype))(as_tensor(x)._node))


def where(condition: Any, x: Any, y: Any) -> Variable:
    """`x` where the condition holds, else `y`. The side not chosen adds nothing to a gradient."""
    test, *sides = map(as_tensor, (condition, x, y))
    dtype = promotion.result_type(sides)
    nodes = [cast(test, "bool")._node]
    for side in sides:  # NumPy wraps a number that is written out
        is_written = literal(side._node) is not None
        nodes.append(Cast(dtype)(side._node) if is_written else promotion.promoted(side, dtype))
    result = Elementwise("where")(*broadcast(nodes, "select by", "among"))
    return Variable(result, all(v._weak for v in (test, *sides)))


def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Variable:
    """`a` limited to an interval. Its slope is 1 on the interval, ends included."""
    x = as_tensor(a)
    for bound, outside in (
        (min if a_min is None else a_min, less),
        (max if a_max is None else a_max, greater),
    ):
        if bound is None:
            continue
        bound = as_tensor(bound)
        is_symbolic = literal(unchecked(bound._node)) is None
        if is_symbolic and not promotion.fits(bound, x.dtype):  # one side of the dtype is harmless
            limits = np.iinfo("int64" if x.dtype == "uint64" and outside is greater else x.dtype)
            bound = maximum(bound, limits.min) if outside is less else minimum(bound, limits.max)
        if is_symbolic or promotion.fits(bound, x.dtype):
            x = where(outside(x, bound) | isnan(bound), bound, x)
        elif literal(unchecked(outside(0, bound)._node)):  # no element could stay
            raise OverflowError(f"the Python integer {bound} is out of bounds for {x.dtype}")
    return Variable(x._node, x._weak) if x is a else x


def greater(x1: Any, x2: Any, /) -> Variable:
    """Elementwise, as ``numpy.greater``."""
    return less(x2, x1)


def greater_equal(x1: Any, x2: Any, /) -> Variable:
    """Elementwise, as ``numpy.greater_equal``."""
    return less_equal(x2, x1)


def logical_and(x1: Any, x2: Any, /) -> Variable:
    """Elementwise, as ``numpy.logical_and``."""
    return cast(x1, "bool") & cast(x2, "bool")


def logical_or(x1: Any, x2: Any, /) -> Variable:
    """Elementwise, as ``numpy.logical_or``."""
    return cast(x1, "bool") | cast(x2, "bool")


def logical_xor(x1: Any, x2: Any, /) -> Variable:
    """Elementwise, as ``numpy.logical_xor``."""
    return cast(x1, "bool") ^ cast(x2, "bool")


def logical_not(x: Any, /) -> Variable:
    """Elementwise, as ``numpy.logical_not``."""
    return ~cast(x, "bool")


def positive(x: Any, /) -> Variable:
    """The value of `x`."""
    x = as_tensor(x)
    promotion.loop_types(np.positive, [x])  # refuses booleans
    return Variable(x._node, x._weak)


def square(x: Any, /) -> Variable:
    """Elementwise, as ``numpy.square``."""
    x = as_tensor(x)
    x = cast(x, "int8") if x.dtype == "bool" else x
    return x * x


def reciprocal(x: Any, /) -> Variable:
    """``1 / x``, truncated for integers as in NumPy."""
    x = as_tensor(x)
    if is_inexact(x.dtype):
        return x**-1 if x.dtype in COMPLEX else 1 / x
    x = cast(x, "int8") if x.dtype == "bool" else x
    return where(equal(absolute(x), 1), x, 0)


def fabs(x: Any, /) -> Variable:
    """The absolute value, as a float."""
    return absolute(_as_real(x))


def divmod(x1: Any, x2: Any, /) -> tuple[Variable, Variable]:
    """``(x1 // x2, x1 % x2)``."""
    return floor_divide(x1, x2), remainder(x1, x2)


def float_power(x1: Any, x2: Any, /) -> Variable:
    """The power, in float64 or complex128."""
    return power(*(cast(x, x.dtype) for x in _in_loop_types(np.float_power, x1, x2)))


def fmax(x1: Any, x2: Any, /) -> Variable:
    """The maximum, ignoring NaN."""
    return where(isnan(x1), x2, where(isnan(x2), x1, maximum(x1, x2)))


def fmin(x1: Any, x2: Any, /) -> Variable:
    """The minimum, ignoring NaN."""
    return where(isnan(x1), x2, where(isnan(x2), x1, minimum(x1, x2)))


def heaviside(x1: Any, x2: Any, /) -> Variable:
    """0 below zero, 1 above, and `x2` at zero."""
    x, at_zero = _in_loop_types(np.heaviside, x1, x2)
    return where(equal(x, 0), at_zero, maximum(sign(x), 0))


def round(a: Any, decimals: int = 0) -> Variable:
    """Rounds to a number of decimal places, halves to even."""
    if isinstance(decimals, str):
        raise TypeError(f"round takes decimals, not the mode {decimals!r}; halves go to even")
    x = as_tensor(a)
    if x.dtype in COMPLEX:
        return _on_each_part(lambda part: round(part, decimals), x)
    if not is_float(x.dtype):
        return cast(x if decimals >= 0 else round(cast(x, "float64"), decimals), x.dtype)
    unit = 10.0 ** builtins.abs(decimals)
    return rint(x * unit) / unit if decimals > 0 else rint(x / unit) * unit if decimals else rint(x)


def deg2rad(x: Any, /) -> Variable:
    """Degrees to radians."""
    return _as_real(x) * (math.pi / 180)


def rad2deg(x: Any, /) -> Variable:
    """Radians to degrees."""
    return _as_real(x) * (180 / math.pi)


def logaddexp2(x1: Any, x2: Any, /) -> Variable:
    """``log2(2**x1 + 2**x2)``, without overflow."""
    x, y = _in_loop_types(np.logaddexp2, x1, x2)
    return logaddexp(x * math.log(2), y * math.log(2)) / math.log(2)


def sinc(x: Any) -> Variable:
    """``sin(pi x) / (pi x)``, and 1 at zero."""
    y = math.pi * _as_float(x)
    u = y * y  # near zero the quotient's derivatives cancel, and the series' do not
    series = 1 - u / 6 * (1 - u / 20 * (1 - u / 42 * (1 - u / 72 * (1 - u / 110))))
    return where(absolute(u) < 0.01, series, sin(y) / y)


def isclose(
    a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Variable:
    """Elementwise, as ``numpy.isclose``."""
    x, y = as_tensor(a), as_tensor(b)
    y = y if is_inexact(y.dtype) else 1.0 * y
    close = ((absolute(x - y) <= atol + rtol * absolute(y)) & isfinite(y)) | equal(x, y)
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Variable:
    """Replaces NaN by zero, and infinities by the largest finite numbers."""
    x = as_tensor(x)
    if x.dtype in COMPLEX:
        return _on_each_part(lambda y: nan_to_num(y, nan=nan, posinf=posinf, neginf=neginf), x)
    if not is_float(x.dtype):
        return Variable(x._node, x._weak)
    largest = float(np.finfo(x.dtype).max)
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return cast(
        where(isnan(x), nan, where(isinf(x), where(x > 0, cast(high, x.dtype), low), x)), x.dtype
    )


def isposinf(x: Any) -> Variable:
    """Elementwise, as ``numpy.isposinf``."""
    return equal(_as_real(x), math.inf)


def isneginf(x: Any) -> Variable:
    """Elementwise, as ``numpy.isneginf``."""
    return equal(_as_real(x), -math.inf)


def _in_loop_types(ufunc: np.ufunc, *values: Any) -> list[Variable]:
    """The operands in the dtypes that NumPy would compute this function in."""
    operands = [as_tensor(value) for value in values]
    weak, dtypes = all(x._weak for x in operands), promotion.loop_types(ufunc, operands)
    return [Variable(promotion.promoted(x, dtype), weak) for x, dtype in zip(operands, dtypes)]


def _on_each_part(function: Callable[[Variable], Variable], z: Variable) -> Variable:
    return Variable(Parts.of(z._node).map(lambda x: function(Variable(x))._node).node)


def _as_real(x: Any) -> Variable:
    return _in_loop_types(np.fabs, x)[0]


def _as_float(x: Any) -> Variable:
    return _in_loop_types(np.exp, x)[0]


# Other spellings, from NumPy and from Theano.
abs, mod, pow, true_divide, around, fix = absolute, remainder, power, divide, round, trunc
asin, acos, atan, atan2 = arcsin, arccos, arctan, arctan2
asinh, acosh, atanh, radians, degrees = arcsinh, arccosh, arctanh, deg2rad, rad2deg
bitwise_not = bitwise_invert = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift
switch, eq, neq, sqr, astype, expit = where, equal, not_equal, square, cast, sigmoid
lt, le, gt, ge = less, less_equal, greater, greater_equal
