"""Looks at an integrand between a rule's points: where its `Features` are, and near the limits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import symcomp.tensor as st
from symcomp.integrate.arrays import joined
from symcomp.integrate.features import Features
from symcomp.integrate.halves import Halves
from symcomp.integrate.methods import EPS
from symcomp.tensor.control import loop, while_loop
from symcomp.tensor.deferred import Closure, Variables
from symcomp.tensor.variable import Variable
from symcomp.tensor.vectorizing import vectorize
from symcomp.transforms.calls import inlined

Columns = Callable[[Variable], Variable]  # gives a vector along a new last axis
# For pieces' centers: values of `u`, of the integrand by `u`, and how much of `u` each speaks for.
Probes = Callable[[Variable], tuple[Variable, Variable, Any]]

_GRID = np.r_[4.0 ** np.arange(-4, -1), np.arange(1, 9) / 8]  # of `u`
_DEPTHS = 10 ** -np.geomspace(50, 2.5, 20)  # beyond it: of `u` towards infinity, else of `u**2`
_STEPS = 128


def places(
    integrand: Closure, captured: Variables, span: Halves, most: Variable
) -> tuple[Variable | None, Variable | None]:
    """The points to look at that the graph marks, and a row of points that leave each limit."""
    x, own = span.a.copy(), list(map(Variable._of, integrand.parameters))
    features = Features(integrand.results[-1], own[0]._node)
    kinds: list[tuple[Variable | None, Callable[[Columns], Columns]]] = [
        (features.differences(), lambda at: at),
        (features.knots(), lambda at: at),
        (features.comparisons(), _on_both_sides),
        (features.curves(), lambda at: _slopes(at, grid.min(), grid.max())),
    ]
    present = [(found, use) for found, use in kinds if found is not None]
    ends = st.stack(span)[:, None]
    near = st.sqrt(st.fmax(_DEPTHS, 1e-13 * abs(ends / (span.middle - ends))))
    u = st.where(st.isinf(ends), _DEPTHS, st.minimum(near, _GRID[0])) * [[1], [-1]]
    # A look so far out must not make the call fail.
    is_risky = features.may_fail(inlined(integrand.results, every=True))
    depths = None if is_risky else span.placed(u, u)[0]
    if not present:
        return None, depths
    if features.may_fail([found._node for found, _ in present]):
        u = u[:, -1:]
    u = joined([u[0], st.constant(np.r_[_GRID, -_GRID[-2::-1]]), u[1, ::-1]])
    grid = span.placed(u, u)[0]

    def columns(found: Variable) -> Columns:
        [one] = Closure.of(own, [found])(x, *captured)
        return lambda points: vectorize(one, {x: points})

    def at(points: Variable) -> Variable:
        return st.concatenate([use(columns(found))(points) for found, use in present], -1)

    return _landmarks(at, grid, span.middle, most), depths


def probes(
    integrand: Columns, span: Halves, marks: Variable | None, depths: Variable | None
) -> list[Probes]:
    """What a rule must explain, at the points that `places` gives."""

    def seen(points: Variable) -> tuple[Variable, Variable]:
        u = span.unplaced(points)
        return u, integrand(points) * span.placed(u, u)[1][..., None]

    def near_limit(center: Variable) -> tuple[Variable, Variable, Variable]:
        u, values = seen(st.as_tensor(depths))
        # What does not fall off again towards the limit is rounding, or is seen anyway.
        mass = abs(values * u[..., None])
        values = st.where(mass <= 2 * st.fmax(mass[:, :1], 0), np.nan, values)
        u, values = st.where(center > 0, *u), st.where(center[..., None] > 0, *values)
        return u, values, abs(u)

    found: list[Probes] = [] if marks is None else [lambda _: (*seen(marks), np.inf)]
    return found if depths is None else [*found, near_limit]


def _on_both_sides(at: Columns) -> Columns:
    """Columns whose zeros lie just before and just after those of `at`."""

    def shifted(x: Variable) -> Variable:
        return at(x[..., None] * [1 - 8 * EPS, 1 + 8 * EPS]).reshape(*x.shape, -1)

    return shifted


def _slopes(at: Columns, low: Variable, high: Variable) -> Columns:
    """Columns that are zero where those of `at` turn. Not all have a derivative to take."""

    def rise(x: Variable) -> Variable:
        reach = 1e-5 * st.minimum(abs(x), high - low)
        pair = at(st.clip(x[..., None] + reach[..., None] * [-1, 1], low, high))
        before, after = pair[..., 0, :], pair[..., 1, :]
        return st.where(abs(after - before) > 64 * EPS * abs(after), after - before, 0)

    return rise


def _landmarks(at: Columns, grid: Variable, spare: Variable, most: Any) -> Variable:
    """The zeros of the columns within a grid, and the points halfway between.

    Their number is fixed: `spare` fills the places that are left, and too many are sampled.
    """
    signs = st.sign(values := at(grid))
    # A difference that only rounds to zero, as it may near a limit, does not cross.
    beyond = st.concatenate([signs[2:], signs[-1:]])
    crosses = signs[:-1] * st.where(st.equal(signs[1:], 0), beyond, signs[1:]) < 0
    numbers, total, width = st.cumsum(crosses), crosses.sum(), signs.shape[1]
    count = st.minimum(2 * width + 4, most)

    def zero(_: None, k: Variable) -> tuple[None, Variable]:
        rank = k * st.maximum(total, count) // count
        gap, column = divmod(st.searchsorted(numbers, rank, "right") % numbers.size, width)
        ends = (st.where(rank < total, grid[gap + side], spare) for side in (0, 1))
        heights = (values[gap + side, column] for side in (0, 1))
        return None, _zero(lambda x: at(x)[column], *ends, *heights)

    zeros = loop(zero, None, st.arange(count))[1]
    above = st.where(zeros > zeros[:, None], zeros, st.inf).min(1, initial=st.inf)
    return st.concatenate([zeros, st.where(st.isinf(above), spare, zeros / 2 + above / 2)])


def _zero(function: Callable[[Variable], Variable], *bracket: Variable) -> Variable:
    """Takes turns at secants and halvings, from two ends and the values there."""

    def is_open(state: tuple[Variable, ...]) -> Variable:
        a, b, _, fb, _ = state
        return (abs(b - a) > 2 * EPS * abs(b)) & (abs(fb) > 0)

    def narrow(state: tuple[Variable, ...]) -> tuple[Variable, ...]:
        a, b, fa, fb, halves = state  # the newest point is `b`
        near, share = st.where(abs(fa) < abs(fb), [a, fa / (fa - fb)], [b, fb / (fb - fa)])
        step = st.sign(a + b - 2 * near) * st.maximum(share * abs(b - a), EPS * abs(near))
        middle = st.where(a * b > 0, st.sign(a) * st.sqrt(a * b), a / 2 + b / 2)
        fx = function(x := st.where(halves | st.isnan(step), middle, near + step))
        is_same = (fx < 0) == (fb < 0)
        return st.where(is_same, a, b), x, st.where(is_same, fa, fb), fx, ~halves

    return while_loop(is_open, narrow, (*bracket, st.constant(False)), _STEPS)[1]
