"""`solve_ivp`: its arguments and its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import symcomp.tensor as st
from symcomp.integrate.arrays import real
from symcomp.integrate.methods import METHODS
from symcomp.integrate.sensitivities import Flow
from symcomp.integrate.stepping import Course
from symcomp.tensor.checking import check
from symcomp.tensor.deferred import apply, traced
from symcomp.tensor.failures import OnError
from symcomp.tensor.substitution import conforming
from symcomp.tensor.variable import Variable


class OdeResult(NamedTuple):
    """The times `t`, and the states `y` with a column for each."""

    t: Variable
    y: Variable


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: str = "RK45",
    t_eval: Any = None,
    *,
    args: Sequence[Any] | None = None,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = math.inf,
    max_steps: Any = 100_000,
    on_error: OnError = "raise",
) -> OdeResult:
    """Solves ``dy/dt = fun(t, y, *args)`` from the vector `y0`, in float64.

    The solution has derivatives by `y0`, the times, `args` and whatever `fun` closes over. They
    meet the tolerance as its values do.

    Parameters
    ----------
    t_span : pair of scalars
        The start and the end, which may be the earlier one.
    method : {"RK45", "Radau"}
        Dormand and Prince's explicit pair, or for stiff problems the implicit Radau IIA.
    t_eval : vector, optional
        The times to give, in order within `t_span`. By default, only the end.
    rtol, atol
        Each step keeps its error near ``atol + rtol * abs(y)``. `atol` may be a vector.
    max_step, max_steps
        The longest step, and the most steps to attempt.
    on_error : {"raise", "nan"}
        Whether a solve that fails raises `RuntimeError`, or gives NaN for all of `y`.

    Examples
    --------
    >>> from symcomp.integrate import solve_ivp
    >>> rate = st.scalar("rate")
    >>> y = solve_ivp(lambda t, y: -rate * y, (0, 2), [1.0], rtol=1e-8).y[0, -1]
    >>> y.eval({rate: 0.5}).round(4), sc.grad(y, rate).eval({rate: 0.5}).round(4)
    (np.float64(0.3679), np.float64(-0.7358))
    """
    if method not in METHODS:
        raise ValueError(f"method must be 'RK45', or 'Radau' for stiff problems, not {method!r}")
    if isinstance(t_span, Variable):
        t_span = st.specify_shape(t_span, (2,))
    if len(span := [real(x, "each of t_span", 0) for x in t_span]) != 2:
        raise ValueError("t_span must be the start and the end; give other times as t_eval")
    start, end = span
    first = real(y0, "y0", 1)
    times = end[None] if t_eval is None else _in_order(real(t_eval, "t_eval", 1), start, end)

    def slope(t: Variable, y: Variable) -> Variable:
        return st.atleast_1d(real(fun(t, y, *(() if args is None else args)), "the slope"))

    def fitting(t: Variable, y: Variable) -> list[Variable]:
        return [Variable(conforming(slope(t, y), y._node, "the result of fun"))]

    if first.type.shape == (None,):  # a known length gives much faster code
        first = st.specify_shape(first, slope(start, first).type.shape[-1:])
    closure, captured = traced(fitting, start.copy("t"), first.copy("y"))
    rtol, atol = real(rtol, "rtol", 0), real(atol, "atol")
    if atol.ndim:
        atol = Variable(conforming(atol, first._node, "atol"))
    max_step, max_steps = real(max_step, "max_step", 0), real(max_steps, "max_steps", 0)
    first = check(first, (rtol >= 0) & (atol >= 0), "rtol and atol must not be negative")
    first = check(first, max_step > 0, "max_step must be positive")
    course = Course(start, times, end, rtol, atol, max_step, max_steps)
    [path] = apply(Flow(closure, method, on_error), [*course, first, *captured])
    return OdeResult(times, path.T)


def _in_order(times: Variable, start: Variable, end: Variable) -> Variable:
    gaps = st.diff(st.concatenate([start[None], times, end[None]]))
    is_back = st.where(end < start, gaps > 0, gaps < 0)
    return check(times, ~is_back, "t_eval must lie within t_span, in order from its start")
