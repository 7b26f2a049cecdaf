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
from symcomp.tensor import gamma_ratios, special
from symcomp.tensor.precision import is_whole, rounded, without_slope
from symcomp.tensor.variable import Variable

_LONGEST_PRODUCT = 32
_HIGHEST_ORDER = 100


def choice(condition: Any, a: Any, b: Any) -> Variable:
    """`where`, but a choice between numbers takes the precision of the arrays that it meets."""
    weak = st.as_tensor(a)._weak and st.as_tensor(b)._weak
    return Variable(st.where(condition, a, b)._node, weak)


def beta(a: Any, b: Any = None) -> Variable:
    return special.beta(a, a if b is None else b)


def binomial(n: Any, k: Any) -> Variable:
    n = st.as_tensor(n)
    if isinstance(k, float) and k.is_integer() and 0 < k <= _LONGEST_PRODUCT:
        factors = ((n - j) / (j + 1) for j in range(1, int(k)))
        return rounded(math.prod(factors, start=n), is_whole(n))
    return gamma_ratios.binomial(n, k)


def falling_factorial(x: Any, k: Any) -> Variable:
    # It is rf(-x, k) times a ratio of sines, which keeps the digits of a small x.
    x, k = st.as_tensor(x), st.as_tensor(k)
    reflected = is_whole(k) & (k > 0) & (abs(x) < 0.5) & st.not_equal(x, 0)
    value = special.poch(st.where(reflected, -x, x - (k - 1)), k)
    return st.where(reflected, gamma_ratios.sine_ratio(-x, k), 1) * value


def catalan(n: Any) -> Variable:
    root = st.exp2(n)
    value = root * special.poch(n + 2, -1.5) / math.sqrt(math.pi) * root
    return rounded(value, is_whole(n) & (n >= 0))


def double_factorial(n: Any) -> Variable:
    scale = choice(st.equal(n % 2, 1), math.sqrt(2 / math.pi), 1.0)
    value = rounded(scale * st.exp2(n / 2) * st.gamma(n / 2 + 1), n >= -1)
    return st.where(is_whole(n), value, math.nan)


def _is_fixed(order: Any, least: int) -> bool:
    return isinstance(order, float) and order in range(least, _HIGHEST_ORDER + 1)


def bernoulli(n: Any, x: Any = None) -> Variable:
    n = st.as_tensor(n)
    far = -n * special.zeta(1 - n, x)
    if x is not None:
        return without_slope(st.where(st.equal(n, 0), 1.0, far), n, st.equal(n, 0))
    # Reflected, the zero and the pole at 0 are gone.
    near = -2 * math.tau**-n * st.cos(math.pi / 2 * n) * st.gamma(n + 1) * special.zeta(n)
    return st.where(abs(n) < 0.25, near, far)


def lower_gamma(a: Any, x: Any) -> Variable:
    """The product has the better derivatives near 0, but its factors can leave the range."""
    logarithm = special.log_gammainc(a, x)
    product = st.exp(logarithm) * special.gamma(a)
    return st.where(st.less(a, 20), product, st.exp(logarithm + st.gammaln(a)))


def harmonic(x: Any, order: Any = 1.0) -> Variable:
    if not _is_fixed(order, 1):
        value = special.zeta(order) - special.zeta(order, x + 1)
        return st.where(st.equal(order, 1), harmonic(st.as_tensor(x)), value)
    m, series = int(order), 0.0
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


def _spherical(bessel: Any, order: Any, x: Any, parity: Any) -> Variable:
    return st.sign(x) ** parity * st.sqrt(math.pi / 2 / abs(x)) * bessel(order + 0.5, abs(x))


def spherical_y(order: Any, x: Any) -> Variable:
    if not _is_fixed(order, 0):
        return _spherical(special.yv, order, x, order + 1)
    value = _spherical_upward(int(order), x, st.sin(x) / x, -st.cos(x) / x)
    # Past an overflow the recurrence subtracts infinities.
    pole = -math.inf * choice(x < 0, (-1.0) ** (order + 1), 1.0)
    return st.where(st.isnan(value) & (abs(x) < 1), pole, value)


def spherical_j(order: Any, x: Any) -> Variable:
    """Where x is below the order, the recurrence is stable only downward."""
    if not _is_fixed(order, 0):
        series = special.hyp0f1(order + 1.5, -x * x / 4)  # SciPy's fails where the rest underflows
        series = st.where(st.isfinite(series), series, 1) * special.rgamma(order + 1.5)
        near = math.sqrt(math.pi) / 2 * (st.as_tensor(x) / 2) ** order * series
        return st.where((abs(x) < 1) & (order > -1), near, _spherical(special.jv, order, x, order))
    n = int(order)
    upward = _spherical_upward(n, x, st.cos(x) / x, st.sin(x) / x)
    # Up to one factor, h[k] is jn(k, x) (2k + 1)!! / x**k, h[-1] is cos(x) and x h[0] is sin(x).
    top = n + 12 + 3 * math.isqrt(n)
    h = {top + 1: 1.0, top: 1.0}
    for k in range(top, -1, -1):
        h[k - 1] = h[k] - x * x / ((2 * k + 1) * (2 * k + 3)) * h[k + 1]
    scaled = h[n] / (h[-1] * st.cos(x) + h[0] * x * st.sin(x))
    downward = math.prod((x / (2 * k + 1) for k in range(1, n + 1)), start=scaled)
    return st.where(abs(x) < n + 1, downward, upward)


def beta_between(a: Any, b: Any, start: Any, stop: Any) -> Variable:
    """The regularized incomplete beta function, between two limits."""
    if isinstance(start, float) and start == 0:
        return special.betainc(a, b, stop)
    below = special.betainc(a, b, start)
    in_tail = special.betaincc(a, b, start) - special.betaincc(a, b, stop)
    return st.where(below > 0.5, in_tail, special.betainc(a, b, stop) - below)


def exponential_integral(order: Any, x: Any) -> Variable:
    if not _is_fixed(order, 0):
        raise NotImplementedError(
            f"symcomp has expint only for a fixed whole order from 0 to {_HIGHEST_ORDER}"
        )
    return special.expn(order, x)


def elliptic_e(*operands: Any) -> Variable:
    if len(operands) > 1:
        raise NotImplementedError("symcomp has elliptic_e only as the complete integral")
    return special.ellipe(*operands)


def dirac_delta(x: Any, order: Any = 0.0) -> Variable:
    at_point = choice(st.equal(order, 0) & st.equal(x, 0), math.inf, math.nan)
    return choice(abs(x) > 0, 0.0, at_point)


def power_less_one(x: Any, y: Any) -> Variable:
    return st.where(x > 0, st.expm1(y * st.log(x)), st.power(x, y) - 1)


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
