"""Collects like terms, cancels factors, and combines powers, logarithms and exponentials."""

from __future__ import annotations

import functools
import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import Any

from symcomp.graph.node import Node
from symcomp.graph.traverse import rebuild
from symcomp.ops.chain import Chain
from symcomp.ops.formula import Term, fn
from symcomp.rewrite.algebra.cost import rewrite_if_cheaper
from symcomp.rewrite.algebra.monomials import (
    MOST_STEPS,
    Factor,
    Monomial,
    expression,
    monomial,
    monomial_of,
)
from symcomp.rewrite.engine import rewrite
from symcomp.rewrite.matching import label_of, operands_of
from symcomp.rewrite.patterns import formula_rule, pattern_rule

SUMS = ("add", "subtract", "negative")


@functools.lru_cache(maxsize=1)
def _terms(node: Node) -> tuple[list[Monomial], bool]:
    """The monomials of a sum, collected, and whether any were alike.

    Numbers are multiplied into inner sums; nothing else is.
    """
    found, pending, steps = [], deque([(1.0, Term(node))]), 0
    while pending:
        (weight, term), steps = pending.popleft(), steps + 1
        opens = steps <= MOST_STEPS
        if opens and (parts := operands_of(term, *SUMS)):
            pending += [(weight, first) for first in parts[:-1]]
            pending.append((weight if label_of(term) == "add" else -weight, parts[-1]))
            continue
        coefficient, powers = monomial(term)
        inner = _only_factor(Monomial(coefficient, powers))
        if opens and inner is not None and label_of(inner) in SUMS and abs(weight) < 2**20:
            pending.append((weight * coefficient, inner))
        else:
            found.append(Monomial(weight * coefficient, powers))
    collected = _collected(found)
    return collected, len(collected) < len(found)


def _only_factor(m: Monomial) -> Term | None:
    if len(m.powers) != 1:
        return None
    [((base, exponent), times)] = m.powers.items()
    return Term(base) if base is not None and exponent is None and times == 1 else None


def _collected(monomials: Iterable[Monomial]) -> list[Monomial]:
    groups: dict[frozenset, list[Monomial]] = {}
    for m in monomials:
        groups.setdefault(frozenset(m.powers.items()), []).append(m)
    totals = (
        Monomial(math.fsum(m.coefficient for m in group), group[0].powers)
        for group in groups.values()
    )
    return [m for m in totals if m.coefficient]


def _times(m: Monomial, factor: Factor, power: float) -> Monomial:
    powers = m.powers | {factor: m.powers.get(factor, 0) + power}
    return Monomial(m.coefficient, {f: times for f, times in powers.items() if times})


@formula_rule("algebraic", "add", "subtract")
def collect_like_terms(x: Term) -> Term | None:
    """Terms that differ only by a number are one term."""
    terms, merged = _terms(x.node)
    return expression(terms, x) if merged else None


@formula_rule("algebraic", "multiply", "divide", "power", "negative")
def combine_factors(x: Term) -> Term | None:
    """Equal factors cancel or make a power, and exponentials and quotients merge."""
    return expression([monomial(x)], x)


@formula_rule("algebraic", "add", "subtract")
def combine_logarithms(x: Term) -> Term | None:
    """log(a) + log(b) is log(a * b)."""
    others, powers, weight = [], {}, None
    for m in _terms(x.node)[0]:
        factor = _only_factor(m)
        inner = [] if factor is None else operands_of(factor, "log")
        if inner and weight in (None, abs(m.coefficient)):
            weight = abs(m.coefficient)
            powers[Factor(inner[0].node)] = m.coefficient / weight
        else:
            others.append(m)
    if weight is None or len(powers) < 2:
        return None
    merged = expression([monomial(expression([Monomial(1, powers)], x))], x)
    return expression([*others, Monomial(weight, {Factor(fn.log(merged).node): 1})], x)


