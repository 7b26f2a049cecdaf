"""How each array operation lowers: to a formula for its element, or to statements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import accumulator
from symcomp.graph.leaves import Constant, Extent, constant
from symcomp.graph.node import Node, Op, Size
from symcomp.loops import wide_sums
from symcomp.loops.elements import (
    Buffer,
    Load,
    MultiplyAdd,
    factors_of,
    index,
    is_small,
    loads_in,
    own_indices,
    reindex,
    uses,
    whole,
)
from symcomp.loops.statements import External, If, Matrix, Stage
from symcomp.loops.values import Value, Values
from symcomp.ops import views
from symcomp.ops.complex_parts import Pair, Part
from symcomp.ops.control import Filled
from symcomp.ops.elementwise import Cast, Elementwise
from symcomp.ops.formula import fn
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.joining import Concatenate, Iota
from symcomp.ops.matmul import Matmul
from symcomp.ops.reduction import Cumulative, Reduce, Shrink
from symcomp.ops.routine import Routine
from symcomp.ops.user_functions import UserCall
from symcomp.ops.windows import Fold, Unfold

Lowering = Callable[[Values, Node, Any], None]
LOWERINGS: dict[type[Op], Lowering] = {}

# A view rewrites the whole formula beneath it, so a long formula is stored first.
LONGEST_VIEWED = 400
_COSTLIEST_INDEX = 24


def lowers(*kinds: type[Op]) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(kinds, lowering))
        return lowering

    return register


def lower_operation(values: Values, node: Node) -> None:
    lowering = next((LOWERINGS[k] for k in type(node.op).__mro__ if k in LOWERINGS), None)
    if lowering is None:
        raise NotImplementedError(f"{node.op.label} cannot be compiled")
    lowering(values, node, node.op)


@lowers(Routine)
def _routine(values: Values, node: Node, op: Routine) -> None:
    _call(values, node, op, [values.materialize(operand) for operand in node.inputs])


@lowers(UserCall)
def _user_call(values: Values, node: Node, op: UserCall) -> None:
    """An operand that repeats along a leading axis keeps at most one element of that axis."""
    stack = [*map(values.size, op.function.results[0].split(node.results[0].shape)[0])]
    operands = [values.materialize(node.inputs[0])]
    for x in node.inputs[1:]:
        element, own = values[x].element, values.shape(x)
        kept = (n if uses(element, axis) else sizes.minimum(n, 1) for axis, n in enumerate(stack))
        if (shape := (*kept, *own[len(stack) :]) or (1,)) == own:
            operands.append(values.materialize(x))
        else:
            operands.append(values.own(Buffer(x.dtype, shape, x)))
            values.assign(operands[-1], element)
    _call(values, node, op, operands)


def _call(values: Values, node: Node, op: Routine, operands: list[Buffer]) -> None:
    kinds = getattr(node, "results", [node.type])
    shapes = [tuple(map(values.size, kind.shape)) for kind in kinds]
    targets = [values.own(Buffer(k.dtype, shape or (1,), node)) for k, shape in zip(kinds, shapes)]
    values.statements.append(External(op, operands, targets, node))
    if hasattr(node, "results"):
        values.known[node] = [Value(whole(target), 1, stored=True) for target in targets]
    else:
        values.bind(node, targets[0])


@lowers(Extent)
def _extent(values: Values, node: Node, op: Op) -> None:
    values.known[node] = Value(node)


@lowers(Constant)
def _constant(values: Values, node: Node, op: Constant) -> None:
    array = op.data.array
    if array.size <= 1:
        values.known[node] = Value(constant(array.flat[0] if array.size else 0, node.dtype))
        return
    table = Buffer(node.dtype, array.shape, node, "table", data=array)
    for position in np.ndindex(array.shape):
        values.stage(table, position, (), constant(array[position]))
    values.bind(node, table)


@lowers(sizes.SizeOp)
def _size(values: Values, node: Node, op: sizes.SizeOp) -> None:
    operands = (
        sizes.size_node(values.size(x)) if x.dtype == "int64" else values.cheap(x, 1).element
        for x in node.inputs
    )
    values.known[node] = Value(op(*operands))


@lowers(Elementwise, Cast, Part, Pair)
def _pointwise(values: Values, node: Node, op: Op) -> None:
    cost = op.row.cost if isinstance(op, Elementwise) else 0
    cost += sum(values[operand].cost for operand in set(node.inputs))
    operands = [values[operand].element for operand in node.inputs]
    values.define(node, _fused(values, node, operands) or op(*operands), cost)


def _fused(values: Values, node: Node, operands: Sequence[Node]) -> Node | None:
    """A sum or a difference in one step with a product that nothing else uses.

    It is chosen as the formula is made, so each copy of the formula rounds alike.
    """
    if not values.allowed.fused_formulas or node.op.label not in ("add", "subtract"):
        return None
    for k in (1, 0) if operands[0] is not operands[1] else ():
        if values.use_counts[node.inputs[k]] == 1 and (factors := factors_of(operands[k])):
            (x, y), z = factors, operands[1 - k]
            if node.op.label == "subtract":
                x, z = (fn.negative(x).node, z) if k else (x, fn.negative(z).node)
            return MultiplyAdd()(x, y, z)
    return None


@lowers(Iota)
def _iota(values: Values, node: Node, op: Op) -> None:
    values.known[node] = Value(sizes.size_node(own_indices(node.shape)[0]))


def _view(values: Values, node: Node, position: Sequence[Size], most: int = LONGEST_VIEWED) -> None:
    """Defines a node as its first operand's element at `position`."""
    source = values.cheap(node.inputs[0], most)
    values.define(node, reindex([source.element], dict(enumerate(position)))[0], source.cost)


