"""Rules written as a pair of formulas: what to find, and what to put in its place."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable

from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import Node, Type
from symcomp.ops.elementwise import full, literal
from symcomp.ops.formula import Term
from symcomp.rewrite.engine import Kind, Rule
from symcomp.rewrite.matching import match, peel


def pattern_rule(name: str, formulas: Callable[..., tuple[Term, Term]], reason: str = "") -> Rule:
    """An identity of real numbers, from a function of terms that returns (pattern, replacement).

    The operands of a commutative function match in either order, and views between the steps of
    the pattern do not hide it.
    """
    holes = [placeholder(Type("float64", ())) for _ in inspect.signature(formulas).parameters]
    pattern = formulas(*map(Term, holes))[0].node

    def apply(node: Node) -> Node | None:
        for bound in match(pattern, node, {}) if is_float(node.dtype) else ():
            return formulas(*(Term(bound[hole]) for hole in holes))[1].node
        return None

    return beneath_views(Rule(name, "algebraic", (pattern.op.label,), apply, reason))


def _beneath_views(node: Node, apply: Callable[[Node], Node | None]) -> Node | None:
    """Rewrites ``1 - p[index]`` as ``(1 - p)[index]``: a table is often smaller than its reads."""
    varying = [x for x in node.inputs if literal(x) is None]
    if len(varying) != 1:
        return None
    core, wrap = peel(varying[0])
    if core is varying[0] or core.dtype != node.dtype:
        return None
    moved = node.op(*(core if x in varying else full(literal(x), core.type) for x in node.inputs))
    new = apply(moved)
    return new and wrap(new)


def beneath_views(rule: Rule) -> Rule:
    """The same rule, applied to the table rather than to its reads where it can be."""

    def apply(node: Node) -> Node | None:
        new = rule.apply(node)
        return new and (_beneath_views(node, rule.apply) or new)

    return rule._replace(apply=apply)


def formula_rule(kind: Kind, *roots: str) -> Callable[[Callable[[Term], Term | None]], Rule]:
    """Makes a rule on floats of a function from a term to its replacement."""

    def decorate(function: Callable[[Term], Term | None]) -> Rule:
        def apply(node: Node) -> Node | None:
            new = function(Term(node)) if is_float(node.dtype) else None
            return None if new is None else new.node

        return Rule(function.__name__, kind, roots, apply, (function.__doc__ or "").strip())

    return decorate


def operand_rule(kind: Kind, *roots: str) -> Callable[[Callable[..., Term | None]], Rule]:
    """Like `formula_rule`, for a function that takes the operands of the root."""

    def decorate(function: Callable[..., Term | None]) -> Rule:
        unpacking = functools.wraps(function)(lambda x: function(*map(Term, x.node.inputs)))
        return formula_rule(kind, *roots)(unpacking)

    return decorate
