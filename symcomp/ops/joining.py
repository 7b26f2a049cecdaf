"""Operations that lay arrays into a larger one, and the counting array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.node import Node, Op, Shape, Size, Tangents, Type
from symcomp.ops import elementwise, views


class Pad(views.Linear):
    """The transpose of `Slice`: zeros of the given size, with `x` laid in from `start`."""

    axis: int
    step: int = 1

    def infer(self, x: Node, start: Node, size: Node) -> Type:
        return Type(x.dtype, views.replaced(x.shape, self.axis, sizes.as_size(size)))

    def simplify(self, x: Node, start: Node, size: Node) -> Node | None:
        whole = sizes.as_size(start) == 0 and sizes.as_size(size) == x.shape[self.axis]
        return x if whole and self.step == 1 else None

    def evaluate(self, x: Any, start: Any, size: Any) -> Any:
        result = np.zeros(views.replaced(x.shape, self.axis, int(size)), x.dtype)
        result[views.span(self.axis, int(start), x.shape[self.axis], self.step)] = x
        return result

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        x, start, _ = node.inputs
        return [views.cut(cotangent, self.axis, start, x.shape[self.axis], self.step)]


class Concatenate(views.Stackable):
    axis: int

    def infer(self, *parts: Node) -> Type:
        length = sizes.total(part.shape[self.axis] for part in parts)
        shapes = (views.replaced(part.shape, self.axis, length) for part in parts)
        return Type(parts[0].dtype, sizes.common_shape(shapes))

    def simplify(self, *parts: Node) -> Node | None:
        return parts[0] if len(parts) == 1 else None

    def evaluate(self, *parts: Any) -> Any:
        return np.concatenate(parts, self.axis)

    def forward(self, node: Node, tangents: Tangents) -> Node:
        return self(*elementwise.or_zeros(tangents, node.inputs))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        return [
            views.cut(cotangent, self.axis, start, part.shape[self.axis]) if wanted else None
            for part, start, wanted in zip(node.inputs, self.starts(node.inputs), linear)
        ]

    def starts(self, parts: Sequence[Node]) -> list[Size]:
        """Where each part begins."""
        starts: list[Size] = [0]
        for part in parts[:-1]:
            starts.append(elementwise.short_sum(starts[-1], part.shape[self.axis]))
        return starts


class Iota(Op):
    """The int64 vector 0, 1, ..., size - 1."""

    def infer(self, size: Node) -> Type:
        return Type("int64", (sizes.as_size(size),))

    def evaluate(self, size: Any) -> Any:
        return np.arange(int(size), dtype="int64")

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        raise views.Ragged("the length of a range differs along the batch")


def positions(shape: Shape, axis: int) -> Node:
    """An array of this shape that holds each element's index along one axis."""
    counting = Iota()(sizes.size_node(shape[axis]))
    return views.restore_axes(counting, views.removed(range(len(shape)), [axis]), shape)


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    return Concatenate(axis)(*(views.insert_axes(part, {axis: 1}) for part in parts))
