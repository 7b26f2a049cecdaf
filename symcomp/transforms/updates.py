"""Follows an array through the updates that a loop's step makes to it."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph.leaves import AxisSize
from symcomp.graph.node import Node
from symcomp.graph.sizes import SizeOp
from symcomp.graph.traverse import dependents, toposort
from symcomp.ops.control import Cond, Loop, LoopParts, branches, producer
from symcomp.ops.elementwise import Pointwise, literal
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.schedule import is_large, schedule
from symcomp.transforms import bodies


def handed_through(node: Node) -> Sequence[Node]:
    """For a branch's result, its two values; for a loop's last carry, its first. Else nothing."""
    if bundle := producer(node, Cond):
        return [side.values[node.op.parameters[0]] for side in branches(bundle)[1:]]
    bundle = producer(node, Loop)
    return LoopParts.of(bundle).inits[node.op.parameters[0] :][:1] if bundle else ()


def updated(node: Node) -> Sequence[Node]:
    """The arrays that a node is, but for a few elements, if it is an update."""
    if node.op.label in ("add", "bitwise_or") and any(map(_is_patch, node.inputs)):
        return [x for x in node.inputs if not _is_patch(x)]
    return node.inputs[:1] if isinstance(node.op, Scatter) else handed_through(node)


def _is_patch(node: Node) -> bool:
    return node.op.label == "pad" or (isinstance(node.op, Scatter) and literal(node.inputs[0]) == 0)


def swept(parts: LoopParts) -> set[Node]:
    """The large carries that a step only updates, with all that they become on the way."""
    found: set[Node] = set()
    for carry, value in zip(parts.carries, parts.nexts):
        versions = {carry}
        for node in toposort([value] * is_large(carry), bodies.outside(parts.scope), updated):
            if not versions.isdisjoint(updated(node)):
                versions.add(node)
        found |= versions if len(versions) > 1 else set()
    return found


def lookups(parts: LoopParts) -> list[Node]:
    """The elements that a step reads of carries which it only updates, and can read in any case.

    A derivative keeps these for each step, and then often has no need of the whole carries.
    """
    if not (arrays := swept(parts)):
        return []
    order, outer = toposort(parts.body, bodies.outside(parts.scope)), parts.build().node.free
    reads = [x for x in order if isinstance(x.op, Gather) and x.inputs[0] in arrays]
    safe = {parts.step, *parts.carries, *schedule(parts.body)}
    # What only a branch reads is clamped, which is safe along axes that cannot be empty.
    single = (x for x in safe if isinstance(x.op, Gather) and not x.inputs[1].shape)
    filled = {x.inputs[0].shape[: len(x.inputs) - 1] for x in single}
    for x in toposort(reads, safe):
        is_read = (
            x.op == Gather(in_range=False) and x.inputs[0].shape[: len(x.inputs) - 1] in filled
        )
        is_formula = isinstance(x.op, Pointwise | SizeOp | AxisSize) and not x.shape
        is_given = (not x.inputs and x.free <= outer) or bodies.sequence_of(x, parts)
        if is_given or ((is_read or is_formula) and safe.issuperset(x.inputs)):
            safe.add(x)
    return [x for x in reads if x in safe and not is_large(x.inputs[1])]


def is_total(parts: LoopParts, k: int) -> bool:
    """Whether a step only adds to a carry, so that nothing else depends on its value."""
    order, sums = toposort(parts.body, bodies.outside(parts.scope)), {parts.carries[k]}
    if parts.nexts[k] not in dependents(order, sums):
        return False
    others = [*parts.nexts[:k], *parts.nexts[k + 1 :], *parts.traced, parts.until]
    for node in order:
        if (read := sum(x in sums for x in node.inputs)) and isinstance(node.op, Cond):
            pairs = zip(*(side.values for side in branches(node)[1:]))
            if node.inputs[0] in sums or any((a in sums) != (b in sums) for a, b in pairs):
                return False
        elif read and isinstance(node.op, Loop):
            inner = LoopParts.of(node)
            if read != sum(x in sums and is_total(inner, j) for j, x in enumerate(inner.inits)):
                return False
        elif read > 1 or (read and sums.isdisjoint(_added_to(node))):
            return False
        elif read or not sums.isdisjoint(handed_through(node)):
            sums.add(node)
    return parts.nexts[k] in sums and sums.isdisjoint(others)


def _added_to(node: Node) -> Sequence[Node]:
    label = node.op.label
    if label == "add" or (label == "bitwise_or" and node.dtype == "bool"):
        return node.inputs
    adds = label == "subtract" or (isinstance(node.op, Scatter) and node.op.mode == "add")
    return node.inputs[:1] if adds else ()
