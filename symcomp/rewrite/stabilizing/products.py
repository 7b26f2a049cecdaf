"""Products, and sums of exponentials, that leave the range of floats before the result does."""

from __future__ import annotations

import math

import numpy as np

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.barriers import opaque, refined
from symcomp.rewrite.matching import label_of, operands_of, squared
from symcomp.rewrite.patterns import operand_rule, stabilizing
from symcomp.rewrite.stabilizing import factoring

# A power of two that brings any product of two floats back into range, applied to each factor.
_RESCALING = {"float32": 2.0**90, "float64": 2.0**600}


@operand_rule("stabilizing", "log")
def log_of_extreme_factors(x: Term) -> Term | None:
    """Exponentials, probabilities and long products leave the range before their logarithms do."""
    exponent, rest, _ = factoring.factored(x)
    if exponent is None or rest is None:
        return exponent
    return exponent + fn.log(rest)


@operand_rule("stabilizing", "log1p")
def log_of_one_plus_exponentials(x: Term) -> Term | None:
    """A sum of exponentials overflows long before log(1 + sum) does."""
    return factoring.log_of_one_plus(factoring.factored(x))


@operand_rule("stabilizing", "divide")
def share_of_exponentials(weight: Term, total: Term) -> Term | None:
    """exp(x) / (exp(x) + exp(y) + exp(z)) is inf / inf or 0 / 0 when they are large."""
    if label_of(total) != "add" or not (exponent := operands_of(weight, "exp")):
        return None
    parts = factoring.exponential_terms(total)
    plain = [part.exponent for part in parts if part.rest is None]
    if not any(x is not None and x.node is exponent[0].node for x in plain):
        return None
    peak, shifted = factoring.shifted_total(parts)
    return factoring.lowered(factoring.Factored(exponent[0], None), peak) / shifted


def _rescaling(x: Term) -> tuple[Term, Term, float]:
    """Whether a product underflowed, whether it overflowed, and the factor that repairs it."""
    limits = np.finfo(x.node.dtype)
    return abs(x) < float(limits.tiny), abs(x) > float(limits.max), _RESCALING[x.node.dtype]


def _choose(low: Term, high: Term, like: Term, values: tuple[float, float, float]) -> Term:
    return fn.where(low, values[0], fn.where(high, values[1], like.like(values[2])))


@stabilizing
def log_of_product(a: Term, b: Term) -> tuple[Term, Term | None]:
    """a * b leaves the range before its logarithm does; log(a) + log(b) would cancel."""
    if a.literal is not None or b.literal is not None:
        return fn.log(a * b), None
    low, high, unit = _rescaling(a * b)
    factor = _choose(low, high, a, (unit, 1 / unit, 1))
    scaled = (a * factor) * (b * factor)
    # A factor of 0 or inf can meet the other one scaled to inf or 0.
    product = fn.where(fn.isnan(scaled), a * b, scaled)
    shift = 2 * math.log(unit)
    value = fn.log(product) + _choose(low, high, a, (-shift, shift, 0))
    return fn.log(a * b), refined(value, slope_of=fn.log(opaque(a)) + fn.log(opaque(b)))


@operand_rule("stabilizing", "sqrt", "power")
def root_of_squares(x: Term, exponent: Term | None = None) -> Term | None:
    """a * a + b * b leaves the range long before its root does."""
    if exponent is not None and exponent.literal != 0.5:
        return None
    sides = [squared(part) for part in operands_of(x, "add")]
    if not sides or sides[0] is None or sides[1] is None:
        return None
    # Scaling keeps the plain formula's bits and its vector code, which a call of hypot would not.
    low, high, unit = _rescaling(x)
    factor = _choose(low, high, x, (unit, 1 / unit, 1))
    a, b = sides[0] * factor, sides[1] * factor
    return fn.sqrt(opaque(a * a + b * b)) * _choose(low, high, x, (1 / unit, unit, 1))


RULES = [
    *(log_of_extreme_factors, log_of_one_plus_exponentials, share_of_exponentials),
    *(log_of_product, root_of_squares),
]
