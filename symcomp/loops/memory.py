"""Plans where each buffer lives, so that temporaries which are never alive together share room."""

from __future__ import annotations

from collections.abc import Container

from symcomp.graph import sizes
from symcomp.graph.dtypes import DTYPES
from symcomp.loops.elements import Buffer
from symcomp.loops.statements import (
    Allocate,
    Call,
    If,
    Loop,
    MemoryPlan,
    Procedure,
    Statement,
    procedures,
    walk,
)


def place_buffers(
    main: Procedure, placed: Container[Buffer], largest_on_stack: int, stack_total: int
) -> None:
    """Finds room for each array that is not already `placed`.

    An array on the stack has at most `largest_on_stack` elements. Those of a procedure, and of all
    that are running inside it, have at most `stack_total` bytes.
    """
    slots: dict[Buffer, int] = {}
    ends: dict[Procedure, int] = {}  # a procedure's slots come after those of all that it calls
    stack_left: dict[Procedure, int] = {}
    for procedure in procedures(main):
        inside = list(walk(procedure.body))
        given = {b for s in inside if isinstance(s, Allocate) for b in s.buffers}
        given.update(procedure.arguments, () if procedure is main else procedure.results)
        callees = [s.procedure for s in inside if isinstance(s, Call)]
        first = max((ends[x] for x in callees), default=0)
        left = min((stack_left[x] for x in callees), default=stack_total)
        procedure.memory = MemoryPlan([], slots)
        planner = _Planner(procedure.memory, placed, first, largest_on_stack, left)
        planner.visit(procedure.body, given, outermost=True)
        ends[procedure], stack_left[procedure] = planner.slot_count, planner.stack_left


def _is_within_one_block(buffer: Buffer, statement: Statement) -> bool:
    """A buffer has one place, so one that both sides of a branch write is placed before them."""
    blocks = statement.blocks() if isinstance(statement, Loop | If) else ()
    return sum(any(buffer in s.writes or buffer in s.reads for s in block) for block in blocks) == 1


class _Planner:
    def __init__(
        self, plan: MemoryPlan, placed: Container[Buffer], first_slot: int, largest: int, total: int
    ) -> None:
        self.plan, self.placed, self.slot_count = plan, placed, first_slot
        self.largest_on_stack, self.stack_left = largest, total
        self.free: list[int] = []

    def visit(self, block: list[Statement], outer: set[Buffer], outermost: bool) -> None:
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
            if not buffer.is_variable and belongs_here:
                starts.setdefault(users[0], []).append(buffer)
                ends.setdefault(users[-1], []).append(buffer)
                here.add(buffer)
        done: list[Statement] = []
        for statement in block:
            if needed := [b for b in starts.get(statement, ()) if not self.goes_on_stack(b)]:
                done.append(self.allocation(needed))
            done.append(statement)
            if isinstance(statement, Loop | If):
                for inner in statement.blocks():
                    self.visit(inner, outer | here, outermost=False)
            self.free += [
                self.plan.slots[b] for b in ends.get(statement, ()) if b in self.plan.slots
            ]
        block[:] = done

    def goes_on_stack(self, buffer: Buffer) -> bool:
        count, item = sizes.static_count(buffer.shape), DTYPES[buffer.dtype].bits // 8
        most = min(self.largest_on_stack, self.stack_left // item)
        if buffer.result is not None or not buffer.is_static or count is None or count > most:
            return False
        if buffer not in self.plan.on_stack:
            self.plan.on_stack.append(buffer)
            self.stack_left -= count * item
        return True

    def allocation(self, buffers: list[Buffer]) -> Allocate:
        for buffer in buffers:
            if buffer.result is None:
                # The slot freed last is the likeliest to be in cache.
                self.plan.slots[buffer] = self.free.pop() if self.free else self.slot_count
                self.slot_count = max(self.slot_count, self.plan.slots[buffer] + 1)
        return Allocate(buffers)
