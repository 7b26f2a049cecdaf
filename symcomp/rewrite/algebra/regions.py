"""Hands small formulas to SymPy, which knows identities that the rules here do not."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from fractions import Fraction
from typing import Any, TypeAlias

from symcomp.graph.dtypes import is_float
from symcomp.graph.node import Node
from symcomp.graph.traverse import Where, toposort
from symcomp.ops.elementwise import literal
from symcomp.ops.formula import Term, apply
from symcomp.rewrite.algebra.cost import total_cost
from symcomp.rewrite.algebra.monomials import expression, monomial
from symcomp.rewrite.engine import Rule
from symcomp.rewrite.matching import label_of, operands_of

# Each step of a formula with its operands, those first that others use.
Steps: TypeAlias = dict[Node, list[Node]]

# The budget counts work and not time, so that the result is the same in every run.
MOST_REGIONS, MOST_STEPS, MOST_UNKNOWNS, HIGHEST_DEGREE = 12, 20, 6, 8

_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_ARITHMETIC: dict[str, Any] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "power": operator.pow,
}


def sympy_rule() -> Rule:
    """The rule, with a fresh budget."""
    left = MOST_REGIONS

    def simplify_region(node: Node) -> Node | None:
        nonlocal left
        if not left or not is_float(node.dtype) or not (steps := _promising_steps(node)):
            return None
        left -= 1
        return min(_candidates(steps), key=lambda new: total_cost([new]), default=None)

    reason = "SymPy found a cheaper form of this formula."
    return Rule("sympy", "algebraic", (*_ARITHMETIC, *_TRIGONOMETRIC), simplify_region, reason)


def _fraction(node: Node) -> Fraction | None:
    """A number that is a simple fraction. SymPy sees any other as an unknown."""
    value = literal(node)
    if value is None or not abs(value) <= 64:
        return None
    fraction = Fraction(value).limit_denominator(16)
    return fraction if float(fraction) == value else None


def _operands(node: Node) -> list[Node]:
    """The operands of a step that SymPy is given; none for any other node."""
    operands = operands_of(Term(node), *_ARITHMETIC, *_TRIGONOMETRIC)
    if _name(node) == "power" and operands[1].literal not in range(-HIGHEST_DEGREE, HIGHEST_DEGREE):
        return []
    return [x.node for x in operands]


def _name(node: Node) -> str:
    return label_of(Term(node))


def _promising_steps(root: Node) -> Steps:
    """The steps of a small formula in which something is used twice, without which none cancel."""
    found: Steps = {}
    pending = [root]
    while pending and len(found) <= MOST_STEPS:
        if (node := pending.pop()) not in found and (operands := _operands(node)):
            found[node] = operands
            pending += operands
    uses = Counter(x for operands in found.values() for x in set(operands) if literal(x) is None)
    if not 2 < len(found) <= MOST_STEPS or max(uses.values(), default=0) < 2:
        return {}
    order = toposort([root], Where(lambda node: node not in found), found.__getitem__)
    leaves = {x for operands in found.values() for x in operands if x not in found}
    degree = {x: int(_fraction(x) is None) for x in leaves}
    unknowns = sum(degree.values())
    for step in order:
        own = [degree[x] for x in found[step]]
        if _name(step) == "power":
            degree[step] = max(own[0], 1) * int(abs(literal(found[step][1])))
        else:
            degree[step] = sum(own) if _name(step) in ("multiply", "divide") else max(own)
    small = unknowns <= MOST_UNKNOWNS and max(degree.values()) <= HIGHEST_DEGREE
    return {step: found[step] for step in order} if small else {}


def _candidates(steps: Steps) -> list[Node]:
    import sympy

    forms: dict[Node, Any] = {}
    terms: dict[Any, Term] = {}
    for step, operands in steps.items():
        for x in operands:
            if x not in forms and (fraction := _fraction(x)) is not None:
                forms[x] = sympy.Rational(fraction)
            elif x not in forms:
                forms[x] = sympy.Symbol(f"x{len(terms)}", real=True)
                terms[forms[x]] = Term(x)
        function = _ARITHMETIC.get(_name(step)) or getattr(sympy, _name(step))
        forms[step] = function(*(forms[x] for x in operands))
    *_, root = steps
    formula = forms[root]
    if formula.has(sympy.nan, sympy.zoo):
        return []
    methods = [sympy.cancel, sympy.factor]
    if sum(_name(step) in _TRIGONOMETRIC for step in steps) > 1:
        methods.append(sympy.trigsimp)
    found = (_as_term(method(formula), dict(terms), Term(root)) for method in methods)
    return [term.node for term in found if term is not None]


def _as_term(formula: Any, terms: dict[Any, Term], like: Term) -> Term | None:
    """None if the formula uses a function from outside those that were handed over."""
    import sympy

    for part in sympy.postorder_traversal(formula):
        if part in terms:
            continue
        operands = [terms[x] for x in part.args]
        if part.is_Rational or part is sympy.pi:
            terms[part] = like.like(float(part))
        elif part.is_Add:
            terms[part] = expression(map(monomial, operands), like)
        elif part.is_Mul:
            terms[part] = expression([monomial(functools.reduce(operator.mul, operands))], like)
        elif part.is_Pow:
            terms[part] = expression([monomial(operands[0] ** operands[1])], like)
        elif type(part).__name__ in _TRIGONOMETRIC:
            terms[part] = apply(type(part).__name__, *operands)
        else:
            return None
    return terms[formula]
