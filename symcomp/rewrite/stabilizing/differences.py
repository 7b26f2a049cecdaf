"""f(a) - f(b), which cancels where a is near b, or where f is near its limit at both."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.barriers import opaque, refined, revealed
from symcomp.rewrite.matching import label_of, operands_of, squared, summands
from symcomp.rewrite.patterns import formula_rule, operand_rule
from symcomp.rewrite.stabilizing.forms import (
    Sum,
    are_opposite,
    labels_beneath,
    scaled,
    unsigned_zero,
)

LONGEST_SUM = 8
# Stirling's series for gammaln: the coefficients of 1/x, 1/x**3, and so on.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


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
    """a - b, if common terms drop out and no more than two are left."""
    left, right = Sum(a), Sum(b)
    weights = {
        x: left.leaves.get(x, 0) - right.leaves.get(x, 0) for x in left.leaves | right.leaves
    }
    constant = left.constant - right.constant
    if all(weights.values()) and (constant or not left.constant):
        return None
    terms = [scaled(weight, Term(x)) for x, weight in weights.items() if weight]
    terms += [a.like(constant)] if constant else []
    return sum(terms[1:], terms[0]) if 1 <= len(terms) <= 2 else None


def _turned(p: Pair, value: Term, slope: Term) -> tuple[Term, Term]:
    """The change of a sine or cosine. Its midpoint form would round the angle once more."""
    half = fn.sin(0.5 * p.gap)
    return abs(p.gap) < 0.5, 2 * half * (slope * fn.sqrt(1 - half * half) - value * half)


def _log_rising_factorial(p: Pair) -> tuple[Term, Term]:
    """The change of gammaln, from Stirling's two series subtracted term by term."""
    u, v, ratio = 1 / opaque(p.a), 1 / opaque(p.b), p.gap / opaque(p.b)
    quotient: Any = 1  # (u**n - v**n) / (u - v), for odd n
    power, series = v, p.a.like(_STIRLING[0])
    for coefficient in _STIRLING[1:]:
        quotient, power = u * u * quotient + power * (u + v), power * v * v
        series = series + coefficient * quotient
    growth = fn.log1p(ratio)
    # b * growth - gap, by a series where the ratio or its slope would underflow.
    tiny = p.gap * ratio * (-1 / 2 + ratio * (1 / 3 - ratio * (1 / 4 - ratio / 5)))
    excess = fn.where(abs(ratio) < 1e-4, tiny, p.b * growth - p.gap)
    value = p.gap * fn.log(opaque(p.a)) + (excess - 0.5 * growth - ratio * u * series)
    return p.close & (p.b > 24) & fn.isfinite(p.b), value


