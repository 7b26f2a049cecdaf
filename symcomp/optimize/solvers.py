"""`root`, `minimize` and `least_squares`: each searches, and then tests what it has found."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import symcomp.tensor as st
from symcomp.gradient import grad, jacobian, pushforward
from symcomp.optimize.plateaus import is_on_plateau
from symcomp.optimize.problem import Problem
from symcomp.optimize.trust_region import (
    Failures,
    Quadratic,
    Search,
    Squares,
    irregular,
    solve,
    unit,
)
from symcomp.tensor import linalg
from symcomp.tensor.control import ifelse
from symcomp.tensor.failures import OnError
from symcomp.tensor.solving import unless_failed
from symcomp.tensor.variable import Variable
from symcomp.tensor.vectorizing import vectorize


class OptimizeResult(NamedTuple):
    """The solution `x`, in the shape of `x0`, and `fun`, the value of the function there."""

    x: Variable
    fun: Variable


def root(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    tol: Any = None,
    max_steps: Any = None,
    on_error: OnError = "raise",
) -> OptimizeResult:
    """An `x` near `x0` at which all of ``fun(x, *args)`` is zero.

    Parameters
    ----------
    fun : callable
        Takes a variable of the shape of `x0`, and gives as many values as that has elements.
    tol : float, optional
        The search ends with a step that changes each unknown by less than this share. The default
        is the square root of the precision: 1.5e-8 in float64.
    max_steps : int, optional
        The most steps to try. The default is 1,000, and 100 more for each unknown.
    on_error : {"raise", "nan"}
        Whether a failure raises `RuntimeError`, or makes the results and their derivatives NaN.

    Examples
    --------
    >>> from symcomp.optimize import root
    >>> a = st.scalar("a")
    >>> x = root(lambda x: x**2 - a, 1.0).x
    >>> x.eval({a: 4.0}).round(9), sc.grad(x, a).eval({a: 4.0}).round(9)
    (np.float64(2.0), np.float64(0.25))
    """
    problem = Problem(fun, x0, args)
    tol, max_steps = _limits(problem, tol, max_steps)
    residuals = problem.like_x(problem.value.ravel(), "the result of the function of root")
    slopes = jacobian(residuals, problem.x, disconnected_inputs="ignore")
    r, J = residuals.astype("float64"), slopes.astype("float64")
    model = Squares(r @ r / 2, r, st.where(r.any(), J, 0))
    allowed = st.maximum(tol, problem.eps**0.5)
    first, spread = problem.at(problem.start, [abs(r), abs(J) @ st.maximum(abs(problem.x), 1)])
    scale = st.nan_to_num(first + spread, posinf=1, nan=1).max(initial=0)

    def judge(search: Search) -> Failures:
        size, (_, r, J) = abs(search.x), search.model
        is_rounding = (abs(r) <= 64 * problem.eps * abs(J) @ size).all()
        is_near = (abs(search.model.newton()) <= allowed * st.maximum(size, 1)).all()
        # Newton's step is also short at a cusp, where the residuals are not.
        is_root = is_rounding | (is_near & (abs(r) <= allowed * scale).all())
        # A start at a pole passes all that. Unlike a root, it has no larger residuals around it.
        has_fallen = abs(r) <= allowed * st.fmax(first, 1)
        away = allowed**0.5 * st.maximum(size, unit(problem)) * irregular(size)
        around = problem.at((search.x + away).astype(size.dtype), residuals)
        is_lowest = (has_fallen | ~(abs(around) < 10 * abs(r))).all()
        is_root &= ifelse(has_fallen.all() | ~is_root, True, is_lowest)
        return {"found no root: the residuals stopped falling short of zero": ~is_root}

    found = solve(problem, model, judge, tol, max_steps)
    return _result("root", problem, *found, (residuals, slopes), on_error)


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    tol: Any = None,
    max_steps: Any = None,
    on_error: OnError = "raise",
) -> OptimizeResult:
    """A local minimum of the smooth scalar ``fun(x, *args)``. The rest is as in `root`."""
    problem = Problem(fun, x0, args)
    if any(length not in (1, None) for length in problem.value.type.shape):
        raise TypeError(f"the function of minimize must give a scalar, not {problem.value}")
    cost = problem.value = problem.value.reshape(())
    return _minimum("minimize", problem, cost, None, tol, max_steps, on_error)


def least_squares(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    tol: Any = None,
    max_steps: Any = None,
    on_error: OnError = "raise",
) -> OptimizeResult:
    """A local minimum of the sum of the squares of ``fun(x, *args)``. The rest is as in `root`."""
    problem = Problem(fun, x0, args)
    r, n = problem.value.ravel().astype("float64"), problem.x.size
    # By columns, since there may be very many rows.
    direction, basis = problem.x.type(), st.eye(n, dtype=problem.x.dtype)
    column = pushforward(r, problem.x, direction, disconnected_outputs="ignore")
    columns = st.broadcast_to(vectorize(column, {direction: basis}), (n, r.size))
    # An orthogonal change leaves a residual for each unknown, and does not square the condition.
    system = st.pad(st.concatenate([columns, r[None]]), ((0, 0), (0, n))).T
    triangle = linalg.qr(system, mode="r")
    cost = r @ r / 2
    model = Squares(cost, problem.like_x(triangle[:n, n]), triangle[:n, :n])
    return _minimum("least_squares", problem, cost, model, tol, max_steps, on_error)


def _minimum(
    name: str,
    problem: Problem,
    cost: Variable,
    model: Squares | None,
    tol: Any,
    max_steps: Any,
    on_error: OnError,
) -> OptimizeResult:
    """Descends on `model`, or else on the Hessian, which tests the result in either case."""
    tol, max_steps = _limits(problem, tol, max_steps)
    gradient = grad(cost, problem.x, disconnected_inputs="ignore")
    hessian = jacobian(gradient, problem.x, disconnected_inputs="ignore")
    finite = st.where(st.isfinite(hessian), hessian, 0)
    exact = Quadratic(*(x.astype("float64") for x in (cost, gradient, finite)))

    def judge(search: Search) -> Failures:
        value, g, H = problem.at(search.x, exact) if model else search.model
        root_eps, diagonal = problem.eps**0.5, abs(st.diag(H))
        # A negligible step, or a negligible change in the value, must explain the gradient.
        size = st.maximum(abs(search.x), unit(problem))
        near = st.maximum(tol, 100 * root_eps) * size
        is_level = (abs(g) <= abs(H) @ near + root_eps * st.sqrt(abs(value) * diagonal)).all()
        slack = 1e-4 * diagonal + root_eps * abs(H).sum(1) + float(problem.precision.tiny)
        is_saddle = st.isnan(linalg.cholesky(H + st.diag(slack), on_error="nan")).any()
        if model:  # residuals that are zero to rounding can fall no further
            is_saddle &= value > (16 * problem.eps) ** 2 * diagonal @ size**2
        return {
            "found no minimum: it ended on a slope, a kink or an edge": ~is_level,
            "found no minimum: it ended at a saddle or a maximum": is_saddle,
            "found no minimum: it ended on a plateau; try another x0": is_on_plateau(
                problem, cost, search.x, Quadratic(value, g, H), near
            ),
        }

    found = solve(problem, model or exact, judge, tol, max_steps)
    return _result(name, problem, *found, (gradient, hessian), on_error)


def _limits(problem: Problem, tol: Any, max_steps: Any) -> tuple[Any, Any]:
    steps = 1000 + 100 * problem.x.size if max_steps is None else max_steps
    return problem.eps**0.5 if tol is None else tol, steps


def _result(
    name: str,
    problem: Problem,
    found: Variable,
    failures: Failures,
    equations: tuple[Variable, Variable],
    on_error: OnError,
) -> OptimizeResult:
    x = problem.solution(found, *equations)
    values = [problem.shaped(x), problem.at(x, problem.value)]
    reasons = {f"{name} {reason}": flag for reason, flag in failures.items()}
    return OptimizeResult(*unless_failed(values, reasons, on_error))
