"""Logarithms of values that leave the range of floats, or that round to 1."""

from __future__ import annotations

import math

import numpy as np

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.barriers import opaque, refined
from symcomp.rewrite.engine import Rule
from symcomp.rewrite.matching import label_of, operands_of
from symcomp.rewrite.patterns import beneath_views, formula_rule, operand_rule
from symcomp.rewrite.stabilizing import near_one, products, softmax
from symcomp.rewrite.stabilizing.factoring import factored
from symcomp.rewrite.stabilizing.forms import curve_of, number, unsigned_zero
from symcomp.rewrite.stabilizing.shifting import Factored
from symcomp.rewrite.stabilizing.tails import NEGLIGIBLE, TAILS, log_of_size, log_one_minus_exp

_NEVER_MINUS_ZERO = ("softplus", "logsumexp", "log_softmax")


def _log_of_factored(parts: Factored) -> Term | None:
    exponent, rest, _ = parts.positive()
    if exponent is None:
        return None
    if rest is not None:
        return exponent + fn.log(rest)
    return exponent if label_of(exponent) in _NEVER_MINUS_ZERO else unsigned_zero(exponent)


@beneath_views
@formula_rule("stabilizing", "log", "log1p")
def log_of_one_minus_exp(log: Term) -> Term | None:
    """1 - exp(x) rounds to 1 for very negative x, and exp(x) rounds to 1 for tiny x."""
    x, is_log = Term(log.node.inputs[0]), log.node.op.label == "log"
    curve = curve_of(x if is_log else 1 + x)
    if curve is None or curve.key not in (("exp", 1, -1), ("expm1", 1, 0)) or curve.scale != -1:
        return None
    exponent = curve.argument
    value = log_one_minus_exp(exponent)
    # An exponent that is itself tiny may have underflowed, though its logarithm is at hand.
    if (small := _log_of_factored(factored(-exponent))) is not None:
        value = fn.where(exponent > -1e-20, small + 0.5 * exponent, value)
    return unsigned_zero(value) if is_log else value


@beneath_views
@operand_rule("stabilizing", "log")
def log_of_extreme_factors(x: Term) -> Term | None:
    """Exponentials, probabilities and long products leave the range before their logarithms do."""
    return _log_of_factored(factored(x))


@beneath_views
@operand_rule("stabilizing", "log1p")
def log_of_one_plus_extreme(x: Term) -> Term | None:
    """1 + x overflows long before its logarithm does, or x rounds to -1."""
    curve = curve_of(1 + x)
    if curve and curve.key in TAILS and curve.scale * TAILS[curve.key].sign > 0:
        return log_of_size(curve)
    exponent, rest, overflows = factored(x).positive()
    if exponent is None or not overflows or (rest is not None and rest.literal is not None):
        return None
    if rest is None:
        return fn.softplus(exponent)
    size = exponent + fn.log(rest)
    return fn.where(size > NEGLIGIBLE, size, fn.log1p(opaque(x)))


@operand_rule("stabilizing", "log")
def log_of_power(x: Term) -> Term | None:
    """A power leaves the range long before its logarithm does, and rounds its base near 1."""
    if (curve := curve_of(x)) is None or curve.shift or curve.scale < 0:
        return None
    base, power, is_root = curve.base, curve.power, False
    if operands := operands_of(base, "sqrt", "power"):
        if (inner := 0.5 if len(operands) == 1 else number(operands[1])) is None:
            return None
        base, power, is_root = operands[0], power * inner, inner % 1 != 0
    elif power == 1:
        return None
    # The plain formula says which signs of 0 and inf are outside the domain.
    inside = opaque(x) >= 0
    if is_root:
        logarithm = fn.where(fn.equal(base, -math.inf), math.inf, fn.log(base))
        value = power * logarithm + _nan_unless(inside, x)
    elif power % 2:
        inside = inside & ((base >= 0) | fn.isinf(base))
        value = power * _log_of_size(base) + _nan_unless(inside, x)
    else:
        value = power * _log_of_size(base)
        value = value if power > 0 else unsigned_zero(value)
    if curve.scale == 1:
        return value
    # The factor's logarithm can cancel, so it is split off only far from 1.
    value = value + math.log(curve.scale)
    return fn.where(abs(value) < NEGLIGIBLE, fn.log(opaque(x)), value)


def _log_of_size(x: Term) -> Term:
    """log(abs(x)), where `abs` does not hide a sum with 1 from its rule."""
    curve, logarithm = curve_of(x), fn.log(abs(x))
    is_near_one = curve and curve.scale * curve.shift == 1
    return fn.where(x > 0, fn.log(x), logarithm) if is_near_one else logarithm


def _nan_unless(condition: Term, like: Term) -> Term:
    return fn.where(condition, 0, like.like(math.nan))


# The first rule that fits is taken, so particular forms come before general ones.
NATURAL_RULES: list[Rule] = [
    *(softmax.log_of_softmax, log_of_one_minus_exp, log_of_extreme_factors),
    *(log_of_one_plus_extreme, near_one.log_of_sum_with_one, log_of_power),
    products.log_of_product,
]


@formula_rule("stabilizing", "log2", "log10")
def log_in_another_base(log: Term) -> Term | None:
    """What the natural logarithm would lose, these lose too."""
    x, name = Term(log.node.inputs[0]), log.node.op.label
    natural = fn.log(x)
    if not any("log" in rule.roots and rule.apply(natural.node) for rule in NATURAL_RULES):
        return None
    stable, plain = natural * (1 / math.log(int(name[3:]))), Term(log.node.op(opaque(x).node))
    # The plain value is exact for a power of the base, so it stays wherever it is right.
    agrees = abs(plain - stable) < 4 * float(np.finfo(x.node.dtype).eps) * abs(stable)
    return refined(fn.where(agrees, plain, stable), slope_of=stable)
