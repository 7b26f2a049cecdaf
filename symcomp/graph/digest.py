"""A digest of a graph's structure that is the same in every process."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from symcomp.graph.node import Identity, Node
from symcomp.graph.traverse import toposort, with_held


def digest(roots: Sequence[Node], arguments: Sequence[Node], extra: object = None) -> str:
    """Covers operations and their wiring. Of the arguments it covers only types and positions."""
    position = {node: k for k, node in enumerate(arguments)}
    lines = [repr(extra), repr([_signature(node) for node in arguments])]
    identities: dict[Identity, int] = {}
    for node in toposort(roots, position, with_held):
        lines.append(_line(node, position, identities))
        position[node] = len(position)
    lines.append(repr([position[root] for root in roots]))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:32]


def _signature(node: Node) -> tuple:
    return node.dtype, [size if isinstance(size, int) else None for size in node.shape]


def _line(node: Node, position: Mapping[Node, int], identities: dict[Identity, int]) -> str:
    op = node.op
    parameters = [
        identities.setdefault(value, len(identities)) if isinstance(value, Identity) else value
        for name, value in zip(op.fields, op.parameters)
        if name not in op.cosmetic
    ]
    operands = [position[operand] for operand in with_held(node)]
    return f"{type(op).__name__}{op.content_key}{parameters}{operands}"
