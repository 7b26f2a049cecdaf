"""Named operations that have their own derivative, and expand to primitives late."""

from __future__ import annotations

import math
from typing import Any

from symcomp.graph.node import Node, Op, Type
from symcomp.ops import reduction, views
from symcomp.ops.formula import Term, fn


class Composite(Op):
    """An operation that is evaluated and compiled through its expansion."""

    def expand(self, *inputs: Any) -> Any:
        """The same value from other operations: a node, or a list for several results."""
        raise NotImplementedError


class OverAxes(Composite, views.Stackable):
    """The base of the composites that combine elements along `axes`. Most drop those axes."""

    axes: tuple[int, ...]

    def infer(self, x: Node, *others: Node) -> Type:
        return Type(x.dtype, views.removed(x.shape, self.axes))

    def spread(self, reduced: Term, x: Node) -> Term:
        return Term(views.restore_axes(reduced.node, self.axes, x.shape))

    def total(self, x: Term) -> Term:
        return Term(reduction.Reduce("sum", self.axes)(x.node))


class _OfExponentials(OverAxes):
    def parts(self, x: Node) -> tuple[Term, Term, Term]:
        """The largest element (0 if it is not finite), `x` less that, and the exponential."""
        peak = reduction.Reduce("max", self.axes)(x)
        offset = fn.where(fn.isfinite(peak), peak, 0)
        lowered = Term(x) - self.spread(offset, x)
        return offset, lowered, fn.exp(lowered)


class Logsumexp(_OfExponentials):
    def expand(self, x: Node) -> Node:
        offset, _, weights = self.parts(x)
        return (offset + fn.log(self.total(weights))).node

    def forward(self, node: Node, tangents: Any) -> Node:
        # Terms that are all -inf have no weights, and NaN would spoil a sum that leaves them out.
        [x] = node.inputs
        empty = self.spread(fn.equal(node, -math.inf), x)
        return self.total(fn.scale(tangents[0], fn.where(empty, 0, Softmax(self.axes)(x)))).node


class _Normalized(_OfExponentials):
    def infer(self, x: Node, *others: Node) -> Type:
        return x.type


class Softmax(_Normalized):
    def expand(self, x: Node) -> Node:
        weights = self.parts(x)[2]
        return (weights * self.spread(1 / self.total(weights), x)).node

    def forward(self, node: Node, tangents: Any) -> Node:
        return fn.scale(LogSoftmax(self.axes).forward(node, tangents), node).node


class LogSoftmax(_Normalized):
    def expand(self, x: Node) -> Node:
        _, lowered, weights = self.parts(x)
        return (lowered - self.spread(fn.log(self.total(weights)), x)).node

    def forward(self, node: Node, tangents: Any) -> Node:
        [x], [tangent] = node.inputs, tangents
        mean = self.total(fn.scale(tangent, Softmax(self.axes)(x)))
        return (Term(tangent) - self.spread(mean, x)).node