@lowers(views.Broadcast)
def _broadcast(values: Values, node: Node, op: views.Broadcast) -> None:
    repeats = any(node.shape[axis] != 1 for axis in op.axes)
    most = LONGEST_VIEWED if not repeats else 3 if node.inputs[0].shape else 1
    _view(values, node, views.removed(own_indices(node.shape), op.axes), most)


def _unless_single(values: Values, size: Size, position: Size) -> Size:
    """`position`, or 0 along an axis whose size turns out to be 1."""
    moves = fn.not_equal(sizes.size_node(values.size(size)), 1).astype("int64")
    return sizes.multiply(position, sizes.as_size(moves.node))


@lowers(views.Stretch)
def _stretch(values: Values, node: Node, op: views.Stretch) -> None:
    own = own_indices(node.shape)
    along = _unless_single(values, node.inputs[0].shape[op.axis], own[op.axis])
    _view(values, node, views.replaced(own, op.axis, along), 3)


@lowers(views.Transpose)
def _transpose(values: Values, node: Node, op: views.Transpose) -> None:
    own = own_indices(node.shape)
    _view(values, node, [own[op.order.index(axis)] for axis in range(node.ndim)])


def stepped(values: Values, node: Node, position: Sequence[Size]) -> tuple[Size, ...]:
    """Where an element of a slice, or of what a pad lays in, lies in the longer array."""
    axis, step = node.op.parameters
    start = values.offset(values.size(node.inputs[1]))
    along = sizes.add(start, sizes.multiply(step, position[axis]))
    return views.replaced(position, axis, along)


@lowers(views.Slice)
def _slice(values: Values, node: Node, op: views.Slice) -> None:
    _view(values, node, stepped(values, node, own_indices(node.shape)))


@lowers(Filled)
def _filled(values: Values, node: Node, op: Filled) -> None:
    _view(values, node, own_indices(node.shape))


@lowers(views.Reshape)
def _reshape(values: Values, node: Node, op: views.Reshape) -> None:
    x, shape = node.inputs[0], values.shape(node)
    position = _split_position(values.shape(x), shape)
    if position is not None:
        _view(values, node, position)
    else:  # merged axes would need a division for each element, unless they are in memory
        values.define(node, whole(values.materialize(x).alias(shape)), 1)


def _split_position(old: Sequence[Size], new: Sequence[Size]) -> list[Size] | None:
    """The old index of each new element, if each old axis is a run of new ones."""
    left = [(size, index(axis)) for axis, size in enumerate(new) if size != 1]
    position = []
    for size in old:
        covered: Size = 1
        along: Size = 0
        while covered != size and left:
            part, part_index = left.pop(0)
            covered, along = (
                sizes.multiply(covered, part),
                sizes.add(sizes.multiply(along, part), part_index),
            )
        if covered != size:
            return None
        position.append(along)
    return None if left else position


