"""The Cholesky and LU factorizations and the triangular solve: one library call each."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import DTYPES
from symcomp.graph.node import Node, Op, Size, Tangents, Type, outputs_of
from symcomp.ops import joining, matrices, views
from symcomp.ops.elementwise import add_all
from symcomp.ops.formula import Term, fn
from symcomp.ops.matmul import matmul
from symcomp.ops.routine import Routine


class LibraryOp(Routine):
    """One LAPACK or cuSOLVER routine, applied to each matrix of a stack.

    Operands have one float dtype and equal leading axes. Any size may be 0. These operations never
    raise: each says how a failure shows in its result, and the tensor language checks for that.
    A failure in one matrix leaves the others right.
    """


def each_matrix(compute: Callable[..., Any], operands: Sequence[Any], *results: Any) -> None:
    """Writes `compute` of each matrix into `results`, except where it raises LinAlgError."""
    if all(x.size for x in operands):
        for index in np.ndindex(operands[0].shape[:-2]):
            with contextlib.suppress(np.linalg.LinAlgError):
                for result, value in zip(results, compute(*(x[index] for x in operands))):
                    result[index] = value


def scipy_routine(library: str, name: str, like: np.ndarray) -> Callable[..., Any]:
    prefix = DTYPES[like.dtype.name].blas
    return getattr(importlib.import_module(f"scipy.linalg.{library}"), prefix + name)


class Cholesky(LibraryOp):
    """The lower factor, with zeros above it, of square matrices. It reads their lower triangles.

    Where a matrix is not positive definite, at least one diagonal element of its result is NaN,
    zero or negative, and the other elements are unspecified. (potrf)
    """

    def infer(self, a: Node) -> Type:
        return a.type

    def evaluate(self, a: Any) -> Any:
        factor = np.full(a.shape, np.nan, a.dtype)
        each_matrix(lambda matrix: [np.linalg.cholesky(matrix)], [a], factor)
        return factor

    def forward(self, node: Node, tangents: Any) -> Node:
        solve = TriangularSolve(lower=True)
        whitened = solve(node, views.swap_last(solve(node, matrices.mirrored(tangents[0]))))
        halved = fn.where(matrices.on_diagonal(node.shape), fn.scale(whitened, 0.5), whitened)
        return matmul(node, matrices.triangle(halved.node, lower=True))

    def unrolled(self, a: Node) -> Node:
        """The same result from elementwise operations, for a small static size."""
        rows = matrices.entries(a)
        for i, row in enumerate(rows):
            for j in range(i + 1):
                rest = row[j]
                for k in range(j):
                    rest = rest - row[k] * rows[j][k]
                row[j] = fn.sqrt(rest) if i == j else rest / rows[j][j]
            row[i + 1 :] = [x.like(0) for x in row[i + 1 :]]
        return matrices.from_entries(rows)


class Solver(Op):
    """The base of the operations that solve square systems `a` for each column of `b`."""

    def infer(self, a: Node, b: Node) -> Type:
        assert a.dtype == b.dtype and a.ndim == b.ndim >= 2
        return Type(b.dtype, (*sizes.common_shape([b.shape[:-1], a.shape[:-1]]), b.shape[-1]))

    def system(self, tangent: Node) -> Node:
        """The change in the system that a change in `a` makes."""
        raise NotImplementedError

    def forward(self, node: Node, tangents: Tangents) -> Node:
        da, db = tangents
        moved = da and (-Term(matmul(self.system(da), node))).node
        return self(node.inputs[0], add_all([db, moved]))  # type: ignore[arg-type]

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        if batched[0]:
            return self(*views.all_batched(inputs, batched, size))
        return self.for_many(*inputs)

    def for_many(self, a: Node, b: Node) -> Node:
        """One solve for a `b` with more leading axes than `a`: they become further columns."""
        extra = b.ndim - a.ndim
        if not extra:
            return self(a, b)
        order = [*range(extra, b.ndim - 1), *range(extra), b.ndim - 1]
        moved = views.permute(b, order)
        rows, columns = moved.shape[: a.ndim - 1], moved.shape[a.ndim - 1 :]
        solved = self(a, views.reshape(moved, (*rows, sizes.product(columns))))
        return views.permute(views.reshape(solved, moved.shape), map(order.index, range(b.ndim)))


class TriangularSolve(Solver, LibraryOp):
    """The `x` with ``a @ x == b``. It reads one triangle of `a`, less the diagonal if `unit`.

    A zero on the diagonal makes the result for that matrix unspecified. (trsm)
    """

    lower: bool
    unit: bool = False

    def evaluate(self, a: Any, b: Any) -> Any:
        trsm, x = scipy_routine("blas", "trsm", a), np.empty(b.shape, b.dtype)
        each_matrix(lambda *ab: [trsm(1, *ab, lower=self.lower, diag=self.unit)], [a, b], x)
        return x

    def system(self, tangent: Node) -> Node:
        return matrices.triangle(tangent, self.lower, strict=self.unit)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        flipped = self.replace(lower=not self.lower)
        return [None, flipped(views.swap_last(node.inputs[0]), cotangent)]

    def unrolled(self, a: Node, b: Node) -> Node:
        """The same result from elementwise operations, where `a` has a small static size."""
        system, axis, solved = matrices.entries(a), b.ndim - 2, dict[int, Term]()
        count = len(system)
        for i in range(count) if self.lower else reversed(range(count)):
            rest = Term(views.cut(b, axis, i, 1))
            row = [matrices.per_matrix(x.node, rest.node.shape) for x in system[i]]
            for k, known in solved.items():
                rest = rest - row[k] * known
            solved[i] = rest if self.unit else rest / row[i]
        return joining.Concatenate(axis)(*(solved[i].node for i in range(count)))


class LU(LibraryOp):
    """Square matrices factored with partial pivoting: ``a[order] == lower @ upper``.

    The results are both factors packed in one matrix (`lower` has an implied unit diagonal), and
    the int64 `order`, which is a permutation whatever `a` holds. A singular matrix is factored all
    the same, with an exact zero on the diagonal. (getrf)
    """

    def infer(self, a: Node) -> list[Type]:
        return [a.type, Type("int64", a.shape[:-1])]

    def evaluate(self, a: Any) -> Any:
        def factor(matrix: np.ndarray) -> tuple[np.ndarray, list[int]]:
            packed, swaps, _ = scipy_routine("lapack", "getrf", a)(matrix)
            order = list(range(len(matrix)))
            for i, k in enumerate(swaps):
                order[i], order[k] = order[k], order[i]
            return packed, order

        results = [np.empty(a.shape, a.dtype), np.empty(a.shape[:-1], "int64")]
        each_matrix(factor, [a], *results)
        return results

    def forward(self, node: Node, tangents: Any) -> list[Node | None]:
        packed, order = outputs_of(node)
        left = TriangularSolve(True, unit=True)(packed, matrices.take_rows(tangents[0], order))
        both = divide_by_upper(left, packed)
        below = matrices.triangle(both, lower=True, strict=True)
        by_lower = matmul(matrices.triangle(packed, lower=True, strict=True), below)
        by_upper = matmul(*(matrices.triangle(x, lower=False) for x in (both, packed)))
        return [add_all([below, by_lower, by_upper]), None]

    def unrolled(self, a: Node) -> list[Node]:
        """The same results from elementwise operations, for a small static size."""
        rows = matrices.entries(a)
        count, zero = len(rows), rows[0][0].like(0).astype("int64")
        for i, row in enumerate(rows):
            row.append(zero.like(i))  # each row carries its number through the swaps
        for k in range(count - 1):
            best, largest = zero.like(k), abs(rows[k][k])
            for i in range(k + 1, count):
                wins = abs(rows[i][k]) > largest
                best, largest = fn.where(wins, i, best), fn.where(wins, abs(rows[i][k]), largest)
            for i in range(k + 1, count):
                chosen, pairs = fn.equal(best, i), list(zip(rows[k], rows[i]))
                rows[k] = [fn.where(chosen, y, x) for x, y in pairs]
                rows[i] = [fn.where(chosen, x, y) for x, y in pairs]
            pivot = fn.where(fn.equal(rows[k][k], 0), 1, rows[k][k])
            for row in rows[k + 1 :]:
                row[k] = row[k] / pivot
                for j in range(k + 1, count):
                    row[j] = row[j] - row[k] * rows[k][j]
        order = joining.stack([row.pop().node for row in rows], a.ndim - 2)
        return [matrices.from_entries(rows), order]


def divide_by_upper(b: Node, upper: Node) -> Node:
    """``b @ inv(upper)``."""
    solve = TriangularSolve(lower=True)
    return views.swap_last(solve(views.swap_last(upper), views.swap_last(b)))
