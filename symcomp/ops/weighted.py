"""Exponentials with weights, whose derivatives of every order hold where a weight is zero."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from symcomp.graph.node import Node, Tangents
from symcomp.ops import masks
from symcomp.ops.chain import Chain
from symcomp.ops.composite import Composite, OverAxes
from symcomp.ops.elementwise import Pointwise, StopGradient, add_all
from symcomp.ops.formula import Term, fn
from symcomp.ops.reduction import Reduce


def largest_exponent(x: Term) -> int:
    """The largest whole number whose exponential is finite in the dtype of `x`."""
    return math.floor(math.log(np.finfo(x.node.dtype).max))


class WeightedExp(Composite, Pointwise):
    """``b * exp(a)``, which leaves the range only if the product does."""

    def expand(self, a: Node, b: Node) -> Node:
        x, ceiling = Term(a), largest_exponent(Term(a))
        # Near the ends of the range, the exponential comes in two halves.
        far, half = abs(x) > ceiling - 1, 0.5 * x
        half = fn.where((half > ceiling) & (half < math.inf), ceiling, half)
        factor = fn.exp(fn.where(far, half, x))
        return (Term(b) * factor * fn.where(far, factor, 1)).node

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        a, (da, db) = Term(node.inputs[0]), tangents
        by_weight = db and fn.scale(db, weighted_exp(a, a.like(1))).node
        # At a weight of zero all of the change comes through the weight.
        return add_all([da and Chain.of(da, node, None, masks.nonzero(node.inputs[1])), by_weight])


def weighted_exp(a: Term, b: Term) -> Term:
    return Term(WeightedExp()(a.node, b.node))


class Lowered(NamedTuple):
    """Terms and their sum, both over ``exp(peak)``. `gaps` are the exponents less the peak."""

    peak: Term
    gaps: Term
    terms: Term
    total: Term


class WeightedLogsumexp(OverAxes):
    """``log(sum(b * exp(a)))`` over some axes, for operands of one shape."""

    def lowered(self, a: Node, b: Node) -> Lowered:
        largest = Reduce("max", self.axes)((Term(a) + fn.log(abs(Term(b)))).node)
        # Any constant would do as the peak, so it takes no part in derivatives.
        peak = Term(StopGradient()(fn.where(fn.isfinite(largest), largest, 0).node))
        gaps = Term(a) - self.spread(peak, a)
        terms = weighted_exp(gaps, Term(b))
        return Lowered(peak, gaps, terms, self.total(terms))

    def expand(self, a: Node, b: Node) -> Node:
        peak, _, _, total = self.lowered(a, b)
        return (peak + fn.log(total)).node

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        (a, b), (da, db) = node.inputs, tangents
        _, gaps, terms, total = self.lowered(a, b)
        inverse = self.spread(1 / total, a)
        # A term that is absent has no share, even of a sum of nothing.
        by_exponent = terms * fn.where(fn.equal(terms, 0) & fn.isinf(inverse), 1, inverse)
        absent = fn.equal(a, -math.inf)
        by_weight = fn.where(absent, 0, weighted_exp(gaps, gaps.like(1)) * inverse)
        parts = [da and fn.scale(da, by_exponent).node, db and fn.scale(db, by_weight).node]
        change = add_all(parts)
        return change and Reduce("sum", self.axes)(change)
