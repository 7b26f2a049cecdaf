"""The solve of a banded system, whose derivatives also stay within the band."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.node import Node, Shape, Tangents, Type
from symcomp.ops import joining, views
from symcomp.ops.elementwise import add_all
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import Gather
from symcomp.ops.linalg import LibraryOp, Solver, each_matrix, scipy_routine
from symcomp.ops.matrices import coordinates, per_matrix
from symcomp.ops.reduction import Reduce


class BandedSolve(Solver, LibraryOp):
    """The `x` with ``a @ x == b``, where ``a[i, j]`` is ``band[upper + i - j, j]``.

    It is NaN for a singular system. (gbsv)
    """

    lower: int
    upper: int

    def infer(self, band: Node, b: Node) -> Type:
        return b.type

    def evaluate(self, band: Any, b: Any) -> Any:
        def solve(band: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
            padded = np.pad(band, [(self.lower, 0), (0, 0)])
            *_, x, info = scipy_routine("lapack", "gbsv", b)(self.lower, self.upper, padded, b)
            return [x * np.nan if info else x]

        x = np.empty(b.shape, b.dtype)
        each_matrix(solve, [band, b], x)
        return x

    def forward(self, node: Node, tangents: Tangents) -> Node:
        da, db = tangents
        moved = da and (-Term(self._times(da, node))).node
        return self(node.inputs[0], add_all([db, moved]))  # type: ignore[arg-type]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        flipped = BandedSolve(self.upper, self.lower)
        return [None, flipped(self._by_rows(node.inputs[0]), cotangent)]

    def _by_rows(self, band: Node) -> Node:
        """The band of the transposed matrix, with zeros in its unused corners."""
        column, inside = self._columns(band.shape)
        row = self.lower + self.upper - coordinates(band.shape)[0]
        lanes = (joining.positions(band.shape, axis) for axis in range(band.ndim - 2))
        return fn.where(inside, Gather(in_range=True)(band, *lanes, row.node, column), 0).node

    def _times(self, band: Node, x: Node) -> Node:
        """``a @ x``."""
        column, inside = self._columns(band.shape)
        lanes = (joining.positions(band.shape, axis) for axis in range(band.ndim - 2))
        near = Gather(in_range=True)(x, *lanes, column)
        terms = fn.scale(per_matrix(self._by_rows(band), near.shape), near)
        return Reduce("sum", (band.ndim - 2,))(
            fn.where(per_matrix(inside.node, near.shape), terms, 0).node
        )

    def _columns(self, shape: Shape) -> tuple[Node, Term]:
        """The column of each diagonal in each row of the matrix, and whether there is one."""
        diagonal, row = coordinates(shape)
        column = row + diagonal - self.lower
        inside = (column >= 0) & (column < views.spread(sizes.size_node(shape[-1]), shape))
        return fn.where(inside, column, row).node, inside