@formula_rule("algebraic", "add", "subtract")
def take_out_factor(x: Term) -> Term | None:
    """a*b + a*c is a*(b + c), and b/a + c/a is (b + c)/a."""
    terms = _terms(x.node)[0]
    shared = Counter(item for m in terms for item in m.powers.items())
    for (factor, times), count in shared.most_common(1):
        if count > 1:
            sharing = [m for m in terms if m.powers.get(factor) == times]
            inner = expression([_times(m, factor, -times) for m in sharing], x)
            product = _times(monomial(inner), factor, times)
            return expression([*(m for m in terms if m not in sharing), product], x)
    return None


def _squares(m: Monomial, name: str) -> dict[tuple, Monomial]:
    """The ways to write a monomial as name(angle)**2 * rest, keyed by the angle and the rest."""
    found = {}
    for factor, times in m.powers.items():
        if factor.base is None or factor.exponent is not None or times < 2:
            continue
        for angle in operands_of(Term(factor.base), name):
            rest = _times(m, factor, -2)
            found[angle.node, rest.coefficient, frozenset(rest.powers.items())] = rest
    return found


@formula_rule("algebraic", "add", "subtract")
def pythagoras(x: Term) -> Term | None:
    """sin(x)**2 + cos(x)**2 is 1, also where both have further factors."""
    terms = _terms(x.node)[0]
    sines = {key: m for m in terms for key in _squares(m, "sin")}
    for m in terms:
        for key, rest in _squares(m, "cos").items():
            if (partner := sines.get(key, m)) is not m:
                others = (other for other in terms if other not in (m, partner))
                return expression(_collected([*others, rest]), x)
    return None


def rewrite_with_plain_products(roots: Sequence[Node], *arguments: Any) -> list[Node]:
    """Opens gradients to algebra: a product with a mask becomes a selection, which it keeps."""

    def visit(old: Node, node: Node) -> Node:
        return node.op.expand(*node.inputs) if isinstance(node.op, Chain) else node

    new = rebuild(roots, visit=visit)
    return rewrite([new[root] for root in roots], *arguments)


def rewrite_by_algebra(*arguments: Any, **options: Any) -> list[Node]:
    """`rewrite_if_cheaper`, after which the caches let go of the graph."""
    try:
        return rewrite_if_cheaper(*arguments, **options)
    finally:
        _terms.cache_clear()
        monomial_of.cache_clear()


# fmt: off
RULES = [
    collect_like_terms, pythagoras, combine_logarithms, take_out_factor, combine_factors,
    pattern_rule("exp_of_log", lambda x: (fn.exp(fn.log(x)), x),
                 "The exponential undoes the logarithm."),
    pattern_rule("exp_of_sum_with_log", lambda x, y: (fn.exp(fn.log(x) + y), x * fn.exp(y)),
                 "exp(log(x) + y) is x exp(y)."),
    pattern_rule("exp_of_multiple_of_log", lambda x, y: (fn.exp(y * fn.log(x)), x**y),
                 "exp(y log(x)) is a power."),
    pattern_rule("log_of_exp", lambda x: (fn.log(fn.exp(x)), x),
                 "The logarithm undoes the exponential."),
    pattern_rule("log_of_power", lambda x, y: (fn.log(x**y), y * fn.log(abs(x))),
                 "A power comes out of a logarithm."),
    pattern_rule("log_of_root", lambda x: (fn.log(fn.sqrt(x)), 0.5 * fn.log(x)),
                 "A square root comes out of a logarithm as one half."),
    pattern_rule("power_of_exp", lambda x, y: (fn.exp(x) ** y, fn.exp(x * y)),
                 "exp(x)**y is exp(x y)."),
    pattern_rule("root_of_square", lambda x: (fn.sqrt(x * x), abs(x)),
                 "The root of a square is the absolute value."),
    pattern_rule("root_of_second_power", lambda x: (fn.sqrt(x**2), abs(x)),
                 "The root of a square is the absolute value."),
]
# fmt: on
