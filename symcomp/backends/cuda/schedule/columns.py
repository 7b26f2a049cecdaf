"""Builds a kernel whose teams reduce the columns of the rows that they pass over.

A lane takes the same few columns of every row, so their totals stay in its registers.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from symcomp.backends.cuda.schedule.rows import RowBuilder, Teams
from symcomp.backends.cuda.schedule.runs import Runs
from symcomp.backends.cuda.schedule.statements import COLUMNS_PER_LANE, LANE, GridKernel, Let
from symcomp.backends.cuda.schedule.sweeps import Sweep, as_sweeps, crosses, end_at
from symcomp.backends.cuda.schedule.threads import (
    Placement,
    element,
    loops_of,
    reduction_step,
    with_indices,
)
from symcomp.backends.cuda.schedule.wide import FIRST, PART, widened
from symcomp.graph import sizes
from symcomp.graph.node import Size
from symcomp.loops.elements import Buffer, buffer_of, index, uses
from symcomp.loops.statements import For, If, Stage, Statement, Store
from symcomp.ops.formula import fn

SLOT, _TURNS = index("slot"), index("first_turn")
# The totals that a lane may keep for each of its columns.
_MOST_TOTALS = 4


def is_carried(stage: Stage, rows: Sequence[int], each: Sweep) -> bool:
    """Whether it reduces all the rows, and keeps the elements of its sweep apart."""
    is_reduction = stage.combine is not None and stage.fresh and all(map(stage.reduces, rows))
    return is_reduction and not any(map(stage.reduces, each.axes))


def sweeps_with_columns(members: list[Stage], depth: int) -> tuple[range, list[Sweep]] | None:
    """The axes of rows and the sweeps along them, if teams gain by reducing the columns too."""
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
    return (rows, sweeps) if _saves_a_sweep(rows, sweeps) else None


def _saves_a_sweep(rows: Sequence[int], sweeps: Sequence[Sweep]) -> bool:
    """Whether reductions of rows and of columns read a large array, and the totals are few."""
    walking = [(stage, each) for each in sweeps if each.axes for stage in each.stages]
    written = {stage.target.storage for stage, _ in walking}
    totals = sum(
        sizes.static_count(n for a, n in _inner(stage, rows, each) if not stage.reduces(a)) or 0
        for stage, each in walking
        if is_carried(stage, rows, each)
    )
    return (
        0 < totals <= _MOST_TOTALS
        and any(each.is_reduction(stage) and not stage.reduces(rows[0]) for stage, each in walking)
        and any(
            uses(load, rows[-1]) and uses(load, each.axes[-1])
            for stage, each in walking
            for load in stage.loads
            if buffer_of(load).storage not in written
        )
    )


def _inner(stage: Stage, rows: Sequence[int], each: Sweep) -> list[tuple[int, Size]]:
    return list(enumerate(stage.extents))[len(rows) + len(each.axes) :]


def columns_kernel(
    rows: Sequence[int], sweeps: Sequence[Sweep], teams: Teams, placement: Placement
) -> GridKernel:
    """Each team writes its share of the carried stages. No sweep is longer than its lanes hold."""
    builder = _ColumnBuilder(rows, sweeps, teams, placement)
    builder.shrink_temporaries()
    kernel = builder.across_teams(loops_of(sweeps[0].stages[0], rows), teams)
    *opening, turns = kernel.body
    assert isinstance(turns, For)
    body = [*opening, builder.row_runs.around(turns, _TURNS), *builder.closing]
    return dataclasses.replace(kernel, body=body)


class _ColumnBuilder(RowBuilder):
    def __init__(
        self, rows: Sequence[int], sweeps: Sequence[Sweep], teams: Teams, placement: Placement
    ) -> None:
        super().__init__(rows, sweeps, teams, None, placement)
        self.carried = {
            s: each for each in sweeps for s in each.stages if is_carried(s, rows, each)
        }
        self.shares = {stage.target.storage for stage in self.carried}
        self.row_runs = Runs(self)
        self.handing_over: list[Statement] = []  # of the sweep that is being built
        self.closing: list[Statement] = []

    def is_private(self, storage: Buffer) -> bool:
        return storage in self.shares or super().is_private(storage)

    def serially(self, stage: Stage, axes: Sequence[int]) -> list[Statement]:
        if stage not in self.carried:
            return super().serially(stage, axes)
        assert stage.combine is not None
        kept = loops_of(stage, (axis for axis in axes if not stage.reduces(axis)))
        is_column = bool(self.carried[stage].axes)
        held = {SLOT: COLUMNS_PER_LANE} | kept if is_column else kept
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
        statements, width = widened(self, loop, wholly=True)
        self.opening += statements[:-2]  # where a wide loop ends, which the closing needs too
        hand_over, self.handing_over = with_indices(lets, self.handing_over), []
        parts = For(PART, 0, width, [Let(loop.index, sizes.add(FIRST, PART)), *hand_over])
        steps = []
        for each in (s for s in statements if isinstance(s, For)):
            last, count = ([parts], width) if each.index is FIRST else (hand_over, 1)
            steps += _by_slots(each, count)
            if hand_over:
                self.closing += _by_slots(dataclasses.replace(each, body=[*last]), count)
        return [*runs.starts, *steps, *runs.ends]


def _by_slots(loop: For, width: int) -> list[Statement]:
    """A lane's loop in a form that unrolls, so that each SLOT becomes a register."""
    if width == 1:
        return [For(SLOT, 0, COLUMNS_PER_LANE, [_step(loop, SLOT, loop.body)])]
    # The compiler would leave a loop of wide steps rolled, though it has only two or four.
    steps = []
    for count in range(COLUMNS_PER_LANE // width):
        slot = [Let(SLOT, sizes.add(count * width, PART))]
        body = [
            dataclasses.replace(s, body=with_indices(slot, s.body)) if isinstance(s, For) else s
            for s in loop.body
        ]
        steps.append(_step(loop, count, body))
    return steps


def _step(loop: For, count: Size, body: list[Statement]) -> Statement:
    """The step of a loop that comes after `count` others, if it has that many."""
    place = sizes.add(loop.start, sizes.multiply(count, loop.step))
    is_inside = fn.less(*sizes.size_nodes([place, loop.stop])).node
    return If(is_inside, [Let(loop.index, place), *body], [])
