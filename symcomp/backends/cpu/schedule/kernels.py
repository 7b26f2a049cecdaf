"""Turns fused nests into explicit loops, accumulators and chunks, for processors with threads."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from symcomp.backends.cpu.schedule.chunks import CHUNK, Chunks, Partial, Room, joining
from symcomp.graph import sizes
from symcomp.graph.dtypes import DTYPES, sums_wider
from symcomp.graph.leaves import constant
from symcomp.graph.node import Node, Shape, Size
from symcomp.graph.traverse import rebuild
from symcomp.loops.contraction import TILE_START, contract, count_users
from symcomp.loops.elements import (
    Buffer,
    Load,
    MultiplyAdd,
    Place,
    factors_of,
    flat_load,
    index,
    is_small,
    load,
    load_at,
    reindex,
    uses,
)
from symcomp.loops.fusion import Nest, fuse
from symcomp.loops.statements import (
    Call,
    External,
    For,
    Kernel,
    Loop,
    Procedure,
    Stage,
    Statement,
    Store,
    procedures,
    walk,
    with_blocks,
)
from symcomp.loops.sum_blocks import SumBlocks, is_float64_sum
from symcomp.ops.elementwise import Cast, Elementwise
from symcomp.ops.formula import Term, fn
from symcomp.ops.reduction import identity_of

START, STOP = map(index, ["start", "stop"])

# Less work than this, in additions, stays in the driver if it is known.
INLINE_WORK = 1 << 13
MOST_ON_STACK = 1024
# For the arrays of a kernel, and again for those of its callers: a thread may have only 128 kB.
STACK_BYTES = 32 << 10
LONGEST_TILE = 128
_MOST_IN_REGISTERS = 16
_STRIP = 32

_Runs = Literal["once", "often", "back to back"]  # the last in a loop of parallel kernels alone


@dataclass(eq=False)
class ChunkKernel(Kernel):
    """Counts its chunks of ``range(extent)``, runs its body for each, and joins what they leave.

    The body is given CHUNK, START and STOP.
    """

    extent: Size
    chunks: Size
    counting: list[Statement]
    body: list[Statement]
    joining: list[Statement]
    private: list[Buffer]
    by_chunk: list[Buffer]  # the private arrays that have a row for each chunk
    stages: list[Stage]

    def expressions(self) -> Iterable[Size | None]:
        return (self.extent, *(n for array in self.by_chunk for n in array.shape[1:]))

    def blocks(self) -> Sequence[list[Statement]]:
        return (self.counting, self.body, self.joining)

    def inside(self) -> Sequence[object]:
        return (self.body, self.joining, self.counting, self.extent, self.private)

    def binds(self) -> Sequence[Node]:
        return (CHUNK, START, STOP)


def work_of(stages: Iterable[Stage]) -> Size:
    return sizes.total(sizes.multiply(stage.cost, stage.steps) for stage in stages)


def make_kernels(main: Procedure) -> None:
    """Replaces every stage by stores, loops and kernels."""
    for procedure in procedures(main):
        # Only a whole function has variants, and so can assume that its sums are short.
        sums = SumBlocks(main.long_sums or procedure is not main)
        users = count_users(procedure.body)
        users.update(procedure.results)
        done = _converted(procedure.body, users, sums, "once" if procedure is main else "often")
        procedure.body = [*sums.guards(), *done]


def _converted(
    block: Sequence[Statement], users: Counter[Buffer], sums: SumBlocks, runs: _Runs
) -> list[Statement]:
    done: list[Statement] = []
    for statement in fuse(block):
        if isinstance(statement, Nest):
            done += _NestWriter(statement, users, sums, runs).statements()
        elif isinstance(statement, Stage):
            how = statement.combine, True, statement.source
            done.append(Store(statement.target, statement.position, statement.value, *how))
        else:
            inner = _how_body_runs(statement) if isinstance(statement, Loop) else runs
            convert = functools.partial(_converted, users=users, sums=sums, runs=inner)
            done.append(with_blocks(statement, convert))
    return done


def _how_body_runs(loop: Loop) -> _Runs:
    """Other work is divided in other ways, and would move small arrays between the cores."""
    inside = list(walk(loop.body))
    nests = (s for s in inside if isinstance(s, Stage) and not is_small(s.extents))
    if any(isinstance(s, External | Call) for s in inside) or any(s.is_serial(0) for s in nests):
        return "often"
    return "back to back"


@dataclass(eq=False)
class _Write:
    """A stage on its way to being a store: its loops are written one by one, from the outside."""

    target: Buffer
    address: Place
    value: Node
    factor: Node | None
    extents: dict[int, Size]  # of the loops that remain
    fresh: bool
    stage: Stage

    def kept_inside(self, axis: int) -> dict[int, Size]:
        """The loops inside the one over `axis` whose steps go to different elements."""
        return {a: n for a, n in self.extents.items() if a > axis and not self.stage.reduces(a)}

    def divert(self, total: Room, kept: dict[int, Size]) -> Statement:
        """Sends the values to `total`. Gives the statement that passes them on from there."""
        place = total.place(tuple(map(index, kept)))
        how = None if self.fresh else self.stage.combine
        passing = Store(self.target, self.address, load_at(total.buffer, place), how)
        self.target, self.address = total.buffer, place
        return _loops(kept, passing)


def _loops(extents: dict[int, Size], statement: Statement) -> Statement:
    for axis, extent in reversed(extents.items()):
        statement = For(index(axis), 0, extent, [statement])
    return statement


def _flattened(roots: Sequence[Node], *axes: int) -> list[Node]:
    """The expressions with a flat address in each load that moves along one of these axes."""

    def visit(old: Node, new: Node) -> Node:
        if isinstance(new.op, Load) and not new.op.flat and any(uses(new, k) for k in axes):
            return flat_load(new.op.buffer, new.op.buffer.address(sizes.as_shape(new.inputs)))
        return new

    new = rebuild(roots, visit=visit)
    return [new[root] for root in roots]


def _adds_into_table(stage: Stage) -> bool:
    is_flat = len(stage.extents) == 1 and stage.target.shape and stage.is_serial(0)
    # Many float32 increments go to float64 totals, so such a table only gets a few.
    sums = stage.combine == "sum" and not stage.running and not sums_wider(stage.target.dtype)
    return bool(is_flat) and sums


def _across_memory(nest: Nest, writes: Sequence[_Write]) -> Nest | None:
    """The one loop inside an elementwise nest, if it walks down the columns of some array.

    Taking it in strips keeps those few rows in cache from one step of the nest to the next.
    """
    inner = nest.parts[0]
    if len(nest.parts) > 1 or not isinstance(inner, Nest) or is_small([inner.extent]):
        return None
    for write in writes:
        in_turn = write.stage.is_serial(nest.axis) or write.stage.is_serial(inner.axis)
        if in_turn or write.stage.combine or max(write.extents) != inner.axis:
            return None
    positions = (node.inputs for write in writes for node in write.stage.loads if node.inputs)
    crosses = (
        uses(last, nest.axis) and any(uses(x, inner.axis) for x in rest)
        for *rest, last in positions
    )
    return inner if any(crosses) and not is_small([nest.extent]) else None


class _NestWriter:
    def __init__(self, nest: Nest, users: Counter[Buffer], sums: SumBlocks, runs: _Runs) -> None:
        self.nest, self.stages, self.sums = nest, nest.stages, sums
        self.work = work_of(self.stages)
        self.inline = isinstance(self.work, int) and self.work <= INLINE_WORK
        # Outside any loop, a table that is scattered into can afford a copy for each chunk.
        self.scatters = runs == "once" and all(map(_adds_into_table, self.stages))
        self.serial = self.inline or (self.stages[0].is_serial(0) and not self.scatters)
        self.private: list[Buffer] = []
        self.stack_left = STACK_BYTES
        self.running: dict[_Write, Buffer] = {}
        self.chunks = Chunks(parallel=not self.serial, awake=runs == "back to back")
        self.tile = self.tile_length()
        self.contracted = contract(nest, users)
        self.homes = {
            buffer: self.own_array(
                buffer, left.shape(buffer, self.tile), left.shape(buffer, LONGEST_TILE)
            )
            for buffer, left in self.contracted.items()
        }
        self.writes = self.relocated()

    def tile_length(self) -> Size:
        """As many rows as stay in the nearest caches between turns, in whole vectors."""
        even = (stage for stage in self.stages if stage.ragged_steps is None)
        rows = (sizes.product(stage.extents[1:]) for stage in even if self.nest.tiled)
        longest = functools.reduce(sizes.maximum, dict.fromkeys(n for n in rows if n != 1) or [1])
        count = sizes.multiply(8, sizes.quotient(8 * LONGEST_TILE, longest))
        return sizes.maximum(sizes.minimum(count, LONGEST_TILE), 1)

    def own_array(self, like: Buffer, shape: Shape, bound: Shape) -> Room:
        """Room for each chunk to have an array of this shape, which is at most `bound`."""
        count = sizes.product(bound)
        home = Buffer(like.dtype, bound if count != 1 else (), like.source, like.hint)
        item = DTYPES[like.dtype].bits // 8
        most = max(min(MOST_ON_STACK, self.stack_left // item), 1)
        if not home.is_static or isinstance(count, Node) or count > most:
            return self.chunks.array(like, shape, like.hint)
        self.stack_left -= count * item
        self.private.append(home)
        return Room(home, bound)

    def locate(self, buffer: Buffer, position: Sequence[Size]) -> tuple[Buffer, Place]:
        left = self.contracted.get(buffer.storage)
        if left is None:
            return buffer, tuple(position)
        home = self.homes[buffer.storage]
        return home.buffer, home.place(tuple(left.position(position)))

    def relocated(self) -> dict[Statement, _Write]:
        def visit(old: Node, new: Node) -> Node:
            if isinstance(new.op, Load) and new.op.buffer.storage in self.contracted:
                return load_at(*self.locate(new.op.buffer, sizes.as_shape(new.inputs)))
            return new

        roots = (
            x for s in self.stages for x in (s.value, s.factor, *s.position) if isinstance(x, Node)
        )
        new = rebuild(roots, visit=visit)
        writes: dict[Statement, _Write] = {}
        for stage in self.stages:
            position = [x if isinstance(x, int) else sizes.as_size(new[x]) for x in stage.position]
            writes[stage] = _Write(
                *self.locate(stage.target, position),
                new[stage.value],
                stage.factor and new[stage.factor],
                dict(enumerate(stage.extents)),
                stage.fresh and stage.combine is not None,
                stage,
            )
        return writes

    def statements(self) -> list[Statement]:
        nest = self.collapsed(self.nest)
        if self.inline:
            return self.loop(nest, 0, nest.extent)
        partials: list[Partial] = []
        for write in self.writes.values():
            stage = write.stage
            reduces = write.fresh and not stage.running and stage.reduces(nest.axis)
            if self.scatters or (reduces and (write.target.is_variable or not self.serial)):
                # Loops that were collapsed rely on the target's own layout.
                rearranged = reduces and len(write.extents) == len(stage.extents)
                partial = Partial(self.chunks, write.target, stage.combine or "", rearranged)
                write.address = partial.place(stage.position if rearranged else write.address)
                write.target = partial.room.buffer
                self.chunks.sums_rows |= reduces and stage.target.count != 1
                partials.append(partial)
        clearing = [partial.clearing() for partial in partials if self.scatters]
        body = [*clearing, *self.loop(nest, START, STOP)]
        chunks = self.chunks
        blocks = chunks.counting(self.work, nest.extent), body, joining(partials, self.scatters)
        private = [*self.private, *chunks.arrays, *[chunks.variable] * (not self.serial)]
        return [
            ChunkKernel(nest.extent, chunks.count, *blocks, private, chunks.arrays, self.stages)
        ]

    def collapsed(self, nest: Nest, is_turn: bool = False) -> Nest:
        """The nest with each pair of loops that walks memory without a gap made into one."""
        parts = [self.collapsed(p, nest.tiled) if isinstance(p, Nest) else p for p in nest.parts]
        nest, inner = dataclasses.replace(nest, parts=parts), parts[0]
        if is_turn or len(parts) > 1 or not isinstance(inner, Nest):
            return nest
        writes = [self.writes[stage] for stage in inner.stages]
        for stage in inner.stages:
            in_turn = stage.running or stage.is_serial(nest.axis) or stage.is_serial(inner.axis)
            if in_turn or stage.reduces(nest.axis) != stage.reduces(inner.axis):
                return nest
        merged = sizes.subtract(index(inner.axis), sizes.multiply(index(nest.axis), inner.extent))
        old = [x for w in writes for x in (w.value, sizes.size_node(w.target.address(w.address)))]
        new = reindex(_flattened(old, nest.axis, inner.axis), {inner.axis: merged})
        if any(uses(x, nest.axis) for x in new):
            return nest
        extent = sizes.multiply(nest.extent, inner.extent)
        for write, value, address in zip(writes, new[::2], new[1::2]):
            write.value = value
            # A place that stays keeps its axes, as its loads do, or LLVM cannot see they are one.
            place = write.address if isinstance(write.address, tuple) else (write.address,)
            moves = any(uses(x, axis) for x in place for axis in (nest.axis, inner.axis))
            if moves and not write.stage.reduces(inner.axis):
                write.address = sizes.as_size(address)
            del write.extents[nest.axis]
            write.extents[inner.axis] = extent
        return dataclasses.replace(inner, extent=extent)

    def identity(self, write: _Write) -> Node:
        return constant(
            identity_of(write.stage.combine or "", write.target.dtype), write.target.dtype
        )

    def total(self, dtype: str, kept: dict[int, Size], hint: str) -> Room:
        """Room for what accumulates at each step of the `kept` loops."""
        shape = tuple(kept.values())
        return self.own_array(Buffer(dtype, shape, hint=hint), shape, shape)

    def loop(self, nest: Nest, start: Size, stop: Size) -> list[Statement]:
        """One loop, between the statements that start and finish what accumulates along it."""
        before: list[Statement] = []
        after: list[Statement] = []
        writes = [self.writes[stage] for stage in nest.stages]
        for write in writes:
            self.enter(write, nest, before, after)
        if nest.tiled:
            end = sizes.minimum(sizes.add(TILE_START, self.tile), stop)
            turns = [s for part in nest.parts for s in self.loop(part, TILE_START, end)]  # type: ignore[arg-type]
            return [*before, For(TILE_START, start, stop, turns, self.tile), *after]
        is_row = all(len(w.extents) == 2 and max(w.extents) == nest.axis for w in writes)
        if start == 0 and (length := self.sums.length(nest.stages, nest.axis, stop, is_row)):
            return [*before, self.in_blocks(nest, length), *after]
        if (inner := _across_memory(nest, writes)) is not None:
            first = index(f"block {inner.axis}")
            strip = self.loop(inner, first, sizes.minimum(sizes.add(first, _STRIP), inner.extent))
            return [
                For(first, 0, inner.extent, [For(index(nest.axis), start, stop, strip)], _STRIP)
            ]
        body: list[Statement] = []
        for part in nest.parts:
            body += (
                self.loop(part, 0, part.extent)
                if isinstance(part, Nest)
                else self.stores(self.writes[part])
            )
        return [*before, For(index(nest.axis), start, stop, body), *after]

    def in_blocks(self, nest: Nest, length: int) -> Statement:
        """A loop in which each block sums from zero, and then adds that to the whole."""
        first = index("block" if nest.axis == 1 else f"block {nest.axis}")
        before: list[Statement] = []
        after: list[Statement] = []
        for write in (self.writes[s] for s in nest.stages if is_float64_sum(s, nest.axis)):
            kept = write.kept_inside(nest.axis)
            if not is_small(kept.values(), _MOST_IN_REGISTERS):  # `enter` sees to the others
                after.append(write.divert(self.total("float64", kept, "block_total"), kept))
                start = Store(write.target, write.address, self.identity(write))
                before.append(_loops(kept, start))
        body = self.loop(nest, first, sizes.minimum(sizes.add(first, length), nest.extent))
        return For(first, 0, nest.extent, [*before, *body, *after], length)

    def enter(
        self, write: _Write, nest: Nest, before: list[Statement], after: list[Statement]
    ) -> None:
        stage, inner = write.stage, {a: n for a, n in write.extents.items() if a > nest.axis}
        if stage.running:
            if not inner and write not in self.running:  # one total lasts through all the tiles
                total = self.total(stage.running_dtype, {}, "running").buffer
                before.append(Store(total, 0, Cast(total.dtype)(self.identity(write))))
                self.running[write] = total
            return
        if stage.combine is None or not stage.reduces(nest.axis):
            return
        kept = write.kept_inside(nest.axis)
        in_registers = write.target.is_variable or (
            write.target in self.private and is_small(write.target.shape)
        )
        worth_own = (
            stage.fresh
            and not nest.tiled
            and is_small(kept.values(), _MOST_IN_REGISTERS)
            and not is_small([nest.extent])
        )
        if worth_own and not (write.fresh and in_registers):
            after.append(write.divert(self.total(write.target.dtype, kept, "total"), kept))
            write.fresh = True
        if write.fresh:
            before.append(_loops(kept, Store(write.target, write.address, self.identity(write))))
            write.fresh = False

    def stores(self, write: _Write) -> list[Statement]:
        stage = write.stage
        if not stage.running:
            # Only a loop that is long enough to be vectorized needs its terms reordered.
            reduced = [n for axis, n in write.extents.items() if stage.reduces(axis)]
            ordered, place = is_small(reduced), (write.target, write.address)
            # An increment is not fused, since it must round as ``+`` does.
            if stage.combine == "sum" and stage.fresh and (factors := factors_of(write.value)):
                step = MultiplyAdd(not ordered)(*factors, load_at(*place))
                return [Store(*place, step, source=stage.source)]
            return [Store(*place, write.value, stage.combine, ordered, stage.source)]
        total = self.running[write]
        so_far = Term(load(total))
        if write.factor is not None:
            so_far = fn.scale(so_far, Cast(total.dtype)(write.factor))
        onward = Elementwise("add" if stage.combine == "sum" else "multiply")
        return [
            Store(total, 0, onward(so_far.node, Cast(total.dtype)(write.value))),
            Store(
                write.target,
                write.address,
                Cast(write.target.dtype)(load(total)),
                source=stage.source,
            ),
        ]
