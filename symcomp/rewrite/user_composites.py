"""Expands the composites that users define, so that nothing later depends on their code."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph.dtypes import is_float
from symcomp.graph.node import BUNDLE, Node, Op, Output, checked, unchecked
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import pass_name, rebuild, toposort
from symcomp.ops.composite import Composite
from symcomp.ops.control import Carry
from symcomp.rewrite.barriers import Opaque
from symcomp.rewrite.engine import Rule, check_type

_EXPAND = Rule("expand", "exact", (), lambda node: None)


def is_users(op: Op) -> bool:
    """Whether the operation's class lies outside symcomp, whose source the cache keys on."""
    return not type(op).__module__.startswith("symcomp.")


def expand_user_composites(roots: Sequence[Node]) -> list[Node]:
    """The roots, with what each such composite expands to now in its place."""
    if not any(is_users(node.op) for node in toposort(roots)):
        return list(roots)
    new = rebuild(roots, visit=_expanded)
    return [new[root] for root in roots]


def _expanded(old: Node, node: Node) -> Node:
    source = unchecked(node.inputs[0]) if isinstance(node.op, Output) else node
    op = source.op
    if node.dtype == BUNDLE or not is_users(op) or not isinstance(op, Composite):
        return node
    with derived_from(old.origin):
        found = op.expand(*source.inputs)
        found = found[node.op.index] if isinstance(node.op, Output) else found
        check_type(_EXPAND, node, found)
        given = {x: _hidden(x) for x in source.inputs}
        found = rebuild([found], given, lambda *pair: _hidden(_expanded(*pair)))[found]
    pass_name(old, found)
    return checked(found, *source.inputs)


def _hidden(node: Node) -> Node:
    """Rules see no more of an expansion than they would if it were made after they had run."""
    return Opaque()(node) if is_float(node.dtype) and not isinstance(node.op, Carry) else node
