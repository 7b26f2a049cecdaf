"""Symmetric eigenvalues and singular values, with their orthogonal vectors.

The sign of each orthogonal vector is the library's choice. Singular vectors that only complete a
basis have the derivative that turns them least, which is right for whatever depends on their span.
A vector that rounding alone has decided has a derivative of NaN, and leaves the others theirs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import real_type
from symcomp.graph.node import Node, Size, Type, outputs_of
from symcomp.ops import joining, matrices, views
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg import LibraryOp, each_matrix
from symcomp.ops.matmul import matmul
from symcomp.ops.matrices import over_last, per_column, per_matrix, per_row, undefined_where
from symcomp.ops.reduction import Reduce
from symcomp.ops.views import swap_last

# A gap below this share of the numbers around it is a tie. A derivative across a gap that is just
# wider keeps about two digits in float32, and five in float64.
RESOLUTION = {"float32": 2.0**-17, "float64": 2.0**-35}


class Eigh(LibraryOp):
    """Increasing eigenvalues and, if `vectors`, eigenvectors as columns. It reads lower triangles.

    If these are not finite or the method fails, at least one eigenvalue is NaN. (syevd)
    """

    vectors: bool

    def infer(self, a: Node) -> list[Type]:
        return [Type(real_type(a.dtype), a.shape[:-1]), a.type][: 1 + self.vectors]

    def evaluate(self, a: Any) -> Any:
        def factor(matrix: np.ndarray) -> Any:
            matrix = finite(np.tril(matrix))
            return np.linalg.eigh(matrix) if self.vectors else [np.linalg.eigvalsh(matrix)]

        kinds = [(a.shape[:-1], a.real.dtype), (a.shape, a.dtype)][: 1 + self.vectors]
        results = [np.full(shape, np.nan, dtype) for shape, dtype in kinds]
        each_matrix(factor, [a], *results)
        return results

    def forward(self, node: Node, tangents: Any) -> list[Node]:
        w, v = outputs_of(Eigh(vectors=True)(*node.inputs))
        moved = matmul(matrices.mirrored(tangents[0]), v)
        weights = _weights(w, v)
        reciprocal, tied = _reciprocal_gaps(w, _uncertainty(w, weights * weights))
        turn = fn.scale(matmul(swap_last(v), moved), reciprocal).node
        return [_column_dots(moved, v), _except_columns(tied, matmul(v, turn))][: 1 + self.vectors]


class SVD(LibraryOp):
    """Decreasing singular values `s` and, if `vectors`, `u` and `vh`, in that order.

    `u` and `vh` are square if `complete`; for an empty matrix they are then identities. If a matrix
    is not finite or the method fails, at least one singular value is NaN. (gesdd)
    """

    vectors: bool
    complete: bool = False

    def shapes(self, shape: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        *stack, m, n = shape
        k = sizes.minimum(m, n)
        u, vh = ((m, m), (n, n)) if self.complete else ((m, k), (k, n))
        return [(*stack, *core) for core in ([(k,), u, vh] if self.vectors else [(k,)])]

    def infer(self, a: Node) -> list[Type]:
        return list(map(Type, (real_type(a.dtype), a.dtype, a.dtype), self.shapes(a.shape)))

    def evaluate(self, a: Any) -> Any:
        def factor(matrix: np.ndarray) -> Any:
            if not self.vectors:
                return [np.linalg.svdvals(finite(matrix))]
            u, s, vh = np.linalg.svd(finite(matrix), self.complete)
            return s, u, vh

        kinds = zip(self.shapes(a.shape), (a.real.dtype, a.dtype, a.dtype))
        s, *vectors = (np.full(shape, np.nan, dtype) for shape, dtype in kinds)
        for basis in vectors:
            basis[...] = np.eye(*basis.shape[-2:])
        each_matrix(factor, [a], s, *vectors)
        return [s, *vectors]

    def forward(self, node: Node, tangents: Any) -> list[Node]:
        s, whole_u, whole_vh = outputs_of(self.replace(vectors=True)(*node.inputs))
        [da], whole_v = tangents, swap_last(whole_vh)
        u, v = (first_columns(basis, s.shape[-1]) for basis in (whole_u, whole_v))
        left, right = matmul(da, v), matmul(swap_last(da), u)
        if not self.vectors:
            return [_column_dots(left, u)]
        uncertainty = _uncertainty(s, _weights(s, u) * _weights(s, v))
        du = _singular_vectors_tangent(whole_u, s, uncertainty, left)
        dv = _singular_vectors_tangent(whole_v, s, uncertainty, right)
        return [_column_dots(left, u), du, swap_last(dv)]


def _weights(values: Node, vectors: Node) -> Term:
    """For each vector, the root of the size of the matrix's rows where that vector lies.

    In a graded matrix, small values are known far better than a rounding error of the largest.
    """
    size = per_column(abs(Term(values)).node, vectors.shape)
    rows = over_last("sum", Term(vectors) * vectors * size)
    return column_sums(abs(Term(vectors)) * per_row(fn.sqrt(rows).node, vectors.shape))


def _uncertainty(values: Node, local_size: Term) -> Term:
    largest = per_matrix(over_last("max", abs(Term(values))).node, values.shape)
    return fn.minimum(local_size, largest) * (RESOLUTION[values.dtype] / 2)


def _reciprocal_gaps(values: Node, uncertainty: Term) -> tuple[Term, Term]:
    """1 / (values[j] - values[i]) off the diagonal, and which values are tied to another."""
    shape = (*values.shape, values.shape[-1])
    gaps = per_column(values, shape) - per_row(values, shape)
    on_diagonal = matrices.on_diagonal(shape)
    close = abs(gaps) <= per_column(uncertainty.node, shape) + per_row(uncertainty.node, shape)
    # A tie gets 1: a zero would be structural, and would stop the NaN that its column is given.
    reciprocal = fn.where(on_diagonal, 0, 1 / fn.where(close, 1, gaps))
    return reciprocal, over_last("max", close & ~on_diagonal)


def _singular_vectors_tangent(basis: Node, s: Node, uncertainty: Term, moved: Node) -> Node:
    """The tangent of the vectors of one side; `moved` is the matrix's tangent times the others."""
    u = first_columns(basis, s.shape[-1])
    inside = matmul(swap_last(u), moved)
    reciprocal, tied = _reciprocal_gaps(s, uncertainty)
    # This divides by the sum and the difference in turn, since their product soon leaves the range.
    own, other = 0.5 * per_column(s, inside.shape), 0.5 * per_row(s, inside.shape)
    weighted = fn.scale(inside, own / fn.where(fn.equal(own + other, 0), 1, own + other))
    turn = fn.scale(weighted + swap_last(weighted.node), reciprocal).node
    # A value of 0 ties with the directions outside the vectors, if there are any.
    vanishes = Term(s) <= uncertainty
    lost = vanishes & views.spread(is_tall(u), s.shape)
    outside = Term(moved) - matmul(u, inside)
    outside = fn.scale(outside, per_column((1 / fn.where(vanishes, 1, s)).node, u.shape))
    return basis_tangent(basis, turn, outside, tied | lost, over_last("max", lost))


