"""Walks over graphs. None of them recurses, so depth is limited only by memory."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from symcomp.graph.leaves import Input
from symcomp.graph.node import Node
from symcomp.graph.origin import inherited

Vertex = TypeVar("Vertex")


def operands(node: Node) -> Sequence[Node]:
    return () if node.op.dormant else node.inputs


def all_operands(node: Node) -> Sequence[Node]:
    """With those that are only kept, which must still follow a substitution."""
    return node.inputs


def with_held(node: Node) -> Sequence[Node]:
    """With the closed graphs that the operation holds, such as the body of a call."""
    return (*operands(node), *held) if (held := node.op.held) else operands(node)


def operands_and_sizes(node: Node) -> Sequence[Node]:
    """What must be known to compute a node into a new array."""
    if isinstance(node.op, Input):  # its sizes come from it
        return ()
    return (*node.inputs, *(size for size in node.shape if isinstance(size, Node)))


def toposort(
    roots: Iterable[Vertex],
    stop: Container[Vertex] = (),
    edges: Callable[[Any], Sequence[Any]] = operands,
) -> list[Vertex]:
    """The roots and their ancestors, operands first. Nodes in `stop` are not listed or entered."""
    order: list[Vertex] = []
    seen: set[Vertex] = set()
    stack: list[tuple[Vertex, Iterator[Vertex]]] = []  # open nodes, and what remains beside each
    remaining = iter(roots)
    while True:
        for node in remaining:
            if node not in seen and node not in stop:
                seen.add(node)
                stack.append((node, remaining))
                remaining = iter(edges(node))
                break
        else:
            if not stack:
                return order
            node, remaining = stack.pop()
            order.append(node)


def with_inputs(node: Node, inputs: Sequence[Node]) -> Node:
    """The node's operation on other operands, keeping its name and origin."""
    if all(map(operator.is_, inputs, node.inputs)):
        return node
    token = inherited.set(node.origin)
    try:
        new = node.op(*inputs)
    finally:
        inherited.reset(token)
    pass_name(node, new)
    return new


def pass_name(old: Node, new: Node) -> None:
    if old.name and new.op.label == "broadcast" != old.op.label:
        new = new.inputs[0]  # which is what is computed, and outlasts the view
    if old.name and not new.name and new.inputs and new.serial > old.serial:
        new.name = old.name


def rebuild(
    roots: Iterable[Node],
    replacements: Mapping[Node, Node] | None = None,
    visit: Callable[[Node, Node], Node] | None = None,
    stop: Container[Node] = (),
) -> dict[Node, Node]:
    """Maps each node to its copy under the replacements, which are not themselves entered.

    `visit(old, copy)` may put another node in the place of each copy.
    """
    new = dict(replacements or {})
    for node in toposort(roots, Either(new, stop) if stop else new, all_operands):
        copy = with_inputs(node, [new.get(operand, operand) for operand in node.inputs])
        new[node] = visit(node, copy) if visit else copy
    return new


def substitute(
    roots: Sequence[Node], replacements: Mapping[Node, Node], stop: Container[Node] = ()
) -> list[Node]:
    new = rebuild(roots, replacements, stop=stop) if replacements else {}
    return [new.get(root, root) for root in roots]


def dependents(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and the nodes of a topological order that are computed from them."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


class Where:
    """The nodes that satisfy a predicate, as a container for `stop`."""

    def __init__(self, predicate: Callable[[Node], bool]) -> None:
        self.predicate = predicate

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and self.predicate(node)


class Either:
    """The union of two containers, which may go on growing."""

    def __init__(self, first: Container[Any], second: Container[Any]) -> None:
        self.first, self.second = first, second

    def __contains__(self, node: object) -> bool:
        return node in self.first or node in self.second


UNGUARDED = Where(lambda node: not node.guarded)
