"""The statements that only a GPU has. Inside kernels they stand beside `Store` and `For`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from symcomp.graph.node import Node, Size
from symcomp.loops.elements import Buffer, index
from symcomp.loops.statements import (
    Check,
    If,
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
# On the host: 1 if some argument starts at another address, else 0. All other arrays are aligned.
MISALIGNED = Buffer("int64", (), hint="misaligned")

Positions = dict[tuple[Buffer, Size], tuple[Size, ...]]  # in an array, by their addresses


@dataclass(eq=False)
class GridKernel(Kernel):
    """A body for up to `threads` threads."""

    threads: Size
    body: list[Statement]
    private: list[Buffer]  # the variables and small arrays that each thread has to itself
    sources: list[Node]  # the values of the graph that it computes
    team_size: Node | None = None  # where a team may need a larger block than usual
    takes_any_threads: bool = False  # it loops over its work, however many there are
    first_thread_writes: bool = False  # and no other does, and only after all have read
    is_light: bool = False  # it has little to do for each thread, and can share a launch
    is_spare: bool = False  # few sizes need it, so it is compiled only if a call has them
    positions: Positions = field(default_factory=dict)

    def expressions(self) -> Iterable[Size | None]:
        return (self.threads, self.team_size)

    def binds(self) -> Sequence[Node]:
        return (THREAD, THREADS)

    @property
    def checks(self) -> list[Check]:
        return [statement for statement in walk(self.body) if isinstance(statement, Check)]


@dataclass(eq=False)
class Ask(Statement):
    """On the host: asks the device how to divide work of these sizes, for a `kernel` if any."""

    question: str
    operands: list[Size]
    answers: list[Buffer]

    def __post_init__(self) -> None:
        self.kernel: GridKernel | None = None  # which is built from the answers, and so later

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


class Section(If):
    """What had been a kernel of its own, within one that it shares."""


class Atomic(Store):
    """Combines a value into an element that other threads may be combining into."""


@dataclass(eq=False)
class Exchange(Store):
    """Gives every lane of a team the combination of all their values.

    A team is `lanes` adjacent threads. All threads of the block must reach it.
    """

    lanes: Size = 1

    def expressions(self) -> Iterable[Size | None]:
        return (*super().expressions(), self.lanes)


@dataclass(eq=False)
class WideAccess(Statement):
    """Moves `WIDE_BYTES` between an array in memory and a `part` that one thread has to itself."""

    function: ClassVar[str]
    array: Buffer
    address: Size
    part: Buffer

    def expressions(self) -> Iterable[Size | None]:
        return (self.address,)


class WideLoad(WideAccess):
    function = "load_wide"

    def inputs(self) -> Iterable[Buffer]:
        return (self.array,)

    def outputs(self) -> Iterable[Buffer]:
        return (self.part,)


class WideStore(WideAccess):
    function = "store_wide"

    def inputs(self) -> Iterable[Buffer]:
        return (self.part,)

    def outputs(self) -> Iterable[Buffer]:
        return (self.array,)


@dataclass(eq=False)
class RowAccess(WideAccess):
    """Moves the first `count` of a lane's slots, which are pairs of elements `step` apart."""

    step: Size
    count: Size
    is_aligned: Node  # so that each pair is whole, and takes one access

    def expressions(self) -> Iterable[Size | None]:
        return (self.address, self.step, self.count, self.is_aligned)


class RowLoad(RowAccess, WideLoad):
    function = "load_row"


class RowStore(RowAccess, WideStore):
    function = "store_row"


@dataclass(eq=False)
class Barrier(Statement):
    """Waits until all threads of the block are here, and their writes can be read."""


@dataclass(eq=False)
class Leave(Statement):
    """Ends the thread."""


def host_variables(main: Procedure) -> set[Buffer]:
    """The scalars that the host computes itself. All else is on the device."""
    return {b for s in all_statements(main) if isinstance(s, Ask | Stage) for b in s.writes}
