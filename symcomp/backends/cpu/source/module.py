"""Writes a procedure as a Numba module for the CPU: one function per kernel, and a driver."""

from __future__ import annotations

import copy
import functools
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from symcomp.backends.cpu.routines import bindings
from symcomp.backends.cpu.schedule.kernels import ChunkKernel
from symcomp.backends.cpu.schedule.polling import Poll, Unlock
from symcomp.backends.source.layout import wrapped
from symcomp.backends.source.names import Names, kernel_name
from symcomp.backends.source.routines import bound
from symcomp.backends.source.writer import INDEX_NAMES, ROLES, Writer, comment, type_name
from symcomp.graph import sizes
from symcomp.graph.checks import Require
from symcomp.graph.dtypes import NAMES as DTYPE_NAMES
from symcomp.graph.dtypes import is_float
from symcomp.graph.node import Node
from symcomp.loops.elements import Buffer, Load
from symcomp.loops.statements import (
    Allocate,
    Call,
    Check,
    External,
    For,
    If,
    Loop,
    MemoryPlan,
    Procedure,
    Stage,
    Statement,
    Store,
    walk,
)
from symcomp.ops.notation import ATOM, printable
from symcomp.ops.scalar_table import coded_in

_COMBINERS = {
    "sum": "accumulate",
    "prod": "accumulate_product",
    "max": "accumulate_max",
    "min": "accumulate_min",
}
# Where each name that generated code may use is imported from.
HOMES = {
    "math": ("inf", "nan"),
    "numba": tuple(map(type_name, DTYPE_NAMES)),
    "symcomp.backends.cpu.scalars": (
        *coded_in("cpu", "scalars"),
        *_COMBINERS.values(),
        *("accumulate_dot", "convert", "count_of", "multiply_add", "select"),
    ),
    "symcomp.backends.cpu.special": coded_in("cpu", "special"),
    "symcomp.backends.cpu.support": (
        *("OUT_OF_MEMORY", "driver", "fail", "is_null", "kernel", "launch", "offset"),
        *("poll", "result", "routine", "scratch", "stack", "unlock", "unoptimized"),
    ),
    **bindings.HOMES,
}
_MOST_COMMENTS = 6
_MOST_IN_ONE_TEST = 16  # Python's parser takes a long expression by recursion

# A chunk is some ten microseconds of vector code. Starting and joining a chunk's own arrays must
# stay a small part of that, and all of those must fit in cache unless the chunks are few.
CHUNKS_FOR = """\
@routine
def chunks_for(work, length, own, summed) -> int64:
    # From sizes alone, so that results do not depend on the number of threads.
    if (work < 262144) & (summed < 8192): return 1
    worthwhile = minimum(work // 131072, work // (64 * own + 1024))
    most = maximum(262144 // (4 * own + 16), 64)
    return maximum(minimum(minimum(maximum(worthwhile, summed // 4096), most), length), 1)"""


class Module(NamedTuple):
    source: str
    checks: list[Check]  # by the number that a failure reports
    body: list[Statement]
    names: Names  # of the buffers and the kernels
    plan: MemoryPlan


def write_module(
    procedure: Procedure, writer_class: Any = None, reserved: Iterable[str] = ()
) -> Module:
    """`writer_class` may extend `DriverWriter`. The `reserved` names are given to nothing."""
    imported = (name for offered in HOMES.values() for name in offered)
    names = Names([*INDEX_NAMES, *ROLES, "call", "status", "chunks_for", *imported, *reserved])
    writer = (writer_class or DriverWriter)(names, procedure)
    driver = writer.function(procedure)
    helpers = [CHUNKS_FOR] * ("chunks_for" in writer.imports)
    writer.imports.update(["int64", "maximum", "minimum", "routine"] if helpers else [])
    imports = [
        textwrap.fill(f"from {home} import ({', '.join(used)})", 100, subsequent_indent="    ")
        if len(", ".join(used)) + len(home) > 86
        else f"from {home} import {', '.join(used)}"
        for home, offered in HOMES.items()
        if (used := sorted(writer.imports.intersection(offered)))
    ]
    source = "\n\n\n".join(["\n".join(imports), *helpers, *writer.definitions, driver]) + "\n"
    return Module(source, writer.checks, procedure.body, names, writer.plan)


def is_copy(stage: Stage) -> bool:
    """Whether a stage only moves a value that is in memory already."""
    op = stage.value.op
    return isinstance(op, Load) and op.buffer.source is stage.source and not stage.combine


