"""`brentq`: a root between two points, for each element of an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import symcomp.tensor as st
from symcomp.gradient import pullback
from symcomp.optimize.problem import Problem, floats
from symcomp.tensor.checking import check
from symcomp.tensor.control import while_loop
from symcomp.tensor.failures import OnError
from symcomp.tensor.solving import unless_failed
from symcomp.tensor.variable import Variable

_PROBES = (0.0, 0.13, 0.31, 0.47, 0.64, 1.0)  # distances beyond each end of the last bracket


class _Bracket(NamedTuple):
    """The newest point and one of the other sign, their values, and the point to try next."""

    a: Variable
    b: Variable
    fa: Variable
    fb: Variable
    trial: Variable
    is_open: Variable


def brentq(
    fun: Callable[..., Any],
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = 0.0,
    maxiter: Any = 2500,
    *,
    on_error: OnError = "raise",
) -> Variable:
    """For each element, an `x` between `a` and `b` at which ``fun(x, *args)`` is zero.

    `fun` must be elementwise in `x`, and differ in sign at the two ends. The result has the shape
    to which `a`, `b` and its values broadcast, and is within ``xtol + rtol * abs(x)`` of a root,
    or a few floats. `on_error` is as in `root`; with "nan", only the elements that fail are NaN.

    Examples
    --------
    >>> from symcomp.optimize import brentq
    >>> brentq(lambda x: x**3 - st.constant([1, 8]), 0, 5).eval().round(9)
    array([1., 2.])
    """
    probe = Problem(fun, low := floats(st.minimum(a, b)), args)
    zeros = st.zeros_like(low + probe.at(probe.start, probe.value))
    problem = Problem(fun, zeros, args, each=True)
    values = problem.like_x(problem.value[..., None], "the result of the function of brentq")
    a, b = (problem.like_x((zeros + end)[..., None]) for end in (a, b))
    fa, fb, eps = problem.at(a, values), problem.at(b, values), problem.eps
    negligible = eps**0.5 * st.minimum(abs(fa), abs(fb))

    def narrow(old: _Bracket) -> _Bracket:
        a, fa = old.trial, problem.at(old.trial, values)
        is_same = st.equal(st.sign(fa), st.sign(old.fa))
        b, fb = st.where(is_same, old.b, old.a), st.where(is_same, old.fb, old.fa)
        c, fc = st.where(is_same, old.a, old.b), st.where(is_same, old.fa, old.fb)
        # Chandrupatla's rule: inverse quadratic interpolation if that is monotonic, else bisection.
        place, rise = (a - b) / (c - b), (fa - fb) / (fc - fb)
        is_monotonic = (rise**2 < place) & ((1 - rise) ** 2 < 1 - place)
        share = fa / (fb - fa) * fc / (fb - fc) + (c - a) / (b - a) * fa / (fc - fa) * fb / (
            fc - fb
        )
        # A value that is still large needs a closer look, to tell a steep root from a jump.
        size, least = st.minimum(abs(a), abs(b)), st.minimum(abs(fa), abs(fb))
        width = (xtol + rtol * size) * st.where(least <= negligible, 1, eps) + 4 * eps * size
        margin = (width + float(problem.precision.tiny)) / abs(b - a) / 2
        share = st.clip(st.where(is_monotonic & st.isfinite(share), share, 0.5), margin, 1 - margin)
        trial = st.where(share < 0.5, a + share * (b - a), b + (1 - share) * (a - b))
        is_open = (margin < 0.5) & (least > 0)
        new = a, b, fa, fb, st.where(is_open, trial, a).astype(a.dtype), is_open
        return _Bracket(*(st.where(old.is_open, *pair) for pair in zip(new, old)))

    signs, is_bounded = st.sign(fa) * st.sign(fb), st.isfinite(b - a)
    first = _Bracket(a, b, fa, fb, a + (b - a) / 2, (signs < 0) & is_bounded)
    last = while_loop(lambda bracket: bracket.is_open.any(), narrow, first, maxiter)
    found = st.where(abs(last.fa) < abs(last.fb), last.a, last.b)
    least = st.minimum(abs(last.fa), abs(last.fb))

    try:
        slopes = _slopes(problem, values)
    except NotImplementedError:  # an external function without a derivative still has roots
        slopes = values * st.nan
    failures = {
        "brentq needs finite ends": ~is_bounded,
        "brentq met a value of NaN": st.isnan(least),
        "brentq needs values of different signs at the two ends": signs > 0,
        "brentq did not converge within maxiter": last.is_open,
        "brentq found no root: the sign changes at a jump or a pole": _is_jump(
            problem, [values, slopes], last, st.minimum(a, b), st.maximum(a, b), xtol
        ),
    }
    x = problem.solution(found, values, slopes[..., None])
    return unless_failed([x], failures, on_error)[0][..., 0]


def _is_jump(
    problem: Problem,
    model: list[Variable],
    last: _Bracket,
    low: Variable,
    high: Variable,
    xtol: Any,
) -> Variable:
    """Whether neither the slope nor rounding errors explain the residual in the last bracket.

    Rounding makes jumps too, but beside those the values do not follow their slope. Points there
    are tried only until each element is explained, which the first nearly always does.
    """
    eps, width, least = problem.eps, abs(last.b - last.a), st.minimum(abs(last.fa), abs(last.fb))
    size = st.maximum(abs(last.a), st.clip(high - low, xtol / eps**0.5, 1))

    def probe(old: tuple[Variable, ...]) -> tuple[Variable, ...]:
        k, x0, f0, slope0, is_open = old
        distance = st.constant(_PROBES * 2)[k]
        ends = st.where(k < len(_PROBES), [last.a, last.fa, last.b], [last.b, last.fb, last.a])
        end, residual, outwards = ends[0], ends[1], st.sign(ends[0] - ends[2])
        x = st.clip(end + outwards * distance * eps**0.5 * size, low, high).astype(low.dtype)
        f, slope = problem.at(x, model)
        slope = st.where(st.isfinite(slope), slope, st.nan).astype(f.dtype)
        reach = st.where(distance > 0, 256 * eps * size, 8 * width)
        is_steep = least <= slope * outwards * st.sign(residual) * reach
        expected, bend = (slope + slope0) / 2 * (x - x0), abs((slope - slope0) * (x - x0))
        is_smooth = abs(f - f0 - expected) - bend < eps**0.25 * least
        is_erratic = (
            (f / residual > 1.5) | (f * st.sign(residual) <= 0) | (abs(f - f0) < abs(expected))
        )
        is_noise = (distance > 0) & is_erratic & ~is_smooth
        return k + 1, x, f, slope, is_open & ~is_steep & ~is_noise

    first = st.constant(0, "int64"), low, last.fa, last.fa, (least > 0) & (last.fa / last.fb <= 0)
    found = while_loop(lambda state: state[-1].any(), probe, first, 2 * len(_PROBES))
    return found[-1] | st.isinf(least)


def _slopes(problem: Problem, values: Variable) -> Variable:
    """The slope of each value by its own unknown, checked to have no other."""
    ones = st.ones_like(values)
    slopes = pullback(values, problem.x, ones, disconnected_inputs="ignore")
    if problem.x.ndim == 1:
        return slopes
    weights = 2 + st.cos(st.cumsum(ones.ravel())).reshape(ones.shape)
    weighted = pullback(values, problem.x, weights, disconnected_inputs="ignore")
    limit = problem.eps**0.25 * abs(slopes).max(initial=1)
    message = "the function of brentq must be elementwise; use root for coupled equations"
    return check(slopes, ~(abs(weighted - weights * slopes) > limit), message)
