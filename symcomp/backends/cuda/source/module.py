"""Writes a procedure as a module for CUDA: its kernels, and a driver in plain Python."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from symcomp.backends.cuda.routines.bindings import BINDINGS
from symcomp.backends.cuda.schedule.statements import Ask, GridKernel, host_variables
from symcomp.backends.cuda.source.kernel_writer import Definition, KernelWriter, stored_as
from symcomp.backends.source.layout import as_tuple, import_lines, wrapped
from symcomp.backends.source.names import Names, kernel_name
from symcomp.backends.source.routines import bound, homes
from symcomp.backends.source.writer import Text, Writer, comment, type_name
from symcomp.graph.dtypes import NAMES as DTYPE_NAMES
from symcomp.graph.node import Node, Size
from symcomp.loops.elements import INDEX_NAMES, Buffer, Load
from symcomp.loops.statements import (
    Allocate,
    Call,
    Check,
    External,
    MemoryPlan,
    Procedure,
    Stage,
    Statement,
    after_checks,
    all_statements,
    procedures,
)
from symcomp.ops.scalar_table import coded_in

# Where each name that generated code may use is imported from.
_HOMES = {
    "math": ("inf", "nan"),
    "symcomp.backends.cuda": ("host",),
    "symcomp.backends.cuda.axes": ("by_axes",),
    "symcomp.backends.cuda.scalars": (
        *coded_in("cuda", "scalars"),
        *map(type_name, DTYPE_NAMES),
        "multiply_add",
        "select",
    ),
    "symcomp.backends.cuda.special": coded_in("cuda", "special"),
    "symcomp.backends.cuda.support": (
        *("MOST_WARPS", "atomic_max", "atomic_sum", "cuda", "kernel"),
        *("load_row", "load_wide", "merge_runs", "quotient", "report", "store_row", "store_wide"),
        *("team_max", "team_min", "team_prod", "team_sum", "thread_count", "thread_number"),
    ),
    **homes(BINDINGS),
}
_RESERVED = ("call", "errors", "shared_float32", "shared_float64", "shared_int64", *INDEX_NAMES)


Step = Buffer | External | GridKernel  # what a driver allocates, calls or launches


class Module(NamedTuple):
    source: str
    driver: str  # the part that runs on the host, which needs only the kernels' names
    kernels: dict[str, list[str]]  # the types of each one's parameters
    spare: list[str]  # the kernels that few sizes need
    checks: list[Check]  # by the number that a failure reports
    body: list[Statement]
    names: Names
    plan: MemoryPlan
    steps: dict[int, Step]  # by their lines in the driver
    # What an exported module takes from the source.
    code: str
    imports: list[tuple[str, str]]  # each a module and a name
    host_calls: set[str]  # the scalar functions that the driver calls


def write_module(procedure: Procedure) -> Module:
    names = Names([*_RESERVED, *(name for offered in _HOMES.values() for name in offered)])
    writer = _DriverWriter(names, procedure)
    for each in procedures(procedure):
        if each.definition is each:
            writer.function(each, each is procedure)
    used = writer.imports | writer.kernel_imports
    if lacking := sorted(used & {*coded_in("cuda", None)}):
        raise NotImplementedError(f"CUDA has no code for {', '.join(lacking)}; use target='cpu'")
    functions = "\n".join([*writer.written, ""])
    code = "".join(f"\n\n{kernel.source}\n" for kernel in writer.kernels) + functions
    top = import_lines(_HOMES, writer.imports)
    return Module(
        "\n".join([*import_lines(_HOMES, used), code]).lstrip(),
        "\n".join([*top, functions]),
        {kernel.name: list(kernel.parameters.values()) for kernel in writer.kernels},
        [name for name, is_spare in writer.spare.items() if is_spare],
        writer.checks,
        procedure.body,
        names,
        writer.memory,
        {len(top) + line: step for line, step in writer.steps.items()},
        code,
        [(home, name) for home in _HOMES for name in sorted(used.intersection(_HOMES[home]))],
        writer.host_calls,
    )


class _DriverWriter(Writer):
    """The driver's `call` allocates, launches and reads on the device."""

    wrapping = ()  # the driver is not compiled

    def __init__(self, names: Names, procedure: Procedure) -> None:
        super().__init__(names, set(), [])
        self.on_host, self.kernel_imports = host_variables(procedure), set[str]()
        self.kernels: list[Definition] = []
        self.spare: dict[str, bool] = {}  # of each kernel so far: whether all its launches are
        self.checks: list[Check] = []
        self.written: list[str] = []  # the lines of the functions so far
        self.steps: dict[int, Step] = {}  # by their numbers among those
        self.host_calls: set[str] = set()
        self.stored: dict[Node, str] = {}  # the values that earlier kernels have left in arrays
        self.memory = procedure.memory

    def function(self, procedure: Procedure, is_main: bool) -> None:
        body, leading = procedure.body, after_checks(procedure.body)
        on_host = [statement for statement in body if not isinstance(statement, GridKernel)]
        super().__init__(self.names, self.imports, on_host)
        for extent in procedure.extents:
            self.names.of(extent, extent.name or "n")
        name = "run" if is_main else self.names.of(procedure, procedure.name)
        results = [] if is_main else procedure.results
        given = ["call", *self.given(procedure.arguments, procedure.extents, results)]
        self.lines += ["", "", *wrapped(f"def {name}({', '.join(given)}):", "")]
        self.block(body[:leading])
        if is_main and any(
            s.checks for s in all_statements(procedure) if isinstance(s, GridKernel)
        ):
            self.line(f"call.error_record({self.memory.spare_slot})")
        self.block(body[leading:])
        self.written += [*self.lines, *["    pass"] * (not body)]

    def given(self, *lists: Iterable[Buffer | Size]) -> list[str]:
        parts = (x for each in lists for x in each)
        return [self.names.buffer(x) if isinstance(x, Buffer) else self.text(x) for x in parts]

    def call(self, function: str, *arguments: Any) -> str:
        self.imports.add("host")
        self.host_calls.add(function)
        return f"host.{function}({', '.join(map(str, arguments))})"

    def type(self, dtype: str) -> str:
        return f'"{dtype}"'

    def ask(self, method: str, *arguments: Any, into: str = "", step: Step | None = None) -> None:
        if step is not None:
            self.steps[len(self.written) + len(self.lines) + 1] = step
        self.line(f"{into}{' = ' * bool(into)}call.{method}({', '.join(map(str, arguments))})")

    def operation(self, node: Node, operands: Any) -> Text:
        """A read waits for the device, so its result always gets a name."""
        text = super().operation(node, operands)
        if isinstance(node.op, Load) and node.op.buffer.storage not in self.on_host:
            name = self.names.fresh(f"{self.names.buffer(node.op.buffer)}_value")
            self.line(f"{name} = {text[0]}")
            text = self.remember(node, name)
        return text

    def element(self, buffer: Buffer, address: str) -> str:
        name = self.names.buffer(buffer)
        return name if buffer.storage in self.on_host else f"call.read({name}, {address})"

    def allocate(self, buffer: Buffer, slot: int) -> None:
        name, dtype = self.names.buffer(buffer), self.type(buffer.dtype)
        if buffer.result is None:
            lengths = (self.text(size) for size in buffer.shape if size != 1)
            self.ask("scratch", slot, dtype, *lengths, into=name, step=buffer)
        else:
            shape = as_tuple([*map(self.text, buffer.shape)])
            self.ask("result", buffer.result, dtype, shape, into=name, step=buffer)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Allocate):
            for buffer in statement.buffers:
                self.allocate(buffer, self.memory.slots.get(buffer, 0))
        elif isinstance(statement, GridKernel):
            self.launch(statement)
        elif isinstance(statement, Call):
            given = self.given(statement.arguments, statement.extents, statement.results)
            name = self.names.given[statement.procedure.definition]
            self.line(f"{name}({', '.join(['call', *given])})")
        elif isinstance(statement, Ask):
            answers = ", ".join(map(self.names.buffer, statement.answers))
            kernel = [self.kernel_name(statement.kernel)] if statement.kernel else []
            self.ask(statement.question, *map(self.text, statement.operands), *kernel, into=answers)
        elif isinstance(statement, Stage):
            self.line(f"{self.names.buffer(statement.target)} = {self.text(statement.value)}")
        elif isinstance(statement, Check):
            self.check(statement)
        else:
            if text := comment(statement.source, self.stored):
                self.line(text)
            if isinstance(statement, External):
                with bound(self, statement, BINDINGS) as (function, arguments):
                    self.ask("routine", function, *arguments, step=statement)
            else:
                super().statement(statement)
        self.stored |= self.names.values_in(statement.writes)

    def launch(self, kernel: GridKernel) -> None:
        given = [*["call.record"] * bool(kernel.checks), *self.given(kernel.parameters)]
        if (name := self.kernel_name(kernel)) not in self.spare:
            inner, imports = self.names.inside(kernel.parameters), self.kernel_imports
            writer = KernelWriter(kernel, inner, imports, self.on_host, self.checks, self.stored)
            self.define(writer.definition(name))
        self.spare[name] = self.spare.get(name, True) and kernel.is_spare
        if kernel.team_size is not None:
            given.append(f"lanes={self.text(kernel.team_size)}")
        self.ask("launch", name, self.text(kernel.threads), *given, step=kernel)
        if any(check.on_sizes for check in kernel.checks):
            self.ask("raise_recorded")

    def kernel_name(self, kernel: GridKernel) -> str:
        sources = kernel.sources
        return self.names.of(kernel.definition, kernel_name(sources) if sources else "check")

    def define(self, definition: Definition) -> None:
        self.kernel_imports.add("kernel")
        self.kernels.append(definition)

    def check(self, check: Check) -> None:
        with self.indented(f"if not {self.text(check.condition, 1)}:"):
            if check.source is None:
                self.line("# Another variant of this function takes such sizes.")
            self.ask("fail", len(self.checks), *map(self.text, check.details))
        self.checks.append(check)

    def supporting(self, function: str, arrays: Mapping[str, str], *integers: str) -> str:
        """The name of a kernel that only calls a function of the support module."""
        key = function, *arrays.values()
        if key not in self.names.given:
            self.kernel_imports.add(function)
            parameters = {name: f"{stored_as(dtype)}*" for name, dtype in arrays.items()}
            parameters |= dict.fromkeys(integers, "int64")
            lines = [f"    {function}({', '.join(parameters)})"]
            self.define(Definition(self.names.of(key, f"{function}_{key[1]}"), parameters, lines))
        return self.names.given[key]
