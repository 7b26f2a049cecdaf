"""Values near 1, whose distance from 1 is what matters and what rounding loses."""

from __future__ import annotations

from collections.abc import Callable

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.barriers import opaque, refined
from symcomp.rewrite.matching import label_of, operands_of, signed_sum, summands
from symcomp.rewrite.patterns import beneath_views, formula_rule, operand_rule
from symcomp.rewrite.stabilizing.forms import (
    Sum,
    curve_of,
    exponent_of,
    labels_beneath,
    scaled,
    unsigned_zero,
)

LONGEST_SUM = 16


def lost_near_one(rounded: Term, excess: Term) -> Term:
    """What log(rounded) lacks, because rounding took from `excess`, its distance from 1.

    log1p(excess) would be wrong near 0, as in log(1 - p + 1e-20), and a choice costs two logs.
    """
    kept = opaque(rounded) - 1
    return fn.where(abs(kept) < 0.25, excess - kept, 0)


@operand_rule("stabilizing", "log")
def log_of_sum_with_one(x: Term) -> Term | None:
    """log(1 + a + b) loses a and b when they are tiny."""
    terms = summands(x, LONGEST_SUM)
    others = [(sign, term) for sign, term in terms if term.literal != sign]
    if len(others) != len(terms) - 1 or not others:
        return None
    if len(others) == 1:
        return unsigned_zero(fn.log1p(signed_sum(others)))
    plain = fn.log(opaque(x))
    return refined(plain + lost_near_one(x, signed_sum(others)), slope_of=plain)


def _twice_square(x: Term) -> Term:
    return 2 * x * x


# `shift + f(x)` without cancellation, by the key of that curve.
_SHIFTED: dict[tuple[str, float, float], Callable[[Term], Term]] = {
    ("exp", 1, -1): fn.expm1,
    ("expm1", 1, 1): fn.exp,
    ("cos", 1, -1): lambda x: -refined(_twice_square(fn.sin(0.5 * x)), slope_of=-fn.cos(x)),
    ("cosh", 1, -1): lambda x: _twice_square(fn.sinh(0.5 * x)),
    ("sigmoid", 1, -1): lambda x: -fn.sigmoid(-x),
    ("sigmoid", 1, -0.5): lambda x: refined(0.5 * fn.tanh(0.5 * x), slope_of=fn.sigmoid(x)),
    ("erf", 1, -1): lambda x: -fn.erfc(x),
    ("erfc", 1, -1): lambda x: -fn.erf(x),
    ("erfc", 1, -2): lambda x: -fn.erfc(-x),
    ("ndtr", 1, -1): lambda x: -fn.ndtr(-x),
}
_FUNCTIONS = {"exp2", "power", *(name for name, _, _ in _SHIFTED)}


def _without_constant(x: Term, shift: float) -> Term | None:
    """`shift + x`, if that has a form which does not cancel."""
    if form := _SHIFTED.get((name := label_of(x), 1, shift)):
        return form(*operands_of(x, name))
    exponent = exponent_of(x) if shift == -1 else None
    return None if exponent is None else fn.expm1(exponent)


@beneath_views
@formula_rule("stabilizing", "add", "subtract")
def function_minus_constant(x: Term) -> Term | None:
    """exp(x) - 1 loses x when it is tiny, and 1 - sigmoid(x) rounds to 0 when it is large."""
    labels = labels_beneath(x, Sum.STEPS)
    if "constant" not in labels or _FUNCTIONS.isdisjoint(labels) or not (total := Sum(x)).constant:
        return None
    for leaf, weight in total:
        shift = total.constant / weight if weight else 0
        if (value := _without_constant(leaf, shift)) is None:
            continue
        if (curve := curve_of(total)) and curve.key in _SHIFTED:
            flipped = operands_of(value, "negative")
            value = scaled(-weight, flipped[0]) if flipped else scaled(weight, value)
            is_positive = label_of(value) in ("sigmoid", "erfc", "ndtr", "exp")
            return value if is_positive else unsigned_zero(value)
        if shift < 0:
            return _shifted_in_place(total, leaf, value, -shift)
    return None


def _shifted_in_place(total: Sum, leaf: Term, value: Term, level: float) -> Term:
    """Only near the level: elsewhere another term may cancel the constant, or a power be exact."""
    near = abs(value) < 0.25 * level

    def change(x: Term) -> Term:
        if x.node is leaf.node:
            return fn.where(near, unsigned_zero(value), opaque(leaf))
        return x if x.node in total.leaves else fn.where(near, 0, x)

    return total.mapped(change)
