"""Keeps only some steps of a trace that would be large, and computes the others again when read.

A loop of `n` steps is cut into about ``sqrt(n)`` segments, and keeps its carries at the start of
each. A loop that reads its trace row by row, as a gradient does, is cut alike, and begins each
segment by running that of the first loop again. This costs time, so it is a variant of its own.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.node import Identity, Node, Output, Size, outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import Where, toposort
from symcomp.loops.elements import Buffer
from symcomp.ops import views
from symcomp.ops.control import Loop, LoopParts, LoopResults, new_carry, producer, unfilled
from symcomp.ops.elementwise import zeros_like
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import Scatter, row
from symcomp.ops.joining import Iota
from symcomp.ops.schedule import sequence_of
from symcomp.rewrite.lifting import Program, can_raise
from symcomp.transforms import bodies
from symcomp.transforms.loop_pruning import redirect

MOST_BYTES = 1 << 28  # in the traces of one loop, for them to be kept whole


def are_short(length: Size, traces: Iterable[Buffer]) -> Node:
    """Whether the traces of a loop of this length are kept whole."""
    each = sizes.total(sizes.product([*x.shape[1:], np.dtype(x.dtype).itemsize]) for x in traces)
    most = sizes.quotient(MOST_BYTES, sizes.maximum(each, 1))
    return fn.less_equal(*sizes.size_nodes([length, most])).node


def passing_traces(program: Program) -> dict[Node, Node]:
    """The traces that only loops of their length and depth read, row by row, and their makers."""
    order = toposort(program.roots)
    loops = {node: LoopParts.of(node) for node in order if isinstance(node.op, Loop)}
    readers = {parts.step: parts for parts in loops.values()}
    kinds = {(p.step, (None if p.until else p.length, x.free)) for x, p in loops.items()}
    traces = {x: loop for x in order if x.shape and (loop := producer(unfilled(x), Loop))}
    kept = set(program.roots)
    for node in order:
        for x in filter(traces.__contains__, node.inputs):
            reader = readers.get(node.inputs[-1])
            is_row = reader and sequence_of(node, reader) is x
            found = {kind for step, kind in kinds if step is node.inputs[-1]}
            if not is_row or found != {(x.shape[0], traces[x].free)}:
                kept.add(x)
    return {x: loop for x, loop in traces.items() if x not in kept and _place(x) >= 0}


def _place(trace: Node) -> int:
    """The position of a loop's result among its traces."""
    result = unfilled(trace)
    assert isinstance(result.op, Output)
    return result.op.index - len(LoopParts.of(result.inputs[0]).carries)


def with_checkpoints(program: Program) -> Program:
    """The same values, without any of the `passing_traces`."""
    passing = passing_traces(program)
    cutter, moves = _Cutter(passing), dict[Node, Node]()
    loops = {x: LoopParts.of(x) for x in toposort(program.roots) if isinstance(x.op, Loop)}
    for node, parts in loops.items():
        is_cut = node in passing.values() or passing.keys() & _sequences(parts).values()
        if is_cut and parts.until is None:
            whole, results, _ = cutter.whole(node)
            moves |= {node: whole} | {x: y for x, y in zip(outputs_of(node), results) if y}
    return redirect(program, moves)


def _sequences(parts: LoopParts) -> dict[Node, Node]:
    """Each row that a body reads at its step, and the array that it is from."""
    body = toposort(parts.body, bodies.outside(parts.scope))
    return {x: rows for x in body if (rows := sequence_of(x, parts))}


def _segment_length(length: Size) -> Size:
    if isinstance(length, int):
        return math.isqrt(length) + 1
    return sizes.maximum(fn.sqrt(Term(length).astype("float64")).astype("int64").node, 1)


def _fixed(node: Node) -> LoopParts:
    """A loop as one of known length. If it stops early, it has run before to count its steps."""
    parts = LoopParts.of(node)
    length = sizes.as_size(outputs_of(node)[-1]) if parts.until else parts.length
    return dataclasses.replace(parts, length=length, until=None)


class _Cutter:
    def __init__(self, passing: dict[Node, Node]) -> None:
        self.passing = passing
        self.whole, self.repeated = functools.cache(self._whole), functools.cache(self._repeated)

    def _whole(self, node: Node) -> tuple[Node, list[Node | None], list[Node]]:
        """The loop over a loop's segments, what stands for the old results, and the checkpoints."""
        with derived_from(node.origin):
            parts, each = _fixed(node), _segment_length(_fixed(node).length)
            count = sizes.quotient(sizes.add(parts.length, each, -1), each)
            outer = LoopParts(Identity(), count, inits=[*parts.inits], reverse=parts.reverse)
            outer.carries = [new_carry(outer.scope, x.type, x.name) for x in parts.carries]
            inner = self.segment(node, outer.step, outer.carries)
            outer.nexts, outer.traced = [*inner.finals], [*outer.carries]
            outer.checks = [inner.node] * can_raise(inner.node)
            stacks = outputs_of(node)[len(parts.carries) : -1]
            kept = {x: rows for x, rows in zip(stacks, inner.traces) if x not in self.passing}
            for stack, rows in kept.items():
                first = views.spread(
                    sizes.size_node(sizes.multiply(outer.step, each)), rows.shape[:1]
                )
                places = fn.add(first, Iota()(sizes.size_node(rows.shape[0]))).node
                outer.carries.append(new_carry(outer.scope, stack.type))
                outer.inits.append(zeros_like(stack))
                outer.nexts.append(Scatter("set", in_range=True)(outer.carries[-1], rows, places))
            built, carries = outer.build(), len(parts.carries)
        found = dict(zip(kept, built.finals[carries:]))
        results = [*built.finals[:carries], *map(found.get, stacks), sizes.size_node(parts.length)]
        return built.node, results, built.traces

    def _repeated(self, node: Node, number: Node) -> LoopResults:
        """One segment of a loop, from its checkpoint."""
        with derived_from(node.origin):
            return self.segment(node, number, [row(x, number) for x in self.whole(node)[2]])

    def segment(self, node: Node, number: Node, inits: Sequence[Node]) -> LoopResults:
        parts = _fixed(node)
        first = sizes.multiply(number, each := _segment_length(parts.length))
        length = sizes.minimum(each, sizes.subtract(parts.length, first))
        new = LoopParts(Identity(), length, inits=[*inits], reverse=parts.reverse)
        new.carries = [new_carry(new.scope, x.type, x.name) for x in parts.carries]
        moved = dict(zip(parts.carries, new.carries))
        moved[parts.step] = sizes.size_node(sizes.add(first, new.step))
        for x, rows in _sequences(parts).items():
            if rows in self.passing:
                moved[x] = row(
                    self.repeated(self.passing[rows], number).traces[_place(rows)], new.step
                )
            else:
                moved[x] = row(views.cut(rows, 0, first, length), new.step)
        body = iter(
            bodies.substitute_apart(parts.body, moved, Where(lambda x: x.free <= node.free))
        )
        new.checks, new.nexts, new.traced = (
            [next(body) for _ in group] for group in (parts.checks, parts.nexts, parts.traced)
        )
        return new.build()
