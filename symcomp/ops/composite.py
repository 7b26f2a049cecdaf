"""Named operations that have their own derivative, and expand to primitives late."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symcomp.graph.node import Node, Op, Size, Type
from symcomp.ops import formula, reduction, views


class Composite(Op):
    """An operation that is evaluated and compiled through its expansion."""

    def expand(self, *inputs: Any) -> Any:
        """The same value from other operations: a node, or a list for several results."""
        raise NotImplementedError


class _OverAxes(Composite):
    axes: tuple[int, ...]

    def infer(self, x: Node) -> Type:
        return x.type

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        return self.replace(axes=tuple(axis + 1 for axis in self.axes))(*inputs)

    def spread(self, reduced: formula.Term, x: Node) -> formula.Term:
        return formula.Term(views.restore_axes(reduced.node, self.axes, x.shape))

    def total(self, x: formula.Term) -> formula.Term:
        return formula.Term(reduction.Reduce("sum", self.axes)(x.node))

    def parts(self, x: Node) -> tuple[formula.Term, formula.Term, formula.Term]:
        """The largest element (0 if it is not finite), `x` less that, and the exponential."""
        peak = reduction.Reduce("max", self.axes)(x)
        offset = formula.fn.where(formula.fn.isfinite(peak), peak, 0)
        lowered = formula.Term(x) - self.spread(offset, x)
        return offset, lowered, formula.fn.exp(lowered)

    def mean_tangent(self, x: Node, tangent: Node) -> formula.Term:
        return self.total(formula.fn.scale(tangent, Softmax(self.axes)(x)))


class Logsumexp(_OverAxes):
    def infer(self, x: Node) -> Type:
        return Type(x.dtype, views.removed(x.shape, self.axes))

    def expand(self, x: Node) -> Node:
        offset, _, weights = self.parts(x)
        return (offset + formula.fn.log(self.total(weights))).node

    def forward(self, node: Node, tangents: Any) -> Node:
        # Terms that are all -inf have no weights, and NaN would spoil a sum that leaves them out.
        [x], fn = node.inputs, formula.fn
        empty = self.spread(fn.equal(node, -math.inf), x)
        return self.total(fn.scale(tangents[0], fn.where(empty, 0, Softmax(self.axes)(x)))).node


class Softmax(_OverAxes):
    def expand(self, x: Node) -> Node:
        weights = self.parts(x)[2]
        return (weights * self.spread(1 / self.total(weights), x)).node

    def forward(self, node: Node, tangents: Any) -> Node:
        return formula.fn.scale(LogSoftmax(self.axes).forward(node, tangents), node).node


class LogSoftmax(_OverAxes):
    def expand(self, x: Node) -> Node:
        _, lowered, weights = self.parts(x)
        return (lowered - self.spread(formula.fn.log(self.total(weights)), x)).node

    def forward(self, node: Node, tangents: Any) -> Node:
        [x], [tangent] = node.inputs, tangents
        return (formula.Term(tangent) - self.spread(self.mean_tangent(x, tangent), x)).node
