"""Keeps the work that is done once for a loop behind the checks that it relies on."""

from __future__ import annotations

from symcomp.graph.node import Node, outputs_of
from symcomp.graph.sizes import size_node
from symcomp.ops.control import Branch, LoopParts, cond
from symcomp.ops.elementwise import zeros_like
from symcomp.ops.formula import fn
from symcomp.rewrite.engine import node_rule
from symcomp.rewrite.lifting import can_raise


@node_rule("exact", "loop")
def guard_invariants(node: Node) -> Node | None:
    """Invariant checks run once, ahead of the invariant work, and only if there is a step.

    Other rules cannot see a loop through the branch that this puts around it, so it runs last.
    """
    parts = LoopParts.of(node)
    early = [c for c in parts.checks if parts.scope not in c.free and can_raise(c)]
    if not early:
        return None
    parts.checks = [check for check in parts.checks if parts.scope in check.free]
    loop = parts.build()
    running = Branch(outputs_of(loop.node), [*early, *filter(can_raise, [loop.node])])
    idle = Branch([*parts.inits, *map(zeros_like, [*loop.traces, loop.count])], [])
    return cond(fn.less(0, size_node(parts.length)).node, running, idle)
