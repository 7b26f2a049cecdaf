"""Builds a kernel that gives each row to one thread, or to a team that makes sweeps along it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from symcomp.backends.cuda.schedule.runs import Runs
from symcomp.backends.cuda.schedule.statements import (
    LANE,
    SPLIT,
    TEAM,
    THREAD,
    Barrier,
    Exchange,
    GridKernel,
    Let,
)
from symcomp.backends.cuda.schedule.sweeps import Sweep
from symcomp.backends.cuda.schedule.threads import (
    MOST_PRIVATE,
    Home,
    Loops,
    Placement,
    ThreadBuilder,
    element,
    loops_of,
    reduction_step,
    with_indices,
)
from symcomp.backends.cuda.schedule.wide import widened
from symcomp.backends.cuda.schedule.wide_columns import with_wide_columns
from symcomp.graph import sizes
from symcomp.graph.node import Node, Size
from symcomp.loops.contraction import contract
from symcomp.loops.elements import Buffer, index
from symcomp.loops.fusion import Nest
from symcomp.loops.statements import For, If, Stage, Statement, Store
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import Term, fn

TURN = index("turn")


class Teams(NamedTuple):
    """How many teams there are, and how many threads each has. The host chooses both."""

    number: Node
    lanes: Node


def rows_kernel(
    rows: Sequence[int],
    sweeps: Sequence[Sweep],
    teams: Teams | None,
    splits: Node | None,
    placement: Placement,
) -> GridKernel:
    """With `splits`, that many threads or teams take interleaved shares of each row."""
    builder = RowBuilder(rows, sweeps, teams, splits, placement)
    builder.shrink_temporaries()
    loops: Loops = {} if splits is None else {SPLIT: splits}
    loops |= loops_of(sweeps[0].stages[0], rows)
    if teams is None:
        return builder.across_threads(loops)
    return builder.across_teams(loops, teams)


class RowBuilder(ThreadBuilder):
    def __init__(
        self,
        rows: Sequence[int],
        sweeps: Sequence[Sweep],
        teams: Teams | None,
        splits: Node | None,
        placement: Placement,
    ) -> None:
        super().__init__([stage for each in sweeps for stage in each.stages], placement)
        self.rows, self.sweeps, self.teams, self.splits = rows, sweeps, teams, splits
        self.body: list[Statement] = []
        self.has_row: Node | None = None  # on the last turn, some teams have none
        self.has_scratch = False
        # What lanes may have read and written in memory since the last barrier.
        self.reading: set[Buffer] = set()
        self.writing: set[Buffer] = set()

    def shrink_temporaries(self) -> None:
        """Keeps what no other kernel reads in each thread, or else in one row for each team."""
        parts = [s for each in self.sweeps for s in _nests(each.axes, each.stages, each.stages[0])]
        [root, *_] = _nests(self.rows, parts, self.sweeps[0].stages[0])
        assert isinstance(root, Nest)
        for buffer, (kept, _) in contract(root, self.placement.users).items():
            writers = [(p, s) for p in self.sweeps for s in p.stages if buffer in s.writes]
            spread = [p for p, stage in writers if p.axes and not p.is_reduction(stage)]
            along_sweep = len(buffer.shape) - len(kept) - len(self.rows)
            count = sizes.product(buffer.shape[axis] for axis in kept)
            if all(along_sweep == len(each.axes) for each in spread) and along_sweep >= 0:
                if isinstance(count, int) and count <= MOST_PRIVATE:
                    self.homes[buffer] = Home(self.own(buffer, count), kept)
            elif along_sweep == 0 and self.teams is not None and self.splits is None:
                self.homes[buffer] = self.row_home(buffer, kept)

    def row_home(self, buffer: Buffer, kept: tuple[int, ...]) -> Home:
        """For a temporary that passes from one sweep to another: a row in memory for each team."""
        assert self.teams is not None
        count = sizes.product(buffer.shape[axis] for axis in kept)
        room = Buffer(buffer.dtype, (self.teams.number, count), buffer.source, buffer.hint)
        self.has_scratch = True
        return Home(room, kept, sizes.multiply(TEAM, self.size(count)))

    def across_threads(self, loops: Loops) -> GridKernel:
        kernel = self.across_grid(loops, self.row)
        if not loops:
            return kernel
        *opening, loop = kernel.body
        assert isinstance(loop, For)
        statements, width = widened(self, loop)
        if width == 1:
            column = list(loops)[-1]
            statements = with_wide_columns(self, loop, column, self.size(loops[column]))
        threads = sizes.quotient(sizes.add(kernel.threads, width - 1), width)
        return dataclasses.replace(kernel, threads=threads, body=opening + statements)

    def across_teams(self, loops: Loops, teams: Teams) -> GridKernel:
        """All threads take equally many turns, so that none misses a barrier or an exchange."""
        joined, length, lets = self.join(loops) if loops else (TEAM, 1, [])
        self.has_row = fn.less(joined, sizes.size_node(length)).node
        body = with_indices(lets, self.row()) + [Barrier()] * self.has_scratch
        if loops:
            body = [For(TURN, 0, length, [Let(joined, sizes.add(TURN, TEAM)), *body], teams.number)]
        lane = (Term(THREAD) & Term(sizes.size_node(sizes.add(teams.lanes, -1)))).node
        self.opening[:0] = Let(TEAM, THREAD, teams.lanes), Let(LANE, lane)
        return self.kernel(sizes.multiply(*teams), body)

    def row(self) -> list[Statement]:
        for each in self.sweeps:
            if each.axes:
                self.wait_for(each.stages)
                self.along_row(each)
                continue
            for stage in each.stages:
                self.wait_for([stage])
                self.once(stage, self.serially(stage, self.inner_axes(each, stage)))
        return self.body

    def inner_axes(self, each: Sweep, stage: Stage) -> list[int]:
        return [a for a in range(len(stage.extents)) if a not in (*self.rows, *each.axes)]

    def is_private(self, storage: Buffer) -> bool:
        return storage in self.homes and self.homes[storage].buffer in self.private

    def wait_for(self, stages: Sequence[Stage]) -> None:
        """Adds a barrier, if these stages might touch memory that another lane is still using."""
        reads = {b for stage in stages for b in stage.reads if not self.is_private(b)}
        writes = {b for stage in stages for b in stage.writes if not self.is_private(b)}
        if self.teams and (self.writing & (reads | writes) or self.reading & writes):
            self.body.append(Barrier())
            self.reading, self.writing = set(), set()
        self.reading |= reads
        self.writing |= writes

    def guarded(self, condition: Node | None, statements: list[Statement]) -> None:
        last = self.body[-1] if self.body else None
        if condition is None:
            self.body += statements
        elif isinstance(last, If) and last.condition is condition:
            self.body[-1] = If(condition, last.then + statements, [])
        else:
            self.body.append(If(condition, statements, []))

    def once(self, stage: Stage, statements: list[Statement]) -> None:
        """Every lane fills its own variables, but only the first of a team writes to memory."""
        if self.has_row is None or self.is_private(stage.target.storage):
            self.guarded(self.has_row, statements)
        else:
            self.guarded((Term(self.has_row) & fn.equal(LANE, 0)).node, statements)

    def along_row(self, each: Sweep) -> None:
        joined, length, lets = self.join(loops_of(each.stages[0], each.axes))
        steps: list[Statement] = []
        exchanges: list[Statement] = []
        finishes = []
        runs = Runs(self)
        for stage in each.stages:
            inner = self.inner_axes(each, stage)
            if not each.is_reduction(stage):
                steps += self.serially(stage, inner)
                continue
            assert stage.combine is not None
            kept = loops_of(stage, (axis for axis in inner if not stage.reduces(axis)))
            total, at, step = self.summing(stage, kept, runs)
            steps += self.nested(loops_of(stage, inner), step)
            if self.teams:
                own = element(total, at)
                exchange = Exchange(total, at, own, stage.combine, lanes=self.teams.lanes)
                exchanges += self.nested(kept, exchange)
            finish = Store(*self.place(stage), Cast(stage.target.dtype)(element(total, at)))
            finishes.append((stage, self.nested(kept, finish)))
        start, stride = (LANE, self.teams.lanes) if self.teams else (0, 1)
        first, step_size = self.share(start, stride)
        loop = For(joined, first, length, with_indices(lets, steps), step_size)
        self.guarded(self.has_row, self.lane_loops(loop, lets, runs))
        self.body += exchanges
        for stage, statements in finishes:
            self.once(stage, statements)
        self.joins.pop()

    def summing(self, stage: Stage, kept: Loops, runs: Runs) -> tuple[Buffer, Size, Statement]:
        """Starts a lane's total for a reduction. Gives its place, and the step that adds to it."""
        assert stage.combine is not None
        total, at, clearing = self.total(stage.target, kept, stage.combine)
        self.body += clearing
        term, into = runs.term_and_total(stage, total, kept)
        return total, at, reduction_step(into, at, term, stage.combine)

    def lane_loops(self, loop: For, lets: list[Let], runs: Runs) -> list[Statement]:
        """The final form of a sweep's loop. The `lets` define the axes' indices from its own."""
        loops = widened(self, loop)[0] if self.teams else [loop]
        return [runs.around(s) if isinstance(s, For) else s for s in loops]

    def share(self, start: Size, stride: Size) -> tuple[Size, Size]:
        """Where a thread starts along a row, and how far it steps."""
        if self.splits is None:
            return start, stride
        return sizes.add(start, sizes.multiply(SPLIT, stride)), sizes.multiply(self.splits, stride)


def _nests(axes: Sequence[int], parts: Sequence[Statement], model: Stage) -> list[Statement]:
    nested = list(parts)
    for axis in reversed(axes):
        nested = [Nest(axis, model.extents[axis], nested)]
    return nested
