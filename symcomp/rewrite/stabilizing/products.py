"""Products that leave the range of floats before their logarithms or roots do."""

from __future__ import annotations

import math

import numpy as np

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.barriers import opaque, refined
from symcomp.rewrite.matching import operands_of, squared
from symcomp.rewrite.patterns import operand_rule
from symcomp.rewrite.stabilizing.differences import exact_gap
from symcomp.rewrite.stabilizing.forms import Product
from symcomp.rewrite.stabilizing.near_one import lost_near_one

# A power of two that brings any product of two floats back into range, applied to each factor.
_RESCALING = {"float32": 2.0**90, "float64": 2.0**600}


def _rescaling(x: Term) -> tuple[Term, Term, float]:
    """Whether a product underflowed, whether it overflowed, and the factor that repairs it."""
    limits = np.finfo(x.node.dtype)
    return abs(x) < float(limits.tiny), abs(x) > float(limits.max), _RESCALING[x.node.dtype]


def _choose(low: Term, high: Term, like: Term, values: tuple[float, float, float]) -> Term:
    return fn.where(low, values[0], fn.where(high, values[1], like.like(values[2])))


def _two_factors(x: Term) -> tuple[Term, Term, bool] | None:
    """a and b, and whether `x` is a / b or a * b, if it is either and a varies."""
    if not (operands := operands_of(x, "multiply", "divide")):
        return None
    a, b = operands
    if not operands_of(x, "multiply"):
        return a, b, True
    for top, other in ((a, b), (b, a)):
        inverse = Product(other)
        if inverse.constant == 1 and list(inverse.leaves.values()) == [-1]:
            return top, Term(*inverse.leaves), True
    return None if a.literal is not None or b.literal is not None else (a, b, False)


@operand_rule("stabilizing", "log")
def log_of_product(x: Term) -> Term | None:
    """a * b and a / b leave the range before their logarithms do; log(a) - log(b) would cancel."""
    if (found := _two_factors(x)) is None:
        return None
    a, b, divides = found
    plain = opaque(a) / opaque(b) if divides else a * b
    low, high, unit = _rescaling(plain)
    factor = _choose(low, high, a, (unit, 1 / unit, 1))
    if divides:
        scaled = (opaque(a) * factor) / (opaque(b) * _choose(low, high, a, (1 / unit, unit, 1)))
    else:
        scaled = (a * factor) * (b * factor)
    # A factor of 0 or inf can meet the other one scaled to inf or 0.
    product = fn.where(fn.isnan(scaled), plain, scaled)
    shift = 2 * math.log(unit)
    value = fn.log(opaque(product)) + _choose(low, high, a, (-shift, shift, 0))
    first, second = fn.log(opaque(a)), fn.log(opaque(b))
    if not divides:
        return refined(value, slope_of=first + second)
    gap = exact_gap(a, b)
    value = value + lost_near_one(plain, (a - b if gap is None else gap) / opaque(b))
    return refined(value, slope_of=first - second)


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
