"""Applies rules to a graph until none fits, within a budget, and records what fired."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from symcomp.graph.node import Node
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import pass_name, toposort, with_inputs

# "exact" keeps every value. "stabilizing" keeps the real function, with less overflow or
# cancellation. "algebraic" holds only for real numbers inside the domain.
Kind: TypeAlias = Literal["exact", "stabilizing", "algebraic"]

STEPS_PER_NODE = 40


class Rule(NamedTuple):
    """Gives a replacement for a node whose operation has one of the `roots` as label, or None."""

    name: str
    kind: Kind
    roots: tuple[str, ...]
    apply: Callable[[Node], Node | None]
    reason: str = ""


class Firing(NamedTuple):
    rule: Rule
    before: Node
    after: Node


class RuleError(TypeError):
    """A rule gave a result of another dtype or shape."""


def node_rule(kind: Kind, *roots: str) -> Callable[[Callable[[Node], Node | None]], Rule]:
    """Makes a rule of a function on nodes; its docstring is the reason."""
    return lambda f: Rule(f.__name__, kind, roots, f, (f.__doc__ or "").strip())


def by_root(rules: Iterable[Rule]) -> dict[str, list[Rule]]:
    index: dict[str, list[Rule]] = {}
    for rule in rules:
        for label in rule.roots:
            index.setdefault(label, []).append(rule)
    return index


def rewrite(
    roots: Sequence[Node], rules: Iterable[Rule], record: list[Firing] | None = None
) -> list[Node]:
    """The roots in normal form. Operands are rewritten first, and earlier rules are tried first."""
    by_label = by_root(rules)
    stack = toposort(roots)[::-1]
    budget = STEPS_PER_NODE * (len(stack) + 25)
    final: dict[Node, Node] = {}
    successor: dict[Node, Node] = {}
    while stack:
        node = stack[-1]
        if node in final:
            stack.pop()
        elif waiting := [operand for operand in node.inputs if operand not in final]:
            stack += waiting[::-1]
        elif node in successor:
            # An unfinished successor means that rules undo one another; stop at this form.
            final[node] = final.get(successor[node], node)
            pass_name(node, final[node])
        else:
            new = with_inputs(node, [final[operand] for operand in node.inputs])
            if new is node and budget > 0 and (fitting := by_label.get(node.op.label)):
                new = _fire(node, fitting, record)
                budget -= new is not node
            successor[node] = new
            if new is node:
                final[node] = stack.pop()
            elif new not in successor:
                stack.append(new)
    return [final[root] for root in roots]


def _fire(node: Node, rules: Sequence[Rule], record: list[Firing] | None) -> Node:
    with derived_from(node.origin):
        for rule in rules:
            new = rule.apply(node)
            if new is not None and new is not node:
                check_type(rule, node, new)
                if record is not None:
                    record.append(Firing(rule, node, new))
                return new
    return node


def check_type(rule: Rule, old: Node, new: Node) -> None:
    sizes = zip(old.shape, new.shape)
    differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
    if differ or old.ndim != new.ndim or old.dtype != new.dtype:
        before, after = (
            f"{n.dtype}{[s if isinstance(s, int) else None for s in n.shape]}" for n in (old, new)
        )
        raise RuleError(f"the rule {rule.name} turned {before} into {after}")
