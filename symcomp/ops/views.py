"""Operations that only rearrange elements, and so compile to index arithmetic.

Those that repeat or drop elements transpose to sums and paddings, which are built on them. So these
rules are in `transforms/transpose.py`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from symcomp.graph.leaves import Constant
from symcomp.graph.node import Node, Op, Shape, Size, Tangents, Type, checked
from symcomp.graph.sizes import add, as_shape, as_size, multiply, size_node, size_nodes

T = TypeVar("T")


class Ragged(NotImplementedError):
    """A batching rule met sizes or bounds that differ along the batch."""


class Stackable(Op):
    """The base of the operations that take a batch as one more leading axis of every operand."""

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        return _past_one_axis(self)(*all_batched(inputs, batched, size))


def _past_one_axis(op: Op) -> Op:
    """An operation with its parameter `axis` or `axes`, if it has one, moved up by one."""
    if "axes" in op.fields:
        return op.replace(axes=tuple(axis + 1 for axis in vars(op)["axes"]))
    return op.replace(axis=vars(op)["axis"] + 1) if "axis" in op.fields else op


class Linear(Op):
    """The base of the operations that are linear in one array, whose other operands are sizes."""

    def forward(self, node: Node, tangents: Any) -> Node:
        return self(tangents[0], *node.inputs[1:])

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        if any(batched[1:]):
            raise Ragged(f"the sizes of a {self.label} differ along the batch")
        return self.shifted(size, *inputs)

    def shifted(self, size: Size, *inputs: Any) -> Node:
        """This operation past one leading axis."""
        return _past_one_axis(self)(*inputs)


class View(Linear):
    """The base of the operations whose every element is an element of their operand."""

    def __call__(self, *inputs: Node) -> Node:
        x = inputs[0]
        if (x.shape or not isinstance(self, Broadcast)) and (source := repeated_constant(x)):
            return checked(spread(source, self.infer(*inputs).shape), *inputs)  # type: ignore[union-attr]
        return super().__call__(*inputs)

    def absorb(self, *inputs: Any) -> Node | None:
        """This view and the one beneath it as a simpler one.

        It is a rewrite, and no part of `simplify`, because the view beneath may be a variable
        that the user differentiates by or replaces.
        """
        return None


class Broadcast(View):
    """Inserts axes, at these increasing positions of the result, with the given sizes."""

    axes: tuple[int, ...]

    def infer(self, x: Node, *sizes: Node) -> Type:
        return Type(x.dtype, inserted(x.shape, self.axes, as_shape(sizes)))

    def simplify(self, x: Node, *sizes: Node) -> Node | None:
        return None if self.axes else x

    def absorb(self, x: Node, *sizes: Node) -> Node | None:
        if isinstance(x.op, Broadcast):
            marks = inserted((None,) * x.inputs[0].ndim, x.op.axes, x.inputs[1:])
            merged = dict(enumerate(inserted(marks, self.axes, sizes)))
            new = {axis: size for axis, size in merged.items() if size is not None}
            return Broadcast(tuple(new))(x.inputs[0], *new.values())
        return None

    def evaluate(self, x: Any, *sizes: Any) -> Any:
        shape = inserted(np.shape(x), self.axes, [int(n) for n in sizes])
        return np.broadcast_to(np.expand_dims(x, self.axes), shape)


class Stretch(View):
    """Broadcasts an axis whose length, known only in the call, is either 1 or the given size."""

    axis: int

    def infer(self, x: Node, size: Node) -> Type:
        return Type(x.dtype, replaced(x.shape, self.axis, as_size(size)))

    def simplify(self, x: Node, size: Node) -> Node | None:
        length, wanted = x.shape[self.axis], as_size(size)
        if length == wanted:
            return x
        if length != 1:
            return None
        # Several axes make one broadcast, so that the gradient is one sum.
        axes = x.op.axes if isinstance(x.op, Broadcast) else ()
        new = {axis: x.shape[axis] for axis in axes} | {self.axis: wanted}
        return insert_axes(reshape(x.inputs[0] if axes else x, removed(x.shape, [*new])), new)

    def absorb(self, x: Node, size: Node) -> Node | None:
        if isinstance(x.op, Broadcast) and self.axis in x.op.axes:
            return x.op(*replaced(x.inputs, 1 + x.op.axes.index(self.axis), size))
        return self(x.inputs[0], size) if x.op == self else None

    def evaluate(self, x: Any, size: Any) -> Any:
        return np.broadcast_to(x, replaced(x.shape, self.axis, int(size)))


class Reshape(View):
    def infer(self, x: Node, *sizes: Node) -> Type:
        return Type(x.dtype, as_shape(sizes))

    def simplify(self, x: Node, *sizes: Node) -> Node | None:
        shape = as_shape(sizes)
        if shape == x.shape:
            return x
        if 1 in shape and tuple(n for n in shape if n != 1) == x.shape:
            return insert_axes(x, {axis: 1 for axis, n in enumerate(shape) if n == 1})
        return None

    def absorb(self, x: Node, *sizes: Node) -> Node | None:
        shape = as_shape(sizes)
        if isinstance(x.op, Reshape):
            return self(x.inputs[0], *sizes)
        if isinstance(x.op, Broadcast):
            source = x.inputs[0]
            if not source.shape:
                return spread(source, shape)
            if units := [axis for axis in x.op.axes if x.shape[axis] == 1]:
                kept = enumerate(removed(range(x.ndim), units))
                new = {at: x.shape[axis] for at, axis in kept if axis in x.op.axes}
                return self(insert_axes(source, new), *sizes)
        return None

    def evaluate(self, x: Any, *sizes: Any) -> Any:
        return np.reshape(x, [int(n) for n in sizes])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        return [reshape(cotangent, node.inputs[0].shape)]

    def shifted(self, size: Size, *inputs: Node) -> Node:
        return self(inputs[0], size_node(size), *inputs[1:])


class Transpose(View):
    order: tuple[int, ...]

    def infer(self, x: Node) -> Type:
        return Type(x.dtype, tuple(x.shape[axis] for axis in self.order))

    def simplify(self, x: Node) -> Node | None:
        return x if self.order == tuple(range(x.ndim)) else None

    def absorb(self, x: Node) -> Node | None:
        if isinstance(x.op, Transpose):
            return permute(x.inputs[0], [x.op.order[axis] for axis in self.order])
        if isinstance(x.op, Broadcast):
            old = removed(range(x.ndim), x.op.axes)
            source = permute(x.inputs[0], [old.index(a) for a in self.order if a in old])
            new = {at: x.shape[axis] for at, axis in enumerate(self.order) if axis not in old}
            return insert_axes(source, new)
        return None

    def evaluate(self, x: Any) -> Any:
        return np.transpose(x, self.order)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        return [permute(cotangent, map(self.order.index, range(len(self.order))))]

    def shifted(self, size: Size, *inputs: Node) -> Node:
        return permute(inputs[0], [0, *(axis + 1 for axis in self.order)])


class Slice(View):
    """`length` elements of an axis, `step` apart, from `start`. They all lie inside the axis."""

    axis: int
    step: int = 1

    def infer(self, x: Node, start: Node, length: Node) -> Type:
        return Type(x.dtype, replaced(x.shape, self.axis, as_size(length)))

    def simplify(self, x: Node, start: Node, length: Node) -> Node | None:
        if self.step == 1 and as_size(start) == 0 and as_size(length) == x.shape[self.axis]:
            return x
        return None

    def absorb(self, x: Node, start: Node, length: Node) -> Node | None:
        if isinstance(x.op, Broadcast) and self.axis in x.op.axes:
            return x.op(*replaced(x.inputs, 1 + x.op.axes.index(self.axis), length))
        if isinstance(x.op, Slice) and x.op.axis == self.axis:
            first = add(as_size(x.inputs[1]), multiply(x.op.step, as_size(start)))
            return cut(x.inputs[0], self.axis, first, as_size(length), self.step * x.op.step)
        return None

    def evaluate(self, x: Any, start: Any, length: Any) -> Any:
        return x[span(self.axis, int(start), int(length), self.step)]


def repeated_constant(x: Node) -> Node | None:
    """The scalar constant that fills `x`, if there is one."""
    source = x.inputs[0] if isinstance(x.op, Broadcast) else x
    return source if isinstance(source.op, Constant) and not source.shape else None


def span(axis: int, start: int, length: int, step: int) -> tuple[slice, ...]:
    """The NumPy index of a `Slice`."""
    stop = start + length * step
    along = slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0)
    return (slice(None),) * axis + (along,)


def inserted(items: Sequence[Any], positions: Sequence[int], new: Sequence[Any]) -> tuple:
    result = list(items)
    for position, item in zip(positions, new):
        result.insert(position, item)
    return tuple(result)


def removed(items: Iterable[T], positions: Sequence[int]) -> tuple[T, ...]:
    return tuple(item for position, item in enumerate(items) if position not in positions)


def replaced(items: Sequence[T], position: int, item: T) -> tuple[T, ...]:
    return (*items[:position], item, *items[position + 1 :])


def insert_axes(x: Node, sizes: dict[int, Any]) -> Node:
    """`x` with new axes, given as {position in the result: size}."""
    axes = tuple(sorted(sizes))
    return Broadcast(axes)(x, *size_nodes(sizes[axis] for axis in axes))


def spread(x: Node, leading: Shape) -> Node:
    """`x` repeated along new leading axes."""
    return insert_axes(x, dict(enumerate(leading)))


def restore_axes(x: Node, axes: Sequence[int], shape: Shape) -> Node:
    """The result of reducing `axes` of an array of this shape, broadcast back to it."""
    return insert_axes(x, {axis: shape[axis] for axis in axes})


def reshape(x: Node, shape: Iterable[Size]) -> Node:
    return Reshape()(x, *size_nodes(shape))


def permute(x: Node, order: Iterable[int]) -> Node:
    return Transpose(tuple(order))(x)


def move_axis(x: Node, source: int, destination: int) -> Node:
    return permute(x, inserted(removed(range(x.ndim), [source]), [destination], [source]))


def swap_last(x: Node) -> Node:
    """Each matrix of a stack, transposed."""
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def cut(x: Node, axis: int, start: Size, length: Size, step: int = 1) -> Node:
    return Slice(axis, step)(x, size_node(start), size_node(length))


def conform(x: Node, shape: Shape) -> Node:
    """`x` under another description of its shape, which some check has shown to be equal."""
    for axis, size in enumerate(shape):
        if x.shape[axis] != size:
            x = cut(x, axis, 0, size)
    return x


def all_batched(inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> list[Node]:
    """The operands, each with the leading batch axis."""
    return [x if has else spread(x, (size,)) for x, has in zip(inputs, batched)]
