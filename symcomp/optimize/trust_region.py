"""Newton's method within a trust region, on a quadratic model or on a sum of squares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import symcomp.tensor as st
from symcomp.graph.containers import flatten, unflatten
from symcomp.optimize.problem import Problem
from symcomp.tensor import linalg
from symcomp.tensor.control import ifelse, loop, until, while_loop
from symcomp.tensor.variable import Variable

_EPS = float(np.finfo("float64").eps)  # models are float64, whatever the function is
_MOST_SHIFTS = 30
_FIRST_RADII = (1.0, 100.0, 0.01)  # as multiples of the length of x0


class Quadratic(NamedTuple):
    """A function near a point, by its first two derivatives."""

    value: Variable
    gradient: Variable
    curvature: Variable

    def newton(self) -> Variable:
        """The step to the model's minimum, or NaN if it has none."""
        return -linalg.solve(self.curvature, self.gradient, assume_a="pos", on_error="nan")

    def gain(self, step: Variable) -> Variable:
        return -step @ (self.gradient + self.curvature @ step / 2)

    def noise(self, step: Variable) -> Variable:
        """How much of the gain may be rounding errors, in units of the precision."""
        size = step**2 @ abs(st.diag(self.curvature))
        return 32 * size + 8 * st.sqrt(abs(self.value)) * st.sqrt(size)


class Squares(NamedTuple):
    """Half a sum of squares near a point, by as many linear residuals as there are unknowns."""

    value: Variable
    residuals: Variable
    jacobian: Variable

    @property
    def gradient(self) -> Variable:
        return self.residuals @ self.jacobian

    @property
    def curvature(self) -> Variable:
        return self.jacobian.T @ self.jacobian

    def newton(self) -> Variable:
        return -linalg.solve(self.jacobian, self.residuals, on_error="nan")

    def gain(self, step: Variable) -> Variable:
        change = self.jacobian @ step
        return -change @ (self.residuals + change / 2)

    def noise(self, step: Variable) -> Variable:
        return 8 * st.sqrt(self.value) * linalg.norm(self.jacobian * step)


Model = Quadratic | Squares
Failures = dict[str, Variable]


class Search(NamedTuple):
    """The best point so far, the model there, and the step to try next."""

    x: Variable
    model: Any
    step: Variable
    radius: Variable
    longest: Variable  # of the steps that were tried
    has_ended: Variable


def unit(problem: Problem) -> Variable:
    """The size that stands in for that of an unknown which is near zero."""
    size = abs(problem.start).astype("float64")
    return st.where(size > 0, st.minimum(size, 1), 1)


def solve(
    problem: Problem, model: Model, judge: Callable[[Search], Failures], tol: Any, max_steps: Any
) -> tuple[Variable, Failures]:
    """A point in which `judge` finds no fault, or else the faults of the first search.

    `model` is in terms of `problem.x`. Each search has another first radius, and the later ones
    start a little off `x0`, where a symmetry may hold the first.
    """
    length = linalg.norm(problem.start)
    nudge = 1e-3 * unit(problem) * irregular(problem.start)

    def search(k: Variable) -> tuple[Variable, Failures]:
        start = (problem.start + k * nudge).astype(problem.x.dtype)
        radius = st.where(length > 0, length, 1) * st.constant(_FIRST_RADII)[k]
        last = _descend(problem, model, problem.like_x(start), radius, tol, max_steps)
        return last.x, {
            "cannot start: the function or its slope is not finite": st.isinf(last.model.value),
            "did not converge within max_steps": ~last.has_ended,
            **judge(last),
        }

    def keep_best(kept: tuple[Variable, Variable], k: Variable) -> tuple[Any, ...]:
        x, failures = search(k)
        reasons[:], flags = failures, st.stack([*failures.values()])
        fault = st.where(flags.any(), flags.argmax(), -1)
        return _choose((fault < 0) | (k < 1), (x, fault), kept), None, until(fault < 0)

    reasons: list[str] = []
    first = problem.start, st.constant(0, "int64")
    (x, fault), _ = loop(keep_best, first, st.arange(len(_FIRST_RADII)))
    return x, {reason: st.equal(fault, k) for k, reason in enumerate(reasons)}


