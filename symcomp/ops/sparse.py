"""Products and solves with a matrix that is stored by rows, as `data`, `indices` and `indptr`.

Those three are the first operands, and the fourth is dense, with any further axes. Positions are
clamped, so memory is safe whatever they hold; the error comes from a check that is attached above.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.node import Identity, Node, Op, Size, Tangents, Type
from symcomp.ops import views
from symcomp.ops.composite import Composite
from symcomp.ops.elementwise import Cast, Elementwise, add_all, full
from symcomp.ops.formula import Term
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.reduction import Cumulative


def coordinates(indices: Node, indptr: Node) -> tuple[Node, Node]:
    """The row and the column of each stored value. A row is the number that have ended before."""
    [count], ends = indices.shape, Cast("int64")(indptr)
    board = full(0, Type("int64", (sizes.add(count, 1),)))
    ended = Cumulative("sum", 0)(Scatter("add")(board, full(1, ends.type), ends))
    return (Term(views.cut(ended, 0, 0, count)) - 1).node, Cast("int64")(indices)


class _WithMatrix(Op):
    """The base of the operations that are linear in their dense operand."""

    transposed: bool

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        if any(views.removed(batched, [3])):
            raise views.Ragged("a sparse matrix differs along the batch")
        lanes = views.move_axis(inputs[3], 0, 1)
        return views.move_axis(self(*views.replaced(inputs, 3, lanes)), 1, 0)


class SparseProduct(_WithMatrix, Composite):
    """The matrix or its transpose, of `size` rows, times `x`."""

    def infer(self, data: Node, indices: Node, indptr: Node, x: Node, size: Node) -> Type:
        return Type(x.dtype, (sizes.as_size(size), *x.shape[1:]))

    def expand(self, *inputs: Node, by: str = "multiply") -> Node:
        data, indices, indptr, x, _ = inputs
        rows, columns = coordinates(indices, indptr)[:: -1 if self.transposed else 1]
        picked = Gather()(x, columns)
        terms = Elementwise(by)(views.restore_axes(data, range(1, x.ndim), picked.shape), picked)
        return Scatter("add")(full(0, self.infer(*inputs)), terms, rows)

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        (data, indices, indptr, x, size), (by_data, _, _, by_x, _) = node.inputs, tangents
        moved = by_data and self.expand(by_data, indices, indptr, x, size, by="scale")
        return add_all([moved, by_x and self(data, indices, indptr, by_x, size)])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        if linear[0]:
            raise NotImplementedError("a sparse product is transposed only by its dense operand")
        *matrix, x, _ = node.inputs
        flipped = SparseProduct(not self.transposed)
        return [None, None, None, flipped(*matrix, cotangent, sizes.size_node(x.shape[0]))]


class SparseSolve(_WithMatrix):
    """The `x` that the square matrix or its transpose takes to `b`; NaN if it is singular."""

    def infer(self, data: Node, indices: Node, indptr: Node, b: Node) -> Type:
        return b.type

    def evaluate(self, data: Any, indices: Any, indptr: Any, b: Any) -> Any:
        return SuperLU()(data, indices, indptr, b, self.transposed)

    def forward(self, node: Node, tangents: Tangents) -> Node:
        (data, *pattern, b), (by_data, _, _, by_b) = node.inputs, tangents
        product, size = SparseProduct(self.transposed), sizes.size_node(b.shape[0])
        moved = by_data and (-Term(product.expand(by_data, *pattern, node, size, by="scale"))).node
        return self(data, *pattern, add_all([by_b, moved]))  # type: ignore[arg-type]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        return [None, None, None, SparseSolve(not self.transposed)(*node.inputs[:3], cotangent)]


class SuperLU:
    """Solves by SciPy's SuperLU, and keeps the factors for as long as the matrix stays the same."""

    def __init__(self) -> None:
        self.kept: tuple[list[bytes], Any] = ([], None)

    def __call__(self, data: Any, indices: Any, indptr: Any, b: Any, transposed: Any) -> Any:
        (key, factors), given = self.kept, [x.tobytes() for x in (data, indices, indptr)]
        if key != given:
            self.kept = _, factors = given, self._factored(data, indices, indptr, len(b))
        if factors is None or not b.size:
            return np.full_like(b, np.nan)
        # The rows were factored as columns.
        return factors.solve(b.reshape(len(b), -1), "N" if transposed else "T").reshape(b.shape)

    def _factored(self, data: Any, indices: Any, indptr: Any, size: int) -> Any:
        from scipy.sparse import csc_array
        from scipy.sparse.linalg import splu

        try:
            matrix = csc_array((data, indices, indptr), (size, size), copy=True)
            if not is_sound(indices, indptr, size):
                return None
            return splu(matrix)
        except (RuntimeError, ValueError):  # singular, or damaged
            return None


def is_sound(indices: Any, indptr: Any, width: Any) -> Any:
    """Whether `indptr` rises from 0 to the end of `indices`, and those are below the width.

    It takes arrays or variables.
    """
    spans = (indptr[:1] == 0).any() & (indptr[-1:] == indices.shape[0]).any()
    rises = spans & (indptr[:-1] <= indptr[1:]).all()
    return rises & (indices.min(initial=0) >= 0) & (indices.max(initial=-1) < width)


class Sparsity(Op):
    """Which elements of a tangent depend on which of its seed. Neither operand is computed.

    `dense_rows` says where rows with many entries are read from: from a product in the "other"
    mode, from the columns of a "symmetric" matrix, or from the "same" product as the rest.
    """

    dense_rows: str

    dormant: ClassVar[bool] = True

    def infer(self, tangent: Node, seed: Node) -> list[Type]:
        return []

    def scopes(self, *inputs: Node) -> frozenset[Identity]:
        return frozenset()


class SparsityPart(Op):
    """One array of a `Sparsity`'s colouring, of the given size; or, with no size, its length."""

    part: str

    counts: ClassVar[bool] = True

    def infer(self, sparsity: Node, *size: Node) -> Type:
        return Type("int32" if size else "int64", sizes.as_shape(size))


# What a function has Python do for it. See `tensor.host_work`.
ON_HOST = SparseSolve | SparsityPart
