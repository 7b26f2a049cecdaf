"""Exact rules on views, joins and control flow, which do less work for the same elements."""

from __future__ import annotations

from itertools import accumulate

from symcomp.graph import sizes
from symcomp.graph.leaves import value_of
from symcomp.graph.node import Node, Op, Output
from symcomp.ops import views
from symcomp.ops.composite import Composite
from symcomp.ops.control import Carry, Cond, branches, producer
from symcomp.ops.elementwise import literal, zeros_like
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.joining import Concatenate, positions
from symcomp.ops.reduction import Reduce
from symcomp.ops.schedule import is_large
from symcomp.rewrite.engine import Rule, node_rule
from symcomp.rewrite.exact_rules import POINTWISE


@node_rule("exact", "broadcast", "stretch", "reshape", "transpose", "slice")
def merge_views(node: Node) -> Node | None:
    """Two views in a row are often one."""
    assert isinstance(node.op, views.View)
    return node.op.absorb(*node.inputs)


def _without(x: Node, axes: tuple[int, ...]) -> Node:
    """A broadcast, less some of the axes that it inserts."""
    assert isinstance(x.op, views.Broadcast)
    kept = enumerate(views.removed(range(x.ndim), axes))
    return views.insert_axes(x.inputs[0], {at: x.shape[a] for at, a in kept if a in x.op.axes})


@node_rule("exact", *POINTWISE)
def compute_before_broadcast(node: Node) -> Node | None:
    """Along an axis that every operand repeats, one element is enough."""
    shared = set(range(node.ndim))
    for operand in node.inputs:
        if not isinstance(operand.op, views.Broadcast):
            return None
        shared &= set(operand.op.axes)
    if not shared:
        return None
    axes = tuple(sorted(shared))
    return views.restore_axes(node.op(*(_without(x, axes) for x in node.inputs)), axes, node.shape)


@node_rule("exact", "sum", "prod", "max", "min")
def reduce_before_broadcast(node: Node) -> Node | None:
    """Along a kept axis that the operand repeats, one result is enough."""
    [x], op = node.inputs, node.op
    assert isinstance(op, Reduce)
    if not isinstance(x.op, views.Broadcast):
        return None
    units = tuple(axis for axis in x.op.axes if axis in op.axes and x.shape[axis] == 1)
    repeated = tuple(axis for axis in x.op.axes if axis not in op.axes)
    if not repeated and not units:
        return None
    left = views.removed(range(x.ndim), repeated + units)
    inner = Reduce(op.kind, tuple(left.index(a) for a in op.axes if a in left))
    kept = views.removed(range(x.ndim), op.axes)
    reduced = inner(_without(x, repeated + units))
    return views.restore_axes(reduced, [kept.index(axis) for axis in repeated], node.shape)


@node_rule("exact", "slice")
def slice_of_joined(node: Node) -> Node | None:
    """A slice that is one part of a concatenation, or that undoes a pad, is that part."""
    (x, start, length), op = node.inputs, node.op
    assert isinstance(op, views.Slice)
    wanted = sizes.as_size(start), sizes.as_size(length)
    if isinstance(x.op, Concatenate) and x.op.axis == op.axis and op.step == 1:
        # After many parts, a gradient's slice starts at an opaque size, and a user's at a full sum.
        sums = accumulate([0, *(part.shape[op.axis] for part in x.inputs)], sizes.add)
        for part, *begins in zip(x.inputs, x.op.starts(x.inputs), sums):
            if wanted[0] in begins and wanted[1] == part.shape[op.axis]:
                return part
    if x.op.label == "pad" and x.op.parameters == op.parameters:
        inner = x.inputs[0]
        return inner if (sizes.as_size(x.inputs[1]), inner.shape[op.axis]) == wanted else None
    return None