def _descend(
    problem: Problem, model: Model, start: Variable, radius: Variable, tol: Any, max_steps: Any
) -> Search:
    """Goes downhill until the steps are negligible, which need not be at a solution.

    The value stays infinite if the model is not finite at the start.
    """
    eps = problem.eps

    def attempt(old: Search) -> Search:
        trial = (old.x + old.step).astype(old.x.dtype)
        new, step = problem.at(trial, model), trial.astype("float64") - old.x
        length, is_first = linalg.norm(old.step), st.isinf(old.model.value)
        gain = old.model.value - new.value
        # Where a difference of values would be mostly their errors, the slopes tell more.
        blur = st.where(length <= 0.01 * linalg.norm(old.x), 1e-4, 100 * eps)
        is_blurred = ~is_first & (abs(gain) <= blur * abs(new.value))
        gain = st.where(is_blurred, -step @ (old.model.gradient + new.gradient) / 2, gain)
        # A slope that runs out of floats along an asymptote must not pass for zero.
        slope = abs(new.gradient).max(initial=0)
        underflows = ~is_first & (slope > 0) & (slope < float(problem.precision.tiny) / eps)
        is_better = (gain > 0) & st.isfinite(new.value) & st.isfinite(slope) & ~underflows
        x, best = _choose(is_better, (trial, new), (old.x, old.model))

        expected = old.model.gain(step)
        radius = st.where(gain > 0.75 * expected, st.maximum(old.radius, 2 * length), old.radius)
        radius = st.where(is_better & (gain > expected / 4), radius, length / 4)
        radius = st.where(is_first, old.radius, radius)
        # An unknown that starts at zero may be of any size, which only the steps can tell.
        longest = st.maximum(old.longest, length)
        is_small = (abs(old.step) <= tol * abs(x) + eps * st.minimum(unit(problem), longest)).all()
        has_ended = is_small & (~is_better | (length < old.radius / 2))
        has_ended = has_ended | (old.model.gain(old.step) <= eps * old.model.noise(old.step))
        has_ended = st.where(is_first, ~is_better, has_ended)
        return Search(x, best, _step_within(best, radius, eps), radius, longest, has_ended)

    # The first step has no length, so that the function is compiled in one place only.
    zeros = st.zeros(start.shape)
    blank = type(model)(st.constant(np.inf), zeros, st.outer(zeros, zeros))
    first = Search(start, blank, zeros, radius, st.constant(0.0), st.constant(False))
    return while_loop(lambda search: ~search.has_ended, attempt, first, max_steps + 1)


def _step_within(model: Model, radius: Variable, eps: float) -> Variable:
    """About the best step of the model that is no longer than `radius`."""
    newton = model.newton()
    step, bend = _damped(model.gradient, model.curvature, radius)
    # Damping can stop short: at a saddle, or where the curvature has lost a direction to rounding.
    has_newton = st.isfinite(newton).all()
    onwards = st.where(has_newton, newton - step, st.where(bend @ model.gradient > 0, -bend, bend))
    onwards = onwards / linalg.norm(onwards)
    along = step @ onwards
    longer = step + (st.sqrt(along**2 + radius**2 - step @ step) - along) * onwards
    is_worth_it = model.gain(longer) > 1.01 * model.gain(step) + eps * model.noise(longer)
    return ifelse(linalg.norm(newton) <= radius, newton, st.where(is_worth_it, longer, step))


def _damped(gradient: Variable, curvature: Variable, radius: Variable) -> tuple[Variable, Variable]:
    """Moré and Sorensen's step, for which the curvature is shifted until it fits the radius, and
    an estimate of the direction of least curvature.
    """
    ridge = 16 * _EPS * abs(st.diag(curvature))

    def refine(state: tuple[Variable, ...]) -> tuple[Variable, ...]:
        low, shift, high, best, bend = state
        factor = linalg.cholesky(curvature + st.diag(shift + ridge), on_error="nan")
        sides = st.stack([-gradient, bend], axis=1)
        step, turned = linalg.cho_solve((factor, True), sides, on_error="nan").T[[0, 1]]
        length = linalg.norm(step)
        rate = linalg.norm(linalg.solve_triangular(factor, step, lower=True, on_error="nan"))
        found = low, shift, step, turned / linalg.norm(turned)
        low, high, best, bend = _choose(length <= 1.1 * radius, found, (shift, high, best, bend))
        guess = shift + (length / rate) ** 2 * (length / radius - 1)
        middle = st.maximum(st.sqrt(low) * st.sqrt(high), high / 1000)
        return low, st.where((low < guess) & (guess < high), guess, middle), high, best, bend

    def goes_on(state: tuple[Variable, ...]) -> Variable:
        low, _, high, best, _ = state
        return (linalg.norm(best) < 0.9 * radius) & (high > 1.01 * low)

    shift = linalg.norm(gradient) / radius
    high = shift + 2 * abs(curvature).sum(1).max(initial=0)
    bend = irregular(gradient) * curvature.any(1)  # an unknown that is not read stays still
    first = 0 * shift, shift, high, st.zeros_like(gradient), bend
    return while_loop(goes_on, refine, first, _MOST_SHIFTS)[3:]


def irregular(like: Variable) -> Variable:
    """A fixed vector that no symmetry of a problem is likely to share."""
    return st.cos(st.cumsum(st.ones_like(like, "float64")) ** 2)


def _choose(condition: Variable, first: Any, second: Any) -> Any:
    (leaves, layout), (others, _) = flatten(first), flatten(second)
    return unflatten(layout, (st.where(condition, a, b) for a, b in zip(leaves, others)))
