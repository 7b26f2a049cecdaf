"""Writes a procedure as a function that reads as the model's steps, and all that it calls."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from symcomp.backends.cpu.routines.bindings import BINDINGS
from symcomp.backends.cpu.schedule.kernels import ChunkKernel
from symcomp.backends.cpu.schedule.lanes import ThreadedLanes
from symcomp.backends.cpu.schedule.polling import Poll, Unlock
from symcomp.backends.cpu.source.kernels import KernelWriter, is_copy, purpose_of
from symcomp.backends.cpu.source.statements import Callee, Parameter, StatementWriter
from symcomp.backends.cpu.source.vocabulary import PREPARE
from symcomp.backends.source.layout import as_list, as_tuple
from symcomp.backends.source.names import Names, kernel_name
from symcomp.backends.source.routines import bound
from symcomp.backends.source.writer import comment, last_comments
from symcomp.graph import sizes
from symcomp.graph.checks import Require
from symcomp.graph.node import Node, Size
from symcomp.loops.elements import Buffer
from symcomp.loops.statements import (
    Allocate,
    Call,
    Check,
    External,
    For,
    Kernel,
    Loop,
    Procedure,
    Statement,
    after_checks,
    walk,
)
from symcomp.ops.notation import ATOM, printable


def _opening_length(body: Sequence[Statement]) -> int:
    """How many statements come before the work: checks, and then the making of the results."""
    end = next((k + 1 for k, s in enumerate(body) if isinstance(s, Unlock)), after_checks(body))
    makes = isinstance(first := body[end] if end < len(body) else None, Allocate) and all(
        buffer.result is not None for buffer in first.buffers
    )
    return end and end + makes


def _computed_by(kernel: ChunkKernel) -> list[Node]:
    return [] if all(map(is_copy, kernel.stages)) else purpose_of(kernel)


class DriverWriter(StatementWriter):
    """Writes the model. Its copies, which write other functions, add to the same lists."""

    def __init__(self, names: Names, main: Procedure) -> None:
        super().__init__(names, set(), ())
        self.main = main
        self.definitions: list[str] = []
        self.callees: dict[Kernel | Procedure, Callee] = {}
        self.checks: list[Check] = []
        self.stored: dict[Node, str] = {}  # the values that earlier steps have left in arrays
        self.last_comment = ""

    def for_block(self, block: Sequence[Statement]) -> DriverWriter:
        writer = copy.copy(self)
        StatementWriter.__init__(writer, self.names, self.imports, block)
        return writer

    def model(self, name: str, axes: Sequence[tuple[int, int]], is_single: bool) -> list[str]:
        """All the functions, the model first. `axes` has the argument and axis of each extent."""
        main, names = self.main, self.names
        parameters = [*map(names.buffer, main.arguments)]
        split = _opening_length(main.body)
        opening, steps = self.for_block(main.body[:split]), self.for_block(main.body[split:])
        for extent, (k, axis) in zip(main.extents, axes, strict=True):
            names.of(extent, extent.name or "n")  # for reports
            opening.named[extent] = steps.named[extent] = f"{parameters[k]}.shape[{axis}]", ATOM
        if split:
            opening.block(main.body[:split])
            allocations = (s for s in main.body[:split] if isinstance(s, Allocate))
            made = as_list([names.buffer(x) for s in allocations for x in s.buffers])
            opening.line(f"return {made}".strip())
            steps.line(f"{made} = " * bool(made) + f"{PREPARE}({', '.join(parameters)})")
        steps.declare(main.memory.on_stack)
        steps.steps(main.body[split:])
        results = [*map(names.buffer, main.results)]
        steps.paragraph()
        steps.line(f"return {results[0] if is_single else as_tuple(results)}")
        last = [opening.definition("routine", PREPARE, parameters)] if split else []
        return [steps.definition(_mark(main), name, parameters), *self.definitions, *last]

    def steps(self, block: Sequence[Statement]) -> None:
        self.block(block)

    def room(self, array: Buffer) -> str | None:
        if array.result is not None:
            return f"result={array.result}"
        return f"slot={slots[array]}" if array in (slots := self.main.memory.slots) else None

    def procedure(self, call: Call) -> None:
        if (callee := call.procedure.definition) not in self.callees:
            name, position = self.names.of(callee, callee.name), len(self.definitions)
            parameters: list[Parameter] = [*callee.arguments, *callee.extents, *callee.results]
            writer = self.for_block(callee.body)
            writer.read_sizes_from(parameters)
            writer.declare(callee.memory.on_stack)
            writer.block(callee.body)
            takes = writer.needed(parameters)
            header = writer.annotated(parameters[k] for k in takes)
            self.definitions.insert(position, writer.definition(_mark(callee), name, header))
            self.callees[callee] = Callee(name, takes)
        self.invoke(self.callees[callee], [*call.arguments, *call.extents, *call.results])

    def kernel(self, kernel: ChunkKernel) -> None:
        if (first := kernel.definition) not in self.callees:
            computed = _computed_by(kernel)
            name = self.names.of(first, kernel_name(purpose_of(kernel), copies=not computed))
            writer = KernelWriter(self.names, self.imports, kernel)
            comments = last_comments(computed, self.stored)
            self.callees[first], text = writer.function(name, comments, self.room)
            self.definitions.append(text)
        self.invoke(self.callees[first], kernel.parameters)

    def invoke(self, callee: Callee, given: Sequence[Buffer | Size]) -> None:
        def texts(positions: Iterable[int]) -> list[str]:
            chosen = (given[k] for k in positions)
            return [self.array(x) if isinstance(x, Buffer) else self.text(x) for x in chosen]

        call = f"{callee.name}({', '.join(texts(callee.takes))})"
        self.line(f"{as_list(texts(callee.returns))} = {call}" if callee.returns else call)

    def block(self, block: Iterable[Statement]) -> None:
        block = list(block)
        for statement, following in zip_longest(block, block[1:]):
            self.remark(self.subject(following if isinstance(statement, Allocate) else statement))
            self.statement(statement)

    def subject(self, statement: Statement | None) -> Node | None:
        """The value that a step is there for."""
        if isinstance(statement, ChunkKernel):
            return next(reversed(_computed_by(statement)), None)
        if isinstance(statement, For) and self.depth <= 2:
            return next((s.source for s in reversed([*walk([statement])]) if s.source), None)
        return statement.source if isinstance(statement, Call | External | Loop) else None

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Allocate):
            self.declare(statement.buffers, self.room)
        elif isinstance(statement, Call):
            self.procedure(statement)
        elif isinstance(statement, Unlock):
            self.line(self.call("unlock", self.text(statement.work)))
        elif isinstance(statement, ChunkKernel):
            self.kernel(statement)
        elif isinstance(statement, Check):
            self.check(statement)
        elif isinstance(statement, ThreadedLanes):
            self.on_threads(statement)
        elif isinstance(statement, Loop) and (poll := _poll_of_strips(statement)):
            self.in_strips(statement, poll)
        elif isinstance(statement, External):
            with bound(self, statement, BINDINGS) as (function, arguments):
                self.line(self.call(function, *arguments))
        else:
            super().statement(statement)
        self.forget(statement.writes)
        self.stored |= self.names.values_in(statement.writes)

    def paragraph(self) -> None:
        if self.lines and self.lines[-1] and not self.lines[-1].endswith(":"):
            self.lines.append("")

    def remark(self, source: Node | None) -> None:
        if (text := comment(source, self.stored)) and text != self.last_comment:
            self.paragraph()
            self.line(text)
            self.last_comment = text

    def check(self, check: Check) -> None:
        with self.indented(f"if not {self.text(check.condition, ATOM)}:"):
            if check.source is None:
                self.line(f"raise {self.call('OtherSizes', len(self.checks))}")
            else:
                if isinstance(op := check.source.op, Require):
                    self.line(f"# {op.error}: {printable(op.message)}")
                wording = self.names.of(check, f"CHECK_{len(self.checks)}")
                self.line(f"raise {self.call('Failure', wording, *map(self.text, check.details))}")
        self.checks.append(check)

    def on_threads(self, lanes: ThreadedLanes) -> None:
        chunks, groups = self.names.fresh("chunks"), self.text(lanes.length)
        self.line(f"{chunks} = {self.text(lanes.chunks)}")
        with self.indented(f"for chunk in {self.call('prange', chunks)}:", lanes.writes):
            self.line(f"start, stop = {self.call('bounds', 'chunk', chunks, groups)}")
            with self.indented(f"for {self.names.of(lanes.step, 'group')} in range(start, stop):"):
                self.block(lanes.body)

    def in_strips(self, loop: Loop, poll: Poll) -> None:
        """Writes a tight loop with its poll outside, so that LLVM can still unroll it."""
        bounds = (sizes.add(loop.length, -1), -1) if loop.reverse else (0, loop.length)
        first, end = map(self.text, bounds)
        strip, sign = self.names.fresh("strip"), "-" if loop.reverse else ""
        with self.indented(f"for {strip} in range({first}, {end}, {sign}{poll.step}):"):
            self.line(self.call("poll", strip, poll.work, poll.step))
            if loop.reverse:
                steps = f"{self.call('maximum', f'{strip} - {poll.step}', -1)}, -1"
            else:
                steps = self.call("minimum", f"{strip} + {poll.step}", end)
            header = f"for {self.leaf(loop.step)} in range({strip}, {steps}):"
            with self.indented(header, loop.writes):
                self.block(loop.body[1:])


def _poll_of_strips(loop: Loop) -> Poll | None:
    return next((s for s in loop.body[:1] if isinstance(s, Poll) and s.step != 1), None)


def _mark(procedure: Procedure) -> str:
    return "unoptimized" if procedure.only_directs else "driver"
