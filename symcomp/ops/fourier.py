"""The discrete Fourier transforms along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import complex_type, real_type
from symcomp.graph.node import Node, Size, Tangents, Type
from symcomp.ops import joining, views
from symcomp.ops.complex_parts import Parts
from symcomp.ops.formula import Term, fn
from symcomp.ops.routine import Routine

ADJOINTS = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


def half_length(n: Size) -> Size:
    """How many frequencies decide `n` real points."""
    return sizes.add(sizes.quotient(n, 2), 1)


class Fourier(Routine):
    """NumPy's function of this `kind` on `n` points, but with no division by `n`.

    `n` is at least 1. The axis has that length, or for "irfft" its `half_length`.
    """

    kind: str
    axis: int

    @property
    def label(self) -> str:
        return self.kind

    def infer(self, x: Node, n: Node) -> Type:
        dtype = real_type(x.dtype) if self.kind == "irfft" else complex_type(x.dtype)
        length = half_length(sizes.as_size(n)) if self.kind == "rfft" else sizes.as_size(n)
        return Type(dtype, views.replaced(x.shape, self.axis, length))

    def evaluate(self, x: Any, n: Any) -> Any:
        return transformed(np, self.kind, x, int(n), self.axis)

    def forward(self, node: Node, tangents: Any) -> Node:
        return self(tangents[0], node.inputs[1])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        (x, n), adjoint = node.inputs, self.replace(kind=ADJOINTS[self.kind])
        if self.kind == "rfft":
            cotangent = self.weighted(cotangent, n, 0.5)
        found = views.conform(adjoint(cotangent, n), x.shape)
        return [self.weighted(found, n, 2.0) if self.kind == "irfft" else found]

    def weighted(self, half: Node, n: Node, weight: float) -> Node:
        """A multiple of the frequencies that stand for their negatives too."""
        parts, k = Parts.of(half), Term(joining.positions(half.shape, self.axis))
        is_paired = (k > 0) & (2 * k < views.spread(n, half.shape))
        return (parts * fn.where(is_paired, weight, parts.real.like(1))).node

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        if batched[1]:
            raise views.Ragged("the length of a Fourier transform differs along the batch")
        return self.replace(axis=self.axis + 1)(*inputs)


def transformed(xp: Any, kind: str, x: Any, n: int, axis: int) -> Any:
    """`Fourier` by a module like NumPy."""
    return getattr(xp.fft, kind)(x, n, axis, "forward" if kind.startswith("i") else "backward")
