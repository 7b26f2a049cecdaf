"""Splits an expression into the logarithm of its extreme factors, and the ordinary rest."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from symcomp.ops import views
from symcomp.ops.composite import Logsumexp
from symcomp.ops.formula import Term, fn
from symcomp.ops.reduction import Reduce
from symcomp.rewrite.barriers import frozen, opaque, refined
from symcomp.rewrite.matching import label_of, normal_tail, operands_of, peel, summands

# These bound the work for one logarithm, however large the graph beneath it is.
MOST_VISITS, DEEPEST, LONGEST_SUM = 600, 12, 100
# Positive functions whose logarithms have rules of their own.
PROBABILITIES = ("sigmoid", "softmax", "erfc", "ndtr")


class Factored(NamedTuple):
    """``exp(exponent) * rest``. An exponent of None is 0, and a rest of None is 1."""

    exponent: Term | None
    rest: Term | None
    can_overflow: bool = False

    def positive(self) -> Factored:
        """The same value with a rest that is a positive number moved into the exponent."""
        value = None if self.rest is None else self.rest.literal
        if self.rest is None or value is None or not 0 < value < math.inf:
            return self
        shift = self.rest.like(math.log(value))
        return Factored(_either(operator.add, self.exponent, shift), None, self.can_overflow)


def _either(combine: Callable[[Term, Term], Term], a: Term | None, b: Term | None) -> Term | None:
    return a if b is None else b if a is None else combine(a, b)


def _mapped(function: Callable[[Term], Term], x: Term | None) -> Term | None:
    return None if x is None else function(x)


def factored(x: Term) -> Factored:
    return _Splitter().split(x, 0)


class _Splitter:
    def __init__(self) -> None:
        self.visits = 0

    def split(self, x: Term, depth: int) -> Factored:
        self.visits += 1
        name = label_of(x)
        if name in PROBABILITIES or normal_tail(x) is not None:
            return Factored(fn.log(x), None)
        found = None
        if name in _STEPS and depth < DEEPEST and self.visits < MOST_VISITS:
            found = _STEPS[name](x, functools.partial(self.split, depth=depth + 1))
        return Factored(None, x) if found is None or found.exponent is None else found


Split = Callable[[Term], Factored]


def _exp(x: Term, split: Split) -> Factored:
    return Factored(operands_of(x, "exp")[0], None, True)


def _cosh(x: Term, split: Split) -> Factored:
    return Factored(fn.log(x), None, True)


def _gamma(x: Term, split: Split) -> Factored:
    [z] = operands_of(x, "gamma")
    whole = fn.floor(z)
    below_zero = fn.where(fn.equal(2 * fn.floor(0.5 * whole), whole), 1, z.like(-1))
    sign = fn.where(fn.signbit(z), fn.where(fn.equal(z, whole), math.nan, below_zero), 1)
    return Factored(fn.gammaln(z), sign, True)


def _product(x: Term, split: Split) -> Factored | None:
    a, b = map(split, operands_of(x, "multiply", "divide"))
    if a.exponent is None and b.exponent is None:
        return None
    overflows = a.can_overflow or b.can_overflow
    if label_of(x) == "multiply":
        rest = _either(operator.mul, a.rest, b.rest)
        return Factored(_either(operator.add, a.exponent, b.exponent), rest, overflows)
    exponent = _either(operator.add, a.exponent, _mapped(operator.neg, b.exponent))
    rest = a.rest if b.rest is None else (1 if a.rest is None else a.rest) / b.rest
    return Factored(exponent, rest, overflows)


def _absolute(x: Term, split: Split) -> Factored:
    inner = split(operands_of(x, "absolute")[0])
    return inner._replace(rest=_mapped(abs, inner.rest))


def _root(x: Term, split: Split) -> Factored:
    inner = split(operands_of(x, "sqrt")[0])
    half = _mapped(lambda exponent: 0.5 * exponent, inner.exponent)
    return Factored(half, _mapped(fn.sqrt, inner.rest), inner.can_overflow)


def _power(x: Term, split: Split) -> Factored | None:
    base, power = operands_of(x, "power")
    exponent, rest, overflows = split(base)
    if exponent is None:
        return None
    if power.literal and math.isfinite(power.literal):
        return Factored(power * exponent, _mapped(lambda r: r**power, rest), overflows)
    if rest is not None:
        return None
    is_one = fn.equal(power, 0) | fn.equal(exponent, 0)  # whatever the other is, as in NumPy
    guarded = refined(fn.where(is_one, 0, power * exponent), slope_of=power * exponent)
    return Factored(guarded, None, overflows)


def _selection(x: Term, split: Split) -> Factored | None:
    if not (operands := operands_of(x, "where")):
        return None
    condition, a, b = operands[0], split(operands[1]), split(operands[2])
    if a.exponent is None or b.exponent is None or a.rest is not None or b.rest is not None:
        return None
    overflows = a.can_overflow or b.can_overflow
    return Factored(fn.where(condition, a.exponent, b.exponent), None, overflows)


def _matrix_product(x: Term, split: Split) -> Factored | None:
    core, wrap = peel(x.node)
    exponent, operands = None, list(core.inputs)
    for side, operand in enumerate(core.inputs):
        part = split(Term(operand))
        if part.exponent is None or not part.can_overflow:
            continue
        # The other operand may be 0 at the peak, so lower only what would overflow for certain.
        summed = (core.ndim - 1 - side,)
        peak = _peak([part], functools.partial(_over, "max", summed))
        peak = fn.where((peak > _largest_exponent(peak)) | (peak < 0), peak, 0)
        inside, outside = (
            Term(views.restore_axes(peak.node, summed, y.shape)) for y in (operand, core)
        )
        operands[side] = lowered(part, inside).node
        exponent = _either(operator.add, exponent, outside)
    if exponent is None:
        return None
    return Factored(Term(wrap(exponent.node)), opaque(Term(wrap(core.op(*operands)))), True)


def _peak(parts: Sequence[Factored], reduce: Callable[[Term], Term] = lambda x: x) -> Term:
    """The largest exponent that counts, or 0 where the plain sum is safe, and more accurate."""
    counted = [
        exponent if rest is None else fn.where(fn.equal(rest, 0), -math.inf, exponent)
        for exponent, rest, _ in parts
        if exponent is not None
    ]
    peak = reduce(functools.reduce(fn.maximum, counted))
    needed = fn.isfinite(peak) & (abs(peak) > 0.7 * _largest_exponent(peak))
    return frozen(fn.where(needed, peak, 0))


def _largest_exponent(x: Term) -> int:
    return math.floor(math.log(np.finfo(x.node.dtype).max))


def lowered(part: Factored, peak: Term) -> Term:
    """The value divided by exp(peak)."""
    assert part.exponent is not None
    gap = part.exponent - peak
    if part.rest is None:
        return opaque(fn.exp(gap))
    # An exponent whose weight is zero may lie far above the peak.
    ceiling = _largest_exponent(gap)
    return part.rest * opaque(fn.exp(fn.where(gap > ceiling, ceiling, gap)))


def exponential_terms(x: Term, split: Split = factored) -> list[Factored]:
    """The terms of a sum, if each is a constant or has an extreme factor; else none."""
    terms = summands(x, LONGEST_SUM)
    if len(terms) < 2:
        return []
    parts = []
    for sign, term in terms:
        part = split(term).positive()
        if part.exponent is None:
            return []
        rest = term.like(1) if part.rest is None else part.rest
        parts.append(part if sign > 0 else part._replace(rest=-rest))
    # Beside a constant, as in log(p + 1e-7), underflow does no harm.
    has_constant = any(term.literal is not None for _, term in terms)
    return [] if has_constant and not any(part.can_overflow for part in parts) else parts


def shifted_total(parts: Sequence[Factored]) -> tuple[Term, Term]:
    """A common exponent, and the sum of the parts divided by its exponential."""
    peak = _peak(parts)
    return peak, opaque(functools.reduce(operator.add, (lowered(part, peak) for part in parts)))


def _sum_of_terms(x: Term, split: Split) -> Factored | None:
    terms = summands(x, LONGEST_SUM)
    if any(term.literal == sign for sign, term in terms):
        return _one_plus(terms, split)
    if not (parts := exponential_terms(x, split)):
        return None
    overflows = any(part.can_overflow for part in parts)
    if len(parts) == 2 and all(part.rest is None for part in parts):
        return Factored(fn.logaddexp(parts[0].exponent, parts[1].exponent), None, overflows)
    peak, total = shifted_total(parts)
    if all(part.rest is None for part in parts):
        return Factored(peak + fn.log(total), None, overflows)
    return Factored(peak, total, overflows)


def _one_plus(terms: list[tuple[int, Term]], split: Split) -> Factored | None:
    if len(terms) < 2 or any(sign < 0 for sign, _ in terms):
        return None
    others = [term for _, term in terms]
    del others[[term.literal for term in others].index(1)]
    exponent = log_of_one_plus(split(functools.reduce(operator.add, others)))
    return Factored(exponent, None, True)


def log_of_one_plus(x: Factored) -> Term | None:
    """log(1 + x), if x is positive and can overflow."""
    exponent, rest, overflows = x.positive()
    return fn.softplus(exponent) if overflows and rest is None else None


def _reduction(x: Term, split: Split) -> Factored | None:
    core, wrap = peel(x.node)
    assert isinstance(core.op, Reduce)
    over_axes = _sum_over if core.op.kind == "sum" else _product_over
    found = over_axes(split(Term(core.inputs[0])), core.op.axes)
    if found is None:
        return None
    exponent, rest = (_mapped(lambda part: Term(wrap(part.node)), part) for part in found[:2])
    return Factored(exponent, rest, found.can_overflow)


def _over(kind: str, axes: tuple[int, ...], x: Term) -> Term:
    return Term(Reduce(kind, axes)(x.node))


def _sum_over(part: Factored, axes: tuple[int, ...]) -> Factored | None:
    if part.exponent is None:
        return None
    shape, part = part.exponent.node.shape, part.positive()
    if part.exponent is not None and part.rest is None:
        return part._replace(exponent=Term(Logsumexp(axes)(part.exponent.node)))
    peak = _peak([part], functools.partial(_over, "max", axes))
    terms = lowered(part, Term(views.restore_axes(peak.node, axes, shape)))
    return Factored(peak, opaque(_over("sum", axes, terms)), part.can_overflow)


def _product_over(part: Factored, axes: tuple[int, ...]) -> Factored:
    total = functools.partial(_over, "sum", axes)
    exponent = _mapped(total, part.exponent)
    if part.rest is None:
        return part._replace(exponent=exponent)
    # The product itself is the more accurate while it is in range. The slope of log(x) is 1 / x
    # for either sign.
    x = opaque(part.rest)
    size, limits = opaque(abs(_over("prod", axes, x))), np.finfo(x.node.dtype)
    in_range = (size >= float(limits.tiny)) & (size <= float(limits.max))
    value = fn.where(in_range, fn.log(size), total(fn.log(abs(x))))
    logarithm = refined(value, slope_of=total(fn.log(x)))
    sign = opaque(_over("prod", axes, fn.sign(x)))
    return Factored(_either(operator.add, exponent, logarithm), sign, True)


_STEPS: dict[str, Callable[[Term, Split], Factored | None]] = {
    "exp": _exp,
    "cosh": _cosh,
    "gamma": _gamma,
    "absolute": _absolute,
    "sqrt": _root,
    "power": _power,
    "where": _selection,
    "matmul": _matrix_product,
    **dict.fromkeys(["multiply", "divide"], _product),
    **dict.fromkeys(["add", "subtract"], _sum_of_terms),
    **dict.fromkeys(["sum", "prod"], _reduction),
}
