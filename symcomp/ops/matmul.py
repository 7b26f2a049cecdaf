"""The product of two stacks of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import accumulator
from symcomp.graph.node import Node, Tangents, Type
from symcomp.ops import elementwise, views
from symcomp.ops.routine import Routine

# The most float32 terms that BLAS is trusted to sum.
_SHORT_PRODUCT = 8192


class Matmul(Routine):
    """Both operands have the same dtype, the same leading axes, and two more."""

    def infer(self, a: Node, b: Node) -> Type:
        assert a.dtype == b.dtype and a.ndim >= 2
        stack = sizes.common_shape([a.shape[:-2], b.shape[:-2]])
        return Type(a.dtype, (*stack, a.shape[-2], b.shape[-1]))

    def evaluate(self, a: Any, b: Any) -> Any:
        if a.shape[-1] > _SHORT_PRODUCT:
            return np.matmul(a, b, dtype=accumulator(a.dtype)).astype(a.dtype, copy=False)
        return np.matmul(a, b)

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        (a, b), (da, db) = node.inputs, tangents
        return elementwise.add_all([da and self(da, b), db and self(a, db)])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        a, b = node.inputs
        if linear[0]:
            return [self(cotangent, views.swap_last(b))]
        return [None, self(views.swap_last(a), cotangent)]


matmul = Matmul()
