"""Norms that leave the range of floats only if their value does.

Their slope at 0 is 0, and their higher derivatives there are not finite. Any finite choice would be
wrong for some smooth function of the norm, such as its cosine.
"""

from __future__ import annotations

from typing import Any

from symcomp.graph.dtypes import sums_wider
from symcomp.graph.node import Node, Tangents, Type
from symcomp.ops.composite import OverAxes
from symcomp.ops.elementwise import add_all
from symcomp.ops.formula import Term, fn
from symcomp.ops.reduction import Reduce

# A float64 sum of squares outside these bounds has lost digits. Rescaled elements bring it back.
_LEAST_SUM, _GREATEST_SUM, _RESCALING = 2.0**-900, 2.0**1000, 2.0**600
# Smaller elements are raised to this before they are scaled down, since subnormals are slow.
_NEGLIGIBLE = 2.0**100


class _OfVectors(OverAxes):
    def squares(self, x: Node) -> tuple[Term, Term]:
        """In float64, the sum of the squares of ``x / unit``, and that power of two."""
        wide = Term(x).astype("float64")
        plain = self.total(wide * wide)
        if sums_wider(x.dtype):
            return plain, plain.like(1)
        # Three sums share one pass over `x`. Finding its largest element first would take two.
        grown = wide * _RESCALING
        shrunk = fn.where(abs(wide) > _NEGLIGIBLE, wide, _NEGLIGIBLE) * (1 / _RESCALING)
        low, high = plain < _LEAST_SUM, plain > _GREATEST_SUM
        unless_low = fn.where(high, self.total(shrunk * shrunk), plain)
        unit = fn.where(low, 1 / _RESCALING, fn.where(high, _RESCALING, plain.like(1)))
        return fn.where(low, self.total(grown * grown), unless_low), unit


class _OfOrder(_OfVectors):
    order: float  # finite, and neither 0 nor 1

    def powers(self, x: Node) -> tuple[Term, Term, Term]:
        """A unit that keeps the powers in range, and in that unit ``abs(x)`` and its norm."""
        size = abs(Term(x))
        leading = Term(Reduce("max" if self.order > 0 else "min", self.axes)(size.node))
        unit = fn.where(fn.isfinite(leading) & (leading > 0), leading, 1)
        if abs(self.order) < 1:
            unit = unit.like(1)  # these powers stay in range, where a ratio might not
        size = size / self.spread(unit, x)
        return unit, size, self.total(size**self.order) ** (1 / self.order)


class Norm(_OfOrder):
    """``sum(abs(x) ** order) ** (1 / order)`` over some axes."""

    def definition(self, x: Node) -> Term:
        """The textbook formula, which has no guards."""
        total = self.sum_of_powers(x)
        return fn.sqrt(total) if self.order == 2 else total ** (1 / self.order)

    def sum_of_powers(self, x: Node) -> Term:
        if self.order == 2:
            return self.total(Term(x) * x)
        return self.total(_base(Term(x), self.order) ** self.order)

    def expand(self, x: Node) -> Node:
        if self.order == 2:
            total, unit = self.squares(x)
            return (fn.sqrt(total) * unit).astype(x.dtype).node
        unit, _, root = self.powers(x)
        return (unit * root).node

    def forward(self, node: Node, tangents: Any) -> Node:
        return self.total(fn.scale(tangents[0], NormSlope(*self.parameters)(*node.inputs))).node


class NormSlope(_OfOrder):
    """The gradient of `Norm`."""

    def infer(self, x: Node, *rest: Node) -> Type:
        return x.type

    def definition(self, x: Node) -> Term:
        ratio = Term(x) / self.spread(Norm(*self.parameters).definition(x), x)
        return ratio if self.order == 2 else fn.sign(x) * abs(ratio) ** (self.order - 1)

    def expand(self, x: Node) -> Node:
        if self.order == 2:
            total, unit = self.squares(x)
            reciprocal = fn.where(fn.equal(total, 0), 0, 1 / fn.sqrt(total))
            scaled = Term(x).astype("float64") * self.spread(1 / unit, x)
            return (scaled * self.spread(reciprocal, x)).astype(x.dtype).node
        _, size, root = self.powers(x)
        slope = fn.sign(x) * (size / self.spread(root, x)) ** (self.order - 1)
        return fn.where(self.spread(fn.equal(root, 0), x), 0, slope).node

    def forward(self, node: Node, tangents: Any) -> Node:
        [x], [moved], norm = node.inputs, tangents, Term(Norm(*self.parameters)(*node.inputs))
        along = fn.scale(self.spread(self.total(fn.scale(moved, node)), x), node)
        if self.order != 2:
            ratio = _base(Term(x), self.order) / self.spread(norm, x)
            moved = fn.scale(moved, ratio ** (self.order - 2)).node
        return fn.scale(Term(moved) - along, self.spread((self.order - 1) / norm, x)).node


class RootMeanSquare(_OfVectors):
    """``sqrt(sum(x * x) / count)`` over some axes, for operands `x` and `count`."""

    def mean_square(self, x: Node, count: Node) -> Term:
        return self.total(Term(x) * x) / count

    def definition(self, x: Node, count: Node) -> Term:
        return fn.sqrt(self.mean_square(x, count))

    def expand(self, x: Node, count: Node) -> Node:
        total, unit = self.squares(x)
        return (fn.sqrt(total / Term(count).astype("float64")) * unit).astype(x.dtype).node

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        (x, count), (dx, dcount) = node.inputs, tangents
        by_norm = dx and self.total(fn.scale(dx, NormSlope(self.axes, 2.0)(x))).node
        by_count = dcount and fn.scale(dcount, -0.5 * Term(node) / count).node
        return add_all([by_norm and fn.scale(by_norm, 1 / fn.sqrt(count)).node, by_count])


def _base(x: Term, order: float) -> Term:
    """``abs(x)`` for a power of this order. An even one needs no kink at 0."""
    return abs(x) if order % 2 else x
