"""Gives each group of lanes to one thread, which runs all of its loops and branches.

A thread's larger arrays are rows of arrays that the host allocates. If only the thread can know
how long one is, it may find its row too short: it then says so, and the host tries a longer one.
A thread whose check fails only notes its group, from which the host goes on to meet that error.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from symcomp.backends.cuda.schedule.statements import THREAD, THREADS, Atomic, GridKernel, Leave
from symcomp.backends.cuda.schedule.threads import (
    MOST_PRIVATE,
    Home,
    Placement,
    ThreadBuilder,
)
from symcomp.graph import sizes
from symcomp.graph.node import Identity, Node, Size
from symcomp.graph.traverse import substitute
from symcomp.loops.elements import Buffer, index, load
from symcomp.loops.lanes import is_known_before, widest
from symcomp.loops.outlining import DEEPEST, depth_of
from symcomp.loops.statements import Check, For, If, Lanes, Loop, Stage, Statement, Store, walk
from symcomp.ops.control import Step
from symcomp.ops.formula import fn

# With more elements than this for each lane, a launch for each statement is the faster.
_WIDEST_PER_LANE = 256
_MOST_IN_ROWS = 1 << 26  # elements for all threads, beyond which fewer of them work
_FIRST_ROOM, _MOST_TRIES = 1024, 64
_WORKER, _GROUP = index("worker"), index("group")
# The places in a kernel's notes: the longest row wanted, and the groups from the first that failed.
_WANTED, _LEFT = 0, 1


def suits_threads(lanes: Lanes) -> bool:
    """Whether it needs no library, and is shallow enough for one function."""
    is_plain = all(isinstance(s, Stage | Check | Loop | If) for s in walk(lanes.body))
    return is_plain and depth_of([lanes]) < DEEPEST


def on_threads(
    lanes: Lanes, placement: Placement, plan: Callable[[list[Statement]], list[Statement]]
) -> list[Statement]:
    """The launches, and then a loop on the host, made by `plan`, for the groups that are left."""
    builder, width = _GroupBuilder(lanes, placement), widest(lanes, _WIDEST_PER_LANE)
    launches, most = builder.launches(), sizes.multiply(lanes.count, _WIDEST_PER_LANE)
    is_narrow = isinstance(width, int) and width <= _WIDEST_PER_LANE
    if is_narrow and not lanes.check_kinds:
        return launches
    left = Buffer("int64", (), hint="groups_left")
    launches.append(_assignment(left, load(builder.notes, [_LEFT]) if lanes.check_kinds else 0))
    if not is_narrow:
        pays = fn.less_equal(*sizes.size_nodes([width, most])).node
        launches = [If(pays, launches, [_assignment(left, lanes.length)])]
    body = plan(lanes.body)
    for kernel in walk(body):
        if isinstance(kernel, GridKernel):
            kernel.is_spare = True
    is_left = fn.less_equal(sizes.size_node(sizes.subtract(lanes.length, load(left))), lanes.step)
    rest = dataclasses.replace(lanes, body=[If(is_left.node, body, [])])
    return [*launches, If(fn.less(0, load(left)).node, [rest], [])]


def _assignment(variable: Buffer, value: Size) -> Stage:
    return Stage(variable, (), (), sizes.size_node(value))


class _GroupBuilder(ThreadBuilder):
    def __init__(self, lanes: Lanes, placement: Placement) -> None:
        super().__init__([lanes], placement)
        self.lanes, self.notes = lanes, Buffer("int64", (2,), hint="notes")
        self.room, self.workers = (Buffer("int64", (), hint=x) for x in ("room", "workers"))
        placement.on_host.update([self.room, self.workers])
        self.unsized: set[Buffer] = set()
        self.in_rows: Size = 0
        for buffer in filter(placement.local_to([lanes]).__contains__, lanes.writes):
            if isinstance(count := buffer.count, int) and count <= MOST_PRIVATE:
                self.homes[buffer] = Home(self.own(buffer, count))
                continue
            if not is_known_before(lanes, count):
                self.unsized.add(buffer)
                count = load(self.room)
            rows = Buffer(buffer.dtype, (load(self.workers), count), buffer.source, buffer.hint)
            self.homes[buffer] = Home(rows, offset=sizes.multiply(_WORKER, self.size(count)))
            self.in_rows = sizes.add(self.in_rows, count)

    def launches(self) -> list[Statement]:
        """What the host does to run all groups, or those before the first that fails."""
        groups, workers = self.lanes.length, load(self.workers)
        own = For(_GROUP, _WORKER, self.size(groups), self.program(self.lanes.body), workers)
        kernel = self.kernel(workers, [For(_WORKER, THREAD, workers, [own], THREADS)])
        affordable = sizes.quotient(_MOST_IN_ROWS, sizes.maximum(self.in_rows, 1))
        count = sizes.maximum(sizes.minimum(groups, affordable), 1)
        block = [_assignment(self.workers, count), kernel]
        if self.notes in kernel.writes:
            clearing = [Store(self.notes, k, sizes.size_node(0)) for k in (_WANTED, _LEFT)]
            block.insert(1, dataclasses.replace(kernel, threads=1, body=[*clearing], private=[]))
        if not self.unsized:
            return block
        wanted, fits = load(self.notes, [_WANTED]), Buffer("bool", (), hint="fits")
        block += [_assignment(fits, fn.equal(wanted, 0).node)]
        block += [_assignment(self.room, sizes.multiply(2, wanted))]
        tries = Loop(Step(Identity())(), _MOST_TRIES, False, block, load(fits))
        return [_assignment(self.room, _FIRST_ROOM), tries]

    def flat(self, expression: Node) -> Node:
        return super().flat(substitute([expression], {self.lanes.step: _GROUP})[0])

    def program(self, block: Sequence[Statement], depth: int = 0) -> list[Statement]:
        done: list[Statement] = []
        for s in block:
            if isinstance(s, Stage) and s.target.storage in self.unsized:
                count = sizes.size_node(s.target.storage.count)
                done.append(self.leaving(fn.less(load(self.room), count).node, _WANTED, count))
            if isinstance(s, Check):
                left = sizes.subtract(self.lanes.length, _GROUP)
                done.append(self.leaving(fn.invert(s.condition).node, _LEFT, left))
            else:
                done += super().program([s])
        return done

    def leaving(self, condition: Node, place: int, note: Size) -> Statement:
        noting = Atomic(self.notes, place, sizes.size_node(self.size(note)), "max")
        return If(self.flat(condition), [noting, Leave()], [])
