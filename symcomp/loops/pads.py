"""Lowers pads, the gradients of slices, without an array of zeros for each.

A pad that only adds a border is a formula, so the gradient of a stencil is one pass. Any other is
written into place, straight into the sum that it is a term of.
"""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph import sizes
from symcomp.graph.leaves import constant, value_of
from symcomp.graph.node import Node, Size
from symcomp.graph.traverse import Where, rebuild
from symcomp.loops.array_staging import LONGEST_VIEWED, stepped, update, zeros
from symcomp.loops.elements import SMALL, Load, LoadIf, index, own_indices, reindex, uses
from symcomp.loops.values import Values
from symcomp.ops.formula import fn
from symcomp.ops.joining import Pad

_WIDEST_BORDER = 16


def lower_padding(values: Values, node: Node) -> bool:
    """Lowers a pad, or a sum with one. Says whether the node was either."""
    if _is_border(values, node):
        _define_bordered(values, node)
    elif isinstance(node.op, Pad):
        x, position = _laid_in(values, node)
        update(values, node, zeros(values, node), position, x, None)
    elif (patch := _patch_of(values, node)) is not None:
        target = values.writable(node.inputs[1 - patch], node)
        x, position = _laid_in(values, node.inputs[patch])
        update(values, node, target, position, x, "sum")
    else:
        return False
    return True


def is_deferred(values: Values, node: Node, block: set[Node]) -> bool:
    """Whether a pad is left for its one user in this block, which writes it in place."""
    if not _is_patch(values, node) or node in values.roots:
        return False
    [user] = values.consumers[node]
    if user not in block or isinstance(user.op, Pad):
        return user in block and not _is_border(values, user)
    patch = _patch_of(values, user)
    return patch is not None and user.inputs[patch] is node


def _is_border(values: Values, node: Node) -> bool:
    """Whether this is a pad that its operand is likely to fill but for the edges."""
    if not values.allowed.masked_loads or not isinstance(node.op, Pad) or node.op.step != 1:
        return False
    start = sizes.as_size(node.inputs[1])
    length, size = node.inputs[0].shape[node.op.axis], node.shape[node.op.axis]
    if not isinstance(start, int) or start > _WIDEST_BORDER:
        return False
    if isinstance(length, Node):
        is_capped = isinstance(length.op, sizes.Smaller) and value_of(length.inputs[1]) is not None
        return not (length.free or is_capped or size == 1)
    widest = min(length, 2 * _WIDEST_BORDER)
    return isinstance(size, int) and length > SMALL and size - length <= widest


def _define_bordered(values: Values, node: Node) -> None:
    x, (axis, _) = node.inputs[0], node.op.parameters
    source, start = values.cheap(x, LONGEST_VIEWED), values.size(node.inputs[1])
    end = sizes.size_node(sizes.add(start, values.size(x.shape[axis])))
    inside = fn.less(index(axis), end)
    if start != 0:
        inside = fn.less_equal(sizes.size_node(start), index(axis)) & inside
    inside.node.name = "inside"
    [shifted] = reindex([source.element], {axis: sizes.subtract(index(axis), start)})

    def masked(old: Node, new: Node) -> Node:
        return LoadIf()(inside.node, new) if isinstance(new.op, Load) else new

    steady = Where(lambda part: not uses(part, axis))
    element = rebuild([shifted], visit=masked, stop=steady).get(shifted, shifted)
    read = shifted.inputs[1] if isinstance(shifted.op, LoadIf) else shifted
    if not (isinstance(read.op, Load) and uses(read, axis)):  # or else it is zero outside already
        element = fn.where(inside, element, constant(0, node.dtype)).node
    values.define(node, element, source.cost + 1)


def _is_patch(values: Values, node: Node) -> bool:
    """Whether this is a pad, still to be written into place, that has one use."""
    lone = isinstance(node.op, Pad) and values.use_counts[node] == 1 and node not in values.known
    return lone and not _is_border(values, node)


def _patch_of(values: Values, node: Node) -> int | None:
    """For a sum with a patch, which operand that is."""
    is_sum = node.op.label == "add" or (node.op.label == "bitwise_or" and node.dtype == "bool")
    if is_sum and node.inputs[0] is not node.inputs[1]:
        return next((k for k in (1, 0) if _is_patch(values, node.inputs[k])), None)
    return None


def _laid_in(values: Values, pad: Node) -> tuple[Node, Sequence[Size]]:
    """The array that a chain of pads lays in, and where its elements go. The chain is then done."""
    chain = [pad]
    while _is_patch(values, chain[-1].inputs[0]):
        chain.append(chain[-1].inputs[0])
    x = chain[-1].inputs[0]
    position: Sequence[Size] = own_indices(x.shape)
    for link in reversed(chain):
        position = stepped(values, link, position)
    values.known.update(dict.fromkeys(chain))
    return x, position
