"""Finds the jumps that a derivative would miss: those that a solve crosses, and that it moves.

A *switch* turns a moving float into a choice, as a comparison, `floor` or `argmax` does. Where two
points of a solve differ in their choices, bisection finds the border between them. That is harmless
if the function is continuous there, or if a nudge along the derivative leaves the border in place.

A root or a minimum can leap to another branch with no switch. So its value is a choice too, which
has changed if a part of the line holds most of its change along the whole.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import symcomp.tensor as st
from symcomp.gradient import stop_gradient
from symcomp.graph.dtypes import COMPLEX, is_differentiable
from symcomp.graph.leaves import AxisSize, value_of
from symcomp.graph.node import BUNDLE, Checked, Node, outputs_of, unchecked
from symcomp.graph.traverse import Either, Where, operands, toposort
from symcomp.integrate.arrays import uneven
from symcomp.ops.call import Body
from symcomp.ops.control import Branch, Carry, Cond, Loop, LoopParts, branches, cond
from symcomp.tensor.control import ifelse, loop, while_loop
from symcomp.tensor.deferred import Closure, Deferred, Variables
from symcomp.tensor.variable import Variable
from symcomp.transforms.bodies import substitute_apart
from symcomp.transforms.calls import inlined
from symcomp.transforms.implicit import Implicit

JUMPED = (
    "it moves a jump of fun (or a kink, in a second derivative); split the interval at the switch "
    "and give each part a fun without it, or make the switch smooth"
)
_NUDGE, _MOST_BORDERS = 1e-6, 100_000
_LEAP, _LEAST_LEAP = 0.75, 1e-5  # shares of a solution's whole change, and of its size
# Points beside a border, in widths of its last bracket. The last two get the nudge.
_BESIDE = np.array([-(2.0**20), -4, 4, 2.0**20, 0, 1])
_STEPS = "sign", "floor", "ceil", "trunc", "rint", "floor_divide", "det_sign"
_STILL, _TESTS = {*_STEPS, "stop_gradient"}, ("less", "less_equal", "equal", "not_equal")
# For each function of floats that jumps, what tells its pieces apart.
_PIECES: dict[str, Callable[..., Variable]] = {
    **dict.fromkeys(_STEPS, lambda z, *_: z),
    "remainder": lambda z, x, y: x // y,
    "fmod": lambda z, x, y: st.rint((x - z) / y),
    "copysign": lambda z, x, y: st.signbit(y),
    "arctan2": lambda z, y, x: st.signbit(y) & (x < 0),
}
# How the names begin of functions with a branch cut, and of those that can be flat in part.
_CUT, _FLAT = ("log", "sqrt", "power", "arc"), ("max", "min", "cum", "abs", "where")
# Derivatives are full of these tests, which change only at single points unless they follow those.
_ONLY_AFTER = {"equal": _FLAT, "not_equal": _FLAT, "isfinite": _CUT}


class Watch(NamedTuple):
    """A function's `values` and `choices`, and the `directions` of its `moving` parameters."""

    values: Variables
    choices: Variable
    moving: Variables
    directions: Variables

    @staticmethod
    def over(function: Closure, directions: dict[Node, Variable]) -> Watch | None:
        """None if these parameters reach no switch and no solution."""
        results = inlined(function.results, every=True)
        if not (found := _choices(results, set(directions))):
            return None
        values, moving = (list(map(Variable._of, x)) for x in (results, directions))
        return Watch(values, _joined(found), moving, [*directions.values()])

    def sees_jump(
        self, own: Variables, given: Callable[[Variables], Variables], least: Any, a: Any, b: Any
    ) -> Variable:
        """Whether a jump of more than `least` moves, on the line between the points `a` and `b`.

        A point is a list of arrays, for which `given` has the values of the `own` parameters.
        """
        a, b = ([stop_gradient(x) for x in point] for point in (a, b))

        def at(point: Variables, *wanted: Variable, is_nudged: Any = None) -> Variables:
            known = dict(zip((x._node for x in own), given(point)))
            if is_nudged is not None:
                for x, d in zip(self.moving, Closure.of(own, self.directions)(*known.values())):
                    known[x._node] += st.where(is_nudged, _NUDGE * d, 0).astype(x.dtype)
            return [stop_gradient(y) for y in Closure.of(own, [*wanted])(*known.values())]

        def differ(x: Variable, y: Variable, leap: Any) -> Variable:
            return st.not_equal(x[0], y[0]) | (abs(x[1] - y[1]) > leap)

        def is_moving_jump(left: Variables, right: Variables, seen: Variable, leap: Any) -> Any:
            def beside(_: None, k: Variable) -> tuple[None, Variables]:
                ends = zip(left, right, map(st.minimum, a, b), map(st.maximum, a, b))
                point = [st.clip(x + k * (y - x), *box) for x, y, *box in ends]
                return None, at(point, self.choices, *self.values, is_nudged=abs(k) <= 1)

            (choices, *values), found = loop(beside, None, _BESIDE)[1], []
            for f in values:
                smooth = abs(f[1] - f[0]) + abs(f[3] - f[2]) + 1e-12 * abs(f[1])
                found.append((abs(f[2] - f[1]) > smooth + least).any())
            return st.stack(found).any() & differ(choices[-2:].T, seen, leap).any()

        def cross(carry: Any) -> Any:
            start, before, leap, _ = carry

            def is_border(bracket: Any) -> Variable:
                return differ(bracket[2], bracket[3], leap)

            def halve(bracket: Any) -> Any:
                left, right, early, late = bracket
                middle = [x + (y - x) / 2 for x, y in zip(left, right)]
                [now] = at(middle, self.choices)
                sides = (left, middle, early, now), (middle, right, now, late)
                return ifelse(differ(early, now, leap), *sides)

            bracket = while_loop(is_border, halve, (start, b, before, last), 52)
            left, right, *seen = bracket
            is_found = is_moving_jump(left, right, st.stack(seen, 1), leap)
            return right, seen[1], st.constant(np.inf), ifelse(is_border(bracket), is_found, False)

        # Loops over points compile the function once, which matters if it holds a solver.
        ends = [st.stack(pair) for pair in zip(a, b)]
        first, last = loop(lambda _, point: (None, at(point, self.choices)[0]), None, ends)[1]
        leap = _LEAP * abs(last[1] - first[1]) + _LEAST_LEAP * abs(first[1]) + 1e-9
        begun = a, first, leap, st.as_tensor(False)
        _, reached, _, found = while_loop(
            lambda c: differ(c[1], last, c[2]) & ~c[3], cross, begun, _MOST_BORDERS
        )
        return found | st.not_equal(reached[0], last[0])


