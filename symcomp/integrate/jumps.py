"""Finds the jumps that a derivative would miss: those that a solve crosses, and that it moves.

A *switch* turns a moving float into a choice, as a comparison, `floor` or `argmax` does. Where two
points of a solve differ in their choices, bisection finds the border between them. That is harmless
if the function is continuous there, or if a nudge along the derivative leaves the border in place.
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
from symcomp.ops.control import Branch, Carry, Cond, Loop, LoopParts, branches, cond
from symcomp.tensor.control import ifelse, loop, while_loop
from symcomp.tensor.deferred import Closure, Deferred, Variables
from symcomp.tensor.variable import Variable
from symcomp.transforms.calls import inlined
from symcomp.transforms.implicit import Implicit

JUMPED = (
    "it moves a jump of fun (or a kink, in a second derivative); split the interval at the switch "
    "and give each part a fun without it, or make the switch smooth"
)
_NUDGE, _MOST_BORDERS = 1e-6, 100_000
_BESIDE = np.array([-(2.0**20), -4, 4, 2.0**20])  # a border, in widths of its last bracket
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
    """A function's `values`, a hash of its `choices`, and that hash after a nudge."""

    values: Variables
    choices: Variable
    nudged: Variable

    @staticmethod
    def over(function: Closure, directions: dict[Node, Variable]) -> Watch | None:
        """For parameters that move in these directions. None if they reach no switch."""
        if not (found := _choices(inlined(function.results, every=True), set(directions))):
            return None
        own, choices = list(map(Variable._of, function.parameters)), _joined(found)
        moved = (x + _NUDGE * directions[x._node] if x._node in directions else x for x in own)
        [nudged] = Closure.of(own, [choices])(*(x.astype(a.dtype) for x, a in zip(moved, own)))
        return Watch(list(map(Variable._of, function.results)), choices, nudged)

    def sees_jump(
        self, own: Variables, given: Callable[[Variables], Variables], least: Any, a: Any, b: Any
    ) -> Variable:
        """Whether a jump of more than `least` moves, on the line between the points `a` and `b`.

        A point is a list of arrays, for which `given` has the values of the `own` parameters.
        """
        a, b = ([stop_gradient(x) for x in point] for point in (a, b))

        def at(point: Variables, *wanted: Variable) -> Variables:
            return [stop_gradient(y) for y in Closure.of(own, [*wanted])(*given(point))]

        def is_jump(left: Variables, right: Variables) -> Variable:
            def beside(_: None, k: Variable) -> tuple[None, Variables]:
                ends = zip(left, right, map(st.minimum, a, b), map(st.maximum, a, b))
                point = [st.clip(x + k * (y - x), *box) for x, y, *box in ends]
                return None, at(point, *self.values)

            found = []
            for f in loop(beside, None, _BESIDE)[1]:
                smooth = abs(f[1] - f[0]) + abs(f[3] - f[2]) + 1e-12 * abs(f[1])
                found.append((abs(f[2] - f[1]) > smooth + least).any())
            return st.stack(found).any()

        def cross(carry: Any) -> Any:
            start, before, _ = carry

            def halve(bracket: Any, _: None) -> Any:
                middle = [x + (y - x) / 2 for x, y in zip(*bracket[:2])]
                [now] = at(middle, self.choices)
                sides = (middle, *bracket[1:]), (bracket[0], middle, now)
                return ifelse(st.equal(now, before), *sides), None

            left, right, after = loop(halve, (start, b, last), length=52)[0]
            sides = [st.stack(pair) for pair in zip(left, right)]
            nudged = loop(lambda _, point: (None, at(point, self.nudged)[0]), None, sides)[1]
            moves = st.not_equal(nudged, st.stack([before, after])).any()
            return right, after, ifelse(is_jump(left, right), moves, False)

        [first], [last] = at(a, self.choices), at(b, self.choices)
        begun = a, first, st.as_tensor(False)
        _, reached, found = while_loop(
            lambda c: st.not_equal(c[1], last) & ~c[2], cross, begun, _MOST_BORDERS
        )
        return found | st.not_equal(reached, last)


def _choices(roots: Sequence[Node], moving: set[Node]) -> list[Node]:
    """A hash for each switch that the roots read. Those in a loop or a branch share one."""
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
                own[_hashed(Variable._of(parts.build().filled()[-1]))._node] = None
        elif isinstance(op, Cond):
            test, *sides = branches(node)
            if any(of(side.values) for side in sides):
                hashes = (Branch([_joined([*of(x.values)])._node], x.checks) for x in sides)
                own = of([test]) | dict.fromkeys(outputs_of(cond(test, *hashes)))
        if isinstance(op, Carry) or not moving.isdisjoint(_read(node)):
            if (piece := _piece(node)) is not None:
                own[_hashed(piece)._node] = None
            if node.dtype == BUNDLE or (is_differentiable(node.dtype) and op.label not in _STILL):
                moving.add(node)
        found[node] = own
    return [*of(roots)]


def _read(node: Node) -> Sequence[Node]:
    """The operands through which a jump can reach a node."""
    op, given = node.op, operands(node)
    if isinstance(op, Checked):
        return given[:1]
    if isinstance(op, Implicit) or isinstance(getattr(op, "derivative", None), Deferred):
        # A solver's own choices do not count, but its function keeps its tests of what it captures.
        count = len(node.results) if node.dtype == BUNDLE else 1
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


def _piece(node: Node) -> Variable | None:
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
    piece = _PIECES.get(node.op.label)
    return piece and piece(*map(Variable._of, (node, *node.inputs)))


def _hashed(x: Variable) -> Variable:
    def mixed(k: Variable) -> Variable:
        k = (k + 1) * np.uint64(0x9E3779B97F4A7C15)
        return k ^ (k >> 32)

    places = mixed(st.arange(x.size).astype("uint64"))
    return mixed(mixed(x.ravel().astype("int64").astype("uint64") + places)).sum()


def _joined(hashes: Sequence[Node]) -> Variable:
    return _hashed(st.stack([st.zeros((), "uint64"), *map(Variable._of, hashes)]))
