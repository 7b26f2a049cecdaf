"""Values near 1, whose distance from 1 is what matters and what rounding loses."""

from __future__ import annotations

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.barriers import opaque, refined
from symcomp.rewrite.matching import signed_sum, summands
from symcomp.rewrite.patterns import operand_rule, stabilizing
from symcomp.rewrite.stabilizing.differences import exact_gap

Pair = tuple[Term, Term]
LONGEST_SUM = 16


@stabilizing
def log_of_one_plus(x: Term) -> Pair:
    """log(1 + x) loses x when it is tiny."""
    return fn.log(1 + x), fn.log1p(x)


@stabilizing
def log_of_one_minus(x: Term) -> Pair:
    """log(1 - x) loses x when it is tiny."""
    return fn.log(1 - x), fn.log1p(-x)


def _log_with_excess(rounded: Term, excess: Term) -> Term:
    """log(rounded), plus what rounding took from `excess`, its distance from 1.

    log1p(excess) would be wrong near 0, as in log(1 - p + 1e-20), and a choice costs two logs.
    """
    plain, kept = fn.log(opaque(rounded)), opaque(rounded) - 1
    return refined(plain + fn.where(abs(kept) < 0.25, excess - kept, 0), slope_of=plain)


@operand_rule("stabilizing", "log")
def log_of_sum_with_one(x: Term) -> Term | None:
    """log(1 + a + b) loses a and b when they are tiny."""
    terms = summands(x, LONGEST_SUM)
    others = [(sign, term) for sign, term in terms if term.literal != sign]
    if len(others) != len(terms) - 1 or not others:
        return None
    return _log_with_excess(x, signed_sum(others))


@stabilizing
def log_of_ratio(a: Term, b: Term) -> Pair:
    """Rounding a / b spoils its logarithm near 1."""
    gap = exact_gap(a, b)
    return fn.log(a / b), _log_with_excess(a / b, (a - b if gap is None else gap) / b)


@stabilizing
def exp_minus_one(x: Term) -> Pair:
    """exp(x) - 1 loses x when it is tiny."""
    return fn.exp(x) - 1, fn.expm1(x)


@stabilizing
def minus_one_plus_exp(x: Term) -> Pair:
    """-1 + exp(x) loses x when it is tiny."""
    return -1 + fn.exp(x), fn.expm1(x)


@stabilizing
def one_minus_exp(x: Term) -> Pair:
    """1 - exp(x) loses x when it is tiny."""
    return 1 - fn.exp(x), -fn.expm1(x)


def _versine(x: Term) -> Term:
    half = fn.sin(0.5 * x)
    return refined(2 * half * half, slope_of=-fn.cos(x))


@stabilizing
def one_minus_cos(x: Term) -> Pair:
    """1 - cos(x) cancels near each multiple of 2 pi."""
    return 1 - fn.cos(x), _versine(x)


@stabilizing
def cos_minus_one(x: Term) -> Pair:
    """cos(x) - 1 cancels near each multiple of 2 pi."""
    return fn.cos(x) - 1, -_versine(x)


@stabilizing
def one_minus_erf(x: Term) -> Pair:
    """1 - erf(x) rounds to 0 for large x."""
    return 1 - fn.erf(x), fn.erfc(x)


@stabilizing
def one_minus_normal_cdf(x: Term) -> Pair:
    """1 - ndtr(x) rounds to 0 for large x."""
    return 1 - fn.ndtr(x), fn.ndtr(-x)


RULES = [
    *(log_of_one_plus, log_of_one_minus, log_of_sum_with_one, log_of_ratio),
    *(exp_minus_one, minus_one_plus_exp, one_minus_exp, one_minus_cos, cos_minus_one),
    *(one_minus_erf, one_minus_normal_cdf),
]
