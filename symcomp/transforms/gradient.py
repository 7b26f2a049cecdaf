"""Derivatives of whole graphs in both modes, stabilized first and with their checks kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from symcomp.graph.checks import Require
from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import Node, Op, Tangents, Type, checked
from symcomp.graph.settings import config
from symcomp.graph.traverse import rebuild, toposort
from symcomp.ops import views
from symcomp.ops.control import Loop, LoopParts
from symcomp.ops.elementwise import StopGradient, add_all
from symcomp.ops.schedule import schedule
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.phases import run_phase, stabilize_phase
from symcomp.transforms.forward import Forward
from symcomp.transforms.transpose import transpose


class Tap(Op):
    """Its first operand, where no rule sees through it. The second only feeds it a tangent."""

    def infer(self, x: Node, probe: Node) -> Type:
        return x.type

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        return add_all(tangents)


class _Linearized(NamedTuple):
    tangents: list[Node | None]
    seeds: list[Node]
    carries: list[Node]
    witnesses: list[Node]


def pushforward(
    outputs: Sequence[Node],
    wrt: Sequence[Node],
    tangents: Sequence[Node],
    constants: Sequence[Node] = (),
) -> list[Node | None]:
    """Jacobian-vector products; None where an output does not depend on `wrt` smoothly."""
    linear = _linearize(outputs, wrt, constants)
    given: dict[Node, Any] = {}
    for seed, tangent in zip(linear.seeds, tangents):
        given[seed] = add_all([given.get(seed), tangent])
    return _finish(linear.tangents, outputs, given, linear.witnesses)


def pullback(
    outputs: Sequence[Node],
    wrt: Sequence[Node],
    cotangents: Sequence[Node],
    constants: Sequence[Node] = (),
) -> list[Node | None]:
    """Vector-Jacobian products; None where no output depends on a variable smoothly."""
    linear = _linearize(outputs, wrt, constants)
    plain = lift_checks(cotangents).values
    found = transpose(linear.tangents, plain, linear.seeds, linear.carries)
    return _finish(found, wrt, {}, [*linear.witnesses, *cotangents])


def _linearize(
    outputs: Sequence[Node], wrt: Sequence[Node], constants: Sequence[Node]
) -> _Linearized:
    plain = lift_checks([*outputs, *wrt, *constants]).values
    count = len(outputs) + len(wrt)
    values, points, frozen = plain[: len(outputs)], plain[len(outputs) : count], set(plain[count:])
    seeds = {x: placeholder(x.type) for x in points}
    probes = {x: placeholder(Type("float64", ())) for x in points}

    def cut(old: Node, node: Node) -> Node:
        node = StopGradient()(node) if old in frozen else node
        return Tap()(node, probes[old]) if old in seeds and is_float(old.dtype) else node

    new = rebuild(values, visit=cut)
    values = [new[value] for value in values]
    if config.stabilize:
        values = run_phase(stabilize_phase(), values)
    forward = Forward()
    tangents = forward.push(values, {probes[x]: seeds[x] for x in seeds})
    witnesses = [*outputs, *_size_checks_of_loops(values)]
    return _Linearized(tangents, [seeds[x] for x in points], forward.tangent_carries, witnesses)


def _size_checks_of_loops(values: Sequence[Node]) -> list[Node]:
    """Cotangents of a loop's invariants flow on after it, so their sizes must fit at zero steps."""
    loops = (LoopParts.of(node) for node in schedule(values) if isinstance(node.op, Loop))
    return [
        check.op.replace(attached=True)(*check.inputs)
        for loop in loops
        for check in loop.checks
        if isinstance(check.op, Require) and check.op.error == "ValueError" and not check.free
    ]


def _finish(
    derivatives: Sequence[Node | None],
    like: Sequence[Node],
    seeds: dict[Node, Node],
    witnesses: Sequence[Node],
) -> list[Node | None]:
    roots = [*(d for d in derivatives if d is not None), *witnesses]
    new = rebuild(roots, seeds, lambda old, node: node.inputs[0] if old.op == Tap() else node)
    kept = [new[witness] for witness in witnesses]
    return [d and checked(views.conform(new[d], x.shape), *kept) for d, x in zip(derivatives, like)]


def depends_on(outputs: Sequence[Node], wrt: Sequence[Node]) -> list[bool]:
    """Whether each of `wrt` is part of the outputs' graph at all."""
    plain = lift_checks([*outputs, *wrt]).values
    present = set(toposort([*outputs, *plain[: len(outputs)]]))
    return [x in present for x in plain[len(outputs) :]]
