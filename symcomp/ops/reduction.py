"""Operations that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import accumulator, extreme
from symcomp.graph.node import Node, Tangents, Type
from symcomp.ops import elementwise, formula, joining, views


def identity_of(kind: str, dtype: str) -> Any:
    """The result of reducing no elements."""
    return {"sum": 0, "prod": 1}[kind] if kind in ("sum", "prod") else extreme(dtype, kind == "min")


class Reduce(views.Stackable):
    """The "sum", "prod", "max" or "min" over increasing axes. On bool, max is any and min all."""

    kind: str
    axes: tuple[int, ...]

    @property
    def label(self) -> str:
        return self.kind

    def infer(self, x: Node) -> Type:
        return Type(x.dtype, views.removed(x.shape, self.axes))

    def simplify(self, x: Node) -> Node | None:
        if all(x.shape[axis] == 1 for axis in self.axes):
            return views.reshape(x, views.removed(x.shape, self.axes))
        return None

    def evaluate(self, x: Any) -> Any:
        if self.kind == "sum":
            # NumPy sums pairwise only along contiguous memory.
            kept = views.removed(x.shape, self.axes)
            moved = np.transpose(x, views.removed(range(x.ndim), self.axes) + self.axes)
            count = int(np.prod([x.shape[axis] for axis in self.axes]))
            rows = moved.reshape(*kept, count)
            rows = np.ascontiguousarray(rows) if rows.strides[-1] else rows
            return rows.sum(-1, accumulator(x.dtype)).astype(x.dtype)
        if self.kind == "prod":
            return x.prod(self.axes, x.dtype)
        return getattr(x, self.kind)(self.axes, initial=identity_of(self.kind, x.dtype.name))

    def forward(self, node: Node, tangents: Any) -> Node:
        [x], [tangent], fn = node.inputs, tangents, formula.fn
        total = Reduce("sum", self.axes)
        if self.kind == "sum":
            return total(tangent)
        if self.kind == "prod":
            return total(fn.scale(tangent, _product_of_others(x, self.axes)).node)
        tied = fn.equal(x, views.restore_axes(node, self.axes, x.shape))
        count = formula.Term(total(tied.astype(x.dtype).node))
        return fn.scale(total(fn.where(tied, tangent, 0).node), 1 / count).node

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        assert self.kind == "sum"
        return [views.restore_axes(cotangent, self.axes, node.inputs[0].shape)]


class Shrink(views.Linear):
    """The transpose of `Stretch`: sums the axis if the given size turns out to be 1."""

    axis: int

    def infer(self, x: Node, size: Node) -> Type:
        return Type(x.dtype, views.replaced(x.shape, self.axis, sizes.as_size(size)))

    def simplify(self, x: Node, size: Node) -> Node | None:
        if sizes.as_size(size) == x.shape[self.axis]:
            return x
        if sizes.as_size(size) == 1:
            return views.insert_axes(Reduce("sum", (self.axis,))(x), {self.axis: 1})
        return None

    def evaluate(self, x: Any, size: Any) -> Any:
        if size != 1:
            return x
        return np.expand_dims(Reduce("sum", (self.axis,)).evaluate(x), self.axis)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        return [
            views.Stretch(self.axis)(cotangent, sizes.size_node(node.inputs[0].shape[self.axis]))
        ]


class ArgReduce(views.Stackable):
    """The position of the first "max" or "min" along an axis, where NaN beats all else."""

    kind: str
    axis: int

    @property
    def label(self) -> str:
        return "arg" + self.kind

    def infer(self, x: Node) -> Type:
        return Type("int64", views.removed(x.shape, [self.axis]))

    def evaluate(self, x: Any) -> Any:
        if x.shape[self.axis] == 0:
            return np.zeros(views.removed(x.shape, [self.axis]), "int64")
        return np.asarray(getattr(x, self.label)(self.axis), "int64")


class Cumulative(views.Stackable):
    """A running "sum" or "prod" along an axis, from its far end if `reverse`.

    The kind "affine" takes two arrays and gives y[i] = b[i] + a[i] * y[i - 1] for operands (b, a).
    It is the derivative of a running product and of itself, with no division.
    """

    kind: str
    axis: int
    reverse: bool = False

    @property
    def label(self) -> str:
        return "cum" + self.kind

    def infer(self, *inputs: Node) -> Type:
        return inputs[0].type

    def evaluate(self, *values: Any) -> Any:
        x, *factors = (np.flip(v, self.axis) if self.reverse else v for v in values)
        if self.kind == "affine":
            y = x.astype(accumulator(x.dtype))
            rows, a = np.moveaxis(y, self.axis, 0), np.moveaxis(factors[0], self.axis, 0)
            for i in range(1, len(rows)):
                rows[i] += np.where(rows[i - 1] == 0, 0, a[i] * rows[i - 1])
            y = y.astype(x.dtype)
        elif self.kind == "sum":
            y = x.cumsum(self.axis, accumulator(x.dtype)).astype(x.dtype)
        else:
            y = x.cumprod(self.axis, x.dtype)
        return np.flip(y, self.axis) if self.reverse else y

    def forward(self, node: Node, tangents: Any) -> Node:
        affine, scale = self.replace(kind="affine"), formula.fn.scale
        if self.kind == "sum":
            return self(tangents[0])
        if self.kind == "prod":
            before = shift(node, self.axis, self.reverse, 1)
            return affine(scale(tangents[0], before).node, node.inputs[0])
        by_offset, by_factor = tangents
        if by_factor is not None:
            by_factor = scale(by_factor, shift(node, self.axis, self.reverse, 0)).node
        return self(elementwise.add_all([by_offset, by_factor]), node.inputs[1])  # type: ignore[arg-type]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        factors = [shift(a, self.axis, not self.reverse, 0) for a in node.inputs[1:]]
        return [self.replace(reverse=not self.reverse)(cotangent, *factors)]


def shift(x: Node, axis: int, reverse: bool, fill: float) -> Node:
    """`x` moved one place along an axis (backwards if `reverse`), with `fill` entering."""
    edge = elementwise.full(fill, Type(x.dtype, views.replaced(x.shape, axis, 1)))
    longer = joining.Concatenate(axis)(*((x, edge) if reverse else (edge, x)))
    return views.cut(longer, axis, int(reverse), x.shape[axis])


def _product_of_others(x: Node, axes: tuple[int, ...]) -> Node:
    """For each element, the product of the others that it is reduced with."""
    kept = views.removed(range(x.ndim), axes)
    moved, last = views.permute(x, kept + axes), len(kept)
    rows = views.reshape(moved, (*moved.shape[:last], sizes.product(moved.shape[last:])))
    before, after = (
        shift(Cumulative("prod", last, reverse)(rows), last, reverse, 1)
        for reverse in (False, True)
    )
    others = views.reshape(elementwise.Elementwise("multiply")(before, after), moved.shape)
    return views.permute(others, map((kept + axes).index, range(x.ndim)))


def reduce_all(kind: str, x: Node) -> Node:
    return Reduce(kind, tuple(range(x.ndim)))(x)
