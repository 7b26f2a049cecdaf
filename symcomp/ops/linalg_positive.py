"""Functions of positive definite matrices, which are given by their lower triangles.

All expand to one Cholesky factor. Their own derivatives cost much less than that of the factor.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.node import Node, Size, Tangents, Type
from symcomp.ops import matrices, views
from symcomp.ops.composite import Composite
from symcomp.ops.elementwise import add_all
from symcomp.ops.formula import Term, fn
from symcomp.ops.joining import Concatenate
from symcomp.ops.linalg import Cholesky, Solver, TriangularSolve
from symcomp.ops.linalg_composites import NumberOfMatrices, OfMatrices
from symcomp.ops.matmul import matmul
from symcomp.ops.reduction import Reduce
from symcomp.ops.views import swap_last

LARGEST_UNSPLIT = 32


class PositiveSolve(Solver, Composite):
    def expand(self, a: Node, b: Node) -> Node:
        return _solve_factored(Cholesky()(a), b)

    def system(self, tangent: Node) -> Node:
        return matrices.mirrored(tangent)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        return [None, self(node.inputs[0], cotangent)]


class PositiveInverse(OfMatrices):
    def expand(self, a: Node) -> Node:
        factor, n = Cholesky()(a), a.shape[-1]
        if isinstance(n, int) and n <= LARGEST_UNSPLIT:
            return _invert_factored(factor)
        # By halves it takes 9/16 of the arithmetic: blocks that are zero or mirrored drop out.
        rows, columns, half = a.ndim - 2, a.ndim - 1, sizes.quotient(n, 2)
        early, late = (0, half), (half, sizes.subtract(n, half))
        first, below, last = (
            views.cut(views.cut(factor, rows, *i), columns, *j)
            for i, j in [(early, early), (late, early), (late, late)]
        )
        link = (-Term(TriangularSolve(lower=False)(swap_last(first), swap_last(below)))).node
        end = _invert_factored(last)
        corner = matmul(link, end)
        start = Term(_invert_factored(first)) + matmul(corner, swap_last(link))
        across = Concatenate(columns)
        return Concatenate(rows)(across(start.node, corner), across(swap_last(corner), end))

    def forward(self, node: Node, tangents: Any) -> Node:
        return (-Term(matrices.product(node, matrices.mirrored(tangents[0]), node))).node


class HalfLogDet(NumberOfMatrices):
    """The logarithm of the determinant of the Cholesky factor."""

    def expand(self, a: Node) -> Node:
        return Reduce("sum", (a.ndim - 2,))(fn.log(matrices.diagonal(Cholesky()(a))).node)

    def forward(self, node: Node, tangents: Any) -> Node:
        [a] = node.inputs
        terms = fn.scale(matrices.mirrored(tangents[0]), PositiveInverse()(a))
        return fn.scale(Reduce("sum", (a.ndim - 2, a.ndim - 1))(terms.node), 0.5).node


class SquaredDistance(Composite):
    """``x @ inv(a) @ x`` for each column `x` of `b`: Mahalanobis's distance, squared."""

    def infer(self, a: Node, b: Node) -> Type:
        return Type(b.dtype, views.removed(PositiveSolve().infer(a, b).shape, [b.ndim - 2]))

    def expand(self, a: Node, b: Node) -> Node:
        whitened = Term(TriangularSolve(lower=True)(Cholesky()(a), b))
        return Reduce("sum", (b.ndim - 2,))((whitened * whitened).node)

    def forward(self, node: Node, tangents: Tangents) -> Node:
        (da, db), solved = tangents, PositiveSolve()(*node.inputs)
        by_matrix = da and (-Term(matmul(matrices.mirrored(da), solved))).node
        moved = add_all([db and fn.scale(db, 2).node, by_matrix])
        return Reduce("sum", (solved.ndim - 2,))(fn.scale(moved, solved).node)

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        if batched[0]:
            return self(*views.all_batched(inputs, batched, size))
        # One matrix serves all lanes, so they become further columns.
        a, b = inputs
        moved = views.move_axis(b, 0, b.ndim - 2)
        columns = views.reshape(moved, (*moved.shape[:-2], sizes.product(moved.shape[-2:])))
        found = views.reshape(self(a, columns), views.removed(moved.shape, [a.ndim - 2]))
        return views.move_axis(found, a.ndim - 2, 0)


def _solve_factored(factor: Node, b: Node) -> Node:
    return TriangularSolve(lower=False)(swap_last(factor), TriangularSolve(lower=True)(factor, b))


def _invert_factored(factor: Node) -> Node:
    return _solve_factored(factor, matrices.identity(factor.type))
