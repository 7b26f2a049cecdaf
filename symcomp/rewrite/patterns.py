"""Rules written as a pair of formulas: what to find, and what to put in its place."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import Placeholder, placeholder
from symcomp.graph.node import Node, Type
from symcomp.ops.elementwise import Elementwise, literal
from symcomp.ops.formula import Term
from symcomp.rewrite.engine import Kind, Rule

Formulas: TypeAlias = Callable[..., tuple[Term, Any]]
Bindings: TypeAlias = dict[Node, Node]


def pattern_rule(kind: Kind, formulas: Formulas) -> Rule:
    """A rule on floats from a function of terms that returns (pattern, replacement).

    The operands of a commutative function match in either order.
    """
    holes = [
        placeholder(Type("float64", ()), name) for name in inspect.signature(formulas).parameters
    ]
    pattern = formulas(*map(Term, holes))[0].node

    @functools.wraps(formulas)
    def apply(node: Node) -> Node | None:
        if is_float(node.dtype):
            for bound in match(pattern, node, {}):
                new = formulas(*(Term(bound[hole]) for hole in holes))[1]
                return (new if isinstance(new, Term) else Term(node).like(new)).node
        return None

    reason = (formulas.__doc__ or "").strip()
    return Rule(formulas.__name__, kind, (pattern.op.label,), apply, reason)


exact = functools.partial(pattern_rule, "exact")
stabilizing = functools.partial(pattern_rule, "stabilizing")
algebraic = functools.partial(pattern_rule, "algebraic")


def match(pattern: Node, node: Node, bound: Bindings) -> Iterator[Bindings]:
    """Each way to extend the bindings of the pattern's holes so that it equals `node`."""
    if isinstance(pattern.op, Placeholder):
        if bound.get(pattern, node) is node:
            yield bound | {pattern: node}
    elif (value := literal(pattern)) is not None:
        if literal(node) == value:
            yield bound
    elif pattern.op == node.op:
        yield from _match_all(pattern.inputs, node.inputs, bound)
        if isinstance(node.op, Elementwise) and node.op.row.commutative:
            yield from _match_all(pattern.inputs, node.inputs[::-1], bound)


def _match_all(patterns: tuple, nodes: tuple, bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for extended in match(patterns[0], nodes[0], bound):
        yield from _match_all(patterns[1:], nodes[1:], extended)
