"""The scalar functions that generated CPU kernels call, under NumPy's and SciPy's names.

Each is a Numba intrinsic. Its operands share one type, which is also the type of its result unless
that is a truth value. None raises, traps or refers to Numba's runtime.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from symcomp.backends.cpu.vector_math import (
    arithmetic,
    exponential,
    libm,
    logarithmic,
    tracing,
    trigonometric,
)
from symcomp.backends.cpu.vector_math.tracing import Value, llvm, scalar_function

_FLOAT = types.Float
_INTEGER = types.Integer
_NUMBER = (_FLOAT, _INTEGER)
_ANY = (*_NUMBER, types.Boolean)


def _unary(body: Callable[..., Value], kinds: Any = _FLOAT, name: str = "") -> Any:
    return scalar_function(name or body.__name__, body, 1, kinds)


def _binary(body: Callable[..., Value], kinds: Any = _FLOAT, name: str = "") -> Any:
    return scalar_function(name or body.__name__, body, 2, kinds)


def _predicate(body: Callable[..., Value]) -> Any:
    return scalar_function(body.__name__, body, 1, _ANY, types.boolean)


def _rounding(name: str) -> Any:
    return _unary(partial(arithmetic.round_with, name), _ANY, name)


exp = _unary(exponential.exp)
exp2 = _unary(exponential.exp2)
expm1 = _unary(exponential.expm1)
sinh = _unary(exponential.sinh)
cosh = _unary(exponential.cosh)
tanh = _unary(exponential.tanh)
sigmoid = _unary(exponential.sigmoid)
softplus = _unary(exponential.softplus)
erf = _unary(exponential.erf)
logaddexp = _binary(exponential.logaddexp)

log = _unary(logarithmic.log)
log2 = _unary(logarithmic.log2)
log10 = _unary(logarithmic.log10)
log1p = _unary(logarithmic.log1p)
arcsinh = _unary(logarithmic.arcsinh)
arccosh = _unary(logarithmic.arccosh)
arctanh = _unary(logarithmic.arctanh)
power = _binary(logarithmic.power, _NUMBER)
power_by_integers = _binary(logarithmic.power_by_integers)
power_by_squaring = _binary(logarithmic.power_by_squaring)
sqrt = _unary(partial(llvm, "sqrt"), name="sqrt")
cbrt = _unary(partial(libm.call, "cbrt"), name="cbrt")

sin = _unary(trigonometric.sin)
cos = _unary(trigonometric.cos)
tan = _unary(trigonometric.tan)
arcsin = _unary(trigonometric.arcsin)
arccos = _unary(trigonometric.arccos)
arctan = _unary(trigonometric.arctan)
arctan2 = _binary(trigonometric.arctan2)
hypot = _binary(trigonometric.hypot)

gamma = _unary(partial(libm.call, "tgamma"), name="gamma")

floor = _rounding("floor")
ceil = _rounding("ceil")
trunc = _rounding("trunc")
rint = _rounding("rint")
signbit = _predicate(arithmetic.signbit)
isnan = _predicate(arithmetic.isnan)
isinf = _predicate(arithmetic.isinf)
isfinite = _predicate(arithmetic.isfinite)
absolute = _unary(abs, _ANY, "absolute")
sign = _unary(arithmetic.sign, _NUMBER)
copysign = _binary(tracing.copysign, name="copysign")
nextafter = _binary(partial(libm.call, "nextafter"), name="nextafter")
maximum = _binary(arithmetic.maximum, _ANY)
minimum = _binary(arithmetic.minimum, _ANY)
floor_divide = _binary(arithmetic.floor_divide, _NUMBER)
remainder = _binary(arithmetic.remainder, _NUMBER)
fmod = _binary(arithmetic.fmod, _NUMBER)
scale = _binary(arithmetic.scale, _NUMBER)
multiply_add = scalar_function("multiply_add", tracing.multiply_add, 3, _FLOAT)
left_shift = _binary(arithmetic.left_shift, _INTEGER)
right_shift = _binary(arithmetic.right_shift, _INTEGER)
multiply_high = _binary(arithmetic.multiply_high, _INTEGER)
count_of = _binary(arithmetic.count_of, _INTEGER)

# These wrap around, where Numba's operators let LLVM assume that an int64 never does.
add = _binary(operator.add, _INTEGER, "add")
subtract = _binary(operator.sub, _INTEGER, "subtract")
multiply = _binary(operator.mul, _INTEGER, "multiply")
negative = _unary(operator.neg, _INTEGER, "negative")

# Steps of a reduction, which LLVM may take in any order.
accumulate = _binary(arithmetic.accumulate, _ANY)
accumulate_dot = scalar_function("accumulate_dot", arithmetic.accumulate_dot, 3, _FLOAT)
accumulate_product = _binary(arithmetic.accumulate_product, _ANY)
accumulate_max = _binary(arithmetic.accumulate_max, _ANY)
accumulate_min = _binary(arithmetic.accumulate_min, _ANY)


@intrinsic
def select(typing_context: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose between two values without a branch."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.select(*values)

    dtype = typing_context.unify_types(types.unliteral(chosen), types.unliteral(otherwise))
    return None if dtype is None else (dtype(types.boolean, dtype, dtype), generate)


@intrinsic
def convert(typing_context: Any, x: Any, dtype: Any) -> Any:
    """Convert as `astype` does, to a Numba scalar type such as `numba.int8`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        source, target = signature.args[0], signature.return_type
        model = tracing.from_numba(builder, context.get_constant_null(target), target)
        return arithmetic.convert(tracing.from_numba(builder, values[0], source), model).ir

    if isinstance(x, _ANY) and isinstance(dtype, types.NumberClass):
        return dtype.instance_type(types.unliteral(x), dtype), generate
    return None
