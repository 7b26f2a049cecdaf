"""Splits an expression into the logarithm of its extreme factors, and the ordinary rest."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable

import numpy as np

from symcomp.graph.node import Node
from symcomp.ops.composite import Logsumexp
from symcomp.ops.formula import Term, fn
from symcomp.ops.reduction import Reduce
from symcomp.rewrite.barriers import opaque, refined
from symcomp.rewrite.matching import Signed, label_of, operands_of, peel, signed_sum, summands
from symcomp.rewrite.stabilizing import tails
from symcomp.rewrite.stabilizing.forms import Sum, curve_of, exponent_of
from symcomp.rewrite.stabilizing.shifting import (
    Factored,
    either,
    mapped,
    over,
    shifted_product,
    shifted_sum,
    shifted_total,
)
from symcomp.rewrite.stabilizing.tails import NEGLIGIBLE

# These bound the work for one logarithm, however large the graph beneath it is.
MOST_VISITS, DEEPEST, LONGEST_SUM = 600, 12, 100
# What `_single_function` has found to be none. The logarithms of a recurrence all ask again.
_compound: weakref.WeakSet[Node] = weakref.WeakSet()


def factored(x: Term) -> Factored:
    return _Splitter().split(x, 0)


class _Splitter:
    def __init__(self) -> None:
        self.visits = 0

    def split(self, x: Term, depth: int) -> Factored:
        self.visits += 1
        name, found = label_of(x), None
        if depth < DEEPEST and self.visits < MOST_VISITS:
            split = functools.partial(self.split, depth=depth + 1)
            found = _single_function(x, split) or (name in _STEPS and _STEPS[name](x, split))
        return found if found and found.exponent is not None else Factored(None, x)


Split = Callable[[Term], Factored]


def _single_function(x: Term, split: Split) -> Factored | None:
    """A function with a known tail, or a multiple of something else."""
    if x.node in _compound:
        return None
    total = Sum(x)
    if interval := tails.log_of_interval(total):
        return Factored(*interval)
    if (curve := curve_of(total)) and (tail := tails.TAILS.get(curve.key)):
        size = Factored(tails.log_of_size(curve), None, tail.can_overflow)
        return size.times(tail.sign * math.copysign(1, curve.scale))
    if total.constant or len(total.leaves) != 1 or x.node in total.leaves:
        _compound.add(x.node)
        return None
    [(leaf, weight)] = total
    if not weight or (inner := split(leaf)).exponent is None:
        return None
    return inner.times(weight)


def _exponential(x: Term, split: Split) -> Factored:
    return Factored(exponent_of(x), None, True)


def _softmax(x: Term, split: Split) -> Factored:
    return Factored(fn.log(x), None)


def _growing(x: Term, split: Split) -> Factored:
    """A function that changes sign. Short of its tail, it is left as it is."""
    name = label_of(x)
    [z] = operands_of(x, name)
    if name == "expm1":
        far, size, rest = z > NEGLIGIBLE, z, z.like(1)
    else:
        far, size = abs(z) > NEGLIGIBLE, abs(z)
        rest = fn.where(fn.isinf(z), fn.sign(z), fn.i1e(z)) if name == "i1" else 0.5 * fn.sign(z)
    return Factored(fn.where(far, size, 0), fn.where(far, rest, opaque(x)), True)


def _saturating(x: Term, split: Split) -> Factored:
    """A function whose size rounds to 1."""
    name = label_of(x)
    [z] = operands_of(x, name)
    far, deficit = abs(z) > 1, fn.erfc(abs(z)) if name == "erf" else 2 * fn.sigmoid(-2 * abs(z))
    size = fn.log1p(opaque(-deficit))
    return Factored(fn.where(far, size, 0), fn.where(far, fn.sign(z), opaque(x)))


def _vanishing(x: Term, split: Split) -> Factored | None:
    """log(1 - exp(z)) is -exp(z) long before it underflows."""
    if (z := tails.exponent_of_complement(x)) is None:
        return None
    far = z < -NEGLIGIBLE
    return Factored(fn.where(far, z, 0), fn.where(far, -1, opaque(x)))


def _log_probability(x: Term, split: Split) -> Factored:
    """log_ndtr(z) is -ndtr(-z) long before it underflows."""
    [z] = operands_of(x, "log_ndtr")
    far = z > 10
    return Factored(fn.where(far, fn.log_ndtr(-z), 0), fn.where(far, -1, opaque(x)))


def _gamma(x: Term, split: Split) -> Factored:
    [z] = operands_of(x, "gamma")
    whole = fn.floor(z)
    below_zero = fn.where(fn.equal(2 * fn.floor(0.5 * whole), whole), 1, z.like(-1))
    sign = fn.where(z < 0, fn.where(fn.equal(z, whole), math.nan, below_zero), fn.copysign(1, z))
    return Factored(fn.gammaln(z), sign, True)


def _product(x: Term, split: Split) -> Factored | None:
    a, b = map(split, operands_of(x, "multiply", "divide"))
    if a.exponent is None and b.exponent is None:
        return None
    overflows = a.can_overflow or b.can_overflow
    if label_of(x) == "multiply":
        rest = either(operator.mul, a.rest, b.rest)
        return Factored(either(operator.add, a.exponent, b.exponent), rest, overflows)
    exponent = either(operator.add, a.exponent, mapped(operator.neg, b.exponent))
    rest = a.rest if b.rest is None else (1 if a.rest is None else a.rest) / b.rest
    return Factored(exponent, rest, overflows)


def _absolute(x: Term, split: Split) -> Factored:
    inner = split(operands_of(x, "absolute")[0])
    return inner._replace(rest=mapped(abs, inner.rest))


def _root(x: Term, split: Split) -> Factored:
    name = label_of(x)
    inner, degree = split(operands_of(x, name)[0]), 2 if name == "sqrt" else 3
    exponent = mapped(lambda whole: whole / degree, inner.exponent)
    return Factored(exponent, mapped(getattr(fn, name), inner.rest), inner.can_overflow)


def _power(x: Term, split: Split) -> Factored | None:
    if exponent_of(x) is not None:
        return _exponential(x, split)
    base, power = operands_of(x, "power")
    exponent, rest, overflows = split(base)
    if exponent is None:
        return None if power.literal is not None else _extreme_power(x, base, power)
    if power.literal and math.isfinite(power.literal):
        return Factored(power * exponent, mapped(lambda r: r**power, rest), overflows)
    if rest is not None:
        return None
    is_one = fn.equal(power, 0) | fn.equal(exponent, 0)  # whatever the other is, as in NumPy
    guarded = refined(fn.where(is_one, 0, power * exponent), slope_of=power * exponent)
    return Factored(guarded, None, overflows)


def _extreme_power(x: Term, base: Term, power: Term) -> Factored:
    size = power * fn.log(base)
    far = (abs(size) > NEGLIGIBLE) & (base > 0)
    return Factored(fn.where(far, size, 0), fn.where(far, 1, opaque(x)))


def _selection(x: Term, split: Split) -> Factored | None:
    if not (operands := operands_of(x, "where")):
        return None
    condition, a, b = operands[0], split(operands[1]), split(operands[2])
    if a.exponent is None and b.exponent is None:
        return None
    exponent, rest = (fn.where(condition, *pair) for pair in zip(a.filled(x), b.filled(x)))
    is_one = a.rest is None and b.rest is None
    return Factored(exponent, None if is_one else rest, a.can_overflow or b.can_overflow)


def _matrix_product(x: Term, split: Split) -> Factored | None:
    core, wrap = peel(x.node)
    sides = [Term(operand) for operand in core.inputs]
    parts = [part if (part := split(y)).can_overflow else Factored(None, y) for y in sides]
    if all(part.exponent is None for part in parts):
        return None
    peak, total = shifted_product(core, parts)
    return Factored(Term(wrap(peak.node)), opaque(Term(wrap(total.node))), True)


def exponential_terms(x: Term, split: Split = factored) -> list[Factored]:
    """The terms of a sum, if one can overflow or all can underflow; else none."""
    terms = summands(x, LONGEST_SUM)
    if len(terms) < 2:
        return []
    parts = [split(term) for _, term in terms]
    # Beside an ordinary term, as in log(p + 1e-7), underflow does no harm.
    if not any(p.can_overflow for p in parts) and any(p.exponent is None for p in parts):
        return []
    parts = [part.positive() for part in parts]
    parts = [part._replace(exponent=part.filled(x)[0]) for part in parts]
    return [part.times(sign) for part, (sign, _) in zip(parts, terms)]


def _sum_of_terms(x: Term, split: Split) -> Factored | None:
    terms = summands(x, LONGEST_SUM)
    if any(term.literal == sign for sign, term in terms):
        return _one_plus(x, terms, split)
    if not (parts := exponential_terms(x, split)):
        return None
    overflows = any(part.can_overflow for part in parts)
    if len(parts) == 2 and all(part.rest is None for part in parts):
        return Factored(fn.logaddexp(parts[0].exponent, parts[1].exponent), None, overflows)
    peak, total = shifted_total(parts)
    if all(part.rest is None for part in parts):
        return Factored(peak + fn.log(total), None, overflows)
    if any(part.exponent is not None and part.exponent.literal == 0 for part in parts):
        # An ordinary term may hide a zero of another, whose exponent then has no slope.
        is_plain = fn.equal(peak, 0) & fn.isfinite(x)
        peak, total = fn.where(is_plain, 0, peak), fn.where(is_plain, opaque(x), total)
    return Factored(peak, total, overflows)


def _one_plus(x: Term, terms: list[Signed], split: Split) -> Factored | None:
    others = list(terms)
    del others[[term.literal == sign for sign, term in terms].index(True)]
    if not others or not (part := split(excess := signed_sum(others)).positive()).can_overflow:
        return None
    if part.rest is None:
        return Factored(fn.softplus(part.exponent), None, True)
    if len(others) == 1 and part.rest.literal is not None:
        return None  # a negative multiple of an exponential has a rule of its own
    size = part.exponent + fn.log(part.rest)
    far, near = size > NEGLIGIBLE, abs(excess) < 0.25
    exponent = fn.where(far, size, fn.where(near, fn.log1p(opaque(excess)), 0))
    return Factored(exponent, fn.where(far | near, 1, opaque(x)), True)


def _reduction(x: Term, split: Split) -> Factored | None:
    core, wrap = peel(x.node)
    assert isinstance(core.op, Reduce)
    over_axes = _sum_over if core.op.kind == "sum" else _product_over
    found = over_axes(split(Term(core.inputs[0])), core.op.axes)
    if found is None:
        return None
    exponent, rest = (mapped(lambda part: Term(wrap(part.node)), part) for part in found[:2])
    return Factored(exponent, rest, found.can_overflow)


def _sum_over(part: Factored, axes: tuple[int, ...]) -> Factored | None:
    if part.exponent is None:
        return None
    part = part.positive()
    if part.exponent is not None and part.rest is None:
        return part._replace(exponent=Term(Logsumexp(axes)(part.exponent.node)))
    return Factored(*shifted_sum(part, axes), part.can_overflow)


def _product_over(part: Factored, axes: tuple[int, ...]) -> Factored:
    total = functools.partial(over, "sum", axes)
    exponent = mapped(total, part.exponent)
    if part.rest is None:
        return part._replace(exponent=exponent)
    # The product itself is the more accurate while it is in range. The slope of log(x) is 1 / x
    # for either sign.
    x = opaque(part.rest)
    size, limits = opaque(abs(over("prod", axes, x))), np.finfo(x.node.dtype)
    in_range = (size >= float(limits.tiny)) & (size <= float(limits.max))
    value = fn.where(in_range, fn.log(size), total(fn.log(abs(x))))
    logarithm = refined(value, slope_of=total(fn.log(x)))
    sign = opaque(over("prod", axes, fn.sign(x)))
    return Factored(either(operator.add, exponent, logarithm), sign, part.can_overflow)


_STEPS: dict[str, Callable[[Term, Split], Factored | None]] = {
    "exp2": _exponential,
    "softmax": _softmax,
    "refined": _vanishing,
    "logarithm": lambda x, split: split(operands_of(x, "logarithm")[0]),
    "log_ndtr": _log_probability,
    **dict.fromkeys(["expm1", "sinh", "i1"], _growing),
    **dict.fromkeys(["erf", "tanh"], _saturating),
    "gamma": _gamma,
    "absolute": _absolute,
    **dict.fromkeys(["sqrt", "cbrt"], _root),
    "power": _power,
    "where": _selection,
    "matmul": _matrix_product,
    **dict.fromkeys(["multiply", "divide"], _product),
    **dict.fromkeys(["add", "subtract"], _sum_of_terms),
    **dict.fromkeys(["sum", "prod"], _reduction),
}