@node_rule("exact", "add", "bitwise_or")
def add_into_scatter(node: Node) -> Node | None:
    """Increments of zeros that are then added to an array can go straight into that array."""
    for base, other in (node.inputs, node.inputs[::-1]):
        chain = []
        while isinstance(other.op, Scatter) and other.op.mode == "add":
            chain.append(other)
            other = other.inputs[0]
        if chain and literal(other) == 0 and (node.op.label == "add" or node.dtype == "bool"):
            for link in reversed(chain):
                base = link.op(base, *link.inputs[1:])
            return base
    return None


@node_rule("exact", "sum", "pad", "shrink", "gather", "scatter")
def propagate_zeros(node: Node) -> Node | None:
    """Rearranged zeros are zeros, and adding them at some places changes nothing."""
    if isinstance(node.op, Scatter):
        base, values = map(literal, node.inputs[:2])
        unchanged = values == 0 and base == 0
        return node.inputs[0] if unchanged else None
    return zeros_like(node) if repr(literal(node.inputs[0])) in ("0", "0.0") else None


@node_rule("exact", "gather")
def known_row(node: Node) -> Node | None:
    """A constant index into a known size is a slice."""
    x, *indices = node.inputs
    assert isinstance(node.op, Gather)
    index, length = value_of(indices[0]), x.shape[0]
    if index is None or index.ndim or not isinstance(length, int) or not 0 <= index < length:
        return None
    picked = views.reshape(views.cut(x, 0, int(index), 1), x.shape[1:])
    return node.op(picked, *indices[1:]) if len(indices) > 1 else picked


@node_rule("exact", "gather")
def one_lookup(node: Node) -> Node | None:
    """A loop looks into its carry itself, since a gradient would pass over a whole view of it."""
    view, *indices = node.inputs
    op, x = view.op, view.inputs[0] if view.inputs else view
    is_line = isinstance(op, views.Reshape) and isinstance(x.op, views.Slice)
    whole = x.inputs[0] if is_line else x
    if not (isinstance(whole.op, Carry | Scatter) and is_large(view)):
        return None
    if not (whole.free and any(k.free for k in indices)):
        return None
    if isinstance(op, Gather) and not view.inputs[1].shape:
        return Gather()(x, *(views.spread(k, indices[0].shape) for k in view.inputs[1:]), *indices)
    trailing = range(indices[0].ndim, node.ndim)
    each = [views.restore_axes(k, trailing, node.shape) for k in indices]
    each += [positions(node.shape, axis) for axis in trailing]
    if isinstance(op, views.Transpose):
        return Gather()(x, *(each[op.order.index(axis)] for axis in range(x.ndim)))
    if is_line and x.shape[axis := x.op.parameters[0]] == 1:
        each.insert(axis, views.spread(x.inputs[1], node.shape))
        return Gather()(whole, *each) if view.shape == views.removed(x.shape, [axis]) else None
    return None


@node_rule("exact", "output")
def known_branch(node: Node) -> Node | None:
    """A branch with a known condition is the side that it takes."""
    if (bundle := producer(node, Cond)) is None:
        return None
    assert isinstance(node.op, Output)
    condition, then, otherwise = branches(bundle)
    if (known := literal(condition)) is None:
        return None
    return (then if known else otherwise).values[node.op.index]


def _expand(node: Node) -> Node | None:
    bundle = producer(node, Composite)
    if bundle is not None:
        assert isinstance(node.op, Output) and isinstance(bundle.op, Composite)
        return bundle.op.expand(*bundle.inputs)[node.op.index]
    if isinstance(node.op, Composite) and not hasattr(node, "results"):
        return node.op.expand(*node.inputs)
    return None


def expansion_rule() -> Rule:
    """Replaces each composite, of whatever classes exist by now, by its expansion."""
    kinds = [*Op.classes.values()]  # in one step, since another thread may be importing more
    labels = [kind._label for kind in kinds if issubclass(kind, Composite)]
    return Rule("expand", "exact", ("output", *labels), _expand, "A composite is its expansion.")


VIEW_RULES = [merge_views, compute_before_broadcast, reduce_before_broadcast]
STRUCTURE_RULES = [
    *VIEW_RULES,
    *(slice_of_joined, add_into_scatter, propagate_zeros, known_row, known_branch),
]
