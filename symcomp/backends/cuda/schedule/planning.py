"""Decides which statements share a kernel, and which axes of each go to threads or to teams."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from symcomp.backends.cuda.schedule import groups, held_rows, lanes, ordered
from symcomp.backends.cuda.schedule.rows import Teams, rows_kernel
from symcomp.backends.cuda.schedule.statements import (
    MISALIGNED,
    SPLIT,
    TEAM,
    Ask,
    GridKernel,
)
from symcomp.backends.cuda.schedule.sweeps import (
    Sweep,
    as_sweeps,
    by_depth,
    crosses,
    end_at,
    lengths_of,
    longest,
    shared_depth,
)
from symcomp.backends.cuda.schedule.threads import Placement
from symcomp.graph import sizes
from symcomp.graph.node import Node, Size
from symcomp.loops.contraction import count_users
from symcomp.loops.elements import Buffer, Load, index, indices, load, reindex
from symcomp.loops.fusion import group_stages
from symcomp.loops.statements import (
    Call,
    Check,
    If,
    Lanes,
    Loop,
    Procedure,
    Stage,
    Statement,
    procedures,
    walk,
    with_blocks,
)
from symcomp.ops.formula import Term, fn

# A reduction or a scan that is known to be no longer than this is not worth dividing.
_SHORT = 1024
# With fewer rows than this, a team for each would leave most of a device idle.
_FEW_ROWS = 32
# A costlier kernel would take registers from those that shared its launch.
_COSTLIEST_LIGHT = 64


def make_kernels(main: Procedure) -> None:
    """Leaves the host only launches, control flow, and arithmetic on sizes."""
    for procedure in procedures(main):
        procedure.body = body = _Planner(procedure).block(procedure.body)
        if wide := [k for k, statement in enumerate(body) if MISALIGNED in statement.reads]:
            body.insert(wide[0], Ask("misaligned", [], [MISALIGNED]))


class _Planner:
    def __init__(self, procedure: Procedure) -> None:
        statements = list(walk(procedure.body))
        self.users = count_users(procedure.body)
        self.users.update([*procedure.arguments, *procedure.results])
        self.writers = Counter(b.storage for s in statements for b in s.outputs())
        # A callee looks for its arguments on the device.
        self.passed = {b for s in statements if isinstance(s, Call) for b in s.arguments}
        self.on_host = {MISALIGNED}
        self.placement = Placement(self.users, self.on_host)
        self.short: set[Size] = set()  # the counts of partial results
        self.done: list[Statement] = []
        # Small statements wait for one another, until a kernel needs what they compute.
        self.small: list[Statement] = []
        self.small_reads: set[Buffer] = set()
        self.small_writes: set[Buffer] = set()
        # The second steps of reductions wait for the next stages, whose kernel they may share.
        self.folds: list[Stage] = []
        # Within a side of `either`: whether rows are too long to keep, and whether they are shared.
        self.has_long_rows = False
        self.shares_rows: bool | None = None

    @contextmanager
    def new_block(self) -> Iterator[list[Statement]]:
        outer = self.done, self.small, self.small_reads, self.small_writes, self.folds
        self.done, self.small, self.folds = [], [], []
        self.small_reads, self.small_writes = set(), set()
        yield self.done
        self.finish_folds()
        self.launch_small()
        self.done, self.small, self.small_reads, self.small_writes, self.folds = outer

    def block(self, block: Sequence[Statement]) -> list[Statement]:
        with self.new_block() as done:
            for members in group_stages(block, 0, mix_depths=True):
                if self.suits_host(members[0]):
                    self.on_host.update(members[0].writes)
                    self.done.append(members[0])
                elif isinstance(members[0], Stage):
                    self.stages(members)
                else:
                    self.finish_folds()
                    self.statement(members[0])
        return done

    def suits_host(self, statement: Statement) -> bool:
        """Whether it is a check or a scalar that follows from sizes and step numbers alone."""
        if not self.on_host.issuperset(statement.reads):
            return False
        if isinstance(statement, Stage) and not statement.extents:
            target = statement.target
            return target.is_variable and self.writers[target] == 1 and target not in self.passed
        return isinstance(statement, Check)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Lanes) and groups.suits_threads(statement):
            self.launch_small()
            self.done += groups.on_threads(statement, self.placement, self.block)
        elif lanes.suits_one_thread(statement):
            self.add_small(statement)
        elif isinstance(statement, Loop):
            kernel = lanes.lanes_kernel(statement, self.placement)
            self.launch_small()
            self.add(kernel or with_blocks(statement, self.block))
        elif isinstance(statement, If):
            self.launch_small()
            self.add(with_blocks(statement, self.block))
        else:
            self.add(statement)

    def add(self, statement: Statement) -> None:
        touched = statement.reads | statement.writes
        if self.small_writes.intersection(touched) or self.small_reads.intersection(
            statement.writes
        ):
            self.launch_small()
        self.done.append(statement)

    def add_small(self, statement: Statement) -> None:
        shapes = (n.op.buffer.storage for n in lanes.sizing(statement) if isinstance(n.op, Load))
        if self.small_writes.intersection(shapes):
            self.launch_small()
        self.small.append(statement)
        self.small_reads.update(statement.reads)
        self.small_writes.update(statement.writes)
        if any(statement.check_kinds):
            self.launch_small()

    def launch_small(self) -> None:
        if self.small:
            self.done.append(lanes.one_thread_kernel(self.small, self.placement))
        self.small, self.small_reads, self.small_writes = [], set(), set()

    def ask(self, question: str, operands: list[Size], *hints: str) -> tuple[Ask, list[Node]]:
        answers = [Buffer("int64", (), hint=hint) for hint in hints]
        self.on_host.update(answers)
        self.add(asking := Ask(question, operands, answers))
        return asking, [load(answer) for answer in answers]

    def either(self, is_usual: Term, usual: Callable[[], None], rare: Callable[[], None]) -> None:
        """Plans the same stages in two ways, between which the sizes of a call decide."""
        sides = []
        for plan in usual, rare:
            users = self.users.copy()
            with self.new_block() as side:
                plan()
            sides.append(side)
            self.users |= users
        for kernel in walk(sides[1]):
            if isinstance(kernel, GridKernel):
                kernel.is_spare = True
        self.add(If(is_usual.node, sides[0], sides[1]))

    def finish_folds(self) -> None:
        while self.folds:
            self.stages([])

    def stages(self, members: list[Stage], depth: int = 1) -> None:
        """Places stages that can share their first `depth` loops."""
        if self.folds:
            folds, self.folds = self.folds, []
            for group in group_stages([*folds, *members], 0, mix_depths=True):
                self.stages(group)
        elif all(map(lanes.is_tiny, members)):
            for stage in members:
                self.add_small(stage)
        elif not any(map(ordered.is_ordered, members)):
            depth = shared_depth(members, depth)
            if not self.has_long_rows and (found := held_rows.sweeps_to_hold(members, depth)):
                self.held_or_apart(members, depth, *found)
            elif end_at(members, depth):
                self.one_domain(members, depth)
            else:
                self.several_sweeps(members, depth)
        elif len(members) == 1:
            self.in_order(members[0])
        else:
            for _, run in groupby(members, lambda stage: ordered.is_ordered(stage) and stage):
                self.stages(list(run), depth)

    def held_or_apart(
        self, members: list[Stage], depth: int, rows: range, sweeps: list[Sweep]
    ) -> None:
        """Teams hold their rows through all the sweeps if, at the call, the rows are short."""
        operands = [sizes.product(members[0].extents[: len(rows)]), longest(sweeps)]
        question = "column_teams" if held_rows.column_totals(rows, sweeps) else "holding_teams"
        asking, both = self.ask(question, operands, "teams", "lanes")
        teams = Teams(*both)
        self.short.add(teams.number)

        def together() -> None:
            steps = [
                Sweep(each.axes, [self.team_step(s, rows, each, teams) for s in each.stages])
                for each in sweeps
            ]
            asking.kernel = held_rows.holding_kernel(rows, steps, teams, self.placement)
            self.add(asking.kernel)

        def apart() -> None:
            self.has_long_rows = True
            self.stages(members, depth)
            self.finish_folds()
            self.has_long_rows = False

        self.either(fn.less(0, teams.lanes), together, apart)

    def by_team_or_shared(self, rows: Size, length: Size, plan: Callable[[], None]) -> None:
        """One team finishes a row and goes on with its total, unless rows are few and long."""

        def side(shares_rows: bool) -> None:
            self.shares_rows = shares_rows
            plan()
            self.finish_folds()
            self.shares_rows = None

        _, [count] = self.ask("teams_per_row", [rows, length], "teams_per_row")
        self.either(fn.equal(count, 1), lambda: side(False), lambda: side(True))

    def must_ask(self, rows: Size, length: Size) -> bool:
        """Whether only a call's sizes can tell if teams should share these rows."""
        are_few = isinstance(rows, int) and rows < _FEW_ROWS
        is_decided = self.shares_rows is not None or self.has_long_rows
        return not (is_decided or are_few) and self.may_be_long(length)

    def is_shared(self, length: Size) -> bool:
        return self.shares_rows is not False and self.may_be_long(length)

    def team_step(self, stage: Stage, rows: range, each: Sweep, teams: Teams) -> Stage:
        if not held_rows.is_carried(stage, rows, each):
            return self.first_step(stage, rows, each, None)
        kept = [axis for axis in range(len(stage.extents)) if not stage.reduces(axis)]
        return self.partly(stage, kept, {TEAM: teams.number})

    def in_order(self, stage: Stage) -> None:
        is_sum = stage.running and stage.combine == "sum" and stage.factor is None
        # Products are not cut into pieces: one piece could overflow where the whole does not.
        if is_sum and self.may_be_long(stage.extents[-1]):
            rows = sizes.product(stage.extents[:-1])
            _, [piece] = self.ask("piece_length", [rows, stage.extents[-1]], "piece")
            sums, starts = ordered.sums_of_pieces(stage, piece)
            self.hand_over(sums, starts)
            self.rows(range(len(starts.extents)), [Sweep((len(starts.extents),), [sums])], True)
            kernels = ordered.ordered_kernels(starts, self.placement)
            kernels.append(ordered.scan_in_pieces(stage, piece, starts.target, self.placement))
        else:
            kernels = ordered.ordered_kernels(stage, self.placement)
        for kernel in kernels:
            self.add(kernel)

    def may_be_long(self, length: Size) -> bool:
        return length > _SHORT if isinstance(length, int) else length not in self.short

    def one_domain(self, members: list[Stage], depth: int) -> None:
        """Stages over the same axes: those that most of them reduce make a sweep, the rest rows."""
        while (
            depth > 1
            and end_at(members, depth - 1)
            and any(stage.reduces(depth - 1) for stage in members)
        ):
            depth -= 1
        reduced = {stage: set(filter(stage.reduces, range(depth))) for stage in members}
        along = max(
            filter(None, reduced.values()),
            key=lambda axes: (sum(axes <= other for other in reduced.values()), max(axes)),
            default=set(),
        )
        crosswise = [s for s in members if reduced[s] and not along <= reduced[s]]
        if crosswise and not _can_be_reordered(members):
            for stage in members:
                self.stages([stage], depth)
            return
        first, second = self.divided(members, crosswise)
        each = Sweep(tuple(sorted(along)), first)
        rows = [axis for axis in range(depth) if axis not in along]
        count = sizes.product(first[0].extents[axis] for axis in rows)
        # Adjacent threads must walk the last axis, which is the one along memory.
        if depth - 1 not in along:
            self.rows(rows, [each], False, bool(along) and self.may_be_long(each.length))
        elif self.must_ask(count, each.length):
            self.by_team_or_shared(
                count, each.length, lambda: self.rows(rows, [each], True, bool(self.shares_rows))
            )
        else:
            self.rows(rows, [each], True, self.is_shared(each.length))
        if second:
            self.finish_folds()
            self.one_domain(second, depth)

    def divided(self, members: list[Stage], later: list[Stage]) -> tuple[list[Stage], list[Stage]]:
        """Two kernels' stages. Both compute the temporaries that they need, so none is stored."""
        if not later:
            return members, []
        own = self.placement.local_to(members) & {b for stage in members for b in stage.reads}
        earlier = [s for s in members if s not in later and s.target.storage not in own]
        first, second = (_with_producers(members, last, own) for last in (earlier, later))
        for buffer in own & {stage.target.storage for stage in members}:
            del self.users[buffer]  # each kernel has a copy that nothing outside it uses
        return first, second

    def several_sweeps(self, members: list[Stage], depth: int) -> None:
        """Stages that share only rows: a team takes each row through all of them, if it can."""
        sweeps = as_sweeps(members, depth)
        crosswise = [s for p in sweeps for s in p.stages if crosses(s, range(depth), p.axes)]
        walks = [each for each in sweeps if each.axes]
        rows = sizes.product(members[0].extents[:depth])
        are_few = isinstance(rows, int) and rows < _FEW_ROWS
        awaited = any(s.target.storage in reader.reads for s in crosswise for reader in members)
        later = self.with_own_terms(members, crosswise)
        nested = [each for each in sweeps if not end_at(each.stages, depth + len(each.axes))]
        if nested and len(runs := by_depth(members, depth + len(nested[0].axes))) > 1:
            for run in runs:
                for group in group_stages(run, 0, mix_depths=True):
                    self.stages(group)
        elif 0 < len(later) < len(members) and not awaited and _can_be_reordered(members):
            self.stages([stage for stage in members if stage not in later], depth)
            for group in group_stages(later, 0, mix_depths=True):
                self.stages(group)
        elif not (crosswise or nested) and len(walks) == 1 and self.must_ask(rows, walks[0].length):
            self.by_team_or_shared(rows, walks[0].length, lambda: self.stages(members, depth))
        elif (
            crosswise
            or nested
            or (len(walks) == 1 and self.is_shared(walks[0].length))
            or (are_few and self.short.isdisjoint(lengths_of(walks)))
        ):
            for each in sweeps:
                self.stages(each.stages, depth + len(each.axes))
        else:
            self.rows(range(depth), sweeps, teamed=True)

    def with_own_terms(self, members: list[Stage], reductions: list[Stage]) -> list[Stage]:
        """Reductions, and the stages that only they need, which would be stored if left behind."""
        chosen, own = set(reductions), self.placement.local_to(members)
        for stage in reversed(members):
            buffer = stage.target.storage
            readers = [other for other in members if buffer in other.reads]
            alike = all(other in chosen and other.extents == stage.extents for other in readers)
            if stage.combine is None and buffer in own and readers and alike:
                chosen.add(stage)
        return [stage for stage in members if stage in chosen]

    def rows(
        self, rows: Sequence[int], sweeps: list[Sweep], teamed: bool, split: bool = False
    ) -> None:
        count = sizes.product(sweeps[0].stages[0].extents[axis] for axis in rows)
        length = longest(sweeps)
        asking = teams = splits = None
        if teamed and split:
            hints = "teams", "lanes", "splits"
            asking, (*both, splits) = self.ask("split_teams", [count, length], *hints)
            teams = Teams(*both)
        elif teamed:
            asking, both = self.ask("teams", [count, length], "teams", "lanes")
            teams = Teams(*both)
        elif split:
            asking, [splits] = self.ask("splits", [count, length], "splits")
        if splits is not None:
            self.short.add(splits)
        sweeps = [
            Sweep(each.axes, [self.first_step(stage, rows, each, splits) for stage in each.stages])
            for each in sweeps
        ]
        kernel = rows_kernel(rows, sweeps, teams, splits, self.placement)
        is_cheap = sum(stage.cost for each in sweeps for stage in each.stages) <= _COSTLIEST_LIGHT
        kernel.is_light = is_cheap and self.short.issuperset(lengths_of(sweeps))
        are_totals = all(not p.axes or all(map(p.is_reduction, p.stages)) for p in sweeps)
        kernel.first_thread_writes = not rows and not split and are_totals
        if asking and not kernel.is_light:
            asking.kernel = kernel
        self.add(kernel)

    def first_step(
        self, stage: Stage, rows: Sequence[int], each: Sweep, splits: Node | None
    ) -> Stage:
        """A reduction over more than one team's share leaves partial results, to be folded."""
        shares = {SPLIT: splits} if splits is not None and each.is_reduction(stage) else {}
        if not shares and not any(map(stage.reduces, rows)):
            return stage
        kept = [a for a in range(len(stage.extents)) if a in rows or not stage.reduces(a)]
        return self.partly(stage, kept, shares)

    def partly(self, stage: Stage, kept: list[int], shares: dict[Node, Node]) -> Stage:
        """A reduction that stops at the `kept` axes and at the count of each index of `shares`."""
        shape = (*(stage.extents[axis] for axis in kept), *shares.values())
        partial = Buffer(stage.target.dtype, shape, stage.target.source, "partial")
        renamed = {axis: index(k) for k, axis in enumerate(kept)}
        position = sizes.as_shape(reindex(sizes.size_nodes(stage.position), renamed))
        value = load(partial, indices(len(shape)))
        self.folds.append(dataclasses.replace(stage, position=position, extents=shape, value=value))
        own = (*map(index, kept), *shares)
        combine = stage.combine if len(kept) < len(stage.extents) else None
        first = dataclasses.replace(stage, target=partial, position=own, combine=combine)
        self.hand_over(first, self.folds[-1])
        return first

    def hand_over(self, writer: Stage, reader: Stage) -> None:
        """Counts the users of a new buffer between two kernels, so that it stays in memory."""
        self.users[writer.target] = count_users([writer, reader])[writer.target]


def _can_be_reordered(members: list[Stage]) -> bool:
    """Whether no stage overwrites what another has used, so that one may run late or twice."""
    touched: set[Buffer] = set()
    for stage in members:
        touched.update(stage.reads)
        if not stage.fresh or stage.target.storage in touched:
            return False
    return True


def _with_producers(members: list[Stage], wanted: list[Stage], own: set[Buffer]) -> list[Stage]:
    needed: set[Buffer] = set()
    chosen = []
    for stage in reversed(members):
        if stage in wanted or stage.target.storage in needed:
            chosen.append(stage)
            needed.update(own.intersection(stage.reads))
    return chosen[::-1]
