"""Turns fused nests into explicit loops, accumulators and chunks, for processors with threads."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from symcomp.backends.cpu.schedule.chunks import CHUNK, Chunks, Partial, joining
from symcomp.graph import sizes
from symcomp.graph.dtypes import sums_wider
from symcomp.graph.leaves import constant
from symcomp.graph.node import Node, Size
from symcomp.graph.traverse import rebuild
from symcomp.loops.contraction import TILE_START, contract, count_users
from symcomp.loops.elements import (
    Buffer,
    Load,
    MultiplyAdd,
    factors_of,
    flat_load,
    index,
    is_small,
    load,
    reindex,
    uses,
)
from symcomp.loops.fusion import Nest, fuse
from symcomp.loops.statements import (
    For,
    Kernel,
    Loop,
    Procedure,
    Stage,
    Statement,
    Store,
    procedures,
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
LONGEST_TILE = 128
_MOST_IN_REGISTERS = 16
_STRIP = 32


@dataclass(eq=False)
class ChunkKernel(Kernel):
    """A body that runs once for each chunk of ``range(extent)``, given CHUNK, START and STOP."""

    extent: Size
    chunks: Size
    body: list[Statement]
    private: list[Buffer]
    stages: list[Stage]

    def expressions(self) -> Iterable[Size | None]:
        return (self.extent, self.chunks)

    def binds(self) -> Sequence[Node]:
        return (CHUNK, START, STOP)


def work_of(stages: Iterable[Stage]) -> Size:
    return sizes.total(sizes.multiply(stage.cost, *stage.extents) for stage in stages)


def make_kernels(main: Procedure) -> None:
    """Replaces every stage by stores, loops and kernels."""
    for procedure in procedures(main):
        # Only a whole function has variants, and so can assume that its sums are short.
        sums = SumBlocks(main.long_sums or procedure is not main)
        users = count_users(procedure.body)
        users.update(procedure.results)
        done = _converted(procedure.body, users, sums, outermost=procedure is main)
        procedure.body = [*sums.guards(), *done]


def _converted(
    block: Sequence[Statement], users: Counter[Buffer], sums: SumBlocks, outermost: bool = False
) -> list[Statement]:
    done: list[Statement] = []
    for statement in fuse(block):
        if isinstance(statement, Nest):
            done += _NestWriter(statement, users, sums, outermost).statements()
        elif isinstance(statement, Stage):
            address = statement.target.address(statement.position)
            how = statement.combine, True, statement.source
            done.append(Store(statement.target, address, statement.value, *how))
        else:
            inner = outermost and not isinstance(statement, Loop)
            convert = functools.partial(_converted, users=users, sums=sums, outermost=inner)
            done.append(with_blocks(statement, convert))
    return done


@dataclass(eq=False)
class _Write:
    """A stage on its way to being a store: its loops are written one by one, from the outside."""

    target: Buffer
    address: Size
    value: Node
    factor: Node | None
    extents: dict[int, Size]  # of the loops that remain
    fresh: bool
    stage: Stage

    def kept_inside(self, axis: int) -> dict[int, Size]:
        """The loops inside the one over `axis` whose steps go to different elements."""
        return {a: n for a, n in self.extents.items() if a > axis and not self.stage.reduces(a)}

    def divert(self, total: Buffer, offset: Size, kept: dict[int, Size]) -> Statement:
        """Sends the values to `total`. Gives the statement that passes them on from there."""
        layout = Buffer(total.dtype, tuple(kept.values()))
        address = sizes.add(offset, layout.address([index(axis) for axis in kept]))
        how = None if self.fresh else self.stage.combine
        passing = Store(self.target, self.address, flat_load(total, address), how)
        self.target, self.address = total, address
        return _loops(kept, passing)


def _loops(extents: dict[int, Size], statement: Statement) -> Statement:
    for axis, extent in reversed(extents.items()):
        statement = For(index(axis), 0, extent, [statement])
    return statement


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
    def __init__(
        self, nest: Nest, users: Counter[Buffer], sums: SumBlocks, outermost: bool
    ) -> None:
        self.nest, self.stages, self.sums = nest, nest.stages, sums
        self.work = work_of(self.stages)
        self.inline = isinstance(self.work, int) and self.work <= INLINE_WORK
        # Outside any loop, a table that is scattered into can afford a copy for each chunk.
        self.scatters = outermost and all(map(_adds_into_table, self.stages))
        self.serial = self.inline or (self.stages[0].is_serial(0) and not self.scatters)
        self.private: list[Buffer] = []
        self.running: dict[_Write, Buffer] = {}
        self.chunks = Chunks(parallel=not self.serial)
        self.tile = self.tile_length()
        self.contracted = contract(nest, users)
        self.homes = {
            buffer: self.own_array(
                buffer, left.shape(buffer, self.tile), left.shape(buffer, LONGEST_TILE)
            )
            for buffer, left in self.contracted.items()
        }
        self.writes = self.flattened()

    def tile_length(self) -> Size:
        """As many rows as stay in the nearest caches between turns, in whole vectors."""
        rows = (sizes.product(stage.extents[1:]) for stage in self.stages if self.nest.tiled)
        longest = functools.reduce(sizes.maximum, dict.fromkeys(n for n in rows if n != 1) or [1])
        count = sizes.multiply(8, sizes.quotient(8 * LONGEST_TILE, longest))
        return sizes.maximum(sizes.minimum(count, LONGEST_TILE), 1)

    def own_array(
        self, like: Buffer, shape: Sequence[Size], bound: Sequence[Size]
    ) -> tuple[Buffer, Size]:
        """Room for each chunk to have an array of this shape: a buffer, and the offset in it."""
        most = sizes.static_count(bound)
        if most is not None and most <= MOST_ON_STACK:
            buffer = Buffer(like.dtype, (most,) if most != 1 else (), like.source, like.hint)
            self.private.append(buffer)
            return buffer, 0
        return self.chunks.array(like, sizes.product(shape), like.hint)

    def locate(self, buffer: Buffer, position: Sequence[Size]) -> tuple[Buffer, Size]:
        left = self.contracted.get(buffer.storage)
        if left is None:
            return buffer, buffer.address(position)
        home, offset = self.homes[buffer.storage]
        inside = Buffer(buffer.dtype, left.shape(buffer, self.tile)).address(
            left.position(position)
        )
        return home, sizes.add(offset, inside)

    def flattened(self) -> dict[Statement, _Write]:
        def visit(old: Node, new: Node) -> Node:
            if isinstance(new.op, Load) and new.inputs:
                return flat_load(*self.locate(new.op.buffer, sizes.as_shape(new.inputs)))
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
                moved = sizes.add(write.address, partial.offset)
                write.address = partial.address(stage.position) if rearranged else moved
                write.target = partial.buffer
                self.chunks.sums_rows |= reduces and stage.target.count != 1
                partials.append(partial)
        clearing = [partial.clearing() for partial in partials if self.scatters]
        body = [*clearing, *self.loop(nest, START, STOP)]
        kernel = ChunkKernel(nest.extent, self.chunks.count, body, self.private, self.stages)
        return [
            *self.chunks.counting(self.work, nest.extent),
            kernel,
            *joining(partials, self.scatters),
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
        old = [x for w in writes for x in (w.value, sizes.size_node(w.address))]
        new = reindex(old, {inner.axis: merged})
        if any(uses(x, nest.axis) for x in new):
            return nest
        extent = sizes.multiply(nest.extent, inner.extent)
        for write, value, address in zip(writes, new[::2], new[1::2]):
            write.value, write.address = value, sizes.as_size(address)
            del write.extents[nest.axis]
            write.extents[inner.axis] = extent
        return dataclasses.replace(inner, extent=extent)

    def identity(self, write: _Write) -> Node:
        return constant(
            identity_of(write.stage.combine or "", write.target.dtype), write.target.dtype
        )

    def variable(self, dtype: str, count: int, hint: str) -> Buffer:
        self.private.append(Buffer(dtype, () if count == 1 else (count,), hint=hint))
        return self.private[-1]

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
                like = Buffer("float64", tuple(kept.values()), hint="block_total")
                total, offset = self.own_array(like, like.shape, like.shape)
                after.append(write.divert(total, offset, kept))
                before.append(_loops(kept, Store(total, write.address, self.identity(write))))
        body = self.loop(nest, first, sizes.minimum(sizes.add(first, length), nest.extent))
        return For(first, 0, nest.extent, [*before, *body, *after], length)

    def enter(
        self, write: _Write, nest: Nest, before: list[Statement], after: list[Statement]
    ) -> None:
        stage, inner = write.stage, {a: n for a, n in write.extents.items() if a > nest.axis}
        if stage.running:
            if not inner and write not in self.running:  # one total lasts through all the tiles
                total = self.variable(stage.running_dtype, 1, "running")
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
            count = sizes.static_count(kept.values()) or 0
            after.append(write.divert(self.variable(write.target.dtype, count, "total"), 0, kept))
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
                step = MultiplyAdd(not ordered)(*factors, flat_load(*place))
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
