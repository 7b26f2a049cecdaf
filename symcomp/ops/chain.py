"""The products of the chain rule, which know where a factor is zero by structure.

There the zero beats NaN and infinity. Any other zero is an ordinary number. A mask guards only the
value: the derivative is the plain product rule, because a factor that one derivative holds fixed
may be the variable of the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from math import isfinite
from typing import Any, ClassVar

import numpy as np

from symcomp.graph.node import Node, Size, Tangents, Type
from symcomp.ops import masks, views
from symcomp.ops.composite import Composite
from symcomp.ops.elementwise import Elementwise, Pointwise, add_all, literal
from symcomp.ops.formula import Term, fn
from symcomp.ops.masks import Mask
from symcomp.ops.matmul import matmul


class MaskedProduct(Composite):
    """Its operands are two factors, and then a mask for each of those that `masked` lists."""

    masked: tuple[int, ...] = ()

    product: ClassVar[Any]

    @classmethod
    def of(cls, a: Node, b: Node, a_mask: Mask = None, b_mask: Mask = None) -> Node:
        given = {k: mask for k, mask in enumerate((a_mask, b_mask)) if mask is not None}
        return cls(tuple(given))(a, b, *given.values())

    def plain(self, a: Node, b: Node, *given: Node) -> Node:
        """The same product without masks, which is equal wherever both factors are finite."""
        return self.product(a, b)

    def infer(self, a: Node, b: Node, *given: Node) -> Type:
        assert len(given) == len(self.masked) and all(m.ndim == a.ndim for m in given)
        return self.product.infer(a, b)

    def masks(self, inputs: Sequence[Node]) -> tuple[Mask, Mask]:
        given = dict(zip(self.masked, inputs[2:]))
        return given.get(0), given.get(1)

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        (a, b, *_), (da, db, *_), (a_mask, b_mask) = node.inputs, tangents, self.masks(node.inputs)
        if a_mask and b_mask and isinstance(self, Chain):
            # Where both are zero neither may hide the other's slope, as in sqrt(v) * sqrt(v).
            neither = masks.both(*(masks.pointwise("invert", mask) for mask in (a_mask, b_mask)))
            a_mask, b_mask = masks.either(a_mask, neither), masks.either(b_mask, neither)
        return add_all([da and self.of(da, b, None, b_mask), db and self.of(a, db, a_mask)])


class Chain(MaskedProduct, Pointwise):
    """The product of elements, and zero outside either mask."""

    product: ClassVar[Any] = Elementwise("multiply")

    def evaluate(self, a: Any, b: Any, *given: Any) -> Any:
        return np.where(np.all(given, 0), a * b, 0)

    def expand(self, a: Node, b: Node, *given: Node) -> Node:
        # Against an ordinary number, a zero needs no help.
        pairs = zip(self.masks((a, b, *given)), (literal(b), literal(a)))
        mask = masks.both(*(own for own, other in pairs if other is None or not isfinite(other)))
        if mask is None:
            return self.plain(a, b)
        return fn.where(mask, Term(_inside(a, mask)) * _inside(b, mask), 0).node

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        (a, b, *_), (a_mask, b_mask) = node.inputs, self.masks(node.inputs)
        if linear[0]:
            return [self.of(cotangent, b, None, b_mask)]
        return [None, self.of(cotangent, a, None, a_mask)]


class ChainMatmul(MaskedProduct):
    """The matrix product, less the terms in which a whole column of `a` or row of `b` is masked."""

    product: ClassVar[Any] = matmul

    def expand(self, a: Node, b: Node, *given: Node) -> Node:
        (a_mask, b_mask), rows, columns = self.masks((a, b, *given)), a.ndim - 2, a.ndim - 1
        if terms := masks.any_over(a_mask, [rows]):
            b = fn.where(views.restore_axes(terms, [columns], b.shape), b, 0).node
        if terms := masks.any_over(b_mask, [columns]):
            a = fn.where(views.restore_axes(terms, [rows], a.shape), a, 0).node
        return matmul(a, b)

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        # A factor that the lanes share is not copied for each, so their masks give way.
        kept = [batched[1 - side] or not own for side, own in zip(self.masked, batched[2:])]
        operands = views.all_batched(inputs, batched, size)
        op = ChainMatmul(tuple(compress(self.masked, kept)))
        return op(*operands[:2], *compress(operands[2:], kept))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        (a, b, *_), (a_mask, b_mask) = node.inputs, self.masks(node.inputs)
        swap = views.swap_last
        if linear[0]:
            return [self.of(cotangent, swap(b), None, b_mask and swap(b_mask))]
        return [None, self.of(swap(a), cotangent, a_mask and swap(a_mask))]


def _inside(x: Node, mask: Node) -> Node:
    """`x` where the mask holds, so that a run of products under one mask selects once."""
    if x.op.label != "where":
        return x
    condition, then, otherwise = x.inputs
    (chooser, axes), (core, repeated) = masks.split(condition), masks.split(mask)
    if axes == repeated and core.op.label == "invert" and core.inputs[0] is chooser:
        return otherwise
    return then if axes == repeated and core is chooser else x
