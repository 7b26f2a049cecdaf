"""Derivatives of whole graphs in both modes, stabilized first and with their checks kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symcomp.graph.checks import Require
from symcomp.graph.collecting import without_collector
from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import AxisSize, Input, constant, placeholder
from symcomp.graph.node import Node, Op, Output, Tangents, Type, checked, unchecked
from symcomp.graph.settings import config
from symcomp.graph.traverse import Either, Where, rebuild, toposort, with_inputs
from symcomp.ops import views
from symcomp.ops.control import Cond, Loop, LoopParts, Step, producer
from symcomp.ops.elementwise import add_all
from symcomp.ops.indexing import Gather
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.phases import run_phase, stabilize_phase
from symcomp.transforms.custom import CustomTangent
from symcomp.transforms.forward import Forward
from symcomp.transforms.transpose import transpose


class Tap(Op):
    """Its first operand, where no rule sees through it. The second only feeds it a tangent.

    The first operand's own tangent is dropped if `frozen`. Taps last for one differentiation.
    """

    frozen: bool

    def infer(self, x: Node, probe: Node) -> Type:
        return x.type

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        return tangents[1] if self.frozen else add_all(tangents)


@without_collector
def pushforward(
    outputs: Sequence[Node],
    wrt: Sequence[Node],
    tangents: Sequence[Node],
    constants: Sequence[Node] = (),
) -> list[Node | None]:
    """Jacobian-vector products; None where an output does not depend on `wrt` smoothly."""
    linear = _Linearized(outputs, wrt, constants)
    given: dict[Node, Any] = {}
    for seed, tangent in zip(linear.seeds, lift_checks(tangents).values):
        given[seed] = add_all([given.get(seed), tangent])
    return linear.finish(linear.tangents, outputs, given, tangents)


@without_collector
def pullback(
    outputs: Sequence[Node],
    wrt: Sequence[Node],
    cotangents: Sequence[Node],
    constants: Sequence[Node] = (),
) -> list[Node | None]:
    """Vector-Jacobian products; None where no output depends on a variable smoothly."""
    linear = _Linearized(outputs, wrt, constants)
    plain = lift_checks(cotangents).values
    found = transpose(linear.tangents, plain, linear.seeds, linear.forward.tangent_carries)
    return linear.finish(found, wrt, {}, cotangents)


class _Linearized:
    """The `tangents` of some outputs, linear in `seeds` that stand for the tangents of `wrt`."""

    def __init__(
        self, outputs: Sequence[Node], wrt: Sequence[Node], constants: Sequence[Node]
    ) -> None:
        hoisted = _check_sizes_before_loops([*outputs, *wrt, *constants])
        first, second = len(outputs), len(outputs) + len(wrt)
        self.witnesses, plain = hoisted[:first], lift_checks(hoisted).values
        values, points = plain[:first], plain[first:second]
        seeds = {x: placeholder(x.type) for x in points}
        frozen = {*plain[second:], *_rows_of_open_loops(values, points)}
        probes = {x: placeholder(Type("float64", ())) for x in (*points, *frozen)}

        def tap(old: Node, node: Node) -> Node:
            wanted = old in probes and is_float(old.dtype)
            return Tap(old in frozen)(node, probes[old]) if wanted else node

        new = rebuild(values, visit=tap)
        values = [new[value] for value in values]
        if config.stabilize:
            values = run_phase(stabilize_phase(), values)
        self.forward = Forward()
        self.tangents = self.forward.push(values, {probes[x]: seeds[x] for x in seeds})
        self.seeds = [seeds[x] for x in points]
        self.tapped = {probe: x for x, probe in probes.items()}

    def finish(
        self,
        derivatives: Sequence[Node | None],
        like: Sequence[Node],
        seeds: dict[Node, Node],
        given: Sequence[Node],
    ) -> list[Node | None]:
        """The derivatives in the user's terms, raising all that the outputs and `given` raise."""
        witnesses = [*self.witnesses, *given]

        def restore(old: Node, node: Node) -> Node:
            if isinstance(old.op, Tap):
                # Not its stabilized operand: the next derivative looks for this very variable.
                return self.tapped[old.inputs[1]]
            if (bundle := producer(node, CustomTangent)) is not None:
                assert isinstance(node.op, Output) and isinstance(bundle.op, CustomTangent)
                return bundle.op.expand(*bundle.inputs)[node.op.index]
            return node

        def after_witnesses(old: Node, node: Node) -> Node:
            # A custom derivative brings checks of its own, which rely on those of the outputs.
            if isinstance(node.op, Require):
                return with_inputs(node, [checked(node.inputs[0], *witnesses), *node.inputs[1:]])
            return node

        restored = rebuild(filter(None, derivatives), seeds, restore)
        found = [d and restored[d] for d in derivatives]
        ordered = rebuild(filter(None, found), visit=after_witnesses, stop=_UNGUARDED)
        return [
            d and checked(views.conform(ordered.get(d, d), x.shape), *witnesses)
            for d, x in zip(found, like)
        ]


