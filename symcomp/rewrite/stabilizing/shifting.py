"""Sums of exponentials, divided by a common peak so that they stay in range."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from symcomp.graph.node import Node, Size, outputs_of
from symcomp.ops import views
from symcomp.ops.control import Branch, cond
from symcomp.ops.formula import Term, fn
from symcomp.ops.reduction import Reduce, reduce_all
from symcomp.ops.weighted import largest_exponent, weighted_exp
from symcomp.rewrite.barriers import frozen, opaque, refined
from symcomp.rewrite.stabilizing.forms import scaled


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
        shift = (
            None if value == 1 and self.exponent is not None else self.rest.like(math.log(value))
        )
        return Factored(either(operator.add, self.exponent, shift), None, self.can_overflow)

    def times(self, factor: float) -> Factored:
        """This value, which has an exponent, times a number."""
        assert self.exponent is not None
        rest = self.filled(self.exponent)[1]
        if rest.literal is None:
            return self._replace(rest=scaled(factor, rest))
        known = factor * rest.literal
        return self._replace(rest=None if known == 1 else rest.like(known))

    def filled(self, like: Term) -> tuple[Term, Term]:
        """The exponent and the rest, both as terms."""
        exponent = like.like(0) if self.exponent is None else self.exponent
        return exponent, like.like(1) if self.rest is None else self.rest


def either(combine: Callable[[Term, Term], Term], a: Term | None, b: Term | None) -> Term | None:
    return a if b is None else b if a is None else combine(a, b)


def mapped(function: Callable[[Term], Term], x: Term | None) -> Term | None:
    return None if x is None else function(x)


def _peak(parts: Sequence[Factored], reduce: Callable[[Term], Term] = lambda x: x) -> Term:
    """About the log of the largest term, or 0 where the plain sum is safe, and more accurate."""
    sizes = [
        exponent if rest is None else exponent + _log_if_extreme(rest)
        for exponent, rest, _ in parts
        if exponent is not None
    ]
    peak = reduce(functools.reduce(fn.maximum, sizes))
    # Higher derivatives hold powers of the sum, which must stay in range too.
    needed = fn.isfinite(peak) & (abs(peak) > 0.1 * largest_exponent(peak))
    return frozen(fn.where(needed, peak, 0))


def _log_if_extreme(weight: Term) -> Term:
    """Other weights need no shift, which would round the exponents."""
    size = fn.log(opaque(abs(weight)))
    return fn.where(abs(size) > 0.7 * largest_exponent(size), size, 0)


def lowered(part: Factored, peak: Term) -> Term:
    """The value divided by exp(peak)."""
    assert part.exponent is not None
    gap = part.exponent - peak
    if part.rest is None:
        return opaque(fn.exp(gap))
    return weighted_exp(gap, part.rest)


def shifted_total(parts: Sequence[Factored]) -> tuple[Term, Term]:
    """A common exponent, and the sum of the parts divided by its exponential."""
    peak = _peak(parts)
    pairs = [_absent_and_present(part, lowered(part, peak)) for part in parts]
    absent, present = (functools.reduce(operator.add, terms) for terms in zip(*pairs))
    return refined(peak, slope_of=absent), opaque(present)


def _absent_and_present(part: Factored, term: Term) -> tuple[Term, Term]:
    """A term as two, of which the first has its slope where the exponent is -inf.

    That slope is 0, or NaN if the exponent has a pole. It goes with the peak, because the logarithm
    of a total of nothing would make it 0 * inf.
    """
    assert part.exponent is not None
    absent = fn.equal(part.exponent, -math.inf)
    nothing = fn.where(absent, opaque(fn.exp(opaque(part.exponent))), 0)
    return nothing, fn.where(absent, frozen(term), term)


def over(kind: str, axes: tuple[int, ...], x: Term) -> Term:
    return Term(Reduce(kind, axes)(x.node))


def _lowered_over(part: Factored, axes: tuple[int, ...]) -> tuple[Term, Term]:
    assert part.exponent is not None
    peak = _peak([part], functools.partial(over, "max", axes))
    return peak, lowered(part, _spread(peak, axes, part.exponent.node))


def shifted_sum(part: Factored, axes: tuple[int, ...]) -> tuple[Term, Term]:
    peak, terms = _lowered_over(part, axes)
    absent, present = (over("sum", axes, x) for x in _absent_and_present(part, terms))
    return refined(peak, slope_of=absent), opaque(present)


def shares(part: Factored, axes: tuple[int, ...]) -> Term:
    """Each element over the sum along some axes."""
    terms = _lowered_over(part, axes)[1]
    return terms / _spread(opaque(over("sum", axes, terms)), axes, terms.node)


def shifted_product(product: Node, parts: Sequence[Factored]) -> tuple[Term, Term]:
    """The peak and total of a matrix product whose operands are these parts."""
    peak, total = _sum_of_products(product, parts)
    if any(p.exponent is not None and product.shape[-1 - k] != 1 for k, p in enumerate(parts)):
        # Each exponential is used many times, so a true product is quicker, wherever it is enough.
        shift, rough = _product_by_rows(product, parts)
        limits = np.finfo(product.dtype)
        lost = (abs(rough) < float(limits.tiny / limits.eps)) | fn.isinf(rough)
        slow, quick = Branch([peak.node, total.node], []), Branch([shift.node, rough.node], [])
        peak, total = map(Term, outputs_of(cond(reduce_all("max", lost.node), slow, quick)))
    return peak, total


def _sum_of_products(product: Node, parts: Sequence[Factored]) -> tuple[Term, Term]:
    """The peak and total of a matrix product, with a peak for each element of the result."""
    a, b = product.inputs
    new_axes = {a.ndim: b.shape[-1]}, {a.ndim - 2: a.shape[-2]}
    exponent = rest = None
    for part, axes in zip(parts, new_axes):
        own, weight = (_with_axes(y, axes) for y in (part.exponent, part.rest))
        exponent, rest = either(operator.add, exponent, own), either(operator.mul, rest, weight)
    return shifted_sum(Factored(exponent, rest), (a.ndim - 1,))


def _with_axes(x: Term | None, axes: dict[int, Size]) -> Term | None:
    return None if x is None else Term(views.insert_axes(x.node, axes))


def _product_by_rows(product: Node, parts: Sequence[Factored]) -> tuple[Term, Term]:
    """The peak and total of a matrix product, with a peak for each row or column of an operand."""
    shift, operands = Term(product).like(0), list(product.inputs)
    for side, part in enumerate(parts):
        if part.exponent is not None:
            summed = (product.ndim - 1 - side,)
            peak = _peak([part], functools.partial(over, "max", summed))
            operands[side] = lowered(part, _spread(peak, summed, operands[side])).node
            shift = shift + _spread(peak, summed, product)
    return shift, opaque(Term(product.op(*operands)))


def _spread(reduced: Term, axes: tuple[int, ...], like: Node) -> Term:
    return Term(views.restore_axes(reduced.node, axes, like.shape))
