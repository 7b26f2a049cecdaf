"""Kernels for the stages whose steps depend on one another: scatters and scans."""

from __future__ import annotations

from collections.abc import Callable

from symcomp.backends.cuda.schedule.statements import SPLIT, Atomic, GridKernel
from symcomp.backends.cuda.schedule.threads import (
    Placement,
    ThreadBuilder,
    element,
    loops_of,
)
from symcomp.graph import sizes
from symcomp.graph.dtypes import DTYPES
from symcomp.graph.leaves import constant
from symcomp.graph.node import Node, Size
from symcomp.loops.elements import Buffer, index, indices, is_small, load, reindex
from symcomp.loops.statements import For, If, Stage, Statement, Store
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import fn

_FEWEST_ATOMIC_BITS = 32


def is_ordered(stage: Stage) -> bool:
    return any(map(stage.is_serial, range(len(stage.extents))))


def ordered_kernels(stage: Stage, placement: Placement) -> list[GridKernel]:
    axes = range(len(stage.extents))
    apart = [axis for axis in axes if stage.separates(axis)]
    serial = [axis for axis in axes if axis not in apart]
    if not stage.running and not is_small(stage.extents[axis] for axis in serial):
        if stage.combine is None:
            return _last_write_wins(stage, placement)
        if stage.combine == "sum" and DTYPES[stage.target.dtype].bits >= _FEWEST_ATOMIC_BITS:
            return [_each_step(stage, placement, _add_atomically)]
        if stage.combine == "sum" and stage.target.dtype == "bool":
            return [_each_step(stage, placement, _set_if_true)]
    builder = ThreadBuilder([stage], placement)
    return [builder.across_grid(loops_of(stage, apart), lambda: builder.serially(stage, serial))]


def _each_step(
    stage: Stage, placement: Placement, step: Callable[[ThreadBuilder, Stage], Statement]
) -> GridKernel:
    builder = ThreadBuilder([stage], placement)
    loops = loops_of(stage, range(len(stage.extents)))
    return builder.across_grid(loops, lambda: [step(builder, stage)])


def _add_atomically(builder: ThreadBuilder, stage: Stage) -> Statement:
    return Atomic(*builder.place(stage), builder.flat(stage.value), "sum")


def _set_if_true(builder: ThreadBuilder, stage: Stage) -> Statement:
    """Threads that meet at an element all write the same value, so they need no atomics."""
    return If(builder.flat(stage.value), [Store(*builder.place(stage), constant(True))], [])


def _last_write_wins(stage: Stage, placement: Placement) -> list[GridKernel]:
    """Finds the last step that writes each element, and lets only that one write."""
    last = Buffer("int64", stage.target.shape, hint="last_writer")
    step = sizes.size_node(Buffer("int64", stage.extents).address(indices(len(stage.extents))))

    def clear(builder: ThreadBuilder, stage: Stage) -> Statement:
        return Store(last, builder.place(stage)[1], constant(0, "int64"))

    def bid(builder: ThreadBuilder, stage: Stage) -> Statement:
        return Atomic(last, builder.place(stage)[1], builder.flat(step), "max")

    def write(builder: ThreadBuilder, stage: Stage) -> Statement:
        target, address = builder.place(stage)
        won = fn.equal(element(last, address), builder.flat(step)).node
        return If(won, [Store(target, address, builder.flat(stage.value))], [])

    return [_each_step(stage, placement, action) for action in (clear, bid, write)]


def sums_of_pieces(scan: Stage, piece: Node) -> tuple[Stage, Stage]:
    """For a running sum cut into pieces: the sum of each but the last, then their running sum."""
    last = len(scan.extents) - 1
    shape = (*scan.extents[:last], _whole_pieces(scan, piece))
    dtype, own = scan.running_dtype, indices(len(shape))
    sums, starts = (Buffer(dtype, shape, hint=hint) for hint in ("piece_sums", "piece_starts"))
    along = sizes.add(sizes.multiply(index(last), piece), index(last + 1))
    [term] = reindex([Cast(dtype)(scan.value)], {last: along})
    return (
        Stage(sums, own, (*shape, piece), term, "sum", source=scan.source),
        Stage(starts, own, shape, load(sums, own), "sum", running=True, source=scan.source),
    )


def _whole_pieces(scan: Stage, piece: Node) -> Size:
    return sizes.quotient(sizes.maximum(sizes.add(scan.extents[-1], -1), 0), piece)


def scan_in_pieces(scan: Stage, piece: Node, starts: Buffer, placement: Placement) -> GridKernel:
    """A thread for each piece, which carries on from the sum of the pieces before it."""
    builder, last = ThreadBuilder([scan], placement), len(scan.extents) - 1

    def body() -> list[Statement]:
        total, _, clearing = builder.total(starts, {}, "sum", "running")
        before = builder.flat(load(starts, [*indices(last), sizes.add(SPLIT, -1)]))
        first = sizes.multiply(SPLIT, piece)
        stop = sizes.minimum(sizes.add(first, piece), builder.size(scan.extents[-1]))
        return [
            *clearing,
            If(fn.less(0, SPLIT).node, [Store(total, 0, before)], []),
            For(index(last), first, stop, builder.scan_step(scan, total)),
        ]

    pieces = sizes.add(_whole_pieces(scan, piece), 1)
    return builder.across_grid({SPLIT: pieces} | loops_of(scan, range(last)), body)
