"""Sylvester's equation, and the square roots and polar factors whose derivatives solve it.

Its divisors are sums of eigenvalues and never differences, so repeated ones do no harm.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph.node import Node, Op, Tangents, Type, outputs_of
from symcomp.ops.elementwise import add_all
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg import LibraryOp, each_matrix, scipy_routine
from symcomp.ops.linalg_composites import OfMatrices, Solve
from symcomp.ops.linalg_orthogonal import SVD, Eigh, finite, is_tall
from symcomp.ops.matrices import over_last, per_column, per_matrix, per_row, product, spoiled
from symcomp.ops.views import spread, swap_last


def noise_level(dtype: Any) -> float:
    """An eigenvalue below this share of the largest may be a rounded 0."""
    return 16 * float(np.finfo(dtype).eps)


class SylvesterSolver(Op):
    """The base of the operations that give the `x` with ``a @ x + x @ b == c``, or else NaN."""

    def infer(self, a: Node, b: Node, c: Node) -> Type:
        return c.type

    def forward(self, node: Node, tangents: Tangents) -> Node:
        da, db, dc = tangents
        moved = [da and product(da, node), db and product(node, db)]
        change = add_all([dc, *((-Term(x)).node for x in moved if x)])
        return self(*node.inputs[:2], change)  # type: ignore[arg-type]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        return [None, None, self(*map(swap_last, node.inputs[:2]), cotangent)]


class Sylvester(SylvesterSolver, LibraryOp):
    """By the method of Bartels and Stewart. (gees, trsyl)"""

    def evaluate(self, a: Any, b: Any, c: Any) -> Any:
        def solve(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> list[np.ndarray]:
            (s, u), (t, v) = _schur(a), _schur(b)
            return [u @ _solve_schur(s, t, u.T @ c @ v) @ v.T]

        x = np.full(c.shape, np.nan, c.dtype)
        each_matrix(solve, [a, b, c], x)
        return x


class SymmetricSylvester(SylvesterSolver, OfMatrices):
    """For `a` and `b` that are symmetric."""

    def expand(self, a: Node, b: Node, c: Node) -> Node:
        (s, u), (t, v) = (outputs_of(Eigh(vectors=True)(x)) for x in (a, b))
        sums = per_row(s, c.shape) + per_column(t, c.shape)
        noise = per_row(_noise(s).node, c.shape) + per_column(_noise(t).node, c.shape)
        inner = product(swap_last(u), c, v) / fn.where(abs(sums) <= noise, np.nan, sums)
        return product(u, inner.node, swap_last(v))


class SquareRoot(LibraryOp):
    """The principal square root, by the real Schur method (Higham, 1987), or else NaN.

    Only a symmetric matrix may have the eigenvalue 0 more than once. (gees, trsyl)
    """

    def infer(self, a: Node) -> Type:
        return a.type

    def evaluate(self, a: Any) -> Any:
        def root(matrix: np.ndarray) -> list[np.ndarray]:
            (t, z), j = _schur(matrix), 0
            t = np.diag(t.diagonal()) if (matrix == matrix.T).all() else t
            noise = noise_level(t.dtype) * abs(t.diagonal()).max()
            while j < len(t):
                k = j + 1 + int(t[j + 1 : j + 2, j].any())
                t[j:k, j:k] = _block_root(t[j:k, j:k], noise)
                if t[:j, j:k].any():
                    t[:j, j:k] = _solve_schur(t[:j, :j], t[j:k, j:k], t[:j, j:k])
                j = k
            return [z @ t @ z.T]

        x = np.full(a.shape, np.nan, a.dtype)
        each_matrix(root, [a], x)
        return x

    def forward(self, node: Node, tangents: Any) -> Node:
        return Sylvester()(node, node, tangents[0])


class SymmetricRoot(OfMatrices):
    """The symmetric square root of a symmetric matrix, whose negative eigenvalues count as 0."""

    def expand(self, a: Node) -> Node:
        w, v = outputs_of(Eigh(vectors=True)(a))
        roots = fn.sqrt(fn.maximum(w, 0)).node
        return product((per_column(roots, v.shape) * v).node, swap_last(v))

    def forward(self, node: Node, tangents: Any) -> Node:
        return SymmetricSylvester()(node, node, tangents[0])


class PolarFactor(OfMatrices):
    """The nearest matrix with orthonormal columns, to one that is not wide."""

    def expand(self, a: Node) -> Node:
        s, u, vh = outputs_of(SVD(vectors=True)(a))
        return spoiled(product(u, vh), over_last("max", fn.isnan(s)).node)

    def forward(self, node: Node, tangents: Any) -> Node:
        [a], [da] = node.inputs, tangents
        stretch, inside = product(swap_last(node), a), product(swap_last(node), da)
        turn = SymmetricSylvester()(stretch, stretch, (Term(inside) - swap_last(inside)).node)
        # In a square matrix this is all rounding error, which a small divisor would make large.
        outside = fn.where(spread(is_tall(a), a.shape), Term(da) - product(node, inside), 0)
        lean = swap_last(Solve(transposed=True)(stretch, swap_last(outside.node)))
        return (Term(product(node, turn)) + lean).node


def _noise(values: Node) -> Term:
    largest = per_matrix(over_last("max", abs(Term(values))).node, values.shape)
    return largest * noise_level(values.dtype)


def _schur(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    t, *_, z, _, info = scipy_routine("lapack", "gees", a)(lambda *_: None, finite(a))
    if info:
        raise np.linalg.LinAlgError
    return t, z


def _solve_schur(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    x, scale, info = scipy_routine("lapack", "trsyl", a)(a, b, c)
    if info:
        raise np.linalg.LinAlgError
    return x / scale


def _block_root(block: np.ndarray, noise: float) -> np.ndarray:
    """A block of two rows has equal elements on its diagonal, and stands for a complex pair."""
    if len(block) == 1:
        if block < -noise:
            raise np.linalg.LinAlgError
        return np.sqrt(np.maximum(block, 0))
    real = np.sqrt(complex(block[0, 0], np.sqrt(abs(block[[0, 1], [1, 0]])).prod())).real
    return np.where(np.eye(2), real, block / (2 * real))