def _indices(
    values: Values, nodes: Sequence[Node], shape: Sequence[Size], in_range: bool
) -> list[Size]:
    found = []
    for node, size in zip(nodes, shape):
        at = values[node].element if node.shape else sizes.size_node(values.size(node))
        if not in_range:
            at = fn.maximum(fn.minimum(at, sizes.size_node(sizes.add(size, -1))), 0).node
        found.append(sizes.as_size(at))
    return found


@lowers(Gather)
def _gather(values: Values, node: Node, op: Gather) -> None:
    x, *nodes = node.inputs
    if 0 in x.shape:
        values.known[node] = Value(constant(0, node.dtype))
        return
    source, outer = values.cheap(x, 1), nodes[0].ndim
    for index_array in nodes:
        values.cheap(index_array, _COSTLIEST_INDEX)
    position = _indices(values, nodes, values.shape(x), op.in_range)
    position += own_indices(node.shape)[outer:]
    [element] = reindex([source.element], dict(enumerate(position)))
    # The place of a long row is worked out once for all of it.
    each_time = outer and is_small(node.shape[outer:])
    values.define(node, element, source.cost + sum(values[n].cost + 3 for n in nodes if each_time))


@lowers(Scatter)
def _scatter(values: Values, node: Node, op: Scatter) -> None:
    base, updates, *nodes = node.inputs
    if nodes[0].shape:
        values.cheap(updates, 12)  # a scatter cannot be vectorized, but its values can
    target = values.writable(base, node)
    position = _indices(values, nodes, target.shape, op.in_range)
    position += own_indices(updates.shape)[nodes[0].ndim :]
    adding, first = _adding(values, node, target, position, updates), len(values.statements)
    if op.mode == "add":
        wide_sums.add_at_indices(values, adding, len(nodes), nodes[0].ndim)
        values.bind(node, target)
    else:
        update(values, node, target, position, updates, None)
    room = sizes.product(target.shape[: len(nodes)])
    if room == 0 or (not op.in_range and loads_in([room])):
        # Clamping cannot help in an empty array, such as the places of no non-zero elements.
        has_room = fn.less(0, sizes.size_node(room)).node
        values.statements[first:] = [If(has_room, values.statements[first:], [], node)]


def _adding(values: Values, node: Node, target: Buffer, position: Sequence[Size], x: Node) -> Stage:
    shape, element = values.shape(x), values[x].element
    return Stage(target, tuple(position), shape, element, "sum", fresh=False, source=node)


def update(
    values: Values, node: Node, target: Buffer, position: Sequence[Size], x: Node, how: str | None
) -> None:
    """Writes or adds the elements of `x` into the target, which then holds `node`."""
    element = values[x].element
    values.stage(target, position, values.shape(x), element, combine=how, fresh=False, source=node)
    values.bind(node, target)


def zeros(values: Values, node: Node) -> Buffer:
    target = values.new_buffer(node)
    values.assign(target, constant(0, node.dtype))
    return target


@lowers(Shrink)
def _shrink(values: Values, node: Node, op: Shrink) -> None:
    x = node.inputs[0]
    own = own_indices(x.shape)
    along = _unless_single(values, node.shape[op.axis], own[op.axis])
    wide = accumulator(node.dtype)
    target = values.new_buffer(node, wide)
    values.assign(target, constant(0, wide))
    position, element = views.replaced(own, op.axis, along), Cast(wide)(values[x].element)
    values.stage(target, position, values.shape(x), element, combine="sum", fresh=False)
    _bind_narrowed(values, node, target)


def _bind_narrowed(values: Values, node: Node, buffer: Buffer) -> None:
    if buffer.dtype == node.dtype:
        values.bind(node, buffer)
    else:
        values.known[node] = Value(Cast(node.dtype)(whole(buffer)), 1, stored=True)


@lowers(Concatenate)
def _concatenate(values: Values, node: Node, op: Concatenate) -> None:
    target = values.new_buffer(node)
    start: Size = 0
    for part in node.inputs:
        start = values.offset(start)
        shape = views.replaced(target.shape, op.axis, values.size(part.shape[op.axis]))
        own = own_indices(shape)
        position = views.replaced(own, op.axis, sizes.add(start, own[op.axis]))
        values.stage(target, position, shape, values[part].element)
        start = sizes.add(start, shape[op.axis])
    values.bind(node, target)


@lowers(Unfold)
def _unfold(values: Values, node: Node, op: Unfold) -> None:
    _view(values, node, _window_position(op, own_indices(node.shape)), 1)


