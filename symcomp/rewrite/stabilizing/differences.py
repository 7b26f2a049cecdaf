"""f(a) - f(b), where a - b is known without subtracting them, as in f(x + h) - f(x)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.barriers import opaque
from symcomp.rewrite.matching import label_of, operands_of, signed_sum, squared, summands
from symcomp.rewrite.patterns import operand_rule

LONGEST_SUM = 8


class Pair(NamedTuple):
    """Two arguments, their accurate difference, and the function's values at them."""

    a: Term
    b: Term
    gap: Term
    fa: Term
    fb: Term

    @property
    def close(self) -> Term:
        return abs(self.gap) < 0.5 * abs(self.b)


def exact_gap(a: Term, b: Term) -> Term | None:
    """a - b, if common terms drop out and what is left takes one rounding at most."""
    left, right = summands(a, LONGEST_SUM), summands(b, LONGEST_SUM)
    count, unmatched = len(right), []
    for sign, term in left:
        keys = [(other_sign, other.node) for other_sign, other in right]
        if (sign, term.node) in keys:
            del right[keys.index((sign, term.node))]
        else:
            unmatched.append((sign, term))
    remaining = unmatched + [(-sign, term) for sign, term in right]
    return signed_sum(remaining) if len(right) < count and 1 <= len(remaining) <= 2 else None


def _turned(p: Pair, value: Term, slope: Term) -> tuple[Term, Term]:
    """The change of a sine or cosine. Its midpoint form would round the angle once more."""
    half = fn.sin(0.5 * p.gap)
    return abs(p.gap) < 0.5, 2 * half * (slope * fn.sqrt(1 - half * half) - value * half)


# For each function: where the plain difference cancels, and the form to use there.
_FORMS: dict[str, Callable[[Pair], tuple[Term, Term]]] = {
    "sqrt": lambda p: (p.close, p.gap / (p.fa + p.fb)),
    "cbrt": lambda p: (p.close, p.gap / (p.fa * p.fa + p.fa * p.fb + p.fb * p.fb)),
    "divide": lambda p: (p.close & fn.isfinite(p.fa / p.b), -p.fa * (p.gap / p.b)),
    "log": lambda p: (abs(p.gap) < 0.5 * p.b, fn.log1p(opaque(p.gap / p.b))),
    "exp": lambda p: (abs(p.gap) < 1, p.fb * fn.expm1(p.gap)),
    "sin": lambda p: _turned(p, p.fb, fn.cos(p.b)),
    "cos": lambda p: _turned(p, p.fb, -fn.sin(p.b)),
    "arctan": lambda p: (p.close, fn.arctan(p.gap / (1 + p.a * p.b))),
}


def _call(x: Term) -> tuple[str, Term, Term | None] | None:
    """The function that gave `x`, its argument, and the numerator if it is a quotient."""
    name = label_of(x)
    if not (operands := operands_of(x, "log1p", "power", *_FORMS)):
        return None
    if name == "log1p":
        return "log", 1 + operands[0], None
    if name == "power":
        return ("sqrt", operands[0], None) if operands[1].literal == 0.5 else None
    return name, operands[-1], operands[0] if name == "divide" else None


@operand_rule("stabilizing", "subtract")
def difference_of_neighbors(fa: Term, fb: Term) -> Term | None:
    """f(x + h) - f(x) cancels when h is small."""
    if label_of(fa) not in ("log1p", "power", *_FORMS):
        return None
    first, second = _call(fa), _call(fb)
    if first is None or second is None or first[0] != second[0]:
        return None
    (name, a, top), (_, b, other_top) = first, second
    if top is not None and other_top is not None and top.node is not other_top.node:
        return None
    if (gap := exact_gap(a, b)) is None:
        return None
    cancels, stable = _FORMS[name](Pair(a, b, gap, fa, fb))
    return fn.where(cancels, stable, opaque(fa) - opaque(fb))


@operand_rule("stabilizing", "subtract")
def root_minus_side(first: Term, second: Term) -> Term | None:
    """sqrt(b*b + h) - b cancels when h is small, as in the roots of a quadratic."""
    for sign, root, side in ((1, first, second), (-1, second, first)):
        if label_of(root) != "sqrt":
            continue
        [radicand] = operands_of(root, "sqrt")
        for term_sign, term in summands(radicand, LONGEST_SUM):
            base = term if term.literal == 1 else squared(term)
            if term_sign < 0 or base is None or not _same_size(base, side):
                continue
            if (gap := exact_gap(radicand, term)) is not None:
                cancels = (abs(gap) < 0.5 * term) & (side > 0)
                stable = (gap if sign > 0 else -gap) / (root + side)
                return fn.where(cancels, stable, opaque(first) - opaque(second))
    return None


def _same_size(a: Term, b: Term) -> bool:
    return a.node is b.node or any(x.node is a.node for x in operands_of(b, "negative", "absolute"))


RULES = [difference_of_neighbors, root_minus_side]
