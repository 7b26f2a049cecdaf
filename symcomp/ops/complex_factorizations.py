"""General eigenvalues, and the derivatives of the factorizations that give complex results.

A vector's tangent here has any multiple of that vector in it. The tensor language then fixes each
length and phase by a formula, whose derivative removes that part.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import COMPLEX, complex_type
from symcomp.graph.node import Node, Type, outputs_of
from symcomp.ops import joining, matrices, views
from symcomp.ops.complex_functions import reciprocal
from symcomp.ops.complex_matrices import (
    function_of,
    hermitian,
    per_column,
    per_row,
    solve_triangular,
)
from symcomp.ops.complex_parts import Parts
from symcomp.ops.elementwise import full
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg import LibraryOp, TriangularSolve, each_matrix
from symcomp.ops.linalg_composites import Inverse
from symcomp.ops.linalg_orthogonal import (
    RESOLUTION,
    Eigh,
    column_sums,
    finite,
    first_columns,
    is_tall,
)
from symcomp.ops.matmul import matmul
from symcomp.ops.matrices import over_last


class Eig(LibraryOp):
    """Complex eigenvalues in any order and, if `vectors`, eigenvectors as columns.

    If a matrix is not finite or the method fails, its eigenvalues are NaN. (geev)
    """

    vectors: bool

    def infer(self, a: Node) -> list[Type]:
        shapes = [a.shape[:-1], a.shape][: 1 + self.vectors]
        return [Type(complex_type(a.dtype), shape) for shape in shapes]

    def evaluate(self, a: Any) -> Any:
        factor: Any = np.linalg.eig if self.vectors else lambda x: [np.linalg.eigvals(x)]
        shapes = [a.shape[:-1], a.shape][: 1 + self.vectors]
        results = [np.full(shape, np.nan, complex_type(a.dtype.name)) for shape in shapes]
        each_matrix(lambda matrix: factor(finite(matrix)), [a], *results)
        return results

    def forward(self, node: Node, tangents: Any) -> list[Node]:
        [a], [da] = node.inputs, tangents
        w, v = map(Parts.of, outputs_of(Eig(vectors=True)(a)))
        if a.dtype in COMPLEX:
            size, moved = Parts.of(a).size, Parts.of(da) @ v
        else:
            size, moved = abs(Term(a)), v.map(lambda part: matmul(da, part))
        left = function_of(Inverse(), v)
        dw, dv, tied = _eigen_tangents(size, w, left, v, moved)
        # Where the vectors of tied values are nearly parallel, the values have no slope.
        is_steep = over_last("max", left.size) > RESOLUTION[size.node.dtype] ** -0.5
        dw = dw.map(functools.partial(matrices.undefined_where, tied & is_steep))
        return [dw.node, dv.node][: 1 + self.vectors]


def _scaled(tangent: Parts, factor: Parts | Term) -> Parts:
    if isinstance(factor, Parts):
        return tangent.product(fn.scale, factor)
    return tangent.map(lambda part: fn.scale(part, factor))


def _triangle(a: Parts, lower: bool, strict: bool = False) -> Parts:
    return a.map(lambda part: matrices.triangle(part, lower, strict))


def _except_columns(lost: Term, tangent: Parts, whole: Parts) -> Parts:
    """The tangent of the first columns of `whole`, with NaN for those `lost` and for the rest."""
    shape = whole.real.node.shape
    axis, width = len(shape) - 1, sizes.size_nodes([0, shape[-1]])
    kept = Term(joining.Pad(axis - 1)((~lost).node, *width))
    undefined = functools.partial(matrices.undefined_where, ~matrices.per_column(kept.node, shape))
    if tangent.real.node.shape[-1] == shape[-1]:
        return tangent.map(undefined)
    # A pad's zeros would be structural, and beat the NaN.
    total = tangent.map(lambda part: matrices.per_matrix(over_last("sum", part, 2).node, shape))
    is_first = matrices.coordinates(shape)[1] < views.spread(
        sizes.size_node(lost.node.shape[-1]), shape
    )
    padded = tangent.map(lambda part: joining.Pad(axis)(part, *width))
    return padded.where(is_first, total).map(undefined)


def _reciprocal_gaps(w: Parts, uncertainty: Term, like: Parts) -> tuple[Parts, Term]:
    """1 / (w[j] - w[i]) off the diagonal, and which values are tied to another."""
    shape, gaps = like.real.node.shape, per_column(w, like) - per_row(w, like)
    margins = (
        spread(uncertainty.node, shape) for spread in (matrices.per_row, matrices.per_column)
    )
    close, on_diagonal = gaps.size <= fn.add(*margins), matrices.on_diagonal(shape)
    found = gaps.like(0).where(on_diagonal, reciprocal(gaps.like(1).where(close, gaps)))
    return found, over_last("max", close & ~on_diagonal)


def _uncertainty(left: Parts, size: Term, right: Parts) -> Term:
    """Of each value of a matrix with elements of this size. No scaling of its rows changes it."""
    terms = Term(matmul(size.node, right.size.node)) * views.swap_last(left.size.node)
    return column_sums(terms) * (RESOLUTION[size.node.dtype] / 2)


def _eigen_tangents(
    size: Term, w: Parts, left: Parts, v: Parts, moved: Parts
) -> tuple[Parts, Parts, Term]:
    gaps, tied = _reciprocal_gaps(w, _uncertainty(left, size, v), v)
    dw = _scaled(moved, left.map(views.swap_last)).map(lambda part: column_sums(Term(part)))
    return dw, _except_columns(tied, v @ _scaled(left @ moved, gaps), v), tied


def _of_eigh(node: Node, da: Parts) -> list[Any]:
    w, vectors = outputs_of(Eigh(vectors=True)(*node.inputs))
    v, size = Parts.of(vectors), hermitian(Parts.of(node.inputs[0])).size
    dw, dv, _ = _eigen_tangents(size, Parts(w, full(0, w.type)), v.H, v, hermitian(da) @ v)
    return [dw.real, dv]


def _of_svd(node: Node, da: Parts) -> list[Any]:
    s, *vectors = outputs_of(node.op.replace(vectors=True)(*node.inputs))
    wholes = Parts.of(vectors[0]), Parts.of(vectors[1]).H
    u, v = (whole.map(lambda part: first_columns(part, s.shape[-1])) for whole in wholes)
    uncertainty = _uncertainty(u.H, Parts.of(node.inputs[0]).size, v)
    vanishes = Term(s) <= uncertainty
    safe = fn.where(vanishes, 1, s).node

    def turned(whole: Parts, basis: Parts, moved: Parts) -> Parts:
        inside = basis.H @ moved
        shape, zero = inside.real.node.shape, full(0, s.type)
        (gaps, _), tied = _reciprocal_gaps(Parts(s, zero), uncertainty, inside)
        pairs = matrices.per_row(s, shape) + matrices.per_column(s, shape)
        sums = 1 / fn.where(fn.equal(pairs, 0), 1, pairs)
        turn = _scaled(inside, 0.5 * (gaps + sums)) + _scaled(inside.H, 0.5 * (gaps - sums))
        shape = basis.real.node.shape
        outside = _scaled(moved - basis @ inside, 1 / matrices.per_column(safe, shape))
        outside = outside.where(Term(views.spread(is_tall(basis.real.node), shape)), basis.like(0))
        return _except_columns(tied | vanishes, basis @ turn + outside, whole)

    ds = column_sums(_scaled(da @ v, u.conj()).real)
    return [ds, turned(wholes[0], u, da @ v), turned(wholes[1], v, da.H @ u).H]


def _divided_by_upper(b: Parts, upper: Parts) -> Parts:
    return solve_triangular(TriangularSolve(lower=True), upper.H, b.H).H


def _of_qr(node: Node, da: Parts) -> list[Any]:
    [a], (whole_q, whole_r) = node.inputs, map(Parts.of, outputs_of(node))
    k, rows = sizes.minimum(*a.shape[-2:]), a.ndim - 2
    first = functools.partial(first_columns, count=k)
    q, r = whole_q.map(first), whole_r.map(lambda part: views.cut(part, rows, 0, k))
    square = r.map(first)
    noise = column_sums(square.size) * RESOLUTION[r.real.node.dtype]
    is_dependent = over_last("max", square.map(matrices.diagonal).size <= noise)
    moved = _divided_by_upper(da.map(first), square)
    inside = q.H @ moved
    below = _triangle(inside, lower=True, strict=True)
    turn = below - below.H
    turn.imag = fn.where(matrices.on_diagonal(turn.imag.node.shape), inside.imag, turn.imag)
    lost = matrices.per_matrix(is_dependent.node, noise.node.shape)
    dq = _except_columns(lost, moved + q @ (turn - inside), whole_q)
    dr = _except_columns(lost, (q.H @ da - turn @ r).H, whole_r.H).H
    return [dq, _triangle(dr, lower=False)]


def _of_lu(node: Node, da: Parts) -> list[Any]:
    both, order = outputs_of(node)
    packed, shuffled = Parts.of(both), da.map(lambda part: matrices.take_rows(part, order))
    # The last pivot cancels, and would spoil the slope of a determinant that is zero.
    (rows, columns), last = matrices.coordinates(both.shape), sizes.add(both.shape[-1], -1)
    is_last = fn.equal(fn.minimum(rows, columns), views.spread(sizes.size_node(last), both.shape))
    packed = packed.like(1).where(is_last, packed)
    left = solve_triangular(TriangularSolve(True, unit=True), packed, shuffled)
    inside = _divided_by_upper(left, packed)
    below, lower = (_triangle(x, lower=True, strict=True) for x in (inside, packed))
    return [below + lower @ below + _triangle(inside, False) @ _triangle(packed, False), None]


TANGENTS = {"eigh": _of_eigh, "svd": _of_svd, "qr": _of_qr, "lu": _of_lu}


def tangents(node: Node, da: Node) -> list[Node | None]:
    """Those of a factorization of complex matrices."""
    found = TANGENTS[node.op.label](node, Parts.of(da))[: len(node.results)]
    return [None if x is None else x.node for x in found]
