"""Determinants, and their derivatives of every order, which exist at singular matrices too."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.node import Node, Tangents, outputs_of
from symcomp.ops import joining, matrices, views
from symcomp.ops.elementwise import add_all
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg import LU
from symcomp.ops.linalg_composites import (
    Inverse,
    NumberOfMatrices,
    OfMatrices,
    pivots,
    solve_factored,
)
from symcomp.ops.linalg_orthogonal import SVD
from symcomp.ops.matmul import matmul
from symcomp.ops.matrices import over_last, per_column, per_matrix, per_row, product
from symcomp.ops.views import swap_last

# The fourth roots of so many floats multiply within range, and cost less than logarithms.
_MOST_ROOTS = 6


class Det(NumberOfMatrices):
    def expand(self, a: Node) -> Node:
        return with_sign_of_order(_product(pivots(a)), a).node

    def forward(self, node: Node, tangents: Any) -> Node:
        return _trace_of_product(tangents[0], Adjugate()(*node.inputs))


class DetSign(NumberOfMatrices):
    def expand(self, a: Node) -> Node:
        return with_sign_of_order(over_last("prod", fn.sign(pivots(a))), a).node

    def forward(self, node: Node, tangents: Tangents) -> None:
        return None


class LogAbsDet(NumberOfMatrices):
    def expand(self, a: Node) -> Node:
        return over_last("sum", fn.log(abs(Term(pivots(a))))).node

    def forward(self, node: Node, tangents: Any) -> Node:
        return _trace_of_product(tangents[0], Inverse()(*node.inputs))


class Adjugate(OfMatrices):
    """``det(a) * inv(a)``, which is finite for singular matrices too."""

    def expand(self, a: Node) -> Node:
        if a.shape[-2:] in ((2, 2), (3, 3)):
            return swap_last(_cofactors(matrices.entries(a)))
        packed, order = outputs_of(LU()(a))
        packed = _without_zero_pivots(packed)
        # The determinant and the inverse may each be out of range, so half of one goes in first.
        first, second = _product_in_halves(matrices.diagonal(packed))
        second = with_sign_of_order(second, a)
        start = fn.where(matrices.on_diagonal(a.shape), per_matrix(first.node, a.shape), 0)
        return (per_matrix(second.node, a.shape) * solve_factored(packed, order, start.node)).node

    def forward(self, node: Node, tangents: Any) -> Node:
        return AdjugateDerivative()(*node.inputs, *tangents)


class AdjugateDerivative(OfMatrices):
    """The derivative of the adjugate of the first operand, once along each of the others."""

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        a, *directions = node.inputs
        return add_all(
            tangent and self(a, *views.removed(directions, [k - 1]), tangent)
            for k, tangent in enumerate(tangents)
        )

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        # The derivatives of the determinant are symmetric in all their directions.
        others = [x for x, is_linear in zip(node.inputs, linear) if not is_linear]
        found = swap_last(self(*others, swap_last(cotangent)))
        return [found if is_linear else None for is_linear in linear]

    def expand(self, a: Node, *directions: Node) -> Node:
        # Singular values are accurate only beside the largest, so the matrix is balanced first.
        wide = [Term(x).astype("float64").node for x in (a, *directions)]
        rows, flipped = _balanced_rows(wide)
        columns, balanced = _balanced_rows(flipped)
        result, factors = _derivative_in_factors(*balanced)
        first, second = _product_in_halves(joining.Concatenate(a.ndim - 2)(factors, rows, columns))
        result = per_matrix(first.node, a.shape) * result / per_row(columns, a.shape)
        result = per_matrix(second.node, a.shape) * (result / per_column(rows, a.shape))
        for direction in directions:
            # A cofactor does not depend on its own row or column, whatever rounding says.
            reaches = per_column(_moves_another_row(direction), a.shape)
            reaches &= per_row(_moves_another_row(swap_last(direction)), a.shape)
            result = fn.where(reaches, result, 0)
        return result.astype(a.dtype).node


def _balanced_rows(operands: Sequence[Node]) -> tuple[Node, list[Node]]:
    """A power of two for each row of a matrix and its directions, and all divided and transposed.

    A small row is raised only as far as it is small in the directions too, or they would be graded.
    """
    size, *moves = (over_last("max", abs(Term(x))) for x in operands)
    shape = size.node.shape
    level = size
    for move in moves:
        rate = over_last("min", fn.where(move > 0, move / size, math.inf))
        level = fn.maximum(level, move / per_matrix(rate.node, shape))
    share = level / per_matrix(over_last("max", size).node, shape)
    units = fn.where((share > 0) & (share < 1), fn.exp2(fn.ceil(fn.log2(share))), 1).node
    return units, [swap_last((Term(x) / per_row(units, x.shape)).node) for x in operands]


def _moves_another_row(direction: Node) -> Node:
    moved = over_last("max", fn.not_equal(direction, 0)).astype("int64")
    return (moved < per_matrix(over_last("sum", moved).node, moved.node.shape)).node


def _derivative_in_factors(a: Node, *directions: Node) -> tuple[Term, Node]:
    """`AdjugateDerivative` as a matrix, and a vector by whose product that must be multiplied.

    In the bases of its singular vectors `a` is diagonal. For k directions, the formula for an
    invertible matrix cancels if the last k values are small. But it is a polynomial of degree k in
    a shift of those, so it is interpolated from shifts that make them as large as the next one.
    """
    s, u, vh = outputs_of(SVD(vectors=True)(a))
    k, n = len(directions), Term(views.spread(sizes.size_node(s.shape[-1]), s.shape))
    from_end = n - joining.positions(s.shape, s.ndim - 1)
    shifted, is_small = from_end <= k, from_end <= k + 1
    unit = per_matrix(over_last("max", fn.where(is_small, s, 0)).node, s.shape)
    relative = fn.where(fn.equal(s, unit), 1, Term(s) / unit)
    moves = [product(swap_last(u), direction, swap_last(vh)) for direction in directions]
    sign, terms = DetSign()(matmul(u, vh)), []
    for shift, weight in _interpolation_at_zero(degree=k):
        diagonal = fn.where(shifted, relative + 2 * shift, relative)
        factor = weight * over_last("prod", fn.where(is_small, diagonal, 1)) * sign
        terms.append(per_matrix(factor.node, a.shape) * _over_determinant(1 / diagonal, moves))
    result = product(swap_last(vh), sum(terms[1:], terms[0]).node, swap_last(u))
    return fn.where(per_row((n > k).node, a.shape), result, 0), fn.where(is_small, 1, s).node


def _interpolation_at_zero(degree: int) -> list[tuple[int, float]]:
    """Whole points other than 0, with the weights that give a polynomial's value at 0."""
    points = [sign * k for k in range(1, degree // 2 + 2) for sign in (1, -1)]
    return [(t, math.prod(other / (other - t) for other in points if other != t)) for t in points]


def _over_determinant(reciprocals: Term, moves: Sequence[Node]) -> Term:
    """A diagonal matrix's adjugate, differentiated along all `moves`, over its determinant."""
    shape = moves[0].shape
    steps = {move: (per_row(reciprocals.node, shape) * move).node for move in moves}

    # Each derivative of ``m @ adj(m) == det(m) * I`` at the identity gives the next one of adj(m).
    @functools.cache
    def derivative(along: tuple[Node, ...]) -> Node:
        rests = (views.removed(along, [k]) for k in range(len(along)))
        terms = [
            matmul(steps[move], derivative(rest)) if rest else steps[move]
            for move, rest in zip(along, rests)
        ]
        trace = per_matrix(over_last("sum", matrices.diagonal(terms[0])).node, shape)
        return (fn.where(matrices.on_diagonal(shape), trace, 0) - add_all(terms)).node

    return per_column(reciprocals.node, shape) * derivative(tuple(sorted(moves, key=moves.index)))


def _cofactors(m: list[list[Term]]) -> Node:
    """Those of a matrix of 2 or 3 rows, which are as accurate as elimination, and quicker."""
    if len(m) == 2:
        return matrices.from_entries([[m[1][1], -m[1][0]], [-m[0][1], m[0][0]]])
    others = [(1, 2), (2, 0), (0, 1)]
    return matrices.from_entries(
        [[m[i][k] * m[j][n] - m[i][n] * m[j][k] for k, n in others] for i, j in others]
    )


def _without_zero_pivots(packed: Node) -> Node:
    """Moves each by a rounding error of the smallest row or pivot, which then cancels."""
    limits, on_diagonal = np.finfo(packed.dtype), matrices.on_diagonal(packed.shape)
    pivot = abs(Term(matrices.diagonal(packed)))
    row = over_last("max", abs(Term(matrices.triangle(packed, lower=False))))
    least = over_last("min", fn.where(pivot > 0, pivot, fn.where(row > 0, row, math.inf)))
    nudge = fn.maximum(fn.where(fn.isinf(least), 0, least) * float(limits.eps), float(limits.tiny))
    singular = on_diagonal & fn.equal(packed, 0)
    return fn.where(singular, per_matrix(nudge.node, packed.shape), packed).node


def _product(factors: Node) -> Term:
    """The product of each vector, which leaves the range only if its value does."""
    if factors.shape[-1] in (1, 2):
        return over_last("prod", factors)
    if factors.shape[-1] == 3:  # if the first two leave the range, only the third can undo that
        [[a, b, c]] = matrices.entries(views.insert_axes(factors, {factors.ndim - 1: 1}))
        in_range = fn.isfinite(a * b) & (abs(a * b) >= float(np.finfo(factors.dtype).tiny))
        return fn.where(in_range, a * b * c, a * c * b)
    first, second = _product_in_halves(factors)
    return first * second


def _product_in_halves(factors: Node) -> tuple[Term, Term]:
    """Two factors of each vector's product: 1 and itself if that is safe, or two equal in size."""
    wide, count = Term(factors).astype("float64"), factors.shape[-1]
    size, tiny = abs(wide), float(np.finfo(factors.dtype).tiny)
    most = over_last("prod", fn.where(size > 1, size, 1))
    safe = (most < 1 / tiny) & (over_last("prod", fn.where(size > 1, 1, size)) > tiny)
    if isinstance(count, int) and count <= _MOST_ROOTS:
        half = over_last("prod", fn.sqrt(fn.sqrt(size))) ** 2
    else:
        half = fn.exp(0.5 * over_last("sum", fn.log(size)))
    second = fn.where(safe, over_last("prod", wide), half * over_last("prod", fn.sign(wide)))
    return fn.where(safe, 1, half).astype(factors.dtype), second.astype(factors.dtype)


def _trace_of_product(tangent: Node, b: Node) -> Node:
    return over_last("sum", fn.scale(tangent, swap_last(b)), 2).node


def with_sign_of_order(x: Term, a: Node) -> Term:
    """`x` times the sign of the order that LU gives to the rows of `a`."""
    order = outputs_of(LU()(a))[1]
    rows, columns = matrices.coordinates(a.shape)
    inverted = (rows < columns) & (per_row(order, a.shape) > per_column(order, a.shape))
    odd = fn.equal(over_last("sum", inverted.astype("int64"), 2) & 1, 1)
    return fn.where(odd, -x, x) + 0  # adding 0 turns -0.0 into 0.0
