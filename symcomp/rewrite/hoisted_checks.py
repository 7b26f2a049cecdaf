"""Moves a loop's invariant checks on sizes before it, where a derivative can rely on them."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph.checks import is_size_check
from symcomp.graph.leaves import constant
from symcomp.graph.node import Node, Output, checked
from symcomp.graph.traverse import UNGUARDED, Either, Where, rebuild, toposort, with_inputs
from symcomp.ops.call import Body, Call, remade
from symcomp.ops.control import Cond, Loop, LoopParts

_WITHOUT_CHECKS = Where(lambda node: not (node.guarded or isinstance(node.op, Output | Call)))


def check_sizes_before_loops(roots: Sequence[Node]) -> list[Node]:
    """The roots, with each loop's invariant checks on sizes made even if it has no steps.

    The cotangents of what a loop reads flow on after it, through operations that rely on them.
    """

    # For each node met, a witness of just the size checks that it makes, shared among loops.
    witness: dict[Node, Node | None] = {}

    def size_checks(nodes: Sequence[Node]) -> list[Node | None]:
        for node in toposort(nodes, Either(witness, UNGUARDED), always_run):
            found = dict.fromkeys(filter(None, map(witness.get, always_run(node))))
            found |= {node: None} if is_size_check(node) else {}
            witness[node] = (
                checked(constant(True), *found) if len(found) > 1 else next(iter(found), None)
            )
        return list(map(witness.get, nodes))

    def hoist(old: Node, node: Node) -> Node:
        if isinstance(node.op, Call):
            return remade(node, node.op.body.once(checking_early), node.inputs)
        if not isinstance(node.op, Loop):
            return node
        parts = LoopParts.of(node)
        body = toposort(
            parts.body, UNGUARDED, lambda n: always_run(n) if parts.scope in n.free else ()
        )
        checks = size_checks([n for n in body if parts.scope not in n.free])
        return with_inputs(node, [checked(node.inputs[0], *checks), *node.inputs[1:]])

    new = rebuild(roots, visit=hoist, stop=_WITHOUT_CHECKS)
    return [new.get(root, root) for root in roots]


def checking_early(body: Body) -> Body:
    results = check_sizes_before_loops(body.results)
    return body if results == body.results else Body(body.inputs, results)


def always_run(node: Node) -> Sequence[Node]:
    """The operands that are computed whichever way the node's own control flow goes."""
    if isinstance(node.op, Loop):
        return [node.inputs[0], *LoopParts.of(node).inits]
    return node.inputs[:1] if isinstance(node.op, Cond) else node.inputs
