"""Rules that name the usual uses of a Cholesky factor, so that no derivative passes through it.

Each result expands to the arithmetic that was written; only its derivatives become cheaper.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symcomp.graph.node import Node
from symcomp.graph.sizes import size_node
from symcomp.ops import views
from symcomp.ops.elementwise import literal
from symcomp.ops.indexing import Gather
from symcomp.ops.joining import Iota
from symcomp.ops.linalg import Cholesky, TriangularSolve
from symcomp.ops.linalg_positive import HalfLogDet, PositiveSolve, SquaredDistance
from symcomp.ops.reduction import Reduce
from symcomp.rewrite.engine import node_rule


class _Viewed(NamedTuple):
    """An array as a view of `source`: where each of its axes is there, or None for length 1."""

    source: Node
    axes: list[int | None]

    def arrange(self, reduced: Node, gone: Sequence[int]) -> Node:
        """A reduction of the source over the axes `gone`, with its axes in the array's order."""
        left = views.removed(range(self.source.ndim), gone)
        order = [left.index(axis) for axis in self.axes if axis in left]
        return views.permute(reduced, [*order, *views.removed(range(len(left)), order)])


def _viewed(x: Node) -> _Viewed:
    """Sees through transposes, and through axes of length 1 that come and go."""
    axes = [None if n == 1 else axis for axis, n in enumerate(x.shape)]
    while isinstance(x.op, views.Transpose | views.Reshape | views.Broadcast):
        source = x.inputs[0]
        own, older = ([axis for axis, n in enumerate(y.shape) if n != 1] for y in (x, source))
        if isinstance(x.op, views.Transpose):
            older = [x.op.order[axis] for axis in own]
        if [x.shape[axis] for axis in own] != [source.shape[axis] for axis in older]:
            break
        x, axes = source, [None if axis is None else older[own.index(axis)] for axis in axes]
    return _Viewed(x, axes)


def _whitening(x: Node) -> tuple[Node, Node] | None:
    """The `a` and `b` for which `x` is ``inv(cholesky(a)) @ b``."""
    if x.op == TriangularSolve(lower=True) and isinstance(x.inputs[0].op, Cholesky):
        return x.inputs[0].inputs[0], x.inputs[1]
    return None


def _sum_of_partial(node: Node, terms: _Viewed, partial: Node, axis: int) -> Node | None:
    """The sum `node`, from the sum of its terms over one axis of their source."""
    assert isinstance(node.op, Reduce)
    if axis not in terms.axes or (position := terms.axes.index(axis)) not in node.op.axes:
        return None
    shape = views.replaced(node.inputs[0].shape, position, 1)
    return node.op(views.reshape(terms.arrange(partial, [axis]), shape))


@node_rule("exact", "sum")
def log_diagonal_of_factor(node: Node) -> Node | None:
    """The logarithms of a factor's diagonal sum to half the matrix's log-determinant."""
    if node.inputs[0].op.label != "log":
        return None
    roots = _viewed(node.inputs[0].inputs[0])
    if not isinstance(roots.source.op, Gather):
        return None
    array, *indices = roots.source.inputs
    factor = _viewed(array)
    if not isinstance(factor.source.op, Cholesky):
        return None
    matrix_axes = [array.ndim - 2, array.ndim - 1]
    whole = indices == [Iota()(size_node(factor.source.shape[-1]))] * 2
    if not whole or factor.source.ndim != array.ndim or set(factor.axes[:2]) != set(matrix_axes):
        return None
    total = factor.arrange(HalfLogDet()(*factor.source.inputs), matrix_axes)
    return _sum_of_partial(node, roots, views.reshape(total, array.shape[2:]), 0)


@node_rule("exact", "sum")
def squares_of_whitened(node: Node) -> Node | None:
    """The squares of a solve with a factor sum to a quadratic form in the matrix's inverse."""
    [x] = node.inputs
    squared = x.op.label == "multiply" and x.inputs[0] is x.inputs[1]
    if not (squared or (x.op.label == "power" and literal(x.inputs[1]) == 2)):
        return None
    whitened = _viewed(x.inputs[0])
    if (system := _whitening(whitened.source)) is None:
        return None
    return _sum_of_partial(node, whitened, SquaredDistance()(*system), whitened.source.ndim - 2)


@node_rule("exact", "matmul")
def whitened_dot_itself(node: Node) -> Node | None:
    """The same quadratic form, written as a dot product."""
    row, column = map(_viewed, node.inputs)
    system, rows = _whitening(row.source), row.source.ndim - 2
    if system is None or column.source is not row.source or row.axes[-2:] != [None, rows]:
        return None
    if column.axes != [*row.axes[:-2], rows, None]:
        return None
    return views.reshape(row.arrange(SquaredDistance()(*system), [rows]), node.shape)


@node_rule("exact", "triangular_solve")
def solve_with_both_factors(node: Node) -> Node | None:
    """A solve with a factor, and then with its transpose, is a solve with the matrix."""
    upper, half = node.inputs[0], _viewed(node.inputs[1])
    system = _whitening(half.source)
    if system is None or node.op != TriangularSolve(lower=False):
        return None
    in_order = half.axes == [None if n == 1 else k for k, n in enumerate(half.source.shape)]
    same = in_order and upper is views.swap_last(half.source.inputs[0])
    return PositiveSolve()(*system) if same else None


CHOLESKY_RULES = [
    log_diagonal_of_factor,
    squares_of_whitened,
    whitened_dot_itself,
    solve_with_both_factors,
]
