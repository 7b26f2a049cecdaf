"""The statements that only a GPU has. Inside kernels they stand beside `Store` and `For`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from symcomp.graph.node import Node, Size
from symcomp.loops.elements import Buffer, index
from symcomp.loops.statements import (
    Check,
    Kernel,
    Procedure,
    Stage,
    Statement,
    Store,
    all_statements,
    walk,
)

# A thread's number in the grid and their count; its team's number, and its own within the team.
THREAD, THREADS, TEAM, LANE = map(index, ("thread", "threads", "team", "lane"))
# Which share of a row a team takes, where several take one row.
SPLIT = index("split")
# The most that a thread moves in one access, whose address must be a multiple of it.
WIDE_BYTES = 16
# The most columns whose totals a lane keeps from row to row.
COLUMNS_PER_LANE = 8
# On the host: 1 if some argument starts at another address, else 0. All other arrays are aligned.
MISALIGNED = Buffer("int64", (), hint="misaligned")


@dataclass(eq=False)
class GridKernel(Kernel):
    """A body for up to `threads` threads. If it has teams, each is `lanes` adjacent threads."""

    threads: Size
    body: list[Statement]
    private: list[Buffer]  # the variables and small arrays that each thread has to itself
    sources: list[Node]  # the values of the graph that it computes
    lanes: Node | None = None

    def expressions(self) -> Iterable[Size | None]:
        return (self.threads, self.lanes)

    def binds(self) -> Sequence[Node]:
        return (THREAD, THREADS, TEAM, LANE)

    def inside(self) -> Sequence[object]:
        return (self.lanes, *super().inside())

    @property
    def checks(self) -> list[Check]:
        return [statement for statement in walk(self.body) if isinstance(statement, Check)]


@dataclass(eq=False)
class Ask(Statement):
    """On the host: asks the device how to divide work of these sizes."""

    question: str
    operands: list[Size]
    answers: list[Buffer]

    def expressions(self) -> Iterable[Size | None]:
        return self.operands

    def outputs(self) -> Iterable[Buffer]:
        return self.answers


@dataclass(eq=False)
class Let(Statement):
    """Defines a loop index as ``dividend // divisor``, of which neither is negative."""

    index: Node
    dividend: Size
    divisor: Size = 1

    def expressions(self) -> Iterable[Size | None]:
        return (self.dividend, self.divisor)

    def defines(self) -> Sequence[Node]:
        return (self.index,)


class Atomic(Store):
    """Combines a value into an element that other threads may be combining into."""


class Exchange(Store):
    """Gives every lane of a team the combination of all their values.

    All threads of the block must reach it.
    """


@dataclass(eq=False)
class WideAccess(Statement):
    """Moves `WIDE_BYTES` between an array in memory and a `part` that one thread has to itself."""

    array: Buffer
    address: Size
    part: Buffer

    def expressions(self) -> Iterable[Size | None]:
        return (self.address,)


class WideLoad(WideAccess):
    def inputs(self) -> Iterable[Buffer]:
        return (self.array,)

    def outputs(self) -> Iterable[Buffer]:
        return (self.part,)


class WideStore(WideAccess):
    def inputs(self) -> Iterable[Buffer]:
        return (self.part,)

    def outputs(self) -> Iterable[Buffer]:
        return (self.array,)


@dataclass(eq=False)
class Barrier(Statement):
    """Waits until all threads of the block are here, and their writes can be read."""


def host_variables(main: Procedure) -> set[Buffer]:
    """The scalars that the host computes itself. All else is on the device."""
    return {b for s in all_statements(main) if isinstance(s, Ask | Stage) for b in s.writes}
