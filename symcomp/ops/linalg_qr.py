"""The QR factorization, whose extra columns are differentiated as its reflections move them."""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.node import Node, Size, Type, outputs_of
from symcomp.ops import joining, matrices, views
from symcomp.ops.elementwise import full
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg import LibraryOp, divide_by_upper
from symcomp.ops.linalg_composites import PseudoInverse
from symcomp.ops.linalg_orthogonal import RESOLUTION, basis_tangent, column_sums, first_columns
from symcomp.ops.matmul import matmul
from symcomp.ops.matrices import over_last, per_column, per_row, undefined_where
from symcomp.ops.reduction import Cumulative
from symcomp.ops.views import swap_last


class QR(LibraryOp):
    """The factors `q` and `r`, with zeros below the diagonal of `r`. It cannot fail.

    For m by n matrices `q` has m columns if `complete`, else min(m, n). (geqrf, then orgqr)
    """

    complete: bool

    def infer(self, a: Node) -> list[Type]:
        *stack, m, n = a.shape
        k = m if self.complete else sizes.minimum(m, n)
        return [Type(a.dtype, (*stack, m, k)), Type(a.dtype, (*stack, k, n))]

    def evaluate(self, a: Any) -> Any:
        return list(np.linalg.qr(a, "complete" if self.complete else "reduced"))

    def forward(self, node: Node, tangents: Any) -> list[Node]:
        [a], [da], (whole_q, whole_r) = node.inputs, tangents, outputs_of(node)
        k, row_axis = sizes.minimum(*a.shape[-2:]), a.ndim - 2
        q, r = first_columns(whole_q, k), views.cut(whole_r, row_axis, 0, k)
        square = first_columns(r, k)
        lost, is_free = _dependent_columns(first_columns(a, k), q, square)
        # The columns that are lost, or that the others decide, need no division.
        unused = per_column((lost | ~is_free).node, square.shape)
        divisor = fn.where(unused, matrices.identity(square.type), square)
        moved = divide_by_upper(first_columns(da, k), divisor.node)
        inside = matmul(swap_last(q), moved)
        below = matrices.triangle(inside, lower=True, strict=True)
        turn = (Term(below) - swap_last(below)).node
        outside = Term(moved) - matmul(q, inside)
        dq = basis_tangent(whole_q, turn, outside, lost, over_last("max", lost))
        if whole_q.shape[-1] != k:
            dq = _with_turn_of_rest(whole_q, dq, k)
        dr = (Term(matmul(swap_last(q), da)) - matmul(turn, r)).node
        dr = matrices.triangle(undefined_where(per_row(lost.node, dr.shape), dr), lower=False)
        padded = joining.Pad(row_axis)(dr, *sizes.size_nodes([0, whole_r.shape[-2]]))
        return [dq, padded]


def _dependent_columns(a: Node, q: Node, r: Node) -> tuple[Term, Term]:
    """The columns of `q` from the first that `a` does not decide, and those that need `a`."""
    size = abs(Term(a))
    by_rows = column_sums(abs(Term(q)) * per_row(over_last("max", size).node, q.shape))
    noise = fn.minimum(by_rows, over_last("max", swap_last(size.node))) * RESOLUTION[a.dtype]
    pivots = Term(matrices.diagonal(r))
    # The last column of a square `q` is decided by the others.
    number = Term(joining.positions(pivots.node.shape, a.ndim - 2)) + 1
    is_free = number < views.spread(sizes.size_node(a.shape[-2]), number.node.shape)
    dependent = (is_free & (abs(pivots) <= noise)).astype("int64")
    return Term(Cumulative("sum", a.ndim - 2)(dependent.node)) > 0, is_free


def _with_turn_of_rest(q: Node, dq: Node, k: Size) -> Node:
    """`dq`, where the columns after the first `k` also turn among themselves.

    A product of `k` reflections differs from the identity by rank `k`, so those columns of
    ``q - I`` are the first ones times some `weights`. A reflection that is skipped lowers the rank.
    """
    rows, columns = q.ndim - 2, q.ndim - 1
    extra = sizes.subtract(q.shape[-1], k)
    rest, moved = views.cut(q, columns, k, extra), first_columns(dq, k)
    corner = views.cut(first_columns(q, k), rows, 0, k)
    cutoff = full(RESOLUTION[q.dtype], Type(q.dtype, q.shape[:-2]))
    inverse = PseudoInverse()((Term(corner) - matrices.identity(corner.type)).node, cutoff)
    weights = matmul(inverse, views.cut(rest, rows, 0, k))
    above, below = views.cut(moved, rows, 0, k), views.cut(moved, rows, k, extra)
    across = Term(matmul(swap_last(weights), above)) - below
    turn = matmul((Term(matmul(swap_last(rest), moved)) - across).node, weights)
    # It is skew already. Made so by its form, it leaves their span alone at every order.
    skew = 0.5 * (Term(turn) - swap_last(turn))
    later = Term(views.cut(dq, columns, k, extra)) + matmul(rest, skew.node)
    return joining.Concatenate(columns)(moved, later.node)
