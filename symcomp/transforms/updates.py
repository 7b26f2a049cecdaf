"""Follows an array through the updates that a loop's step makes to it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Container, Sequence, Set

from symcomp.graph import sizes
from symcomp.graph.leaves import constant
from symcomp.graph.node import Node, outputs_of
from symcomp.graph.traverse import Either, dependents, toposort
from symcomp.ops import views
from symcomp.ops.control import Cond, Loop, LoopParts, LoopResults, branches, cond, producer
from symcomp.ops.elementwise import literal, zeros_like
from symcomp.ops.formula import fn
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.joining import Pad
from symcomp.ops.schedule import MOST_IN_SMALL, is_large, is_plain, needs, schedule
from symcomp.ops.size_ranges import range_of
from symcomp.rewrite.lifting import Program
from symcomp.transforms import bodies
from symcomp.transforms.loop_pruning import redirect

# For each value that a block may compute: whether it did, and the value, padded to a fixed shape.
Reads = dict[Node, tuple[Node, Node]]
_ALWAYS = constant(True)
_MOST_UNUSED = MOST_IN_SMALL**2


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


def recorded(loop: LoopParts, outer: Set[Node] = frozenset()) -> tuple[LoopResults, list[Node]]:
    """The loop with the further traces that its derivative reads, and the values that they keep.

    Those are the carries, and what a step looks up in arrays that it or an `outer` loop only
    updates. The traces of the whole arrays then often go unread.
    """
    handed_in = (carry for carry, init in zip(loop.carries, loop.inits) if init in outer)
    recorder = _Recorder(loop, {*outer, *handed_in, *swept(loop)})
    found = recorder.block(loop.body) if recorder.arrays else {}
    reads = {x: y for x, (ran, y) in found.items() if ran is _ALWAYS or x not in recorder.unseen}
    built = dataclasses.replace(loop, traced=[*loop.traced, *loop.carries, *reads.values()]).build()
    if recorder.moves:
        built = LoopParts.of(redirect(Program([built.node], []), recorder.moves).values[0]).build()
    return built, [*loop.carries, *reads]


class _Recorder:
    """Hands lookups out of a step's branches and loops. Their results are kept too, or a
    derivative would run them again, on the whole arrays.
    """

    def __init__(self, loop: LoopParts, arrays: set[Node]) -> None:
        self.arrays, self.outside = arrays, bodies.outside(loop.scope)
        self.lengths = {n for x in arrays for n in sizes.size_nodes(x.shape)}
        self.moves: dict[Node, Node] = {}  # to the branches and loops with further results
        self.unseen: set[Node] = set()  # what an inner loop may compute without saying so
        self.within = {Cond: functools.cache(self.cond), Loop: functools.cache(self.loop)}

    def block(self, roots: Sequence[Node], done: Container[Node] = ()) -> Reads:
        order = schedule(roots, Either(done, self.outside))
        found = self.padded([x for x in order if self.is_lookup(x)])
        for node in (x for x in order if isinstance(x.op, Cond | Loop)):
            for x, (ran, y) in self.within[Cond if isinstance(node.op, Cond) else Loop](
                node
            ).items():
                if ran is _ALWAYS or x not in found:
                    found[x] = ran, y
                elif (before := found[x][0]) is not _ALWAYS:
                    y = fn.where(views.spread(ran, y.shape), y, found[x][1]).node
                    found[x] = fn.bitwise_or(ran, before).node, y
        return found

    def is_lookup(self, node: Node) -> bool:
        if not isinstance(node.op, Gather | views.Slice) or node.inputs[0] not in self.arrays:
            return False
        if isinstance(node.op, views.Slice):
            return range_of(node.shape[node.op.axis]).high <= MOST_IN_SMALL
        return not all(is_large(x) and x in self.outside for x in node.inputs[1:])

    def padded(self, values: Sequence[Node]) -> Reads:
        """Those with sizes that are known before the loop, or else have small bounds."""
        found = {x: x for x in values if x not in self.arrays}
        for x in list(found):
            for axis, n in enumerate(sizes.size_nodes(x.shape)):
                if x in found and not (n in self.outside and is_plain(n, self.lengths)):
                    y, most = found.pop(x), range_of(sizes.as_size(n)).high
                    if most <= MOST_IN_SMALL:
                        found[x] = Pad(axis)(y, *sizes.size_nodes([0, most]))
        return {x: (_ALWAYS, y) for x, y in found.items()}

    def is_modest(self, read: Node) -> bool:
        """Whether steps that skip it can spare its room: the axes that it adds are short."""
        others = (Counter(read.shape) - Counter(x.shape) for x in self.arrays)
        counts = (math.prod(range_of(n).high for n in axes.elements()) for axes in others)
        return min(counts) <= _MOST_UNUSED

    def cond(self, node: Node) -> Reads:
        condition, *sides = branches(node)
        inside = [self.block(side.roots, set(needs(node))) for side in sides]
        reads = {x: pair for own in inside for x, pair in own.items() if self.is_modest(pair[1])}
        if not reads:
            return {}
        for side, own in zip(sides, inside):
            side.values.extend(y for x in reads for y in own.get(x) or map(zeros_like, reads[x]))
        self.moves[node] = cond(condition, *sides)
        added = outputs_of(self.moves[node])[len(node.results) :]
        return dict(zip(reads, zip(added[::2], added[1::2]))) | self.padded(outputs_of(node))

    def loop(self, node: Node) -> Reads:
        parts = LoopParts.of(node)
        self.unseen.update(toposort(parts.body, Either(set(needs(node)), self.outside)))
        inner, kept = recorded(parts, self.arrays)
        whole = {x for x, init in zip(parts.carries, parts.inits) if init in self.arrays}
        if parts.until or kept == parts.carries or whole - swept(parts) - set(parts.nexts):
            return {}  # its traces have no known length, it looks up nothing, or it reads all
        self.moves |= {node: inner.node, outputs_of(node)[-1]: inner.count}
        traces = (y for x, y in zip([*parts.traced, *kept], inner.traces) if x not in whole)
        return self.padded([*outputs_of(node), *traces])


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
