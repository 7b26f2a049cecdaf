"""The factorizations with orthogonal factors: symmetric eigenvalues, QR and singular values.

The sign of each orthogonal vector is the library's choice. Vectors that only complete a basis
have the derivative that turns them least, which is right for whatever depends on their span alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.node import Node, Size, Type, outputs_of
from symcomp.ops import joining, matrices, views
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg import LibraryOp, divide_by_upper, each_matrix
from symcomp.ops.matmul import matmul
from symcomp.ops.matrices import per_column, per_row
from symcomp.ops.reduction import Reduce
from symcomp.ops.views import swap_last


class Eigh(LibraryOp):
    """Increasing eigenvalues and, if `vectors`, eigenvectors as columns. It reads lower triangles.

    If these are not finite or the method fails, at least one eigenvalue is NaN. (syevd)
    """

    vectors: bool

    def infer(self, a: Node) -> list[Type]:
        return [Type(a.dtype, a.shape[:-1]), a.type][: 1 + self.vectors]

    def evaluate(self, a: Any) -> Any:
        def factor(matrix: np.ndarray) -> Any:
            matrix = _finite(np.tril(matrix))
            return np.linalg.eigh(matrix) if self.vectors else [np.linalg.eigvalsh(matrix)]

        shapes = [a.shape[:-1], a.shape][: 1 + self.vectors]
        results = [np.full(shape, np.nan, a.dtype) for shape in shapes]
        each_matrix(factor, [a], *results)
        return results

    def forward(self, node: Node, tangents: Any) -> list[Node]:
        w, v = outputs_of(Eigh(vectors=True)(*node.inputs))
        moved = matmul(matrices.mirrored(tangents[0]), v)
        gaps = per_column(w, v.shape) - per_row(w, v.shape)
        turn = _over_gaps(Term(matmul(swap_last(v), moved)), gaps)
        return [_column_dots(moved, v), matmul(v, turn)][: 1 + self.vectors]


class QR(LibraryOp):
    """The factors `q` and `r`, with zeros below the diagonal of `r`. It cannot fail.

    For m by n matrices `q` has m columns if `complete`, else min(m, n). (geqrf, then orgqr)
    """

    complete: bool

    @property
    def label(self) -> str:
        return "qr"

    def infer(self, a: Node) -> list[Type]:
        *stack, m, n = a.shape
        k = m if self.complete else sizes.minimum(m, n)
        return [Type(a.dtype, (*stack, m, k)), Type(a.dtype, (*stack, k, n))]

    def evaluate(self, a: Any) -> Any:
        return list(np.linalg.qr(a, "complete" if self.complete else "reduced"))

    def forward(self, node: Node, tangents: Any) -> list[Node]:
        [a], [da], (whole_q, whole_r) = node.inputs, tangents, outputs_of(node)
        k, row_axis = sizes.minimum(*a.shape[-2:]), a.ndim - 2
        q, r = _first_columns(whole_q, k), views.cut(whole_r, row_axis, 0, k)
        moved = divide_by_upper(_first_columns(da, k), _first_columns(r, k))
        inside = matmul(swap_last(q), moved)
        below = matrices.triangle(inside, lower=True, strict=True)
        turn = (Term(below) - swap_last(below)).node
        dq = Term(moved) + matmul(q, (Term(turn) - inside).node)
        dr = matrices.triangle((Term(matmul(swap_last(q), da)) - matmul(turn, r)).node, lower=False)
        padded = joining.Pad(row_axis)(dr, *sizes.size_nodes([0, whole_r.shape[-2]]))
        return [_completed(dq.node, whole_q), padded]


class SVD(LibraryOp):
    """Decreasing singular values `s` and, if `vectors`, `u` and `vh`, in that order.

    `u` and `vh` are square if `complete`; for an empty matrix they are then identities. If a matrix
    is not finite or the method fails, at least one singular value is NaN. (gesdd)
    """

    vectors: bool
    complete: bool = False

    @property
    def label(self) -> str:
        return "svd"

    def shapes(self, shape: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        *stack, m, n = shape
        k = sizes.minimum(m, n)
        u, vh = ((m, m), (n, n)) if self.complete else ((m, k), (k, n))
        return [(*stack, *core) for core in ([(k,), u, vh] if self.vectors else [(k,)])]

    def infer(self, a: Node) -> list[Type]:
        return [Type(a.dtype, shape) for shape in self.shapes(a.shape)]

    def evaluate(self, a: Any) -> Any:
        def factor(matrix: np.ndarray) -> Any:
            if not self.vectors:
                return [np.linalg.svdvals(_finite(matrix))]
            u, s, vh = np.linalg.svd(_finite(matrix), self.complete)
            return s, u, vh

        s, *vectors = (np.full(shape, np.nan, a.dtype) for shape in self.shapes(a.shape))
        for basis in vectors:
            basis[...] = np.eye(*basis.shape[-2:])
        each_matrix(factor, [a], s, *vectors)
        return [s, *vectors]

    def forward(self, node: Node, tangents: Any) -> list[Node]:
        s, whole_u, whole_vh = outputs_of(self.replace(vectors=True)(*node.inputs))
        [da], whole_v = tangents, swap_last(whole_vh)
        u, v = (_first_columns(basis, s.shape[-1]) for basis in (whole_u, whole_v))
        left, right = matmul(da, v), matmul(swap_last(da), u)
        if not self.vectors:
            return [_column_dots(left, u)]
        du, dv = _singular_vectors_tangent(u, s, left), _singular_vectors_tangent(v, s, right)
        return [_column_dots(left, u), _completed(du, whole_u), swap_last(_completed(dv, whole_v))]


def _singular_vectors_tangent(u: Node, s: Node, moved: Node) -> Node:
    """The tangent of the vectors of one side; `moved` is the matrix's tangent times the others."""
    inside = matmul(swap_last(u), moved)
    first, second = per_row(s, inside.shape), per_column(s, inside.shape)
    weighted = fn.scale(inside, second)
    turn = _over_gaps(weighted + swap_last(weighted.node), (second - first) * (second + first))
    height, width = sizes.size_nodes(u.shape[-2:])
    if height is width:
        return matmul(u, turn)
    tall = views.spread((Term(width) < height).node, s.shape)
    reciprocal = per_column(fn.where(tall, 1 / Term(s), 0).node, u.shape)
    return (fn.scale(Term(moved) - matmul(u, inside), reciprocal) + matmul(u, turn)).node


def _finite(matrix: np.ndarray) -> np.ndarray:
    if not np.isfinite(matrix).all():
        raise np.linalg.LinAlgError
    return matrix


def _first_columns(a: Node, count: Size) -> Node:
    return views.cut(a, a.ndim - 1, 0, count)


def _column_dots(tangent: Node, basis: Node) -> Node:
    return Reduce("sum", (basis.ndim - 2,))(fn.scale(tangent, basis).node)


def _over_gaps(tangent: Term, gaps: Term) -> Node:
    return fn.scale(tangent, fn.where(matrices.on_diagonal(gaps.node.shape), 0, 1 / gaps)).node


def _completed(tangent: Node, basis: Node) -> Node:
    """The tangent of an orthogonal basis, from that of its first columns."""
    axis, k = basis.ndim - 1, tangent.shape[-1]
    if k == basis.shape[-1]:
        return tangent
    rest = views.cut(basis, axis, k, sizes.subtract(basis.shape[-1], k))
    turned = -Term(matmul(_first_columns(basis, k), matmul(swap_last(tangent), rest)))
    return joining.Concatenate(axis)(tangent, turned.node)
