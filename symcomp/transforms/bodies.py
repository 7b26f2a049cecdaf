"""What the transforms need to know about the inside of a loop."""

from __future__ import annotations

import weakref
from collections.abc import Container, Iterable, Mapping, Sequence

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.node import Identity, Node, checked, outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import (
    Either,
    Where,
    all_operands,
    dependents,
    operands,
    rebuild,
    substitute,
    toposort,
)
from symcomp.ops import views
from symcomp.ops.call import Call
from symcomp.ops.control import Branch, Carry, Loop, LoopParts, Step, cond
from symcomp.ops.formula import fn
from symcomp.ops.schedule import sequence_of as sequence_of

# Without it, the cost of looking into nested loops doubles with each level.
_outer_operands: weakref.WeakKeyDictionary[Node, Sequence[Node]] = weakref.WeakKeyDictionary()


def outside(scope: Identity) -> Where:
    return Where(lambda node: scope not in node.free)


def body_nodes(parts: LoopParts) -> list[Node]:
    """All that depends on the step or the carries, inner loops and branches included."""
    return toposort([*parts.carries, *parts.body], outside(parts.scope), outer_operands)


def invariants(parts: LoopParts) -> list[Node]:
    """The values from outside that the body reads."""
    read = [*parts.body, *(x for node in body_nodes(parts) for x in outer_operands(node))]
    return [node for node in dict.fromkeys(read) if parts.scope not in node.free]


def outer_operands(node: Node) -> Sequence[Node]:
    """A node's operands as seen from outside: for a loop, what it reads in place of its body."""
    if not isinstance(node.op, Loop):
        return operands(node)
    if node not in _outer_operands:
        parts = LoopParts.of(node)
        _outer_operands[node] = (node.inputs[0], *parts.inits, *invariants(parts))
    return _outer_operands[node]


def substitute_in_body(
    roots: Sequence[Node], scope: Identity, replacements: Mapping[Node, Node]
) -> list[Node]:
    """Replaces variables of one loop, without entering what is invariant in it."""
    # An inner loop's own variables depend on no outer scope, and are rightly left alone.
    return substitute(roots, replacements, outside(scope))


def substitute_apart(
    roots: Sequence[Node],
    replacements: Mapping[Node, Node],
    stop: Container[Node] = (),
    renamed: Mapping[Identity, Identity] | None = None,
) -> list[Node]:
    """`substitute`, where a loop that changes gets variables of its own.

    Otherwise the copy would share them with the original, which may even run inside it.
    `renamed` gives the new scope for each old one, if that is not to be a fresh one.
    """
    order = toposort(roots, Either(replacements, stop), all_operands)
    changed = dependents(order, replacements).intersection(order)
    owners = (node.op.scope for node in changed if isinstance(node.op, Loop | Call))
    scopes = {old: Identity() if renamed is None else renamed[old] for old in owners}

    def rename(old: Node, node: Node) -> Node:
        if not isinstance(old.op, Step | Carry | Loop | Call) or old.op.scope not in scopes:
            return node
        with derived_from(old.origin):
            copy = old.op.replace(scope=scopes[old.op.scope])(*node.inputs)
        copy.name = old.name
        return copy

    new = rebuild(roots, replacements, rename if scopes else None, stop)
    return [new.get(root, root) for root in roots]


def stackable(y: Node, parts: LoopParts, message: str) -> Node:
    """`y` in a shape that is known before the loop: its shape at the first step.

    A later step with another length raises `message`, where ``{0}`` and ``{1}`` are the two.
    """
    varying = [k for k, n in enumerate(y.shape) if isinstance(n, Node) and parts.scope in n.free]
    if not varying:
        return y
    start = {parts.step: sizes.size_node(0), **dict(zip(parts.carries, parts.inits))}
    lengths = [checked(sizes.size_node(y.shape[axis]), y) for axis in varying]
    firsts = substitute_apart(lengths, start)
    has_steps = fn.less(0, sizes.size_node(parts.length)).node
    chosen = cond(has_steps, Branch(firsts, []), Branch(sizes.size_nodes([0] * len(firsts)), []))
    for axis, first in zip(varying, outputs_of(chosen)):
        size, own = sizes.maximum(first, 0), y.shape[axis]
        same = fn.equal(*sizes.size_nodes([size, own])).node
        y = checked(views.cut(y, axis, 0, size), require(same, ValueError, message, size, own))
    return y


def reached(parts: LoopParts, sources: Iterable[Node]) -> set[Node]:
    """The sources, with the carries and the body nodes that they affect at any step."""
    order = body_nodes(parts)
    edges = {node: outer_operands(node) for node in order}
    found = set(sources)
    found.update(c for c, init in zip(parts.carries, parts.inits) if init in found)
    while True:
        for node in order:
            if not found.isdisjoint(edges[node]):
                found.add(node)
        new = {c for c, value in zip(parts.carries, parts.nexts) if value in found} - found
        if not new:
            return found
        found |= new
