"""The steps of a graph that a formula in NumPy's notation implies, and so need not show."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import AxisSize, Extent
from symcomp.graph.marks import Derived, Mark
from symcomp.graph.node import Checked, Node, Output
from symcomp.graph.sizes import Meet
from symcomp.ops import views
from symcomp.ops.elementwise import Cast, literal
from symcomp.ops.reduction import Reduce, Shrink

IsNamed = Callable[[Node], object]

_ALWAYS_SILENT = (Checked, Mark, Derived, views.Stretch, Shrink)
_GIVEN_SIZES = (AxisSize, Extent, Meet)
# The rank, the axis that is summed, and the axes along which each factor repeats.
_PRODUCT_FORMS = ((2, 1, (), (0,)), (2, 0, (1,), ()), (3, 1, (2,), (0,)))


def has_name(node: Node) -> bool:
    return bool(node.name)


def is_silent(node: Node) -> bool:
    """Whether a step can be left out of a formula wherever it stands."""
    if isinstance(op := node.op, _ALWAYS_SILENT):
        return True
    if isinstance(op, views.Slice):  # an unknown size renamed, as in a square matrix
        lengths = node.inputs[0].shape[op.axis], node.shape[op.axis]
        renamed = all(isinstance(n, Node) and isinstance(n.op, _GIVEN_SIZES) for n in lengths)
        return renamed and op.step == 1 and literal(node.inputs[1]) == 0
    if isinstance(op, Cast):
        source = node.inputs[0].dtype
        return np.can_cast(source, op.dtype) or (is_float(op.dtype) and not is_float(source))
    if isinstance(op, Output):
        bundle = node.inputs[0]
        return bundle.op.label in ("loop", "cond") or len(bundle.results) == 1
    return False


class Spread(NamedTuple):
    """An operand, as a `source` whose axes lie at these `positions` among the result's."""

    operand: Node
    source: Node
    positions: tuple[int, ...]

    @property
    def is_aligned(self) -> bool:
        """Whether NumPy's broadcasting, which adds only leading axes, puts the source there."""
        return not self.positions or self.positions[0] == self.operand.ndim - len(self.positions)


def spread_from(operand: Node, is_named: IsNamed = has_name) -> Spread:
    """What an operand is broadcast from."""
    positions = tuple(range(operand.ndim))
    found, node = Spread(operand, operand, positions), operand
    while not is_named(node):
        if isinstance(node.op, views.Broadcast):
            positions = views.removed(positions, node.op.axes)
            found = Spread(operand, node.inputs[0], positions)
        elif isinstance(node.op, Cast | Output) or not is_silent(node):
            break
        node = node.inputs[0]
    # A column that meets a matrix loses its axis of length 1, to be broadcast along it again.
    if isinstance(node.op, views.Reshape) and not is_named(node) and picked_axis(node) is None:
        column, sizes = node.inputs[0], dict(zip(positions, node.shape))
        last = tuple(range(operand.ndim - column.ndim, operand.ndim))
        is_same = column.shape == tuple(sizes.get(axis, 1) for axis in last)
        if is_same and set(positions) < set(last) and last[0] >= 0:
            return Spread(operand, column, last)
    return found


def broadcast_together(operands: Sequence[Node], is_named: IsNamed = has_name) -> list[Spread]:
    """Operands of one shape without their broadcasting, as far as they still imply that shape."""
    spreads = [spread_from(x, is_named) for x in operands]
    shape = operands[0].shape
    pairs = (pair for x in spreads for pair in zip(x.positions, x.source.shape))
    if len({axis for axis, size in pairs if size != 1 or shape[axis] == 1}) < len(shape):
        k = max(range(len(spreads)), key=lambda k: len(spreads[k].positions))
        spreads[k] = Spread(operands[k], operands[k], tuple(range(len(shape))))
    return spreads


def as_written(index: Node) -> Node:
    """An index without the step that counts negative values from the end."""
    wrap = _beneath_silent(index)
    if wrap.op.label != "where":
        return index
    test, shifted, raw = wrap.inputs
    wraps = (test.op.label, shifted.op.label) == ("less", "add") and literal(test.inputs[1]) == 0
    return raw if wraps and test.inputs[0] is raw and raw in shifted.inputs else index


def _beneath_silent(node: Node) -> Node:
    while not node.name and is_silent(node):
        node = node.inputs[0]
    return node


def matrix_factors(node: Node) -> tuple[Node, Node] | None:
    """The operands of a matrix product that is written out as a sum, or that takes vectors."""
    op, product = node.op, node.inputs[0]
    if isinstance(op, views.Reshape) and product.op.label.endswith("matmul") and product.ndim == 2:
        row, column = _vector_in(product.inputs[0], 0), _vector_in(product.inputs[1], 1)
        dropped = [axis for axis, vector in enumerate((row, column)) if vector is not None]
        if node.shape == views.removed(product.shape, dropped):
            return row or product.inputs[0], column or product.inputs[1]
    if not isinstance(op, Reduce) or (op.kind, product.op.label) != ("sum", "multiply"):
        return None
    for a, b in (product.inputs, product.inputs[::-1]):
        repeats = [x.op.axes if isinstance(x.op, views.Broadcast) else () for x in (a, b)]
        if (product.ndim, *op.axes, *repeats) in _PRODUCT_FORMS:
            return a.inputs[0] if repeats[0] else a, b.inputs[0] if repeats[1] else b
    return None


def solved_vector(node: Node) -> Node | None:
    """The right side of a solve that took a vector as a column, and gives one back."""
    solve = node.inputs[0]
    is_solve = isinstance(node.op, views.Reshape) and solve.op.label.endswith("solve")
    if is_solve and solve.ndim == 2 and node.shape == solve.shape[:1]:
        return _vector_in(solve.inputs[-1], 1)
    return None


def _vector_in(matrix: Node, added_axis: int) -> Node | None:
    """The vector that a row or a column is made of."""
    spread = spread_from(matrix)
    is_made = matrix.shape[added_axis] == 1 and spread.positions == (1 - added_axis,)
    return spread.source if is_made else None


def picked_axis(node: Node) -> int | None:
    """The axis that a reshape drops from a slice, as ``x[:, 2]`` does."""
    source = node.inputs[0]
    if isinstance(node.op, views.Reshape) and isinstance(source.op, views.Slice):
        axis = source.op.axis
        if source.shape[axis] == 1 and node.shape == views.removed(source.shape, [axis]):
            return axis
    return None