def purpose_of(kernel: ChunkKernel) -> list[Node]:
    """The values that leave a kernel, which say what it is for."""
    leaving = [s for s in kernel.stages if s.target.storage in kernel.writes or s.reduces(0)]
    return list(dict.fromkeys(s.source for s in leaving or kernel.stages if s.source))


def _definition(decorator: str, name: str, parameters: Sequence[str], lines: Iterable[str]) -> str:
    header = textwrap.fill(f"def {name}({', '.join(parameters)}):", 100, subsequent_indent=" " * 8)
    return "\n".join([f"@{decorator}", header, *lines])


class _LoopWriter(Writer):
    """Writes the statements that kernels and the driver have in common."""

    def block(self, block: Iterable[Statement]) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, For):
            bounds = [statement.start, statement.stop, statement.step]
            bounds = bounds if statement.step != 1 else bounds[statement.start == 0 : 2]
            span = ", ".join(map(self.text, bounds))
            with self.indented(
                f"for {self.leaf(statement.index)} in range({span}):", statement.writes
            ):
                self.block(statement.body)
        elif isinstance(statement, Poll):
            self.line(self.call("poll", *map(self.text, statement.expressions())))
        else:
            assert isinstance(statement, Store)
            self.store(statement)

    def store(self, store: Store) -> None:
        target, value = store.target, self.text(store.value)
        place = self.element(target, self.text(store.address))
        if store.combine is None:
            self.line(f"{place} = {value}")
        elif store.ordered and store.combine == "sum" and is_float(target.dtype):
            self.line(f"{place} += {value}")
        else:
            self.line(f"{place} = {self.call(_COMBINERS[store.combine], place, value)}")
        self.forget([target.storage])

    def declare(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if not buffer.is_variable:
                room = self.call("stack", self.type(buffer.dtype), buffer.count)
                self.line(f"{self.names.buffer(buffer)} = {room}")


class DriverWriter(_LoopWriter):
    def __init__(self, names: Names, procedure: Procedure) -> None:
        super().__init__(names, set(), procedure.body)
        self.definitions: list[str] = []
        self.checks: list[Check] = []
        self.plan = procedure.memory
        self.last_comment = ""
        self.stored: dict[Node, str] = {}  # the values that earlier kernels have left in arrays

    def function(self, procedure: Procedure) -> str:
        parameters = ["call", *map(self.names.buffer, procedure.arguments)]
        parameters += [self.names.of(extent, extent.name or "n") for extent in procedure.extents]
        parameters += map(self.names.buffer, procedure.results * (procedure in self.names.given))
        self.argument_counts = {argument.count for argument in procedure.arguments}
        self.declare(procedure.memory.on_stack)
        self.block(procedure.body)
        self.line("return 0")
        mark = "unoptimized" if procedure.only_directs else "driver"
        self.imports.add(mark)
        return _definition(mark, self.names.given.get(procedure, "run"), parameters, self.lines)

    def procedure(self, call: Call) -> None:
        callee = call.procedure.definition
        if callee not in self.names.given:
            self.names.of(callee, callee.name)
            writer = copy.copy(self)
            Writer.__init__(writer, self.names, self.imports, callee.body)
            self.definitions.append(writer.function(callee))
        arguments, results = (map(self.names.buffer, x) for x in (call.arguments, call.results))
        given = ", ".join(["call", *arguments, *map(self.text, call.extents), *results])
        self.remark(call.source)
        self.line(f"status = {self.names.given[callee]}({given})")
        self.line("if status: return status")

    def allocate(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            dtype = self.type(buffer.dtype)
            if buffer.result is not None:
                shape = ", ".join(map(self.text, buffer.shape)) + "," * (len(buffer.shape) == 1)
                room = self.call("result", "call", buffer.result, dtype, f"({shape})")
            else:
                room = self.call(
                    "scratch", "call", self.plan.slots[buffer], dtype, self.count(buffer)
                )
            self.line(f"{self.names.buffer(buffer)} = {room}")
        for first in range(0, len(buffers), _MOST_IN_ONE_TEST):
            self.imports.add("OUT_OF_MEMORY")
            tested = buffers[first : first + _MOST_IN_ONE_TEST]
            failed = " | ".join(self.call("is_null", self.names.buffer(b)) for b in tested)
            self.line(f"if {failed}: return OUT_OF_MEMORY")

    def count(self, buffer: Buffer) -> str:
        """The number of elements, or -1 if it overflows, which no allocation accepts."""
        count = buffer.count
        terms = sizes.terms_of(count)
        factors = [size for size in buffer.shape if size != 1]
        if len(terms) == 1:
            [(atoms, c)] = terms.items()
            factors = [*atoms, *[c] * (c != 1)]
        if len(factors) < 2 or count in self.argument_counts or buffer.hint == "partial":
            return self.text(count)
        return functools.reduce(functools.partial(self.call, "count_of"), map(self.text, factors))

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Store) and statement.target.hint == "chunks":
            self.paragraph()
        if isinstance(statement, Allocate):
            self.allocate(statement.buffers)
        elif isinstance(statement, Call):
            self.procedure(statement)
        elif isinstance(statement, Unlock):
            self.line(self.call("unlock", "call", self.text(statement.work)))
        elif isinstance(statement, ChunkKernel):
            self.kernel(statement)
        elif isinstance(statement, Check):
            self.check(statement)
        elif isinstance(statement, Loop):
            self.repeat(statement)
        elif isinstance(statement, If):
            with self.indented(f"if {self.text(statement.condition)}:"):
                self.block(statement.then)
            with self.indented("else:"):
                self.block(statement.otherwise)
        elif isinstance(statement, External):
            self.remark(statement.source)
            self.imports.add("OUT_OF_MEMORY")
            with bound(self, statement, bindings.BINDINGS) as (function, arguments):
                self.line(f"if {self.call(function, 'call', *arguments)}: return OUT_OF_MEMORY")
        else:
            sources = [s.source for s in walk([statement]) if s.source is not None]
            if sources and isinstance(statement, For) and self.depth <= 2:
                self.remark(sources[-1])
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
                self.line("# Another variant of this function takes such sizes.")
            elif isinstance(op := check.source.op, Require):
                self.line(f"# {op.error}: {printable(op.message)}")
            details = [self.text(detail) for detail in check.details]
            self.line(f"return {self.call('fail', 'call', len(self.checks), *details)}")
        self.checks.append(check)

    def repeat(self, loop: Loop) -> None:
        self.remark(loop.source)
        first, end = (sizes.add(loop.length, -1), -1) if loop.reverse else (0, loop.length)
        if loop.body and isinstance(poll := loop.body[0], Poll) and poll.step != 1:
            self.in_strips(loop, poll, self.text(first), self.text(end))
            return
        steps = f"{self.text(first)}, -1, -1" if loop.reverse else self.text(end)
        with self.indented(f"for {self.leaf(loop.step)} in range({steps}):", loop.writes):
            self.block(loop.body)
            if loop.stop is not None:
                self.line(f"if {self.text(loop.stop)}: break")

    def in_strips(self, loop: Loop, poll: Poll, first: str, end: str) -> None:
        """Writes a tight loop with its poll outside, so that LLVM can still unroll it."""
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

    def kernel(self, kernel: ChunkKernel) -> None:
        self.imports.add("kernel")
        given = [
            self.names.buffer(x) if isinstance(x, Buffer) else self.leaf(x)
            for x in kernel.parameters
        ]
        sources = purpose_of(kernel)
        computed = [] if all(map(is_copy, kernel.stages)) else sources
        if name := self.names.given.get(kernel.definition):
            self.remark(computed[-1] if computed else None)
        else:
            name = self.names.of(kernel.definition, kernel_name(sources, copies=not computed))
            writer = _LoopWriter(self.names.inside(kernel.parameters), self.imports, kernel.body)
            writer.declare(kernel.private)
            writer.block(kernel.body)
            about = [x for text in self.last_comments(computed) for x in wrapped(text, "    ")]
            parameters = ["chunk", "start", "stop", *given]
            self.definitions.append(_definition("kernel", name, parameters, about + writer.lines))
        extent = self.text(kernel.extent)
        if kernel.chunks == 1:
            self.line(f"{name}(0, 0, {extent}, {', '.join(given)})")
        else:
            packed = f"({', '.join(given)}{',' * (len(given) == 1)})"
            self.line(self.call("launch", "call", name, self.text(kernel.chunks), extent, packed))

    def last_comments(self, sources: Sequence[Node]) -> list[str]:
        found: dict[str, None] = {}
        for source in reversed(sources):
            if len(found) < _MOST_COMMENTS and (text := comment(source, self.stored)):
                found[text] = None
        return list(reversed(found))