def _choices(roots: Sequence[Node], moving: set[Node]) -> list[Node]:
    """A note for each switch and solution that is read. Those in a loop or a branch share one."""
    found: dict[Node, dict[Node, None]] = {}

    def of(nodes: Sequence[Node]) -> dict[Node, None]:
        return dict.fromkeys(x for node in nodes for x in found.get(node, ()))

    for node in toposort(roots, edges=_read):
        op, own = node.op, of(_read(node))
        if isinstance(op, Loop):
            parts = LoopParts.of(node)
            if inside := [x for x in own if parts.scope in x.free]:
                parts.traced = [*parts.traced, _joined(inside)._node]
                own = {x: None for x in own if x not in inside}
                own[_merged(Variable._of(parts.build().filled()[-1]))._node] = None
        elif isinstance(op, Cond):
            test, *sides = branches(node)
            if any(of(side.values) for side in sides):
                notes = (Branch([_joined([*of(x.values)])._node], x.checks) for x in sides)
                own = of([test]) | dict.fromkeys(outputs_of(cond(test, *notes)))
        if isinstance(op, Implicit) and not moving.isdisjoint(toposort([node])):
            own |= dict.fromkeys(_of_solution(node, op.body, moving))
            moving.add(node)
        elif isinstance(op, Carry) or not moving.isdisjoint(_read(node)):
            if (chosen := piece(node)) is not None:
                own[_noted(chosen)._node] = None
            if node.dtype == BUNDLE or (is_differentiable(node.dtype) and op.label not in _STILL):
                moving.add(node)
        found[node] = own
    return [*of(roots)]


