"""Solves and inverses. They expand to factorizations, which interning shares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symcomp.graph.node import Node, Tangents, Type, outputs_of
from symcomp.ops import matrices
from symcomp.ops.composite import Composite
from symcomp.ops.elementwise import literal
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg import LU, Solver, TriangularSolve
from symcomp.ops.linalg_orthogonal import RESOLUTION, SVD
from symcomp.ops.matmul import matmul
from symcomp.ops.matrices import over_last, per_column, per_matrix, per_row, product
from symcomp.ops.reduction import ArgReduce
from symcomp.ops.views import Stackable, swap_last

# A pivot below this share of the terms that were summed for it is mostly their rounding errors.
_NOISY_PIVOT = {"float32": 2.0**-20, "float64": 2.0**-42}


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
            return solve_factored(packed, order, b)
        half = TriangularSolve(lower=True)(swap_last(packed), b)
        shuffled = TriangularSolve(lower=False, unit=True)(swap_last(packed), half)
        found = fn.equal(per_column(order, a.shape), matrices.coordinates(a.shape)[0])
        return matrices.take_rows(shuffled, ArgReduce("max", a.ndim - 1)(found.node))


class OfMatrices(Composite, Stackable):
    """The base of the functions of each matrix in a stack. Most keep its type."""

    def infer(self, a: Node, *others: Any) -> Type:
        return a.type


class Inverse(OfMatrices):
    def expand(self, a: Node) -> Node:
        return Solve()(a, matrices.identity(a.type))

    def forward(self, node: Node, tangents: Any) -> Node:
        # An inverse of rounding errors would give a smooth cost, such as det, a finite wrong slope.
        singular = per_matrix(is_nearly_singular(*node.inputs).node, node.shape)
        return matrices.undefined_where(singular, (-Term(product(node, tangents[0], node))).node)


class NumberOfMatrices(OfMatrices):
    """The base of the functions that give one number for each matrix."""

    def infer(self, a: Node, *others: Any) -> Type:
        return Type(a.dtype, a.shape[:-2])


class PseudoInverse(OfMatrices):
    """It takes singular values up to `cutoff` times the largest as zero, and that rank as fixed."""

    def infer(self, a: Node, *others: Any) -> Type:
        return swap_last(a).type

    def expand(self, a: Node, cutoff: Node) -> Node:
        s, u, vh = outputs_of(SVD(vectors=True)(a))
        reciprocal = fn.where(_kept(s, cutoff), 1 / Term(s), 0).node
        return swap_last(matmul((per_column(reciprocal, u.shape) * u).node, vh))

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        (a, cutoff), da = node.inputs, tangents[0]
        if da is None:
            return None
        left, right = swap_last(matmul(da, node)), swap_last(matmul(node, da))
        by_range = matmul(node, (Term(left) - product(left, a, node)).node)
        by_kernel = matmul((Term(right) - product(node, a, right)).node, node)
        total = Term(by_range) + by_kernel - product(node, da, node)
        known = literal(cutoff)
        if known is not None and known <= RESOLUTION[a.dtype]:
            return total.node
        return (total + _turn_towards_dropped(a, cutoff, da)).node


def pivots(a: Node) -> Node:
    """The diagonal of the LU factorization, which has a zero if the matrix is singular."""
    return matrices.diagonal(outputs_of(LU()(a))[0])


def solve_factored(packed: Node, order: Node, b: Node) -> Node:
    half = TriangularSolve(lower=True, unit=True)(packed, matrices.take_rows(b, order))
    return TriangularSolve(lower=False)(packed, half)


def is_nearly_singular(a: Node) -> Term:
    """Whether a pivot of each matrix is zero, or mostly rounding errors."""
    packed = outputs_of(LU()(a))[0]
    below = matrices.triangle(packed, lower=True, strict=True)
    terms = over_last("sum", abs(Term(below) * swap_last(packed)))
    return over_last("max", abs(Term(pivots(a))) <= _NOISY_PIVOT[a.dtype] * terms)


def _turn_towards_dropped(a: Node, cutoff: Node, da: Node) -> Term:
    """What dropped singular values add to the tangent of a pseudo-inverse, by not being 0."""
    s, u, vh = outputs_of(SVD(vectors=True)(a))
    kept, square = _kept(s, cutoff), (*s.shape, s.shape[-1])
    counts = over_last("max", ~kept) & (Term(cutoff) > RESOLUTION[a.dtype])
    # Elsewhere the factors are left unread, since ties would spoil higher derivatives.
    s, u, vh = (fn.where(per_matrix(counts.node, x.shape), x, 0).node for x in (s, u, vh))
    pairs = per_row(kept.node, square) & ~per_column(kept.node, square)
    larger = fn.where(pairs & per_matrix(counts.node, square), per_row(s, square), 1)
    ratio = fn.where(pairs, per_column(s, square), 0) / larger
    weight = ratio / ((1 - ratio) * (1 + ratio)) / larger
    moved = product(swap_last(u), da, swap_last(vh))

    def half(x: Node) -> Term:
        return fn.scale(fn.scale(Term(x) + fn.scale(swap_last(x), ratio), weight), 1 / larger)

    inner = half(moved) + swap_last(half(swap_last(moved)).node)
    return Term(product(swap_last(vh), inner.node, swap_last(u)))


def _kept(s: Node, cutoff: Node) -> Term:
    return Term(s) > per_matrix((Term(cutoff) * over_last("max", s)).node, s.shape)
