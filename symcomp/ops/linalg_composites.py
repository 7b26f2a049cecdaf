"""Solves, inverses and determinants. They expand to factorizations, which interning shares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph.node import Node, Size, Tangents, Type, outputs_of
from symcomp.ops import joining, matrices, views
from symcomp.ops.composite import Composite
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg import LU, Solver, TriangularSolve
from symcomp.ops.linalg_orthogonal import SVD
from symcomp.ops.matmul import matmul
from symcomp.ops.matrices import per_column, per_matrix, per_row, product
from symcomp.ops.reduction import ArgReduce, Reduce
from symcomp.ops.views import swap_last


class Solve(Solver, Composite):
    """The `x` with ``a @ x == b``, or ``a.T @ x == b`` if `transposed`; both factor `a`."""

    transposed: bool = False

    def system(self, tangent: Node) -> Node:
        return swap_last(tangent) if self.transposed else tangent

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        return [None, Solve(not self.transposed)(node.inputs[0], cotangent)]

    def expand(self, a: Node, b: Node) -> Node:
        packed, order = outputs_of(LU()(a))
        if not self.transposed:
            return _solve_factored(packed, order, b)
        half = TriangularSolve(lower=True)(swap_last(packed), b)
        shuffled = TriangularSolve(lower=False, unit=True)(swap_last(packed), half)
        found = fn.equal(per_column(order, a.shape), matrices.coordinates(a.shape)[0])
        return matrices.take_rows(shuffled, ArgReduce("max", a.ndim - 1)(found.node))


class OfMatrices(Composite):
    """The base of the functions from square matrices to matrices of their size."""

    def infer(self, a: Node) -> Type:
        return a.type

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        return self(*views.all_batched(inputs, batched, size))


class Inverse(OfMatrices):
    def expand(self, a: Node) -> Node:
        return Solve()(a, matrices.identity(a.type))

    def forward(self, node: Node, tangents: Any) -> Node:
        return (-Term(product(node, tangents[0], node))).node


class NumberOfMatrices(OfMatrices):
    """The base of the functions that give one number for each matrix."""

    def infer(self, a: Node) -> Type:
        return Type(a.dtype, a.shape[:-2])


class Det(NumberOfMatrices):
    def expand(self, a: Node) -> Node:
        return _signed_product(pivots(a), a)

    def forward(self, node: Node, tangents: Any) -> Node:
        return _trace_of_product(tangents[0], Adjugate()(*node.inputs))


class DetSign(NumberOfMatrices):
    def expand(self, a: Node) -> Node:
        return _signed_product(fn.sign(pivots(a)).node, a)

    def forward(self, node: Node, tangents: Tangents) -> None:
        return None


class LogAbsDet(NumberOfMatrices):
    def expand(self, a: Node) -> Node:
        return _over_last("sum", fn.log(abs(Term(pivots(a)))).node)

    def forward(self, node: Node, tangents: Any) -> Node:
        return _trace_of_product(tangents[0], Inverse()(*node.inputs))


class Adjugate(OfMatrices):
    """``det(a) * inv(a)``, which is finite for singular matrices too."""

    def expand(self, a: Node) -> Node:
        # A pivot of zero is moved by a rounding error, which then cancels from the product.
        packed, order = outputs_of(LU()(a))
        largest = Term(_over_last("max", abs(Term(packed)).node, 2))
        nudge = fn.where(largest > 0, largest, 1) * float(np.finfo(a.dtype).eps)
        singular = matrices.on_diagonal(a.shape) & fn.equal(packed, 0)
        packed = fn.where(singular, per_matrix(nudge.node, a.shape), packed).node
        determinant = _signed_product(matrices.diagonal(packed), a)
        inverse = _solve_factored(packed, order, matrices.identity(a.type))
        return (per_matrix(determinant, a.shape) * inverse).node

    def forward(self, node: Node, tangents: Any) -> Node:
        # In the bases of the singular vectors the matrix is diagonal, and nothing need be divided.
        s, u, vh = outputs_of(SVD(vectors=True)(*node.inputs))
        shape, axis = node.shape, s.ndim - 1
        cube = (*shape, shape[-1])
        i, j, k = (joining.positions(cube, axis + offset) for offset in range(3))
        factors = views.restore_axes(s, [axis, axis + 1], cube)
        others = _over_last("prod", fn.where(fn.equal(k, i) | fn.equal(k, j), 1, factors).node)
        on_diagonal = matrices.on_diagonal(shape)
        others = fn.where(on_diagonal, 0, others).node
        moved = product(swap_last(u), tangents[0], swap_last(vh))
        along = _over_last(
            "sum", fn.scale(per_column(matrices.diagonal(moved), shape), others).node
        )
        inner = fn.where(on_diagonal, per_row(along, shape), -fn.scale(moved, others))
        sign = per_matrix(DetSign()(matmul(u, vh)), shape)
        return fn.scale(product(swap_last(vh), inner.node, swap_last(u)), sign).node


class PseudoInverse(Composite):
    """It takes singular values up to `cutoff` times the largest as zero, and that rank as fixed."""

    def infer(self, a: Node, cutoff: Node) -> Type:
        return swap_last(a).type

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        return self(*views.all_batched(inputs, batched, size))

    def expand(self, a: Node, cutoff: Node) -> Node:
        s, u, vh = outputs_of(SVD(vectors=True)(a))
        floor = per_matrix((Term(cutoff) * _over_last("max", s)).node, s.shape)
        reciprocal = fn.where(Term(s) > floor, 1 / Term(s), 0).node
        return swap_last(matmul((per_column(reciprocal, u.shape) * u).node, vh))

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        a, da = node.inputs[0], tangents[0]
        if da is None:
            return None
        left, right = swap_last(matmul(da, node)), swap_last(matmul(node, da))
        by_range = matmul(node, (Term(left) - product(left, a, node)).node)
        by_kernel = matmul((Term(right) - product(node, a, right)).node, node)
        return (Term(by_range) + by_kernel - product(node, da, node)).node


def pivots(a: Node) -> Node:
    """The diagonal of the LU factorization, which has a zero if the matrix is singular."""
    return matrices.diagonal(outputs_of(LU()(a))[0])


def _solve_factored(packed: Node, order: Node, b: Node) -> Node:
    half = TriangularSolve(lower=True, unit=True)(packed, matrices.take_rows(b, order))
    return TriangularSolve(lower=False)(packed, half)


def _over_last(kind: str, x: Node, count: int = 1) -> Node:
    return Reduce(kind, tuple(range(x.ndim - count, x.ndim)))(x)


def _trace_of_product(tangent: Node, b: Node) -> Node:
    return _over_last("sum", fn.scale(tangent, swap_last(b)).node, 2)


def _signed_product(factors: Node, a: Node) -> Node:
    """The product of each vector, times the sign of the order that LU gives to the rows of `a`."""
    order = outputs_of(LU()(a))[1]
    rows, columns = matrices.coordinates(a.shape)
    inverted = (rows < columns) & (per_row(order, a.shape) > per_column(order, a.shape))
    odd = fn.equal(Term(_over_last("sum", inverted.astype("int64").node, 2)) & 1, 1)
    total = Term(_over_last("prod", factors))
    return (fn.where(odd, -total, total) + 0).node  # adding 0 turns -0.0 into 0.0
