"""Two-dimensional convolution and its two transposes.

With strides (s, t) and dilations (d, e), they are the partial derivatives of the sum of all::

    y[n, o, i, j] * k[o, c, p, q] * x[n, c, i*s + p*d, j*t + q*e]

All arrays have four axes and one float dtype. Every window lies inside `x`, and `y` has as many
rows and columns as there are whole windows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.node import Node, Shape, Size, Tangents, Type
from symcomp.ops import views
from symcomp.ops.elementwise import add_all
from symcomp.ops.routine import Routine
from symcomp.ops.windows import window_count


class Convolution(Routine):
    """The base of the family. Each member is bilinear in its first two operands."""

    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)

    # The first two axes of each array operand, and of the result.
    letters: ClassVar[tuple[str, str, str]]

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        (a, b, *rest), (da, db, *_) = node.inputs, tangents
        return add_all([da and self(da, b, *rest), db and self(a, db, *rest)])

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        if all(batched[:2]) or any(batched[2:]):
            raise views.Ragged("both operands of a convolution differ along the batch")
        # The batch joins the axis of its operand that is not summed over.
        which = list(batched).index(True)
        [letter] = set(self.letters[which]) & set(self.letters[2])
        source, target = self.letters[which].index(letter), self.letters[2].index(letter)
        moved, own = views.move_axis(inputs[which], 0, source), inputs[which].shape[1:]
        joined = views.replaced(own, source, sizes.multiply(size, own[source]))
        result = self(*views.replaced(inputs, which, views.reshape(moved, joined)))
        parted = (*result.shape[:target], size, own[source], *result.shape[target + 1 :])
        return views.move_axis(views.reshape(result, parted), target, 0)

    def counts(self, image: Shape, window: Shape) -> tuple[Any, ...]:
        return tuple(map(window_count, image, window, self.stride, self.dilation))

    def tap(self, p: int, q: int, counts: Sequence[int]) -> tuple[Any, ...]:
        """The NumPy index of the elements of `x` that meet ``k[:, :, p, q]``."""
        spans = zip((p, q), counts, self.stride, self.dilation)
        return (..., *(views.span(0, at * gap, n, step)[0] for at, n, step, gap in spans))


class Convolve(Convolution):
    """`y` from `x` and `k`. The kernels are not flipped."""

    letters: ClassVar[tuple[str, str, str]] = ("nc", "oc", "no")

    def infer(self, x: Node, k: Node) -> Type:
        assert x.dtype == k.dtype and x.ndim == k.ndim == 4
        return Type(x.dtype, (x.shape[0], k.shape[0], *self.counts(x.shape[2:], k.shape[2:])))

    def evaluate(self, x: Any, k: Any) -> Any:
        counts = self.counts(x.shape[2:], k.shape[2:])
        y = np.zeros((len(k), len(x), *counts), x.dtype)
        for p, q in np.ndindex(k.shape[2:]):
            y += np.tensordot(k[:, :, p, q], x[self.tap(p, q, counts)], (1, 1))
        return y.swapaxes(0, 1)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        x, k = node.inputs
        if linear[0]:
            return [ConvolveToInput(*self.parameters)(cotangent, k, *_plane(x))]
        return [None, ConvolveToKernels(*self.parameters)(x, cotangent, *_plane(k))]


class ConvolveToInput(Convolution):
    """`x`, of the given height and width, from `y` and `k`."""

    letters: ClassVar[tuple[str, str, str]] = ("no", "oc", "nc")

    def infer(self, y: Node, k: Node, *plane: Node) -> Type:
        return Type(y.dtype, (y.shape[0], k.shape[1], *sizes.as_shape(plane)))

    def evaluate(self, y: Any, k: Any, *plane: Any) -> Any:
        x = np.zeros((k.shape[1], len(y), *plane), y.dtype)
        for p, q in np.ndindex(k.shape[2:]):
            x[self.tap(p, q, y.shape[2:])] += np.tensordot(k[:, :, p, q], y, (0, 1))
        return x.swapaxes(0, 1)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        y, k = node.inputs[:2]
        if linear[0]:
            return [Convolve(*self.parameters)(cotangent, k)]
        return [None, ConvolveToKernels(*self.parameters)(cotangent, y, *_plane(k))]


class ConvolveToKernels(Convolution):
    """`k`, of the given height and width, from `x` and `y`."""

    letters: ClassVar[tuple[str, str, str]] = ("nc", "no", "oc")

    def infer(self, x: Node, y: Node, *plane: Node) -> Type:
        return Type(x.dtype, (y.shape[1], x.shape[1], *sizes.as_shape(plane)))

    def evaluate(self, x: Any, y: Any, *plane: Any) -> Any:
        k, summed = np.empty((y.shape[1], x.shape[1], *plane), x.dtype), (0, 2, 3)
        for p, q in np.ndindex(k.shape[2:]):
            k[:, :, p, q] = np.tensordot(y, x[self.tap(p, q, y.shape[2:])], (summed, summed))
        return k

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        x, y = node.inputs[:2]
        if linear[0]:
            return [ConvolveToInput(*self.parameters)(y, cotangent, *_plane(x))]
        return [None, Convolve(*self.parameters)(x, cotangent)]


def _plane(x: Node) -> list[Node]:
    return sizes.size_nodes(x.shape[2:])
