"""Special functions of float64, written once for every target.

The code is straight-line Python over a few primitives: both sides of each `where` are computed,
and every loop has a fixed length. So it can be traced into vectorizable LLVM IR or compiled as CUDA
device functions. The primitives are the names imported from NumPy, `gamma` and `whole_power`;
`bind` replaces them with a target's own, which must return NaN rather than raise.
"""

import math
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import numpy as np
from numpy import copysign, exp, floor, log, log1p, rint, sin, sqrt, tan, where

from symcomp.backends.coefficients import (
    DIGAMMA_FAR,
    DIGAMMA_NEAR,
    DIGAMMA_ROOT,
    ERFCX,
    ERFINV_FAR,
    ERFINV_MIDDLE,
    ERFINV_NEAR,
    EULER_MACLAURIN,
    GAMMALN,
    I0_FAR,
    I0_NEAR,
    I1_FAR,
    I1_NEAR,
    STIRLING,
)

# A float64 in whichever form the target gives it.
Real = Any

gamma = np.vectorize(math.gamma)
# whole_power(x, n) is x**n for a float n that holds a positive integer.
whole_power = np.power

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_SQRT_HALF = math.sqrt(0.5)
_INVERSE_E = (0.36787944117144233, -1.2428753672788363e-17)  # the nearest float, and the rest
_LAMBERT_SERIES = (
    -1.0, 1.0, -1 / 3, 11 / 72, -43 / 540, 769 / 17280, -221 / 8505, 680863 / 43545600,
    -1963 / 204120, 226287557 / 37623398400,
)  # fmt: skip


def multiply_add(x: Real, y: Real, z: Real) -> Real:
    return x * y + z


def polynomial(x: Real, coefficients: tuple[float, ...]) -> Real:
    """Evaluate a polynomial whose coefficients start with the constant term."""
    total = 0.0
    for i in range(len(coefficients) - 1, -1, -1):
        total = multiply_add(total, x, coefficients[i])
    return total


def bind(primitives: Mapping[str, Any], prepare: Callable[[Any], Any]) -> dict[str, Any]:
    """Copy this module's functions for one target, and return the namespace of the copies.

    Each copy passes through `prepare`, such as a JIT decorator. An entry of `primitives` replaces
    the function of that name, so a target can also bring its own `erfc` or `gammaln`.
    """
    namespace = dict(globals())
    for name, function in globals().items():
        if isinstance(function, FunctionType) and function not in (bind, arity):
            namespace[name] = prepare(FunctionType(function.__code__, namespace, name))
    namespace.update(primitives)
    return namespace


def arity(name: str) -> int:
    if not isinstance(function := globals().get(name), FunctionType):
        raise AttributeError(name)
    return function.__code__.co_argcount


def _exp_of_square(x: Real, factor: float) -> Real:
    """exp(factor x**2) for a factor that is a power of two, without the rounding of x**2."""
    size = where(abs(x) > 40.0, 40.0, abs(x))
    head = floor(size * 2.0**20) * 2.0**-20
    rest = factor * (size - head) * (size + head)
    return exp(factor * head * head) * (1.0 + rest * (1.0 + rest * (0.5 + rest * (1 / 6))))


def _erfcx_of_size(size: Real) -> Real:
    t = where(size > 1e20, 1.0, (size - 4.0) / (size + 4.0))
    return where(size < 1e-17, 1.0, polynomial(t, ERFCX) / (size + 0.5))


def erfcx(x: Real) -> Real:
    scaled = _erfcx_of_size(abs(x))
    return where(x < 0.0, 2.0 * _exp_of_square(x, 1.0) - scaled, scaled)


def erfc(x: Real) -> Real:
    tail = _erfcx_of_size(abs(x)) * _exp_of_square(x, -1.0)
    return where(x < 0.0, 2.0 - tail, tail)


def ndtr(x: Real) -> Real:
    tail = 0.5 * _erfcx_of_size(abs(x) * _SQRT_HALF) * _exp_of_square(x, -0.5)
    return where(x > 0.0, 1.0 - tail, tail)


def log_ndtr(x: Real) -> Real:
    scaled = 0.5 * _erfcx_of_size(abs(x) * _SQRT_HALF)
    return where(x > 0.0, log1p(-scaled * _exp_of_square(x, -0.5)), log(scaled) - 0.5 * x * x)