def is_tall(vectors: Node) -> Node:
    height, width = sizes.size_nodes(vectors.shape[-2:])
    return (Term(width) < height).node


def finite(matrix: np.ndarray) -> np.ndarray:
    if not np.isfinite(matrix).all():
        raise np.linalg.LinAlgError
    return matrix


def first_columns(a: Node, count: Size) -> Node:
    return views.cut(a, a.ndim - 1, 0, count)


def column_sums(x: Term) -> Term:
    return Term(Reduce("sum", (x.node.ndim - 2,))(x.node))


def _column_dots(tangent: Node, basis: Node) -> Node:
    return column_sums(fn.scale(tangent, basis)).node


def _except_columns(lost: Term, tangent: Node) -> Node:
    return undefined_where(per_column(lost.node, tangent.shape), tangent)


def basis_tangent(basis: Node, turn: Node, outside: Term, lost: Term, rest_is_lost: Term) -> Node:
    """The tangent of a basis whose first columns `turn` among themselves, and move `outside`."""
    axis, k = basis.ndim - 1, turn.shape[-1]
    first = first_columns(basis, k)
    tangent = matmul(first, turn)
    if k == basis.shape[-2]:
        return _except_columns(lost, tangent)
    # In a square matrix this is all rounding error, which a small divisor has made large.
    outside = fn.where(views.spread(is_tall(first), first.shape), outside, 0)
    tangent = _except_columns(lost, (outside + tangent).node)
    if k == basis.shape[-1]:
        return tangent
    rest = views.cut(basis, axis, k, sizes.subtract(basis.shape[-1], k))
    turned = -Term(matmul(first, matmul(swap_last(outside.node), rest)))
    later = undefined_where(per_matrix(rest_is_lost.node, rest.shape), turned.node)
    return joining.Concatenate(axis)(tangent, later)
