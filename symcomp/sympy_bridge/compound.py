"""SymPy's functions that take several of ours, in forms that neither cancel nor overflow early."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np
import sympy

from symcomp import tensor as st
from symcomp.gradient import stop_gradient
from symcomp.graph.dtypes import is_float
from symcomp.tensor.variable import Variable

_STIRLING_FROM = 30
_LONGEST_PRODUCT = 32
_HIGHEST_ORDER = 100


def choice(condition: Any, a: Any, b: Any) -> Variable:
    """`where`, but a choice between numbers takes the precision of the arrays that it meets."""
    weak = st.as_tensor(a)._weak and st.as_tensor(b)._weak
    return Variable(st.where(condition, a, b)._node, weak)


def _is_whole(x: Any) -> Variable:
    return st.equal(x, st.floor(x))


def _rounded(x: Variable, condition: Variable) -> Variable:
    """`x` made whole where the condition holds, with its own derivative."""
    return x + stop_gradient(st.where(condition & st.isfinite(x), st.rint(x) - x, 0))


def _without_slope(value: Variable, by: Any, condition: Any) -> Variable:
    """`value`, with NaN as its derivative where its formula holds for whole values of `by` only."""
    if not isinstance(by, Variable) or not is_float(by.dtype):
        return value
    root = st.sqrt(by - stop_gradient(by))
    return value - st.where(condition & st.isfinite(by), root * root, 0)


def _gamma_sign(x: Any) -> Variable:
    return choice((st.as_tensor(x) < 0) & st.equal(st.floor(x) % 2, 1), -1.0, 1.0)


def beta(a: Any, b: Any = None) -> Variable:
    b = a if b is None else b
    return st.exp(st.special.betaln(a, b)) * (_gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b))


def binomial(n: Any, k: Any) -> Variable:
    n = st.as_tensor(n)
    if isinstance(k, float) and k.is_integer() and 0 < k <= _LONGEST_PRODUCT:
        factors = ((n - j) / (j + 1) for j in range(1, int(k)))
        return _rounded(math.prod(factors, start=n), _is_whole(n))
    # binomial(n, k) is (-1)**k binomial(k - n - 1, k), which avoids poles and rounding near them.
    k = st.as_tensor(k)
    whole = _is_whole(n) & _is_whole(k)
    reflected = st.where(whole, n < 0, _is_whole(k) & (k > 0) & (n < k / 2))
    top = st.where(reflected, k - n - 1, n)
    rest = st.where(reflected, -n, n - (k - 1))
    ratio = st.where(reflected, 1 - k % 2 * 2, 1) / ((top + 1) * beta(k + 1, rest))
    at_pole = whole & ((k < 0) | (k > top))
    value = st.where(at_pole, 0, _rounded(ratio, whole))
    return _without_slope(_without_slope(value, n, at_pole), k, at_pole | reflected)


def _stirling_remainder(x: Any) -> Any:
    u = 1 / (x * x)
    return (1 / 12 - u * (1 / 360 - u * (1 / 1260 - u / 1680))) / x


def _gamma_ratio(x: Any, k: Any) -> Variable:
    """``gamma(x + k) / gamma(x)``."""
    y = x + k
    remainders = _stirling_remainder(y) - _stirling_remainder(x)
    by_stirling = (x - 0.5) * st.log1p(k / x) - k + k * st.log(y) + remainders
    is_large = st.minimum(x, y) > _STIRLING_FROM
    size = st.exp(st.where(is_large, by_stirling, st.gammaln(y) - st.gammaln(x)))
    return size * (_gamma_sign(x) * _gamma_sign(y))


def rising_factorial(x: Any, k: Any) -> Variable:
    # Where both gammas have poles, rf(x, k) is (-1)**k rf(1 - x - k, k).
    x, k = st.as_tensor(x), st.as_tensor(k)
    whole = _is_whole(x) & _is_whole(k)
    reflected = whole & (st.maximum(x, x + k) <= 0)
    size = _gamma_ratio(st.where(reflected, 1 - x - k, x), k)
    value = _rounded(st.where(reflected, 1 - k % 2 * 2, 1) * size, whole & (k >= 0))
    return _without_slope(value, k, reflected)


def falling_factorial(x: Any, k: Any) -> Variable:
    # For whole k it is (-1)**k rf(-x, k), which keeps the digits of a small x.
    reflected = _is_whole(k) & (k > 0) & (x < k / 2)
    sign = choice(reflected & st.equal(k % 2, 1), -1.0, 1.0)
    value = sign * rising_factorial(st.where(reflected, -x, x - (k - 1)), k)
    return _without_slope(value, k, reflected)


def catalan(n: Any) -> Variable:
    root = st.exp2(n)
    value = root * _gamma_ratio(n + 2, -1.5) / math.sqrt(math.pi) * root
    return _rounded(value, _is_whole(n) & (n >= 0))


def double_factorial(n: Any) -> Variable:
    scale = choice(st.equal(n % 2, 1), math.sqrt(2 / math.pi), 1.0)
    value = _rounded(scale * st.exp2(n / 2) * st.gamma(n / 2 + 1), n >= -1)
    return st.where(_is_whole(n), value, math.nan)


def _order(name: str, order: Any, least: int) -> int:
    if not isinstance(order, float) or order not in range(least, _HIGHEST_ORDER + 1):
        raise NotImplementedError(
            f"symcomp has {name} only for a fixed whole order from {least} to {_HIGHEST_ORDER}"
        )
    return int(order)


def harmonic(x: Any, order: Any = 1.0) -> Variable:
    m, series = _order("harmonic", order, 1), 0.0
    for k in range(13, 0, -1):
        series = x * (float(math.comb(m + k - 1, k) * sympy.zeta(m + k)) - series)
    tail = st.polygamma(m - 1, x + 1) / float((-1) ** m * math.factorial(m - 1))
    limit = np.euler_gamma if m == 1 else float(sympy.zeta(m))
    return st.where(abs(x) < 0.05 / m, series, limit - tail)


def _spherical_upward(n: int, x: Any, before: Variable, value: Variable) -> Variable:
    """A spherical Bessel function from those of the orders -1 and 0."""
    for k in range(n):
        before, value = value, (2 * k + 1) / x * value - before
    return value


def spherical_y(order: Any, x: Any) -> Variable:
    value = _spherical_upward(_order("yn", order, 0), x, st.sin(x) / x, -st.cos(x) / x)
    # Past an overflow the recurrence subtracts infinities.
    pole = -math.inf * choice(x < 0, (-1.0) ** (order + 1), 1.0)
    return st.where(st.isnan(value) & (abs(x) < 1), pole, value)


def spherical_j(order: Any, x: Any) -> Variable:
    """Where x is below the order, the recurrence is stable only downward."""
    n = _order("jn", order, 0)
    upward = _spherical_upward(n, x, st.cos(x) / x, st.sin(x) / x)
    # Up to one factor, h[k] is jn(k, x) (2k + 1)!! / x**k, h[-1] is cos(x) and x h[0] is sin(x).
    top = n + 12 + 3 * math.isqrt(n)
    h = {top + 1: 1.0, top: 1.0}
    for k in range(top, -1, -1):
        h[k - 1] = h[k] - x * x / ((2 * k + 1) * (2 * k + 3)) * h[k + 1]
    scaled = h[n] / (h[-1] * st.cos(x) + h[0] * x * st.sin(x))
    downward = math.prod((x / (2 * k + 1) for k in range(1, n + 1)), start=scaled)
    return st.where(abs(x) < n + 1, downward, upward)


def erf_between(a: Any, b: Any) -> Variable:
    side = choice(a + b < 0, -1.0, 1.0)
    in_tail = st.minimum(side * a, side * b) > 0.5
    return st.where(in_tail, side * (st.erfc(side * a) - st.erfc(side * b)), st.erf(b) - st.erf(a))


def sinc(x: Any) -> Variable:
    return st.where(abs(x) < 1, st.sinc(x / math.pi), st.sin(x) / x)


def leg(x: Any) -> Variable:
    """``sqrt(x**2 - 1)``. Near 1, inverse functions of ``1 / x`` would magnify its rounding."""
    return st.sqrt(abs(x) - 1) * st.sqrt(abs(x) + 1)


def singularity(x: Any, a: Any, n: Any) -> Variable:
    impulse = choice(st.equal(x, a), math.inf, 0.0)
    return st.where(n < 0, impulse, st.where(x < a, 0, (x - a) ** n))


def levi_civita(*values: Any) -> Any:
    differences = (b - a for a, b in itertools.combinations(values, 2))
    product = functools.reduce(operator.mul, differences, 1.0)
    return product / float(math.prod(map(math.factorial, range(len(values)))))
