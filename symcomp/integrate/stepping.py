"""The loop that chooses the steps of a differential equation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import symcomp.tensor as st
from symcomp.gradient import stop_gradient
from symcomp.integrate.jumps import JUMPED
from symcomp.integrate.methods import EPS, METHODS, Blocks, Equation, Point, mean_square
from symcomp.integrate.pulses import Borders
from symcomp.tensor.control import ifelse, loop, while_loop
from symcomp.tensor.failures import OnError
from symcomp.tensor.solving import unless_failed
from symcomp.tensor.variable import Variable

_TINY = 1e-290
_COST_OF_CUT = 0.01  # in steps, so that a long table of inputs does not use up `max_steps`


class Course(NamedTuple):
    """The times of a solve, and the limits on its steps."""

    start: Variable
    times: Variable
    end: Variable
    rtol: Variable
    atol: Variable
    max_step: Variable
    max_steps: Variable


class _Progress(NamedTuple):
    point: Point
    length: Variable  # of the next attempt
    error: Variable  # of the last attempt
    attempts: Variable
    has_jumped: Variable


def integrate(
    slope: Callable[[Variable, Blocks], Blocks],
    first: Blocks,
    course: Course,
    method: str,
    on_error: OnError,
    jumps: Sequence[Callable[[Blocks, Blocks], Variable]],
    borders: Borders | None,
) -> Blocks:
    """Each block at each of the times. To a derivative, the steps are constants.

    It fails if one of `jumps` holds for the ends of a step, each given as its time and its blocks.
    """
    attempt, degree, interpolates = METHODS[method]
    equation = Equation(slope, st.maximum(course.rtol, 100 * EPS), course.atol + _TINY)
    sign = st.where(course.end < course.start, -1.0, 1.0)

    def resolution(t: Variable) -> Variable:
        return 10 * EPS * abs(t) + _TINY

    def advance(now: _Progress, limit: Variable) -> _Progress:
        t, length = now.point.t, st.minimum(now.length, course.max_step)
        is_cut = length >= abs(limit - t)
        target = st.where(is_cut, limit, t + sign * length)
        cost: Any = 1
        if borders:
            sooner, next_length = borders.end_of_step(t, target)
            is_short = st.not_equal(sooner, target)
            target, is_cut = st.where(is_short, sooner, target), is_cut | is_short
            cost = st.where(is_short, _COST_OF_CUT, 1)
        new, error = attempt(equation, now.point, target)
        factor = st.fmax(0.9 * st.exp(st.log(error) * (-0.5 / (degree + 1))), 0.2)
        length = abs(new.h) * st.minimum(factor, st.where(now.error <= 1, 10, 1))
        onwards = st.where(is_cut, st.maximum(length, now.length), length)
        taken = new, st.minimum(onwards, next_length) if borders else onwards
        point, length = ifelse(error <= 1, taken, (now.point, length))
        has_jumped = now.has_jumped
        for is_between in jumps:
            has_jumped |= is_between([t, *now.point.y], [point.t, *point.y])
        return _Progress(point, length, error, now.attempts + cost, has_jumped)

    def reach(carry: Any, time: Variable) -> Any:
        def goes_on(now: _Progress) -> Variable:
            can = (now.attempts < course.max_steps) & (now.length > resolution(now.point.t))
            can = can & ~now.has_jumped if jumps else can
            return can & (sign * (time - now.point.t) > 0)

        limit = course.end if interpolates else time
        now = while_loop(goes_on, lambda now: advance(now, limit), carry[0])
        y = now.point.y
        if interpolates:
            y = [a + b for a, b in zip(y, now.point.change(time))]
        return (now, carry[1] & (sign * (time - now.point.t) <= 0)), y

    slopes, weights = slope(course.start, first), equation.weights(first, first)
    size, speed = mean_square(first, weights), mean_square(slopes, weights)
    guess = st.where(st.minimum(size, speed) > 1e-10, 0.01 * st.sqrt(size / speed), 1e-6)
    guess = st.fmax(st.minimum(guess, abs(course.end - course.start) / 100), 1e-100)
    curve = [[st.zeros_like(x) for x in first]] * degree
    point = Point(course.start, first, slopes, st.ones(()), curve)
    length = st.maximum(guess, 100 * resolution(point.t))
    begun = _Progress(point, length, st.zeros(()), st.zeros(()), st.zeros((), "bool"))
    (last, has_arrived), path = loop(reach, (begun, st.as_tensor(True)), course.times)
    is_finite = st.stack([st.isfinite(stop_gradient(x)).all() for x in path]).all()
    is_lost = ~has_arrived
    subject = "solve_ivp" if len(first) == 1 else "the derivative of solve_ivp"
    failures = {
        **({JUMPED: last.has_jumped} if jumps else {}),
        "it needs more than max_steps steps; allow more, or use Radau if the problem is stiff": (
            is_lost & (last.attempts >= course.max_steps)
        ),
        "it met NaN or infinity": ~is_finite
        | is_lost & st.isnan(last.error + course.times.sum() + course.start),
        "the step became too small, as it does where a solution blows up": is_lost,
    }
    return unless_failed(path, {f"{subject} failed: {k}": v for k, v in failures.items()}, on_error)
