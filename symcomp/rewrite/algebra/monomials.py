"""Products as a coefficient and powers of factors, in which equal factors combine."""

from __future__ import annotations

import functools
import math
import operator
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from symcomp.graph.node import Node
from symcomp.ops.formula import Term, fn
from symcomp.rewrite.matching import label_of, operands_of

MOST_STEPS = 32


class Factor(NamedTuple):
    """``base ** exponent``. A base of None is e, and an exponent of None is 1."""

    base: Node | None
    exponent: Node | None = None


Powers: TypeAlias = dict[Factor, float]


class Monomial(NamedTuple):
    coefficient: float
    powers: Powers


def monomial(x: Term) -> Monomial:
    return monomial_of(x.node)


@functools.lru_cache(maxsize=16 * MOST_STEPS)
def monomial_of(node: Node) -> Monomial:
    """Cached, since each step of a long sum asks for the same terms again."""
    coefficient, powers = 1.0, Powers()
    pending, steps = deque([(Term(node), 1)]), 0

    def include(factor: Factor, times: float) -> None:
        powers[factor] = powers.get(factor, 0) + times

    while pending:
        (term, times), steps = pending.popleft(), steps + 1
        name = label_of(term) if steps <= MOST_STEPS else None
        parts = operands_of(term, name) if name in _PRODUCTS else []
        if (scaled := _scaled(coefficient, term.literal, times)) is not None:
            coefficient = scaled
        elif name in ("multiply", "divide"):
            pending += [(parts[0], times), (parts[1], times if name == "multiply" else -times)]
        elif name == "negative":
            coefficient *= -1 if times % 2 else 1
            pending.append((parts[0], times))
        elif name == "exp":
            include(Factor(None, parts[0].node), times)
        elif name == "sqrt":
            include(Factor(parts[0].node), times / 2)
        elif name != "power":
            include(Factor(term.node), times)
        elif (known := parts[1].literal) is None or not abs(known * times) < 1000:
            include(Factor(parts[0].node, parts[1].node), times)
        elif known == int(known):
            pending.append((parts[0], times * int(known)))
        else:  # it does not spread over a product: (x * x) ** 0.5 is not x
            include(Factor(parts[0].node), times * known)
    return Monomial(coefficient, {factor: times for factor, times in powers.items() if times})


_PRODUCTS = ("multiply", "divide", "negative", "exp", "sqrt", "power")


def _scaled(coefficient: float, value: float | None, times: int) -> float | None:
    """coefficient * value ** times, if that lies well inside the range of either float."""
    if value is None or not math.isfinite(value) or (value == 0 and times <= 0):
        return None
    if value == 0 or coefficient == 0:
        return 0.0
    in_range = abs(math.log2(abs(coefficient)) + times * math.log2(abs(value))) < 100
    return coefficient * value**times if in_range else None


def weighted_sum(terms: Iterable[tuple[float, Term | None]], like: Term) -> Term:
    """The sum of numbers times terms, where None is 1, with no needless product or negation."""
    total = None
    kept = [(weight, term) for weight, term in terms if weight]
    for weight, term in sorted(kept, key=lambda pair: pair[0] < 0):
        size = weight if total is None else abs(weight)
        if term is None:
            part = like.like(size)
        else:
            part = term if size == 1 else -term if size == -1 else size * term
        total = part if total is None else total + part if weight > 0 else total - part
    return like.like(0) if total is None else total


def _raised(base: Term, power: float) -> Term:
    if power == 1:
        return base
    if power % 1 == 0.5:
        return fn.sqrt(base) if power == 0.5 else _raised(base, power - 0.5) * fn.sqrt(base)
    return base**power


def _product(terms: list[Term]) -> Term | None:
    return functools.reduce(operator.mul, terms) if terms else None


def _fraction(powers: Powers, like: Term) -> tuple[Term | None, Term | None]:
    by_base: dict[Node | None, list[tuple[float, Term | None]]] = {}
    for (base, node), times in powers.items():
        by_base.setdefault(base, []).append((times, None if node is None else Term(node)))
    above, below = [], []
    for base, exponents in by_base.items():
        times, exponent = exponents[0]
        if base is None:
            above.append(fn.exp(weighted_sum(exponents, like)))
        elif len(exponents) > 1 or exponent is not None:
            above.append(Term(base) ** weighted_sum(exponents, like))
        elif times > 0:
            above.append(_raised(Term(base), times))
        else:
            below.append(_raised(Term(base), -times))
    return _product(above), _product(below)


def weighted(m: Monomial, like: Term) -> tuple[float, Term | None]:
    """The monomial as one item of a `weighted_sum`."""
    above, below = _fraction(m.powers, like)
    if below is None or not m.coefficient:
        return m.coefficient, above
    if above is None:
        return math.copysign(1, m.coefficient), abs(m.coefficient) / below
    return m.coefficient, above / below


def expression(monomials: Iterable[Monomial], like: Term) -> Term:
    return weighted_sum((weighted(m, like) for m in monomials), like)