# For each function: where the plain difference cancels, and the form to use there.
_FORMS: dict[str, Callable[[Pair], tuple[Term, Term]]] = {
    "sqrt": lambda p: (p.close, p.gap / (p.fa + p.fb)),
    "cbrt": lambda p: (p.close, p.gap / (p.fa * p.fa + p.fa * p.fb + p.fb * p.fb)),
    "divide": lambda p: (p.close & fn.isfinite(p.fa / p.b), -p.fa * (p.gap / p.b)),
    "log": lambda p: (abs(p.gap) < 0.5 * p.b, fn.log1p(opaque(p.gap / p.b))),
    "exp": lambda p: ((abs(p.gap) < 1) & fn.isfinite(p.fb), p.fb * fn.expm1(p.gap)),
    "sin": lambda p: _turned(p, p.fb, fn.cos(p.b)),
    "cos": lambda p: _turned(p, p.fb, -fn.sin(p.b)),
    "arctan": lambda p: (p.close, fn.arctan(p.gap / (1 + p.a * p.b))),
    "gammaln": _log_rising_factorial,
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


def _unguarded(x: Term) -> tuple[Term, Term | None]:
    """The gammaln that `x` is until it cancels against another, and where it has not."""
    plain, free = x, None
    while (sides := operands_of(plain, "where")) and label_of(sides[2]) == "opaque":
        plain, free = revealed(sides[2]), ~sides[0] if free is None else free & ~sides[0]
    return (plain, free) if label_of(plain) == "gammaln" else (x, None)


def _neighbors(fa: Term, fb: Term) -> tuple[Term, Term] | None:
    """Where fa - fb cancels, and its value there, if the gap between their arguments is known."""
    # In a beta function or a binomial coefficient, one gammaln may cancel against either other.
    (fa, free), (fb, other_free) = _unguarded(fa), _unguarded(fb)
    if free is not None and other_free is not None:
        return None
    first, second = _call(fa), _call(fb)
    if first is None or second is None or first[0] != second[0]:
        return None
    (name, a, top), (_, b, other_top) = first, second
    if top is not None and other_top is not None and top.node is not other_top.node:
        return None
    if (gap := exact_gap(a, b)) is None:
        return None
    cancels, value = _FORMS[name](Pair(a, b, gap, opaque(fa), opaque(fb)))
    free = other_free if free is None else free
    return cancels if free is None else cancels & free, value


# Distribution functions, up to a constant: how far each is below its limit at inf.
_SURVIVALS: dict[str, Callable[[Term], Term]] = {
    "sigmoid": lambda x: fn.sigmoid(-x),
    "ndtr": lambda x: fn.ndtr(-x),
    "tanh": lambda x: 2 * fn.sigmoid(-2 * x),
    "erf": fn.erfc,
}


def _interval(fa: Term, fb: Term) -> Term | None:
    """F(a) - F(b), from the tail that both lie in. The slopes of the plain form do not cancel."""
    name = label_of(fa)
    if name != label_of(fb) or name not in (*_SURVIVALS, "erfc"):
        return None
    [a], [b], plain = operands_of(fa, name), operands_of(fb, name), opaque(fa) - opaque(fb)
    if name == "erfc":
        name, a, b = "erf", b, a
        central = unsigned_zero(opaque(fn.erf(a)) - opaque(fn.erf(b)))
    else:
        central = plain
    upper, lower = (a > 0.5) & (b > 0.5), (a < -0.5) & (b < -0.5)
    near, far = (opaque(_SURVIVALS[name](fn.where(upper, x, -y))) for x, y in ((b, a), (a, b)))
    return refined(fn.where(upper | lower, near - far, central), slope_of=plain)


_FUNCTIONS = {name: name for name in (*_FORMS, *_SURVIVALS, "erfc")}
_FUNCTIONS |= {"log1p": "log", "power": "sqrt", "where": "gammaln"}


@formula_rule("stabilizing", "add", "subtract")
def difference_of_neighbors(x: Term) -> Term | None:
    """f(x + h) - f(x) cancels when h is small, and erf(a) - erf(b) when both are large."""
    labels = labels_beneath(x, Sum.STEPS)
    functions = [_FUNCTIONS[label] for label in labels if label in _FUNCTIONS]
    if len(set(functions)) == len(functions):
        return None
    total = Sum(x)
    alone = len(total.leaves) == 2 and not total.constant
    for (fa, weight), (fb, other) in itertools.permutations(total, 2):
        if weight <= 0 or other != -weight:
            continue
        if (value := _interval(fa, fb)) is not None:
            if alone:
                return scaled(weight, value)
            return total.replaced({fa.node: value, fb.node: x.like(0)})
        pair = [*operands_of(fa, "exp"), *operands_of(fb, "exp")]
        if alone and len(pair) == 2 and are_opposite(*pair):
            return unsigned_zero(2 * weight * fn.sinh(pair[0]))
        if found := _neighbors(fa, fb):
            cancels, value = found
            first = fn.where(cancels, unsigned_zero(value), opaque(fa))
            return total.replaced({fa.node: first, fb.node: fn.where(cancels, 0, opaque(fb))})
    return None


@operand_rule("stabilizing", "subtract")
def root_minus_side(first: Term, second: Term) -> Term | None:
    """sqrt(b*b + h) - b cancels when h is small, as in the roots of a quadratic."""
    for sign, root, side in ((1, first, second), (-1, second, first)):
        if label_of(root) not in ("sqrt", "power") or (call := _call(root)) is None:
            continue
        radicand = call[1]
        for term_sign, term in summands(radicand, LONGEST_SUM):
            base = term if term.literal == 1 else squared(term)
            if term_sign < 0 or base is None or not _same_size(base, side):
                continue
            if (gap := exact_gap(radicand, term)) is not None:
                cancels = (abs(gap) < 0.5 * term) & (side > 0)
                stable = unsigned_zero(scaled(sign, gap) / (root + side))
                return fn.where(cancels, stable, opaque(first) - opaque(second))
    return None


def _same_size(a: Term, b: Term) -> bool:
    return a.node is b.node or any(x.node is a.node for x in operands_of(b, "negative", "absolute"))