def _of_solution(node: Node, body: Body, moving: set[Node]) -> list[Node]:
    """Notes of a solution itself, and of the switches in its equations there."""
    given = dict(zip(body.inputs, [node, *node.inputs[1:]]))
    moved = {x for x, y in given.items() if y is node or y in moving}
    inner = _choices(inlined(body.results[:1], every=True), moved)
    return [_noted(st.constant(0), Variable._of(node))._node, *substitute_apart(inner, given)]


def solver_results(node: Node) -> int:
    """How many leading operands are a solver's own work; 0 for any other node."""
    op = node.op
    if not (isinstance(op, Implicit) or isinstance(getattr(op, "derivative", None), Deferred)):
        return 0
    return len(node.results) if node.dtype == BUNDLE else 1


def _read(node: Node) -> Sequence[Node]:
    """The operands through which a jump can reach a node."""
    op, given = node.op, operands(node)
    if isinstance(op, Checked):
        return given[:1]
    if count := solver_results(node):
        # A solver's own choices do not count, but its function keeps its tests of what it captures.
        outer = dict.fromkeys(given[count:])
        tests = (x for x in toposort(given[:count], outer) if x.op.label in _TESTS)
        known = Either(outer, Where(lambda x: value_of(x) is not None))
        return [*outer, *(test for test in tests if all(x in known for x in test.inputs))]
    if op.label == "where":
        test, *sides = map(unchecked, given)
        if test.op.label == "bitwise_or" and test.inputs[1].op.label in ("isnan", "placeholder"):
            test = unchecked(test.inputs[0])  # `clip` also asks whether its bound is NaN
        if test.op.label in _TESTS and {*map(unchecked, test.inputs)} == {*sides}:
            return given[1:]  # it chooses between the two that it compares, so it is continuous
    return given


def piece(node: Node) -> Variable | None:
    """What a switch has chosen; None for any other node."""
    if node.dtype == BUNDLE or isinstance(node.op, Carry | AxisSize):
        return None
    names = _ONLY_AFTER.get(node.op.label)
    if names and not any(x.op.label.startswith((*names, "carry")) for x in toposort([node])):
        return None
    if not is_differentiable(node.dtype):
        return Variable._of(node)
    if node.dtype in COMPLEX and node.op.label.startswith(_CUT):
        z = Variable._of(node.inputs[0])
        return st.signbit(st.stack([z.real, z.imag]))
    tell = _PIECES.get(node.op.label)
    return tell and tell(*map(Variable._of, (node, *node.inputs)))


def _noted(choices: Variable, solution: Variable | None = None) -> Variable:
    """Two floats: a hash of some integers, and a sum of the elements of a solution."""

    def mixed(k: Variable) -> Variable:
        k = (k + 1) * np.uint64(0x9E3779B97F4A7C15)
        return k ^ (k >> 32)

    places = mixed(st.arange(choices.size).astype("uint64"))
    hashed = mixed(mixed(choices.ravel().astype("int64").astype("uint64") + places)).sum()
    level = 0.0 if solution is None else (solution.ravel() * uneven(solution.size)).sum()
    return st.stack([(hashed >> 11).astype("float64"), level])


def _merged(notes: Variable) -> Variable:
    return _noted(notes[:, 0], notes[:, 1])


def _joined(notes: Sequence[Node]) -> Variable:
    return _merged(st.stack([st.zeros(2), *map(Variable._of, notes)]))