def _erfinv_ratio(complement: Real) -> Real:
    """erfinv(x) / x, given 1 - x**2."""
    w = -log(complement)
    near = polynomial(w - 3.0, ERFINV_NEAR)
    t = 1.0 / sqrt(sqrt(w))
    far = where(w < 36.0, polynomial(t - 0.5, ERFINV_MIDDLE), polynomial(t - 0.25, ERFINV_FAR))
    return where(w < 6.0, near, where(complement == 0.0, math.inf, sqrt(w) * far))


def erfinv(x: Real) -> Real:
    return x * _erfinv_ratio((1.0 - x) * (1.0 + x))


def ndtri(p: Real) -> Real:
    return (p - 0.5) * (4.0 * _SQRT_HALF) * _erfinv_ratio(4.0 * p * (1.0 - p))


def _stirling_rest(x: Real) -> Real:
    inverse = 1.0 / x
    return inverse * polynomial(inverse * inverse, STIRLING)


def gammaln(x: Real) -> Real:
    size = abs(x)
    # Below 8, the recurrence moves the argument to 2 + z with |z| <= 1/2.
    whole = rint(size)
    z = size - whole
    product = where(whole == 0.0, z * (1.0 + z), where(whole == 1.0, size, 1.0))
    for step in range(2, 8):
        product = where(whole > step, product * (z + step), product)
    small = size < 8.0
    logarithm = log(where(small, product, size))
    near = z * polynomial(z, GAMMALN) + where(whole < 2.0, -logarithm, logarithm)
    far = (size - 0.5) * (logarithm - 1.0) + (_stirling_rest(size) + (_HALF_LOG_TWO_PI - 0.5))
    result = where(small, near, far)
    # gamma(-s) gamma(s) = -pi / (s sin(pi s)), whose correction vanishes as s does.
    reflected = -log(size * sin(math.pi * abs(z)) * (1 / math.pi)) - result
    result = where(x < -1e-20, where(z == 0.0, math.inf, reflected), result)
    return where(size == math.inf, x, result)


def betaln(a: Real, b: Real) -> Real:
    low: Real = where(a < b, a, b)
    high: Real = where(a < b, b, a)
    # A pole of gamma(low) can cancel one of gamma(low + high), which leaves another beta function.
    cancels = (low == floor(low)) & (high == floor(high)) & (high > 0.0) & (a + b <= 0.0)
    cancels = cancels & (low > -math.inf)
    other = where(cancels, 1.0 - (a + b), low)
    result = _betaln_between_poles(
        where(other < high, other, high), where(other < high, high, other)
    )
    at_pole = ((other <= 0.0) & (other == floor(other))) | ((high <= 0.0) & (high == floor(high)))
    return where(at_pole, math.inf, result)


def _betaln_between_poles(low: Real, high: Real) -> Real:
    total = low + high
    of_low = gammaln(low)
    direct = of_low + (gammaln(high) - gammaln(total))
    # Stirling's series lets the large terms cancel before they are rounded.
    shared = _stirling_rest(high) - _stirling_rest(total) - (high - 0.5) * log1p(low / high)
    one_large = of_low + low * (1.0 - log(total))
    both_large = (low - 0.5) * log(low / total) - 0.5 * log(total) + _HALF_LOG_TWO_PI
    expanded = shared + where(low < 8.0, one_large, both_large + _stirling_rest(low))
    result = where((high < 8.0) | (total < 8.0), direct, expanded)
    return where(high == math.inf, -low * math.inf, result)


def digamma(x: Real) -> Real:
    y = where(x < 0.0, 1.0 - x, x)
    # Below 8, the recurrence moves the argument to 1 + z with 0 <= z < 1.
    whole = floor(y)
    z = y - whole
    numerator, denominator = where(whole == 0.0, -1.0, 0.0), where(whole == 0.0, y, 1.0)
    for step in range(1, 7):
        numerator = where(whole > step, numerator * (z + step) + denominator, numerator)
        denominator = where(whole > step, denominator * (z + step), denominator)
    from_root = (z - (DIGAMMA_ROOT[0] - 1.0)) - DIGAMMA_ROOT[1]
    near = from_root * polynomial(z - 0.5, DIGAMMA_NEAR) / (1.0 + z) + numerator / denominator
    inverse = 1.0 / y
    far = log(y) - inverse * (0.5 + inverse * polynomial(inverse * inverse, DIGAMMA_FAR))
    result = where(y < 8.0, near, far)
    offset = x - rint(x)
    reflected = where(offset == 0.0, math.nan, result - math.pi / tan(math.pi * offset))
    return where(x < 0.0, reflected, result)


