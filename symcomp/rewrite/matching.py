"""Ways to read the formula in a graph, past the views and casts that lie between its steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from symcomp.graph.leaves import Input, Placeholder
from symcomp.graph.node import Node
from symcomp.ops.elementwise import Cast, Elementwise, full, literal
from symcomp.ops.formula import Term
from symcomp.ops.indexing import Gather
from symcomp.ops.views import View

Bindings: TypeAlias = dict[Node, Node]
Signed: TypeAlias = tuple[int, Term]


def _keeps_values(node: Node) -> bool:
    if type(node.op) is Elementwise:
        return False
    if isinstance(node.op, Cast):
        return (node.inputs[0].dtype, node.dtype) == ("float32", "float64")
    return isinstance(node.op, View | Gather)


def peel(node: Node) -> tuple[Node, Callable[[Node], Node]]:
    """The node beneath views, gathers and widening casts, and a function that applies those."""
    steps = []
    while _keeps_values(node):
        steps.append(node)
        node = node.inputs[0]

    def wrap(x: Node) -> Node:
        if steps and (value := literal(x)) is not None:
            return full(value, steps[0].type)
        for step in reversed(steps):
            merged = step.op.absorb(x, *step.inputs[1:]) if isinstance(step.op, View) else None
            x = merged or step.op(x, *step.inputs[1:])
        return x

    return node, wrap


def core_of(node: Node) -> Node:
    """The node that computed the elements of this one."""
    while _keeps_values(node):
        node = node.inputs[0]
    return node


def label_of(x: Term) -> str:
    """The name of the operation that computed the elements of `x`."""
    return core_of(x.node).op.label


def operands_of(x: Term, *names: str) -> list[Term]:
    """If one of these scalar functions gave `x`, its operands in the shape of `x`; else none."""
    if x.node.op.label in names:
        return list(map(Term, x.node.inputs))
    if label_of(x) not in names:
        return []
    core, wrap = peel(x.node)
    if core.inputs[0].dtype != core.dtype and core.dtype != x.node.dtype:
        return []  # a condition must not be cast
    return [Term(wrap(operand)) for operand in core.inputs]


def squared(x: Term) -> Term | None:
    """y, if `x` is y * y or y ** 2."""
    if pair := operands_of(x, "multiply", "power"):
        is_power = label_of(x) == "power"
        if pair[1].literal == 2 if is_power else pair[0].node is pair[1].node:
            return pair[0]
    return None


def as_power(x: Term) -> tuple[Term, float]:
    """The first operand of a power or a square, and its exponent; 0 if that is not known."""
    base, *others = map(Term, x.node.inputs)
    return base, (others[0].literal or 0) if label_of(x) == "power" else 2 * (
        squared(x) is not None
    )


def summands(x: Term, most: int) -> list[Signed]:
    """The terms of a sum with their signs, less zeros; `x` alone if there are more than `most`."""
    found, pending = [], [(1, x)]
    for _ in range(3 * most):
        sign, term = pending.pop()
        if parts := operands_of(term, "add", "subtract", "negative"):
            pending.append((sign if label_of(term) == "add" else -sign, parts[-1]))
            pending += [(sign, first) for first in parts[:-1]]
        elif term.literal != 0:
            found.append((sign, term))
        if not pending:
            return found if 0 < len(found) <= most else [(1, x)]
    return [(1, x)]


def signed_sum(terms: Sequence[Signed]) -> Term:
    (sign, total), *others = terms
    total = total if sign > 0 else -total
    for sign, term in others:
        total = total + term if sign > 0 else total - term
    return total


def match(pattern: Node, node: Node, bound: Bindings) -> Iterator[Bindings]:
    """Each way to extend the bindings of the pattern's holes so that it equals `node`."""
    if isinstance(pattern.op, Placeholder | Input):
        if bound.get(pattern, node) is node:
            yield bound | {pattern: node}
    elif (value := literal(pattern)) is not None:
        found = literal(node)
        if found == value or (node.dtype == "float32" and found == float(np.float32(value))):
            yield bound
    elif operands := [x.node for x in operands_of(Term(node), pattern.op.label)]:
        yield from _match_all(pattern.inputs, operands, bound)
        if isinstance(pattern.op, Elementwise) and pattern.op.row.commutative:
            yield from _match_all(pattern.inputs, operands[::-1], bound)


def _match_all(
    patterns: Sequence[Node], nodes: Sequence[Node], bound: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for extended in match(patterns[0], nodes[0], bound):
        yield from _match_all(patterns[1:], nodes[1:], extended)
