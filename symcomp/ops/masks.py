"""Arithmetic on masks, the boolean arrays outside which another array is known to be zero.

None is the mask that holds everywhere. A mask that repeats along some axes is kept as a broadcast,
and a constant one is computed at once, so that most cost little or nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from symcomp.graph import sizes
from symcomp.graph.leaves import value_of
from symcomp.graph.node import Node, Op, Shape, Type
from symcomp.ops import views
from symcomp.ops.elementwise import Cast, Elementwise, full, literal
from symcomp.ops.folding import folded
from symcomp.ops.formula import fn
from symcomp.ops.reduction import Reduce, Shrink

Mask: TypeAlias = "Node | None"

_LARGEST_FOLDED = 4096
_FOLDED = {
    *("add", "invert", "bitwise_and", "bitwise_or", "not_equal", "isfinite", "max"),
    *("slice", "reshape", "transpose", "gather", "scatter", "concatenate", "pad"),
}


def nowhere(shape: Shape) -> Node:
    return full(False, Type("bool", shape))


def written_out(mask: Mask, shape: Shape) -> Node:
    return mask or full(True, Type("bool", shape))


def split(x: Node) -> tuple[Node, tuple[int, ...]]:
    """An array without the axes along which it is known to repeat, and those axes."""
    if isinstance(x.op, views.Broadcast):
        core, inner = split(x.inputs[0])
        kept = views.removed(range(x.ndim), x.op.axes)
        return core, tuple(sorted([*x.op.axes, *(kept[axis] for axis in inner)]))
    if isinstance(x.op, views.Stretch):
        core, axes = split(x.inputs[0])
        if x.op.axis in axes:
            return core, axes
        if axes:
            at = views.removed(range(x.ndim), axes).index(x.op.axis)
            return views.Stretch(at)(core, x.inputs[1]), axes
    return x, ()


def repeats_along(mask: Node, axis: int) -> bool:
    return mask.shape[axis] == 1 or axis in split(mask)[1]


def spread(core: Mask, axes: Sequence[int], shape: Shape) -> Mask:
    """The mask of this shape that repeats `core` along `axes`."""
    if core is None:
        return None
    known = value_of(split(core)[0])
    if known is not None and (known.all() or not known.any()):
        return None if known.all() else nowhere(shape)
    return _repeated(*split(_repeated(core, axes, shape)), shape)


def _repeated(core: Node, axes: Sequence[int], shape: Shape) -> Node:
    return views.restore_axes(core, axes, shape) if axes else core


def pointwise(name: str, *operands: Node) -> Mask:
    """A boolean row of the scalar table, computed once along the axes that all operands repeat."""
    shape, parts = sizes.common_shape(x.shape for x in operands), [split(x) for x in operands]
    shared = sorted(set.intersection(*(set(axes) for _, axes in parts)))
    if not shared:
        return spread(_folded(Elementwise(name)(*operands)), (), shape)
    kept, small = views.removed(range(len(shape)), shared), views.removed(shape, shared)
    cores = [
        _repeated(core, [kept.index(a) for a in axes if a in kept], small) for core, axes in parts
    ]
    return spread(_folded(Elementwise(name)(*cores)), shared, shape)


def both(*masks: Mask) -> Mask:
    found = None
    for mask in filter(None, masks):
        if found is None or _implies(mask, found):
            found = mask
        elif not _implies(found, mask):
            found = pointwise("bitwise_and", found, mask)
    return found


def either(first: Mask, *others: Mask) -> Mask:
    if None in others:
        return None
    for mask in filter(None, others):
        if first and not _implies(mask, first):
            # As a sum, a few elements that are set go straight into the other mask.
            sparse = {first.op.label, mask.op.label} & {"scatter", "pad"}
            union = "add" if sparse else "bitwise_or"
            first = mask if _implies(first, mask) else pointwise(union, first, mask)
    return first


def _implies(narrow: Node, wide: Node, depth: int = 3) -> bool:
    """Whether the last few steps show that one mask lies within another."""
    if narrow is wide or not depth or narrow.op.label != "bitwise_and":
        return narrow is wide
    return any(_implies(part, wide, depth - 1) for part in narrow.inputs)


def nonzero(x: Node) -> Mask:
    return pointwise("not_equal", x, full(0, x.type))


def select(condition: Node, then: Mask, otherwise: Mask) -> Mask:
    if then is otherwise:
        return then
    if condition.op.label == "invert":
        return select(condition.inputs[0], otherwise, then)
    holds = spread(condition, (), condition.shape)
    if otherwise and literal(otherwise) is False:
        return both(holds, then)
    fails = pointwise("invert", condition)
    if then and literal(then) is False:
        return both(fails, otherwise)
    if then is None or otherwise is None:
        return either(holds, otherwise) if then is None else either(fails, then)
    return either(both(holds, then), both(fails, otherwise))


def any_over(mask: Mask, axes: Sequence[int]) -> Mask:
    if mask is None:
        return None
    core, repeated = split(mask)
    kept, left = (views.removed(range(mask.ndim), gone) for gone in (repeated, axes))
    found = _folded(Reduce("max", tuple(kept.index(a) for a in axes if a in kept))(core))
    return spread(
        found, [left.index(a) for a in repeated if a in left], views.removed(mask.shape, axes)
    )


def of_product(a: Mask, b: Mask, shape: Shape) -> Mask:
    """The mask of a matrix product: the rows that hold something, by the columns that do."""
    rows, columns = len(shape) - 2, len(shape) - 1
    return both(
        spread(any_over(a, [columns]), [columns], shape), spread(any_over(b, [rows]), [rows], shape)
    )


def rearranged(node: Node, mask: Mask) -> Mask:
    """The mask of a view, a gather or a pad, from that of its operand."""
    op, pads = node.op, node.op.label == "pad"
    if mask is None and not pads:
        return None
    mask = written_out(mask, node.inputs[0].shape)
    core, repeated = split(mask)
    if not core.shape and (not pads or literal(core) is False):
        return spread(core, range(node.ndim), node.shape)
    if isinstance(op, views.Slice | views.Stretch | Shrink) or pads:
        axis = op.parameters[0]
        if axis in repeated and not pads:
            return spread(core, repeated, node.shape)
        others = [a for a in repeated if a != axis]
        narrow = op.replace(axis=views.removed(range(mask.ndim), others).index(axis))
        operand = written_out(any_over(mask, others), views.removed(mask.shape, others))
        apply: Callable[..., Node] = _counted(narrow) if isinstance(op, Shrink) else narrow
        return spread(_folded(apply(operand, *node.inputs[1:])), others, node.shape)
    absorbed = op.absorb(mask, *node.inputs[1:]) if isinstance(op, views.View) else None
    return spread(_folded(absorbed or op(mask, *node.inputs[1:])), (), node.shape)


def through(node: Node, given: Sequence[Mask], op: Op | None = None) -> Mask:
    """The mask of a node that copies and adds its leading operands, or does so as `op` would."""
    op = op or node.op
    operands = [written_out(mask, x.shape) for mask, x in zip(given, node.inputs)]
    rest = [x for x in node.inputs[len(given) :] if x.dtype == "int64"]
    copies = op.label in ("concatenate", "scatter")
    found = op(*operands, *rest) if copies else _counted(op, len(given))(*operands, *rest)
    return spread(_folded(found), (), node.shape)


def _counted(op: Op, count: int = 1) -> Callable[..., Node]:
    """An operation that adds up its first `count` operands, for masks."""

    def apply(*operands: Node) -> Node:
        counts = op(*map(Cast("float32"), operands[:count]), *operands[count:])
        return fn.not_equal(counts, 0).node

    return apply


def _folded(x: Node) -> Node:
    """`x` as a constant, if it is one step from constants and no larger than they are."""
    if x.op.label not in _FOLDED or (count := sizes.static_count(x.shape)) is None:
        return x
    stored = [array.size for array in map(value_of, x.inputs) if array is not None]
    return x if count > max([_LARGEST_FOLDED, *stored]) else folded(x) or x
