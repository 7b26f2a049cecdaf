"""The scalar functions that generated CUDA kernels call, under NumPy's and SciPy's names.

Operands share one type, which is also that of the result unless it is a truth value. Constants go
through `like`, because a bare literal would widen float32 and short integers.
"""

import math
from typing import Any

from symcomp.backends.cuda.dialect import TYPES, device, library, specialized
from symcomp.graph.dtypes import DTYPES, is_float

boolean, float32, float64 = TYPES["bool"], TYPES["float32"], TYPES["float64"]
complex64, complex128 = TYPES["complex64"], TYPES["complex128"]
int8, int16, int32, int64 = (TYPES[f"int{bits}"] for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (TYPES[f"uint{bits}"] for bits in (8, 16, 32, 64))


def _converter(dtype: str) -> Any:
    convert = TYPES[dtype]
    return device((lambda x, value: value != 0) if dtype == "bool" else lambda x, v: convert(v))


def _width(dtype: str) -> Any:
    bits = DTYPES[dtype].bits
    return device(lambda x: bits)


def _from_library(name: str, arity: int = 1) -> Any:
    return specialized(lambda dtype: library(name, dtype), arity)


def _by_kind(for_floats: Any, for_others: Any, arity: int) -> Any:
    return specialized(lambda dtype: for_floats if is_float(dtype) else for_others, arity)


# like(x, value) is the value in the type of x.
like = specialized(_converter, 2)
_bits = specialized(_width, 1)

exp, exp2, expm1 = map(_from_library, ("exp", "exp2", "expm1"))
log, log2, log10, log1p = map(_from_library, ("log", "log2", "log10", "log1p"))
sqrt, cbrt = map(_from_library, ("sqrt", "cbrt"))
sin, cos, tan = map(_from_library, ("sin", "cos", "tan"))
sinh, cosh, tanh = map(_from_library, ("sinh", "cosh", "tanh"))
arcsin, arccos, arctan = map(_from_library, ("asin", "acos", "atan"))
arcsinh, arccosh, arctanh = map(_from_library, ("asinh", "acosh", "atanh"))
erf, erfc, erfcx, erfinv = map(_from_library, ("erf", "erfc", "erfcx", "erfinv"))
gamma, ndtr, ndtri = map(_from_library, ("tgamma", "normcdf", "normcdfinv"))
bessel_j0, bessel_j1, bessel_y0, bessel_y1 = map(_from_library, ("j0", "j1", "y0", "y1"))
arctan2, hypot = _from_library("atan2", 2), _from_library("hypot", 2)
copysign, nextafter = _from_library("copysign", 2), _from_library("nextafter", 2)
multiply_add = _from_library("fma", 3)
_fabs, _fmod, _pow = _from_library("fabs"), _from_library("fmod", 2), _from_library("pow", 2)

_unchanged = device(lambda x: x)
floor, ceil, trunc, rint = (
    _by_kind(_from_library(name), _unchanged, 1) for name in ("floor", "ceil", "trunc", "rint")
)


@device
def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


@device
def isnan(x: Any) -> Any:
    return x != x


@device
def maximum(x: Any, y: Any) -> Any:
    return select((x > y) | (x != x), x, y)


@device
def minimum(x: Any, y: Any) -> Any:
    return select((x < y) | (x != x), x, y)


@device
def scale(tangent: Any, partial: Any) -> Any:
    zero = like(tangent, 0)
    return select(tangent == zero, zero, like(tangent, tangent * partial))


@device
def _is_negative(x: Any) -> Any:
    return x < like(x, 0)


# For integers. These wrap around, where the compilers assume that an int64 operator never does.
add = device(lambda x, y: like(x, uint64(x) + uint64(y)))
subtract = device(lambda x, y: like(x, uint64(x) - uint64(y)))
multiply = device(lambda x, y: like(x, uint64(x) * uint64(y)))
negative = device(lambda x: like(x, uint64(0) - uint64(x)))

absolute = _by_kind(_fabs, device(lambda x: negative(x) if _is_negative(x) else x), 1)
isinf = _by_kind(device(lambda x: _fabs(x) == like(x, math.inf)), isnan, 1)
isfinite = _by_kind(device(lambda x: _fabs(x) < like(x, math.inf)), device(lambda x: x == x), 1)
signbit = _by_kind(device(lambda x: _is_negative(copysign(like(x, 1), x))), _is_negative, 1)


@device
def sign(x: Any) -> Any:
    return select(x > like(x, 0), like(x, 1), select(_is_negative(x), like(x, -1), absolute(x)))


@device
def sigmoid(x: Any) -> Any:
    small, one = exp(-_fabs(x)), like(x, 1)
    return select(_is_negative(x), small, one) / (one + small)


@device
def softplus(x: Any) -> Any:
    return maximum(x, like(x, 0)) + log1p(exp(-_fabs(x)))


@device
def logaddexp(x: Any, y: Any) -> Any:
    gap = select(x == y, like(x, 0), _fabs(x - y))  # equal infinities have no difference
    return maximum(x, y) + log1p(exp(-gap))


@device
def _rounded_up(rest: Any, y: Any) -> Any:
    """Whether the truncating division that left `rest` gave more than the floor."""
    return (rest != like(rest, 0)) & (_is_negative(rest) != _is_negative(y))


@device
def _float_remainder(x: Any, y: Any) -> Any:
    rest = _fmod(x, y)
    return copysign(select(_rounded_up(rest, y), rest + y, rest), y)


@device
def _float_quotient(x: Any, y: Any) -> Any:
    """floor(x / y) would be wrong when the quotient rounds up to a whole number."""
    rest, one = _fmod(x, y), like(x, 1)
    quotient = (x - rest) / y
    quotient = select(_rounded_up(rest, y), quotient - one, quotient)
    whole = floor(quotient)
    whole = select(quotient - whole > like(x, 0.5), whole + one, whole)
    return select(y == like(y, 0), x / y, copysign(whole, x / y))


@device
def _is_minus_one(y: Any) -> Any:
    return _is_negative(y) & (y == like(y, -1))


@device
def _integer_quotient(x: Any, y: Any) -> Any:
    if y == like(y, 0):
        return y
    return negative(x) if _is_minus_one(y) else like(x, x // y)


@device
def _integer_remainder(x: Any, y: Any) -> Any:
    if y == like(y, 0):
        return y
    return subtract(x, multiply(_integer_quotient(x, y), y))


@device
def _integer_fmod(x: Any, y: Any) -> Any:
    rest = _integer_remainder(x, y)
    return like(x, rest - y) if _rounded_up(rest, x) else rest


@device
def _integer_power(x: Any, y: Any) -> Any:
    product, square, left = like(x, 1), x, y
    while left > like(y, 0):
        if like(y, left & like(y, 1)) != like(y, 0):
            product = multiply(product, square)
        square, left = multiply(square, square), like(y, left >> like(y, 1))
    return product


floor_divide = _by_kind(_float_quotient, _integer_quotient, 2)
remainder = _by_kind(_float_remainder, _integer_remainder, 2)
fmod = _by_kind(_fmod, _integer_fmod, 2)
power = _by_kind(_pow, _integer_power, 2)


@device
def _fits(count: Any) -> Any:
    return (count >= like(count, 0)) & (count < like(count, _bits(count)))


@device
def left_shift(x: Any, count: Any) -> Any:
    return like(x, x << count) if _fits(count) else like(x, 0)


@device
def right_shift(x: Any, count: Any) -> Any:
    if _fits(count):
        return like(x, x >> count)
    return like(x, -1) if _is_negative(x) else like(x, 0)


def _upper_half(dtype: str) -> Any:
    bits, wide = DTYPES[dtype].bits, uint64 if DTYPES[dtype].kind == "unsigned" else int64

    def of_short(x: Any, y: Any) -> Any:
        return like(x, wide(wide(x) * wide(y)) >> wide(bits))

    def of_long(x: Any, y: Any) -> Any:
        half, mask = wide(32), wide(0xFFFFFFFF)
        carry = wide(uint64(uint64(x & mask) * uint64(y & mask)) >> uint64(32))
        first = (x >> half) * (y & mask) + carry
        second = (x & mask) * (y >> half) + (first & mask)
        return wide((x >> half) * (y >> half) + (first >> half) + (second >> half))

    return device(of_short if bits < 64 else of_long)


multiply_high = specialized(_upper_half, 2)
