"""Opens gradients to algebra, by turning their guarded products into plain ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symcomp.graph.node import Node
from symcomp.graph.traverse import rebuild
from symcomp.ops.elementwise import Elementwise, Pointwise
from symcomp.ops.views import Broadcast, Shrink, Stretch
from symcomp.rewrite.engine import Firing, Rule, rewrite


def rewrite_with_plain_products(
    roots: Sequence[Node], rules: Iterable[Rule], phase: str, record: list[Firing] | None = None
) -> list[Node]:
    """A product keeps its guard where a selection may have put zeros in the tangent."""
    selected: set[Node] = set()

    def visit(old: Node, node: Node) -> Node:
        keeps = isinstance(old.op, Pointwise | Broadcast | Stretch | Shrink) or not old.inputs
        sources = old.inputs if isinstance(old.op, Pointwise) else old.inputs[:1]
        if old.op.label == "where" or not keeps or not selected.isdisjoint(sources):
            selected.add(old)
        if old.op.label == node.op.label == "scale" and old.inputs[0] not in selected:
            return Elementwise("multiply")(*node.inputs)
        return node

    new = rebuild(roots, visit=visit)
    return rewrite([new[root] for root in roots], rules, phase, record)
