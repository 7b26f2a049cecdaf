"""Builds a kernel that gives each row to one thread, or to a team that makes passes along it."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

from symcomp.graph import sizes
from symcomp.graph.node import Node, Size
from symcomp.lowering.contraction import contract
from symcomp.lowering.elements import Buffer, index
from symcomp.lowering.fusion import Nest
from symcomp.lowering.gpu.statements import (
    LANE,
    SPLIT,
    TEAM,
    WIDE_BYTES,
    Barrier,
    Exchange,
    Kernel,
    Let,
)
from symcomp.lowering.gpu.threads import (
    MOST_PRIVATE,
    Home,
    Loops,
    ThreadBuilder,
    combined,
    element,
    identity,
    loops_of,
    with_indices,
)
from symcomp.lowering.gpu.wide import FIRST, widened
from symcomp.lowering.statements import Choice, For, Stage, Statement, Store
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import Term, fn

TURN, RUN = index("turn"), index("run_start")
_RUN_TERMS = 16


class Pass(NamedTuple):
    """Stages that walk along some axes of a row together. With no axes, they run once a row.

    Each reduces all of these axes or none, and no axis of the rows. Its other loops are short.
    """

    axes: tuple[int, ...]
    stages: list[Stage]

    @property
    def length(self) -> Size:
        return sizes.product(self.stages[0].extents[axis] for axis in self.axes)

    def is_reduction(self, stage: Stage) -> bool:
        return bool(self.axes) and stage.reduces(self.axes[0])


class Teams(NamedTuple):
    """How many teams there are, and how many threads each has. The host chooses both."""

    number: Node
    lanes: Node


class _Runs(NamedTuple):
    """Float32 terms are added in float32 for a few steps, and only then to their float64 total.

    That is as accurate as a pairwise sum, and float64 is up to 64 times slower on a GPU.
    """

    starts: list[Statement]
    ends: list[Statement]

    def around(self, loop: For) -> For:
        if not self.starts:
            return loop
        width = WIDE_BYTES // 4 if loop.index is FIRST else 1
        span = sizes.multiply(_RUN_TERMS // width, loop.step)
        run = dataclasses.replace(
            loop, start=RUN, stop=sizes.minimum(sizes.add(RUN, span), loop.stop)
        )
        return For(RUN, loop.start, loop.stop, [*self.starts, run, *self.ends], span)


def _is_float32_sum(stage: Stage) -> bool:
    """Whether it takes in float64 a sum that the user has asked for in float32."""
    is_widened = isinstance(stage.value.op, Cast) and stage.value.inputs[0].dtype == "float32"
    asked = stage.source and stage.source.dtype
    return is_widened and (stage.combine, asked, stage.value.dtype) == ("sum", "float32", "float64")


def rows_kernel(
    rows: Sequence[int],
    passes: Sequence[Pass],
    teams: Teams | None,
    splits: Node | None,
    users: Counter[Buffer],
    on_host: Container[Buffer],
) -> Kernel:
    """With `splits`, that many threads or teams take interleaved shares of each row."""
    builder = _RowBuilder(rows, passes, teams, splits, on_host)
    builder.shrink_temporaries(users)
    loops: Loops = {} if splits is None else {SPLIT: splits}
    loops |= loops_of(passes[0].stages[0], rows)
    if teams is None:
        return builder.across_threads(loops)
    return builder.across_teams(loops, teams)


class _RowBuilder(ThreadBuilder):
    def __init__(
        self,
        rows: Sequence[int],
        passes: Sequence[Pass],
        teams: Teams | None,
        splits: Node | None,
        on_host: Container[Buffer],
    ) -> None:
        super().__init__([stage for each in passes for stage in each.stages], on_host)
        self.rows, self.passes, self.teams, self.splits = rows, passes, teams, splits
        self.body: list[Statement] = []
        self.has_row: Node | None = None  # on the last turn, some teams have none
        self.has_scratch = False
        # What lanes may have read and written in memory since the last barrier.
        self.reading: set[Buffer] = set()
        self.writing: set[Buffer] = set()

    def shrink_temporaries(self, users: Counter[Buffer]) -> None:
        """Keeps what no other kernel reads in each thread, or else in one row for each team."""
        parts = [s for each in self.passes for s in _nests(each.axes, each.stages, each.stages[0])]
        [root, *_] = _nests(self.rows, parts, self.passes[0].stages[0])
        assert isinstance(root, Nest)
        for buffer, (kept, _) in contract(root, users).items():
            writers = [(p, s) for p in self.passes for s in p.stages if buffer in s.writes]
            spread = [p for p, stage in writers if p.axes and not p.is_reduction(stage)]
            along_pass = len(buffer.shape) - len(kept) - len(self.rows)
            count = sizes.product(buffer.shape[axis] for axis in kept)
            if all(along_pass == len(each.axes) for each in spread) and along_pass >= 0:
                if isinstance(count, int) and count <= MOST_PRIVATE:
                    self.homes[buffer] = Home(self.own(buffer, count), kept)
            elif along_pass == 0 and self.teams is not None and self.splits is None:
                room = Buffer(buffer.dtype, (self.teams.number, count), buffer.source, buffer.hint)
                self.homes[buffer] = Home(room, kept, sizes.multiply(TEAM, self.size(count)))
                self.has_scratch = True

    def across_threads(self, loops: Loops) -> Kernel:
        kernel = self.across_grid(loops, self.row)
        if not loops:
            return kernel
        *opening, loop = kernel.body
        assert isinstance(loop, For)
        statements, width = widened(self, loop)
        threads = sizes.quotient(sizes.add(kernel.threads, width - 1), width)
        return dataclasses.replace(kernel, threads=threads, body=opening + statements)

    def across_teams(self, loops: Loops, teams: Teams) -> Kernel:
        """All threads take equally many turns, so that none misses a barrier or an exchange."""
        joined, length, lets = self.join(loops) if loops else (TEAM, 1, [])
        self.has_row = fn.less(joined, sizes.size_node(length)).node
        body = with_indices(lets, self.row()) + [Barrier()] * self.has_scratch
        if loops:
            body = [For(TURN, 0, length, [Let(joined, sizes.add(TURN, TEAM)), *body], teams.number)]
        return self.kernel(sizes.multiply(*teams), body, teams.lanes)

    def row(self) -> list[Statement]:
        for each in self.passes:
            if each.axes:
                self.wait_for(each.stages)
                self.along_row(each)
                continue
            for stage in each.stages:
                self.wait_for([stage])
                self.once(stage, self.serially(stage, self.inner_axes(each, stage)))
        return self.body

    def inner_axes(self, each: Pass, stage: Stage) -> list[int]:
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
        elif isinstance(last, Choice) and last.condition is condition:
            self.body[-1] = Choice(condition, last.then + statements, [])
        else:
            self.body.append(Choice(condition, statements, []))

    def once(self, stage: Stage, statements: list[Statement]) -> None:
        """Every lane fills its own variables, but only the first of a team writes to memory."""
        if self.has_row is None or self.is_private(stage.target.storage):
            self.guarded(self.has_row, statements)
        else:
            self.guarded((Term(self.has_row) & fn.equal(LANE, 0)).node, statements)

    def along_row(self, each: Pass) -> None:
        joined, length, lets = self.join(loops_of(each.stages[0], each.axes))
        steps: list[Statement] = []
        exchanges: list[Statement] = []
        finishes = []
        runs = _Runs([], [])
        for stage in each.stages:
            inner = self.inner_axes(each, stage)
            if not each.is_reduction(stage):
                steps += self.serially(stage, inner)
                continue
            assert stage.combine is not None
            kept = loops_of(stage, (axis for axis in inner if not stage.reduces(axis)))
            count = sizes.static_count(kept.values()) or 0
            total = self.own(stage.target, count, "total")
            at = Buffer(total.dtype, tuple(kept.values())).address(list(kept))
            term, into = self.flat(stage.value), total
            if _is_float32_sum(stage):
                term, into = (
                    self.flat(stage.value.inputs[0]),
                    self.own(Buffer("float32", ()), count, "run_total"),
                )
                runs.starts.extend(self.nested(kept, Store(into, at, identity("sum", "float32"))))
                end = combined(total, at, Cast("float64")(element(into, at)), "sum")
                runs.ends.extend(self.nested(kept, end))
            step = combined(into, at, term, stage.combine)
            self.body += self.nested(kept, Store(total, at, identity(stage.combine, total.dtype)))
            steps += self.nested(loops_of(stage, inner), step)
            exchanges += self.nested(kept, Exchange(total, at, element(total, at), stage.combine))
            finish = Store(*self.place(stage), element(total, at))
            finishes.append((stage, self.nested(kept, finish)))
        start, stride = (LANE, self.teams.lanes) if self.teams else (0, 1)
        first, step_size = self.share(start, stride)
        loop = For(joined, first, length, with_indices(lets, steps), step_size)
        loops = widened(self, loop)[0] if self.teams else [loop]
        self.guarded(self.has_row, [runs.around(s) if isinstance(s, For) else s for s in loops])
        self.body += exchanges if self.teams else []
        for stage, statements in finishes:
            self.once(stage, statements)
        self.joins.pop()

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
