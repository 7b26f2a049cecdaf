"""Looks at an integrand between a rule's points: where its `Features` are, and near the limits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import symcomp.tensor as st
from symcomp.graph.dtypes import is_float
from symcomp.graph.node import Node
from symcomp.graph.traverse import rebuild
from symcomp.integrate.arrays import joined
from symcomp.integrate.features import Features
from symcomp.integrate.halves import Halves
from symcomp.integrate.methods import EPS
from symcomp.ops.formula import Term, fn
from symcomp.tensor.control import loop, while_loop
from symcomp.tensor.deferred import Closure, Variables
from symcomp.tensor.variable import Variable
from symcomp.tensor.vectorizing import vectorize
from symcomp.transforms.calls import inlined

Columns = Callable[[Variable], Variable]  # gives a vector along a new last axis

_GRID = np.r_[4.0 ** np.arange(-4, -1), np.arange(1, 9) / 8]  # of `u`
_FINE_GRID = np.arange(1, 257) / 256  # for peaks that recur
_DEPTHS = 10 ** -np.geomspace(50, 2.5, 20)  # beyond it: of `u` towards infinity, else of `u**2`
_DISTANCES = np.logspace(-26, 50, 20)  # the most for those, in a huge range
# From a mark, at which the integrand itself may be zero: as shares of the way to a limit.
_BESIDE = np.outer([-1, 1], 10 ** -np.array([1.5, 3, 4.5, 6, 8, 10, 13, 18, 26, 36])).ravel()
_MOST_FLANKED, _STEPS = 16, 128


class Probes(NamedTuple):
    """Values that a rule must explain, with a column for each `u`."""

    u: Variable
    values: Variable  # of the integrand by `u`
    rounding: Variable  # a bound on their errors
    reach: Variable  # the widest range of `u` that each speaks for
    kinks: Variable | None  # the `u` at which a piece is best cut
    misses_knots: Any  # whether a table has more than can be looked at


def probed(
    integrand: Closure, captured: Variables, span: Halves, most: Variable
) -> tuple[Columns, Probes]:
    """The function to integrate, and what is seen of it. It has further results as guides."""
    x, own = span.a.copy(), list(map(Variable._of, integrand.parameters))
    features = Features(integrand.results[-1], own[0]._node)
    results = inlined(integrand.results, every=True)

    def columns(*found: Node) -> Columns:
        one = joined(Closure.of(own, [*map(Variable._of, found)])(x, *captured))
        return lambda points: vectorize(one, {x: points}) + st.zeros((*points.shape, 1))

    zeros, kinks, misses_knots = _marks(features, columns, span, most) or (None, None, False)
    marks = span.middle[None] if zeros is None else joined([span.middle, zeros])
    u, flanked = span.unplaced(marks), slice(_MOST_FLANKED)
    room, mark = abs(span.placed(u, u)[1] * u)[flanked, None] / 2, marks[flanked, None]
    offsets = st.sign(_BESIDE) * st.clip(room * abs(_BESIDE), 2e-13 * abs(mark), room / 2)
    close, distances = (mark + offsets).ravel(), abs(offsets).ravel()
    # A look so near to a limit must not make the call fail.
    if is_free := not features.may_fail(results):
        deep, stretch = span.placed(depths := _depths(span).ravel(), depths)
        close, distances = joined([close, deep]), joined([distances, abs(stretch * depths)])
    above = st.where(marks > marks[:, None], marks, st.inf).min(1)
    points = joined([close, marks, st.where(st.isinf(above), span.middle, marks / 2 + above / 2)])
    at, places = columns(*integrand.results[: 1 if zeros is None else 2]), span.unplaced(points)
    values, stretch, count = at(points).T, span.placed(places, places)[1], close.size
    rounding = st.zeros_like(values)
    if is_free:
        rough = columns(*_roughened(results[: 1 if zeros is None else 2], features))
        rounding = rounding[:, :count].set(abs(rough(close * (1 + 4 * EPS)).T - values[:, :count]))
    reach = st.full_like(places, st.inf)[:count].set(distances / abs(stretch[:count]))
    cuts = None if kinks is None else span.unplaced(kinks)
    return at, Probes(places, values * stretch, rounding * abs(stretch), reach, cuts, misses_knots)


def _depths(span: Halves) -> Variable:
    """For each limit, a row of `u` that leads away from it, from as near as floats allow."""
    ends = st.stack(span)[:, None]
    half = abs(span.middle - ends)
    distances = st.fmax(st.minimum(half * _DEPTHS, _DISTANCES), 1e-13 * abs(ends))
    near = st.sqrt(distances) / st.sqrt(half)
    return st.where(st.isinf(ends), _DEPTHS, st.fmin(near, _GRID[0])) * [[1], [-1]]


def _roughened(roots: list[Node], features: Features) -> list[Node]:
    """With each sum off by much more than its rounding, which shows where the terms cancel."""
    moving, count = features.moved(roots), itertools.count(1)

    def visit(old: Node, node: Node) -> Node:
        is_sum = node.op.label in ("add", "subtract") and is_float(node.dtype)
        if not (is_sum and old in moving):
            return node
        share = float(np.finfo(node.dtype).eps) * (48 + 32 * math.sin(next(count) ** 2))
        left, right = map(fn.absolute, node.inputs)
        return (Term(node) + share * (left + right)).node

    new = rebuild(roots, visit=visit)
    return [new[root] for root in roots]


def _marks(
    features: Features, columns: Callable[[Node], Columns], span: Halves, most: Variable
) -> tuple[Variable, Variable | None, Any] | None:
    """The marked points, the same with NaN for all but the kinks, and `Probes.misses_knots`."""
    knots, recurs = features.knots(), features.recurs()
    sharp = [x._node for x in (knots, features.comparisons()) if x is not None]
    found = [
        *sharp,
        *(x._node for x in (features.differences(), features.wraps()) if x is not None),
    ]
    curves = features.curves()
    if not found and curves is None:
        return None
    u = _depths(span)[:, -1 if features.may_fail(found) else 0 :]
    inner = _FINE_GRID if recurs else _GRID
    u = joined([u[0], st.constant(np.r_[inner, -inner[-2::-1]]), u[1, ::-1]])
    grid, parts = span.placed(u, u)[0], [*map(columns, found)]
    if curves is not None:
        parts.append(_slopes(columns(curves._node), grid.min(), grid.max()))

    def at(x: Variable) -> Variable:
        return st.concatenate([part(x) for part in parts], -1)

    zeros, column = _zeros(at, grid, span.middle, most, recurs)
    width = sum(part(span.middle).size for part in parts[: len(sharp)])
    is_crowded = knots is not None and (st.sign(parts[0](grid[[0, -1]])).prod(0) < 0).sum() > most
    return zeros, st.where(column < width, zeros, st.nan) if sharp else None, is_crowded


def _slopes(at: Columns, low: Variable, high: Variable) -> Columns:
    """Columns that are zero where those of `at` turn. Not all have a derivative to take."""

    def rise(x: Variable) -> Variable:
        reach = 1e-5 * st.minimum(abs(x), high - low)
        pair = at(st.clip(x[..., None] + reach[..., None] * [-1, 1], low, high))
        before, after = pair[..., 0, :], pair[..., 1, :]
        return st.where(abs(after - before) > 64 * EPS * abs(after), after - before, 0)

    return rise


def _zeros(at: Columns, grid: Variable, spare: Variable, most: Any, recurs: bool) -> Variables:
    """The zeros of the columns within a grid, and the column of each.

    Their number is fixed: `spare` fills the places that are left, and too many are sampled.
    """
    signs = st.sign(values := at(grid))
    # A difference that only rounds to zero, as it may near a limit, does not cross.
    beyond = st.concatenate([signs[2:], signs[-1:]])
    crosses = signs[:-1] * st.where(st.equal(signs[1:], 0), beyond, signs[1:]) < 0
    numbers, total, width = st.cumsum(crosses), crosses.sum(), signs.shape[1]
    count = st.minimum(most * width if recurs else st.minimum(3 * width, 2 * width + 2), most)

    def zero(_: None, k: Variable) -> tuple[None, Variables]:
        rank = k * st.maximum(total, count) // count
        gap, column = divmod(st.searchsorted(numbers, rank, "right") % numbers.size, width)
        ends = (st.where(rank < total, grid[gap + side], spare) for side in (0, 1))
        heights = (values[gap + side, column] for side in (0, 1))
        return None, [_zero(lambda x: at(x)[column], *ends, *heights), column]

    return loop(zero, None, st.arange(count))[1]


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
