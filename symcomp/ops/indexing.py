"""Reading and writing at positions that are given by integer arrays.

The indices are int64 arrays of one shape, and address the leading axes. An index that is out of
range is clamped, so memory is always safe; the error comes from a check that is attached above.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import accumulator
from symcomp.graph.node import Node, Op, Size, Tangents, Type
from symcomp.ops import elementwise, formula, joining, views
from symcomp.ops.reduction import Reduce
from symcomp.ops.size_ranges import range_of

_MOST_COMPARED = 16  # indices, of which each pair is tested


class Gather(Op):
    """``x[indices]``. `in_range` records that the indices need no clamping."""

    in_range: bool = False

    def infer(self, x: Node, *indices: Node) -> Type:
        outer = sizes.common_shape(index.shape for index in indices)
        return Type(x.dtype, outer + x.shape[len(indices) :])

    def evaluate(self, x: Any, *indices: Any) -> Any:
        if 0 in x.shape[: len(indices)]:
            return np.zeros(np.shape(indices[0]) + x.shape[len(indices) :], x.dtype)
        return x[indices if self.in_range else _clamped(indices, x.shape)]

    def forward(self, node: Node, tangents: Any) -> Node:
        return self(tangents[0], *node.inputs[1:])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        x, *indices = node.inputs
        return [Scatter("add", self.in_range)(elementwise.zeros_like(x), cotangent, *indices)]

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        x, *indices = inputs
        if not any(batched[1:]):
            picked = self(views.move_axis(x, 0, len(indices)), *indices)
            return views.move_axis(picked, indices[0].ndim, 0)
        indices = views.all_batched(indices, batched[1:], size)
        lanes = [joining.positions(indices[0].shape, 0)] if batched[0] else []
        return self(x, *lanes, *indices)


class Scatter(Op):
    """A copy of `base` with `values` added or set at the indices. In "set", the last write wins."""

    mode: str
    in_range: bool = False

    def infer(self, base: Node, values: Node, *indices: Node) -> Type:
        assert base.dtype == values.dtype
        assert values.ndim == indices[0].ndim + base.ndim - len(indices)
        return base.type

    def evaluate(self, base: Any, values: Any, *indices: Any) -> Any:
        if 0 in base.shape:
            return base
        where = _clamped(indices, base.shape)
        if self.mode == "add":
            result = base.astype(accumulator(base.dtype))
            np.add.at(result, where, values)
            return result.astype(base.dtype, copy=False)
        # NumPy keeps the last write only when it walks contiguous operands in order.
        result, flat = base.copy(), tuple(np.ravel(index) for index in where)
        rows = np.reshape(values, (flat[0].size, *base.shape[len(flat) :]))
        result[flat] = np.ascontiguousarray(rows)
        return result

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        if self.mode == "add" and tangents[1] is None:
            return tangents[0]
        return self(*elementwise.or_zeros(tangents[:2], node.inputs), *node.inputs[2:])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        base, values, *indices = node.inputs
        picked = Gather(self.in_range)(cotangent, *indices)
        if self.mode == "add":
            return [cotangent, picked]
        if linear[1] and not _are_distinct(indices):
            last = self.last_writes(base, indices)
            last = views.restore_axes(last, range(last.ndim, picked.ndim), picked.shape)
            picked = formula.fn.where(last, picked, 0).node
        return [self(cotangent, elementwise.zeros_like(values), *indices), picked]

    def last_writes(self, base: Node, indices: Sequence[Node]) -> Node:
        """For each index, whether no later one names the same place."""
        shape = indices[0].shape
        if len(shape) == 1 and range_of(shape[0]).high <= _MOST_COMPARED:
            # The board would be a pass over the array.
            def pairs(x: Node) -> list[Node]:
                return [views.insert_axes(x, {axis: shape[0]}) for axis in (1, 0)]

            later = formula.fn.less(*pairs(joining.Iota()(sizes.size_node(shape[0]))))
            for index in indices:
                later &= formula.fn.equal(*pairs(index))
            return (~formula.Term(Reduce("max", (1,))(later.node))).node
        turn = views.reshape(joining.Iota()(sizes.size_node(sizes.product(shape))), shape)
        board = elementwise.full(0, Type("int64", base.shape[: len(indices)]))
        winners = Gather(self.in_range)(self(board, turn, *indices), *indices)
        return formula.fn.equal(winners, turn).node

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        base, values, *indices = views.all_batched(inputs, batched, size)
        return self(base, values, joining.positions(indices[0].shape, 0), *indices)


def _are_distinct(indices: Sequence[Node]) -> bool:
    """Whether along each of their axes one of them only counts, as those of a slice do."""
    counted: set[int] = set()
    for index in indices:
        axes: Sequence[int] = range(index.ndim)
        if isinstance(index.op, views.Broadcast):
            axes, index = views.removed(axes, index.op.axes), index.inputs[0]
        while index.op.label in ("add", "multiply") and len(axes) == 1:
            fixed = [x for x in index.inputs if isinstance(x.op, views.Broadcast)]
            if len(fixed) != 1 or (index.op.label != "add" and not elementwise.literal(fixed[0])):
                break
            [index] = set(index.inputs) - {*fixed}
        if isinstance(index.op, joining.Iota):
            counted.update(axes)
    return len(counted) == indices[0].ndim


def _clamped(indices: Sequence[Any], shape: Sequence[int]) -> tuple[Any, ...]:
    return tuple(np.minimum(np.maximum(index, 0), n - 1) for index, n in zip(indices, shape))


def row(x: Node, index: Size) -> Node:
    """``x[index]`` for a scalar index that is known to be in range."""
    return Gather(in_range=True)(x, sizes.size_node(index))
