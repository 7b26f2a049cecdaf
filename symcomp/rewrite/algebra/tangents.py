"""Opens gradients to algebra, by turning the products of the chain rule into plain ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symcomp.graph.node import Node
from symcomp.graph.traverse import rebuild
from symcomp.ops.chain import Chain
from symcomp.rewrite.engine import Firing, Rule, rewrite


def rewrite_with_plain_products(
    roots: Sequence[Node], rules: Iterable[Rule], phase: str, record: list[Firing] | None = None
) -> list[Node]:
    """A product with a mask becomes a selection, which algebra keeps."""

    def visit(old: Node, node: Node) -> Node:
        return node.op.expand(*node.inputs) if isinstance(node.op, Chain) else node

    new = rebuild(roots, visit=visit)
    return rewrite([new[root] for root in roots], rules, phase, record)
