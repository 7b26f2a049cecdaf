"""Sliding windows along one axis, and their transpose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import accumulator
from symcomp.graph.node import Node, Shape, Size, Tangents, Type
from symcomp.ops import views


class Unfold(views.View):
    """Replaces an axis by two, `count` windows and then the `width` elements of each.

    Element (i, j) is ``x[i * stride + j * dilation]``. They all lie inside the axis.
    """

    axis: int
    stride: int = 1
    dilation: int = 1

    def infer(self, x: Node, count: Node, width: Node) -> Type:
        new = sizes.as_shape([count, width])
        return Type(x.dtype, (*x.shape[: self.axis], *new, *x.shape[self.axis + 1 :]))

    def evaluate(self, x: Any, count: Any, width: Any) -> Any:
        places = np.arange(count)[:, None] * self.stride + np.arange(width) * self.dilation
        return np.take(x, places, self.axis)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        return [Fold(*self.parameters)(cotangent, sizes.size_node(node.inputs[0].shape[self.axis]))]


class Fold(views.Linear):
    """The transpose of `Unfold`: adds windows into zeros, whose axis has the given size."""

    axis: int
    stride: int = 1
    dilation: int = 1

    def infer(self, x: Node, size: Node) -> Type:
        return Type(x.dtype, self.folded(x.shape, sizes.as_size(size)))

    def folded(self, shape: Shape, size: Size) -> tuple[Any, ...]:
        return (*shape[: self.axis], size, *shape[self.axis + 2 :])

    def evaluate(self, x: Any, size: Any) -> Any:
        result = np.zeros(self.folded(x.shape, int(size)), accumulator(x.dtype))
        for j, layer in enumerate(np.moveaxis(x, self.axis + 1, 0)):
            result[views.span(self.axis, j * self.dilation, x.shape[self.axis], self.stride)] += (
                layer
            )
        return result.astype(x.dtype, copy=False)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        count, width = sizes.size_nodes(node.inputs[0].shape[self.axis : self.axis + 2])
        return [Unfold(*self.parameters)(cotangent, count, width)]


def window_span(width: Size, dilation: int) -> Size:
    """The length that one window covers."""
    return sizes.add(sizes.multiply(width, dilation), 1 - dilation)


def window_count(length: Size, width: Size, stride: int, dilation: int) -> Size:
    """How many whole windows fit in an axis."""
    room = sizes.subtract(length, window_span(width, dilation))
    return sizes.maximum(sizes.add(sizes.quotient(room, stride), 1), 0)


def unfold_images(
    x: Node, counts: Shape, widths: Shape, stride: Sequence[int], dilation: Sequence[int]
) -> Node:
    """The windows of the last two axes, as axes (rows, window height, columns, window width)."""
    first = x.ndim - 2
    for k in (1, 0):
        x = Unfold(first + k, stride[k], dilation[k])(x, *sizes.size_nodes([counts[k], widths[k]]))
    return x