@lowers(Fold)
def _fold(values: Values, node: Node, op: Fold) -> None:
    x, target = node.inputs[0], zeros(values, node)
    position, width = _window_position(op, own_indices(x.shape)), values.size(x.shape[op.axis + 1])
    if wide_sums.needs_float64(node.dtype, width):
        wide_sums.add_windows(values, _adding(values, node, target, position, x), width)
        values.bind(node, target)
    else:
        update(values, node, target, position, x, "sum")


def _window_position(op: Unfold | Fold, own: Sequence[Size]) -> Sequence[Size]:
    window, inside = own[op.axis : op.axis + 2]
    along = sizes.add(sizes.multiply(op.stride, window), sizes.multiply(op.dilation, inside))
    return (*own[: op.axis], along, *own[op.axis + 2 :])


@lowers(Reduce)
def _reduce(values: Values, node: Node, op: Reduce) -> None:
    [x] = node.inputs
    terms = sizes.product(x.shape[axis] for axis in op.axes)
    widen = op.kind == "sum" and wide_sums.needs_float64(node.dtype, terms)
    target = values.new_buffer(node, accumulator(node.dtype) if widen else None)
    position = views.removed(own_indices(x.shape), op.axes)
    element = Cast(target.dtype)(values[x].element)
    values.stage(target, position, values.shape(x), element, combine=op.kind)
    _bind_narrowed(values, node, target)


@lowers(Cumulative)
def _cumulative(values: Values, node: Node, op: Cumulative) -> None:
    target, last = values.new_buffer(node), node.ndim - 1
    extents = (*views.removed(target.shape, [op.axis]), target.shape[op.axis])
    along = sizes.subtract(sizes.add(extents[-1], -1), index(last)) if op.reverse else index(last)
    position = views.inserted([index(k) for k in range(last)], [op.axis], [along])
    operands = [values.cheap(x, 12).element for x in node.inputs]
    element, *factor = reindex(operands, dict(enumerate(position)))
    values.stage(
        *(target, position, extents, element),
        combine="prod" if op.kind == "prod" else "sum",
        running=True,
        factor=factor[0] if factor else None,
    )
    values.bind(node, target)


@lowers(Matmul)
def _matmul(values: Values, node: Node, op: Matmul) -> None:
    a, b = (_matrix(values, x) for x in node.inputs)
    inner = values.size(node.inputs[0].shape[-1])
    values.bind(node, wide_sums.multiply(values, node, a, b, inner))


def _matrix(values: Values, x: Node) -> Matrix:
    found = _strided_matrix(values[x].element, x.ndim - 2)
    if found is None and isinstance(x.op, views.Transpose):
        # Stored in its own order, the array takes no transposing, and serves other products too.
        source, own = x.inputs[0], own_indices(x.shape)
        if x.op.order.index(source.ndim - 1) >= x.ndim - 2 and source in values.known:
            position = {axis: own[k] for k, axis in enumerate(x.op.order)}
            [element] = reindex([whole(values.materialize(source))], position)
            found = _strided_matrix(element, x.ndim - 2)
    if found is None:
        buffer = values.materialize(x)
        offset = buffer.address([*own_indices(buffer.shape[:-2]), 0, 0])
        found = Matrix(buffer, offset, buffer.shape[-1], transposed=False)
    return found


def _strided_matrix(element: Node, rows: int) -> Matrix | None:
    """A view as a library takes it: one axis along memory, and the other along an earlier axis."""
    if not isinstance(element.op, Load) or not element.inputs:
        return None
    buffer, position = element.op.buffer, sizes.as_shape(element.inputs)
    places = []
    for axis in (rows, rows + 1):
        found = [k for k, entry in enumerate(position) if uses(entry, axis)]
        terms = sizes.terms_of(position[found[0]]) if len(found) == 1 else {}
        step = terms.pop((index(axis),), 0)
        if step <= 0 or any(uses(atom, axis) for atoms in terms for atom in atoms):
            return None
        places.append((found[0], step))
    (outer, outer_step), inner = sorted(places)
    if inner != (len(position) - 1, 1) or outer == inner[0]:
        return None
    [offset] = reindex([sizes.size_node(buffer.address(position))], {rows: 0, rows + 1: 0})
    stride = sizes.multiply(outer_step, *buffer.shape[outer + 1 :])
    return Matrix(buffer, sizes.as_size(offset), stride, transposed=places[0] == inner)