_UNGUARDED = Where(lambda node: not node.guarded)


def _rows_of_open_loops(values: Sequence[Node], wrt: Sequence[Node]) -> list[Node]:
    """Within a step, the rows that it is handed are given, however the sequences were made."""
    scopes = frozenset().union(*(value.free for value in values))
    return [
        node
        for node in toposort(values, Where(lambda node: scopes.isdisjoint(node.free)))
        if node.op == Gather(in_range=True) and node.inputs[0] not in wrt
        if isinstance(step := node.inputs[1].op, Step) and step.scope in scopes
    ]


def _check_sizes_before_loops(roots: Sequence[Node]) -> list[Node]:
    """The roots, with each loop's invariant checks on sizes made even if it has no steps.

    The cotangents of what a loop reads flow on after it, through operations that rely on them.
    """

    # For each node met, a witness of just the size checks that it makes, shared among loops.
    witness: dict[Node, Node | None] = {}

    def size_checks(nodes: Sequence[Node]) -> list[Node | None]:
        for node in toposort(nodes, Either(witness, _UNGUARDED), _always_run):
            found = dict.fromkeys(filter(None, map(witness.get, _always_run(node))))
            found |= {node: None} if _is_size_check(node) else {}
            witness[node] = (
                checked(constant(True), *found) if len(found) > 1 else next(iter(found), None)
            )
        return list(map(witness.get, nodes))

    def hoist(old: Node, node: Node) -> Node:
        if not isinstance(node.op, Loop):
            return node
        parts = LoopParts.of(node)
        body = toposort(
            parts.body, _UNGUARDED, lambda n: _always_run(n) if parts.scope in n.free else ()
        )
        checks = size_checks([n for n in body if parts.scope not in n.free])
        return with_inputs(node, [checked(node.inputs[0], *checks), *node.inputs[1:]])

    new = rebuild(roots, visit=hoist, stop=_UNGUARDED)
    return [new.get(root, root) for root in roots]


def _always_run(node: Node) -> Sequence[Node]:
    if isinstance(node.op, Loop):
        return [node.inputs[0], *LoopParts.of(node).inits]
    return node.inputs[:1] if isinstance(node.op, Cond) else node.inputs


def _is_size_check(node: Node) -> bool:
    if not isinstance(node.op, Require):
        return False
    if node.op.error != "IndexError":
        return node.op.error == "ValueError"
    # An index from data is clamped, but a constant one is a slice, which trusts its check.
    cone = toposort(node.inputs[:1], Where(lambda n: isinstance(n.op, AxisSize)))
    return not any(isinstance(n.op, Input) for n in cone)


def guises(nodes: Sequence[Node]) -> list[tuple[Node, ...]]:
    """For each node, the forms that stand for it in a graph: derivatives move its checks."""
    hoisted = _check_sizes_before_loops(nodes)
    return list(zip(nodes, map(unchecked, nodes), hoisted, lift_checks(hoisted).values))


def depends_on(outputs: Sequence[Node], wrt: Sequence[Node]) -> list[bool]:
    """Whether each of `wrt` is part of the outputs' graph at all."""
    present = set(toposort(form for forms in guises(outputs) for form in forms))
    return [not present.isdisjoint(forms) for forms in guises(wrt)]
