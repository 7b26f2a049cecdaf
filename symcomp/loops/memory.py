"""Plans where each buffer lives, so that temporaries which are never alive together share room."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from symcomp.graph import sizes
from symcomp.loops.elements import Buffer
from symcomp.loops.statements import Choice, Repeat, Statement


@dataclass
class MemoryPlan:
    """`first_needed` lists, for some statements, the buffers to allocate just before them."""

    on_stack: list[Buffer] = field(default_factory=list)
    slots: dict[Buffer, int] = field(default_factory=dict)
    first_needed: dict[Statement, list[Buffer]] = field(default_factory=dict)


def plan_memory(
    block: Sequence[Statement], placed: Container[Buffer], largest_on_stack: int, stack_total: int
) -> MemoryPlan:
    """Places each array that is not already `placed`. The limits are in elements."""
    planner = _Planner(placed, largest_on_stack, stack_total)
    planner.visit(block, set(), outermost=True)
    return planner.plan


def _is_within_one_block(buffer: Buffer, statement: Statement) -> bool:
    """A buffer has one place, so one that both sides of a branch write is placed before them."""
    blocks = statement.blocks() if isinstance(statement, Repeat | Choice) else ()
    return sum(any(buffer in s.writes or buffer in s.reads for s in block) for block in blocks) == 1


class _Planner:
    def __init__(self, placed: Container[Buffer], largest_on_stack: int, stack_left: int) -> None:
        self.placed, self.largest_on_stack, self.stack_left = placed, largest_on_stack, stack_left
        self.plan = MemoryPlan()
        self.free: list[int] = []
        self.slot_count = 0

    def visit(self, block: Sequence[Statement], outer: set[Buffer], outermost: bool) -> None:
        touched: dict[Buffer, list[Statement]] = {}
        for statement in block:
            for buffer in statement.writes | statement.reads:
                if buffer not in outer and buffer not in self.placed:
                    touched.setdefault(buffer, []).append(statement)
        starts: dict[Statement, list[Buffer]] = {}
        ends: dict[Statement, list[Buffer]] = {}
        here = set()
        for buffer, users in touched.items():
            inside = len(users) == 1 and _is_within_one_block(buffer, users[0])
            belongs_here = not inside or (outermost and buffer.result is not None)
            if buffer.argument is None and not buffer.is_variable and belongs_here:
                starts.setdefault(users[0], []).append(buffer)
                ends.setdefault(users[-1], []).append(buffer)
                here.add(buffer)
        for statement in block:
            for buffer in starts.get(statement, ()):
                self.place(buffer, statement)
            if isinstance(statement, Repeat | Choice):
                for inner in statement.blocks():
                    self.visit(inner, outer | here, outermost=False)
            self.free += [
                self.plan.slots[b] for b in ends.get(statement, ()) if b in self.plan.slots
            ]

    def place(self, buffer: Buffer, statement: Statement) -> None:
        count = sizes.static_count(buffer.shape)
        fits = count is not None and count <= min(self.largest_on_stack, self.stack_left)
        if buffer.result is None and count is not None and fits:
            if buffer not in self.plan.on_stack:
                self.plan.on_stack.append(buffer)
                self.stack_left -= count
            return
        self.plan.first_needed.setdefault(statement, []).append(buffer)
        if buffer.result is None:
            # The slot freed last is the likeliest to be in cache.
            self.plan.slots[buffer] = self.free.pop() if self.free else self.slot_count
            self.slot_count = max(self.slot_count, self.plan.slots[buffer] + 1)