def _zeta(s: Real, x: Real) -> Real:
    """The sum of (x + k)**-s over k >= 0: ten terms, then the Euler-Maclaurin formula."""
    inverse = 1.0 / (x + 10.0)
    series, factor = 0.0, s * inverse
    for k in range(len(EULER_MACLAURIN)):
        series = series + EULER_MACLAURIN[k] * factor
        factor = factor * ((s + (2 * k + 1)) * (s + (2 * k + 2))) * (inverse * inverse)
    total = whole_power(inverse, s - 1.0) * (1.0 / (s - 1.0) + inverse * (0.5 + series))
    for k in range(9, -1, -1):
        total = total + whole_power(1.0 / (x + k), s)
    return total


def polygamma(n: Real, x: Real) -> Real:
    s = n + 1.0
    sign = where(floor(0.5 * s) == 0.5 * s, 1.0, -1.0)
    direct = _zeta(s, where(x < 0.0, 1.0 - x, x))
    # For negative x: the sum over all integers k, less the terms before x.
    offset = x - rint(x)
    # At half a whole number, the two sides of an odd power must cancel exactly.
    both_sides = _zeta(s, abs(offset)) + sign * _zeta(s, 1.0 - abs(offset))
    whole_line = where(offset < 0.0, sign * both_sides, both_sides)
    zeta = where(x < 0.0, whole_line - sign * direct, direct)
    zeta = where((x <= 0.0) & (offset == 0.0), math.inf, zeta)
    result = where((n > 0.0) & (n == floor(n)), sign * gamma(s) * zeta, math.nan)
    return where(n == 0.0, digamma(x), result)


def _grow(scaled: Real, size: Real) -> Real:
    """scaled * exp(size), which is finite for a little longer than exp(size)."""
    root = exp(0.5 * size)
    return where(size == math.inf, size, scaled * root * root)


def i0e(x: Real) -> Real:
    size = abs(x)
    far = polynomial(1.0 / size, I0_FAR) / sqrt(size)
    return where(size < 16.0, polynomial(x * x, I0_NEAR) * exp(-size), far)


def i0(x: Real) -> Real:
    size = abs(x)
    far = _grow(polynomial(1.0 / size, I0_FAR) / sqrt(size), size)
    return where(size < 16.0, polynomial(x * x, I0_NEAR), far)


def i1e(x: Real) -> Real:
    size = abs(x)
    far = polynomial(1.0 / size, I1_FAR) / sqrt(size)
    return copysign(where(size < 16.0, size * polynomial(x * x, I1_NEAR) * exp(-size), far), x)


def i1(x: Real) -> Real:
    size = abs(x)
    far = _grow(polynomial(1.0 / size, I1_FAR) / sqrt(size), size)
    return copysign(where(size < 16.0, size * polynomial(x * x, I1_NEAR), far), x)


def lambertw(x: Real, branch: Real) -> Real:
    is_upper = branch == 0.0
    # Near -1/e, both branches are a series in the square root of the distance from there.
    distance = (x + _INVERSE_E[0]) + _INVERSE_E[1]
    p = where(is_upper, 1.0, -1.0) * sqrt(2.0 * math.e * where(distance < 0.0, 0.0, distance))
    series = polynomial(p, _LAMBERT_SERIES)
    upper, lower = log1p(x), log(-x)
    upper = upper * (1.0 - log1p(upper) / (2.0 + upper))
    w = where(x < -0.25, series, where(is_upper, upper, lower - log(-lower) * (1.0 - 1.0 / lower)))
    for _ in range(2):  # Fritsch's iteration, of the fourth order
        error = where(w < -40.0, lower - log(-w), log(x / w)) - w
        q = 2.0 * (1.0 + w) * (1.0 + w + error * (2 / 3))
        w = w + w * (error / (1.0 + w) * (q - error) / (q - 2.0 * error))
    w = where(abs(p) < 0.04, series, w)
    w = where(is_upper, where((x == 0.0) | (x == math.inf), x, w), where(x == 0.0, -math.inf, w))
    is_real = (x >= -_INVERSE_E[0]) & (is_upper | ((branch == -1.0) & (x <= 0.0)))
    return where(is_real, w, math.nan)
