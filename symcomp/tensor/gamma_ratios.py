"""Ratios of gamma functions, in forms that neither cancel nor overflow early.

A gamma function of a negative number is reflected. Its pole then becomes a sine, so a ratio passes
through zero with the right slope.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from symcomp.tensor.arithmetic import (
    apply_scalar,
    cos,
    equal,
    exp,
    floor,
    isinf,
    log,
    log1p,
    rint,
    scalar_function,
    sin,
    tan,
    where,
)
from symcomp.tensor.checking import check
from symcomp.tensor.precision import frozen, in_double, is_whole, opaque, rounded, without_slope
from symcomp.tensor.variable import Variable, as_tensor

gamma = scalar_function("gamma", "The gamma function.")
gammaln = scalar_function("gammaln", "``log(abs(gamma(x)))``, without overflow.")
betaln = scalar_function("betaln", "The logarithm of the absolute value of the beta function.")

# B(2), B(4) and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
_STIRLING_FROM = 8
_ZETA_TERMS = 12


def _parity(whole: Variable) -> Variable:
    return 1 - 2 * (whole - 2 * floor(whole / 2))


def _sin_pi(x: Variable, y: Any = 0.0) -> Variable:
    """``sin(pi * (x + y))``, which is zero exactly where it should be."""
    rest = (x - rint(x)) + (y - rint(y))
    sign = _parity(rint(x)) * _parity(rint(y) + rint(rest))
    return sign * sin(math.pi * (rest - rint(rest)))


def sine_ratio(x: Variable, k: Variable) -> Variable:
    """``sin(pi * (x + k)) / sin(pi * x)``, which for whole `k` has no poles."""
    turn, offset = math.pi * (k - rint(k)), where(is_whole(x), 0.5, x - rint(x))
    by_addition = _parity(rint(k)) * (cos(turn) + sin(turn) / tan(math.pi * offset))
    by_addition = without_slope(by_addition, k, is_whole(x))
    return where(is_whole(k), by_addition, _sin_pi(x, k) / _sin_pi(x))


def stirling_rest(x: Variable) -> Variable:
    """What `gammaln` has beyond ``(x - 1/2) log(x) - x + log(2 pi) / 2``."""
    x = opaque(x)
    inverse = 1 / x
    square = inverse * inverse
    series = functools.reduce(lambda total, c: total * square + c, _STIRLING[::-1])
    direct = gammaln(x) - (x - 0.5) * log(x) + (x - 0.5 * math.log(2 * math.pi))
    return where(x < _STIRLING_FROM, direct, inverse * series)


def log_poch(x: Variable, k: Variable) -> Variable:
    """``gammaln(x + k) - gammaln(x)`` for positive `x`, to full precision for a small `k` >= 0."""
    steps = log1p(opaque(k[..., None] / (x[..., None] + np.arange(_STIRLING_FROM)))).sum(-1)
    x = x + _STIRLING_FROM
    # Stirling's series is p S(p**2). Horner's rule also gives the divided difference of S.
    p, q = 1 / x, 1 / (x + k)
    series = _STIRLING[-1] * (p * p) + _STIRLING[-2]
    difference: Any = _STIRLING[-1]
    for coefficient in _STIRLING[-3::-1]:
        series, difference = series * (p * p) + coefficient, difference * (q * q) + series
    rest = -k * p * q * (series + q * (p + q) * difference)
    return (x - 0.5) * log1p(k * p) + k * (log(opaque(x + k)) - 1) + rest - steps


@in_double
def poch(z: Variable, m: Variable, /) -> Variable:
    """The rising factorial ``gamma(z + m) / gamma(z)``."""
    end, rises = z + m, m >= 0
    low, high = where(rises, z, end), where(rises, end, z)
    straddles, is_left = (low < 0.5) & (high >= 0.5), high < 0.5
    on_one_side = log_poch(where(is_left, 1 - high, low), where(rises, m, -m))
    size = where(straddles, gammaln(high) + gammaln(1 - low), on_one_side)
    size = exp(where(rises, size, -size))
    across = where(rises, _sin_pi(z) / math.pi, math.pi / _sin_pi(z, m))
    reflected = where(is_whole(m), 1 / sine_ratio(z, m), _sin_pi(z) / _sin_pi(z, m))
    factor = where(straddles, across, where(is_left, reflected, 1))
    value = rounded(
        factor * where(equal(factor, 0) & isinf(size), 1, size), _all_whole(z, m) & rises
    )
    value = where(equal(z, math.inf), z**m, where(equal(m, math.inf) & (z > 0), m, value))
    return where(isinf(factor), math.inf, value)


def _all_whole(n: Variable, k: Variable) -> Variable:
    return is_whole(n) & is_whole(k)


@in_double
def beta(a: Variable, b: Variable, /) -> Variable:
    """The beta function, ``gamma(a) * gamma(b) / gamma(a + b)``."""
    low, high, total = where(a < b, a, b), where(a < b, b, a), a + b
    first = where(low > 0, low, where((high > 0) & (total <= 0), 1 - total, 1 - low))
    second = where(high <= 0, 1 - high, where((low <= 0) & (total > 0), total, high))
    size = betaln(first, second)
    sines = sine_ratio(low, high)
    reflected = math.pi / _sin_pi(low) * exp(-size - log(high))
    one_left = where(total > 0, reflected, sines * exp(size))
    both_left = math.pi * sines / (_sin_pi(high) * (1 - total)) * exp(-size)
    value = where(low > 0, exp(size), where(high > 0, one_left, both_left))
    at_pole = (high <= 0) & is_whole(high)
    at_pole |= (low <= 0) & is_whole(low) & ~(is_whole(high) & (total <= 0))
    return where(at_pole, math.inf, value)


@in_double
def binomial(n: Variable, k: Variable, /) -> Variable:
    """The binomial coefficient. For negative whole `n` it is the limit along `n`."""
    rest = n - k
    low, high = where(k < rest, k, rest), where(k < rest, rest, k)
    inside, both_left, is_above = low > -1, high <= -1, n > -1
    first = where(inside, k + 1, where(both_left, -high, where(is_above, n, high) + 1))
    after = where(k < 2, n - (k - 1), rest + 1)
    second = where(inside, after, where(both_left | is_above, -low, -n))
    size = betaln(first, second)
    of_k, of_rest = _sin_pi(k), _sin_pi(n, -k)
    sine = where(both_left, of_k * of_rest / _sin_pi(n), where(k < rest, of_k, of_rest))
    ratio = where(k < rest, of_k / _sin_pi(n), sine_ratio(n, -k))
    outside = where(both_left | is_above, -sine / math.pi * exp(size), ratio / -low * exp(-size))
    value = where(inside, where(n > 0, exp(-size - log1p(n)), exp(-size) / (n + 1)), outside)
    value = where(equal(n, math.inf), n**k, rounded(value, _all_whole(n, k)))
    return where(_all_whole(n, k) & (n < 0) & (k < 0), 0, value)


def binom(x: Any, y: Any, /) -> Variable:
    """The binomial coefficient of real numbers. It is NaN if `x` is negative and whole."""
    return where((as_tensor(x) < 0) & is_whole(x), math.nan, binomial(x, y))


def comb(N: Any, k: Any, *, repetition: bool = False) -> Variable:
    """The number of ways to choose `k` of `N` things, as a float."""
    N, k = as_tensor(N), as_tensor(k)
    if repetition:
        return where(equal(k, 0) & (N >= 0), 1, comb(N + k - 1, k))
    return where((k <= N) & (N >= 0) & (k >= 0), binomial(N, k), 0)


def factorial(n: Any) -> Variable:
    """``gamma(n + 1)`` as a float, and 0 for negative `n`."""
    n = 1.0 * as_tensor(n)
    return where(n < 0, 0, gamma(n + 1))


@in_double
def rgamma(z: Variable, /) -> Variable:
    """``1 / gamma(z)``, which is zero at the poles of `gamma`."""
    size, sine = gamma(where(z < 0.5, 1 - z, z)), _sin_pi(z) / math.pi
    return where(z < 0.5, sine * where(equal(sine, 0) & isinf(size), 1, size), 1 / size)


@in_double
def gammasgn(x: Variable, /) -> Variable:
    """The sign of `gamma`."""
    left = where(is_whole(x), math.nan, _parity(floor(x)))
    return where(x >= 0, frozen(apply_scalar("copysign", 1.0, x)), left)


def multigammaln(a: Any, d: int) -> Variable:
    """The logarithm of the multivariate gamma function, for a fixed dimension `d`."""
    a, d = as_tensor(a), operator.index(d)
    a = check(1.0 * a, ~(a <= (d - 1) / 2), f"multigammaln needs a > {(d - 1) / 2}")
    terms = gammaln(a[..., None] - np.arange(d, dtype=a.dtype) / 2)
    return terms.sum(-1) + d * (d - 1) / 4 * math.log(math.pi)


def _euler_maclaurin(s: Variable, q: Variable) -> Variable:
    """The sum of ``(q + k)**-s`` over k >= 0, continued to `s` below 1."""
    head = ((q[..., None] + np.arange(_ZETA_TERMS)) ** -s[..., None]).sum(-1)
    start = q + _ZETA_TERMS
    series: Any = 0.0
    for k in range(len(_BERNOULLI), 0, -1):
        growth = (s + (2 * k - 1)) * (s + 2 * k) / (start * start)
        series = _BERNOULLI[k - 1] / math.factorial(2 * k) + growth * series
    scale = start ** (1 - s)
    return head + where(scale > 0, scale * (1 / (s - 1) + (0.5 + s * series / start) / start), 0)


@in_double
def _riemann(s: Variable) -> Variable:
    is_left = s < -0.25
    value = _euler_maclaurin(where(is_left, 1 - s, s), as_tensor(1.0))
    size, sine = exp(gammaln(1 - s) + s * math.log(2 * math.pi)), _sin_pi(s / 2) / math.pi
    return where(is_left, sine * where(equal(sine, 0) & isinf(size), 1, size), 1) * value


@in_double
def _hurwitz(s: Variable, q: Variable) -> Variable:
    # From a negative `q`: the sum along the whole line, less the terms before `q`.
    rest, sign = q - floor(q), where(is_whole(s), _parity(s), math.nan)
    onward = _euler_maclaurin(s, where(q > 0, q, 1 - q))
    left = _euler_maclaurin(s, rest) + sign * _euler_maclaurin(s, floor(q) + 1 - q) - sign * onward
    value = where(q > 0, onward, where(is_whole(q), math.inf, left))
    return where(s > 1, value, where(equal(s, 1), math.inf, math.nan))


def zeta(x: Any, q: Any = None) -> Variable:
    """Riemann's zeta function or, given `q`, Hurwitz's, which is NaN for `x` below 1."""
    return _riemann(x) if q is None else _hurwitz(x, q)
