"""Builds a kernel whose teams hold a row in registers through all of its sweeps.

A lane takes the same few columns of every row, each in a slot. So a row is read once, what passes
from sweep to sweep needs no memory, and the totals of columns stay in the lane from row to row.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from symcomp.backends.cuda import SLOTS
from symcomp.backends.cuda.schedule import wide
from symcomp.backends.cuda.schedule.rows import RowBuilder, Teams
from symcomp.backends.cuda.schedule.runs import Runs, is_float32_sum
from symcomp.backends.cuda.schedule.statements import (
    LANE,
    GridKernel,
    Let,
    RowLoad,
    RowStore,
)
from symcomp.backends.cuda.schedule.sweeps import Sweep, as_sweeps, crosses, end_at
from symcomp.backends.cuda.schedule.threads import (
    Home,
    Loops,
    Placement,
    element,
    loops_of,
    reduction_step,
    with_indices,
)
from symcomp.graph import sizes
from symcomp.graph.node import Node, Size
from symcomp.loops.elements import Buffer, buffer_of, index, uses
from symcomp.loops.fusion import places
from symcomp.loops.statements import For, If, Stage, Statement, Store
from symcomp.ops.formula import Term, fn

SLOT, _TURNS = index("slot"), index("first_turn")
# For each slot: the totals that a lane may keep, and the bytes of rows.
_MOST_TOTALS, _MOST_BYTES = 4, 48


def is_carried(stage: Stage, rows: Sequence[int], each: Sweep) -> bool:
    """Whether it reduces all the rows, and keeps the elements of its sweep apart."""
    is_reduction = stage.combine is not None and stage.fresh and all(map(stage.reduces, rows))
    return is_reduction and not any(map(stage.reduces, each.axes))


def sweeps_to_hold(members: list[Stage], depth: int) -> tuple[range, list[Sweep]] | None:
    """The axes of rows and the sweeps along them, if holding a row saves passes over memory."""
    while depth and end_at(members, depth):
        depth -= 1
    rows, sweeps = range(depth), as_sweeps(members, depth) if depth else []
    read = {buffer for stage in members for buffer in stage.reads}
    for each in sweeps:
        if not end_at(each.stages, depth + len(each.axes)):
            return None
        for stage in each.stages:
            is_awaited = stage.target.storage in read and any(map(stage.reduces, rows))
            if is_awaited or (
                crosses(stage, rows, each.axes) and not is_carried(stage, rows, each)
            ):
                return None
    if totals := column_totals(rows, sweeps):
        return (
            (rows, sweeps) if totals <= _MOST_TOTALS and _reduces_a_matrix(rows, sweeps) else None
        )
    return (rows, sweeps) if sum(bool(each.axes) for each in sweeps) > 1 else None


def column_totals(rows: Sequence[int], sweeps: Sequence[Sweep]) -> int:
    """How many each column has."""
    return sum(
        sizes.static_count(n for a, n in _inner(stage, rows, each) if not stage.reduces(a)) or 0
        for each in sweeps
        for stage in each.stages
        if each.axes and is_carried(stage, rows, each)
    )


def _reduces_a_matrix(rows: Sequence[int], sweeps: Sequence[Sweep]) -> bool:
    """Whether rows are reduced too, and a large array is read."""
    walking = [(stage, each) for each in sweeps if each.axes for stage in each.stages]
    written = {stage.target.storage for stage, _ in walking}
    return any(
        p.is_reduction(stage) and not stage.reduces(rows[0]) for stage, p in walking
    ) and any(
        uses(load, rows[-1]) and uses(load, each.axes[-1])
        for stage, each in walking
        for load in stage.loads
        if buffer_of(load).storage not in written
    )


def _inner(stage: Stage, rows: Sequence[int], each: Sweep) -> list[tuple[int, Size]]:
    return list(enumerate(stage.extents))[len(rows) + len(each.axes) :]


def holding_kernel(
    rows: Sequence[int], sweeps: Sequence[Sweep], teams: Teams, placement: Placement
) -> GridKernel:
    """Each team writes its share of the carried stages. No sweep is longer than its lanes hold."""
    builder = _Holder(rows, sweeps, teams, placement)
    builder.shrink_temporaries()
    kernel = builder.across_teams(loops_of(sweeps[0].stages[0], rows), teams)
    *opening, turns = kernel.body
    assert isinstance(turns, For)
    body = [*opening, builder.row_runs.around(turns, _TURNS), *builder.closing]
    return dataclasses.replace(kernel, body=body, team_size=teams.lanes)


class _Holder(RowBuilder):
    def __init__(
        self, rows: Sequence[int], sweeps: Sequence[Sweep], teams: Teams, placement: Placement
    ) -> None:
        super().__init__(rows, sweeps, teams, None, placement)
        self.carried = {
            s: each for each in sweeps for s in each.stages if is_carried(s, rows, each)
        }
        self.shares = {stage.target.storage for stage in self.carried}
        self.row_runs = Runs(self)
        self.step = sizes.multiply(2, teams.lanes)  # from one of a lane's pairs to the next
        self.bytes_left = _MOST_BYTES
        self.counts: dict[Size, Node] = {}  # of the slots in use, by the length of a sweep
        self.fetched: dict[tuple[wide.Access, Size], RowLoad] = {}
        self.handing_over: list[Statement] = []  # of the sweep that is being built
        self.closing: list[Statement] = []

    def is_private(self, storage: Buffer) -> bool:
        return storage in self.shares or super().is_private(storage)

    def row_home(self, buffer: Buffer, kept: tuple[int, ...]) -> Home:
        """A temporary row has slots, if each stage touches it only at its own column."""
        users = [(p, s) for p in self.sweeps for s in p.stages if buffer in s.reads | s.writes]
        axes = users[0][0].axes
        is_in_step = kept[: len(axes)] == axes and all(
            each.axes == axes
            and (buffer.shape, axis) in places(stage, axis)[buffer]
            and stage.extents[axis] == buffer.shape[axis]
            for each, stage in users
            for axis in axes
        )
        count = sizes.static_count(buffer.shape[axis] for axis in kept[len(axes) :])
        if not (axes and is_in_step and count and self.has_room(buffer, count)):
            return super().row_home(buffer, kept)
        room = self.own(buffer, count * SLOTS)
        return Home(room, kept[len(axes) :], sizes.multiply(count, SLOT))

    def has_room(self, like: Buffer, count: int = 1) -> bool:
        self.bytes_left -= count * wide.itemsize(like)
        return self.bytes_left >= 0

    def row(self) -> list[Statement]:
        """What is given is read at the start of each row, or once if it is the same for all."""
        body, self.body = super().row(), []
        for fetch in self.fetched.values():
            if sizes.size_node(fetch.address).free <= LANE.free:
                self.opening.append(fetch)
            else:
                self.guarded(self.has_row, [fetch])
        return self.body + body

    def summing(self, stage: Stage, kept: Loops, runs: Runs) -> tuple[Buffer, Size, Statement]:
        """A lane's few terms, and then a tree over the team, are accurate in float32."""
        if not is_float32_sum(stage) or any(map(stage.reduces, self.inner_of(stage))):
            return super().summing(stage, kept, runs)
        total, at, clearing = self.total(
            dataclasses.replace(stage.target, dtype="float32"), kept, "sum"
        )
        self.body += clearing
        return total, at, reduction_step(total, at, self.flat(stage.value.inputs[0]), "sum")

    def inner_of(self, stage: Stage) -> list[int]:
        return next(self.inner_axes(each, stage) for each in self.sweeps if stage in each.stages)

    def serially(self, stage: Stage, axes: Sequence[int]) -> list[Statement]:
        if stage not in self.carried:
            return super().serially(stage, axes)
        assert stage.combine is not None
        kept = loops_of(stage, (axis for axis in axes if not stage.reduces(axis)))
        is_column = bool(self.carried[stage].axes)
        held = {SLOT: SLOTS} | kept if is_column else kept
        total, at, clearing = self.total(stage.target, held, stage.combine)
        self.opening += clearing
        hand_over = self.nested(kept, Store(*self.place(stage), element(total, at)))
        if is_column:
            self.handing_over += hand_over
        else:
            self.closing.append(If(fn.equal(LANE, 0).node, hand_over, []))
        term, into = self.row_runs.term_and_total(stage, total, held)
        return self.nested(loops_of(stage, axes), reduction_step(into, at, term, stage.combine))

    def lane_loops(self, loop: For, lets: list[Let], runs: Runs) -> list[Statement]:
        hand_over, self.handing_over = with_indices(lets, self.handing_over), []
        if hand_over:
            self.closing.append(self.by_slots(loop, hand_over))
        parts: dict[wide.Access, Buffer] = {}
        moves: dict[wide.Access, tuple] = {}
        for access in wide.adjacent_accesses(self, loop, loop.writes, 2):
            if fetched := self.fetched.get((self.first_of(access, loop), loop.stop)):
                parts[access] = fetched.part
            elif self.has_room(access[0]):
                parts[access] = self.own(access[0], SLOTS, "part")
                moves[access] = self.move(access, loop, parts[access])
        body, read, stored = (
            wide.through_parts(loop.body, parts, SLOT) if parts else (loop.body, [], [])
        )
        loads = []
        for access in filter(moves.__contains__, read):
            fetch = RowLoad(*moves[access])
            if self.is_given(fetch):
                self.fetched[self.first_of(access, loop), loop.stop] = fetch
            else:
                loads.append(fetch)
        stores = [RowStore(*moves[access]) for access in stored]
        return [*runs.starts, *loads, self.by_slots(loop, body), *stores, *runs.ends]

    def first_of(self, access: wide.Access, loop: For) -> wide.Access:
        """The access to a lane's first column."""
        return access[0], sizes.add(sizes.subtract(access[1], loop.index), sizes.multiply(2, LANE))

    def move(self, access: wide.Access, loop: For, part: Buffer) -> tuple:
        strides = [*wide.strides_of(self, loop, [access], 2), sizes.size_node(loop.stop)]
        count = self.slots_in_use(loop.stop)
        return *self.first_of(access, loop), part, self.step, count, wide.are_aligned(strides, 2)

    def is_given(self, fetch: RowLoad) -> bool:
        """Whether it needs nothing that the kernel computes."""
        changing = {self.homes[b].buffer if b in self.homes else b for b in self.written}
        return changing.isdisjoint(fetch.reads)

    def slots_in_use(self, length: Size) -> Node:
        if length not in self.counts:
            count = self.own(Buffer("int64", ()), 1, "slots")
            pairs = sizes.quotient(length, self.step)  # that every lane has
            taken = sizes.add(sizes.multiply(pairs, self.step), sizes.multiply(2, LANE))
            more = sizes.minimum(sizes.maximum(sizes.subtract(length, taken), 0), 2)
            total = sizes.add(sizes.multiply(2, pairs), more)
            # The mask changes nothing, but compilers then compare it as a short integer.
            self.opening.append(
                Store(count, 0, (Term(sizes.size_node(total)) & 2 * SLOTS - 1).node)
            )
            self.counts[length] = element(count)
        return self.counts[length]

    def by_slots(self, loop: For, body: list[Statement]) -> For:
        """A lane's loop in a form that unrolls, so that each slot becomes a register."""
        skipped = sizes.multiply(sizes.quotient(SLOT, 2), sizes.add(self.step, -2))
        column = sizes.total([sizes.multiply(2, LANE), SLOT, skipped])
        lets = [Let(loop.index, column), *(s for s in body if isinstance(s, Let))]
        inside = with_indices(lets, [s for s in body if not isinstance(s, Let)])
        return For(
            SLOT, 0, SLOTS, [If(fn.less(SLOT, self.slots_in_use(loop.stop)).node, inside, [])]
        )
