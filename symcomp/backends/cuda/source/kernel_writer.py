"""Writes one kernel as a Numba CUDA function."""

from __future__ import annotations

import textwrap
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from symcomp.backends.cuda.schedule.statements import (
    THREAD,
    THREADS,
    Atomic,
    Barrier,
    Exchange,
    GridKernel,
    Leave,
    Let,
    Section,
    WideAccess,
)
from symcomp.backends.source.layout import wrapped
from symcomp.backends.source.names import Names
from symcomp.backends.source.writer import Text, Writer, comment, last_comments
from symcomp.graph.checks import MOST_DETAILS
from symcomp.graph.dtypes import DTYPES, is_float, is_integer
from symcomp.graph.leaves import Constant
from symcomp.graph.node import Node, Shape
from symcomp.graph.traverse import toposort
from symcomp.loops.elements import Buffer, Index, Load, buffer_of, index
from symcomp.loops.statements import Check, For, Statement, Store, walk
from symcomp.ops.notation import ATOM, INFIX


class Definition(NamedTuple):
    """A kernel's source, and each parameter's name and type. A type with a star is a pointer."""

    name: str
    parameters: dict[str, str]
    lines: list[str]

    @property
    def source(self) -> str:
        types = textwrap.wrap(", ".join(self.parameters.values()), 86, drop_whitespace=False)
        header = wrapped(f"def {self.name}({', '.join(self.parameters)}):", "")
        quoted = "\n        ".join(f'"{part}"' for part in types or [""])
        return "\n".join([f"@kernel({quoted})", *header, *self.lines])


def stored_as(dtype: str) -> str:
    """Truth values are bytes in memory; one of the compilers cannot store them otherwise."""
    return "uint8" if dtype == "bool" else dtype


def passed_as(dtype: str) -> str:
    return dtype if is_float(dtype) or dtype == "uint64" else "int64"


def _nodes_of(kernel: GridKernel) -> list[Node]:
    roots = (x for s in walk(kernel.body) for x in s.expressions())
    return toposort(x for x in roots if isinstance(x, Node))


class KernelWriter(Writer):
    """Appends the checks that it meets to `checks`; a failure reports its position there."""

    def __init__(
        self,
        kernel: GridKernel,
        names: Names,
        imports: set[str],
        on_host: Container[Buffer],
        checks: list[Check],
        stored: Mapping[Node, str],
    ) -> None:
        super().__init__(names, imports, kernel.body)
        self.kernel, self.on_host, self.checks = kernel, on_host, checks
        self.private, self.stored = set(kernel.private), stored
        self.views: dict[tuple[Buffer, Shape], str] = {}

    def definition(self, name: str) -> Definition:
        if not any(isinstance(statement, Section) for statement in self.kernel.body):
            for text in last_comments(self.kernel.sources, self.stored):
                self.line(text)
        self.declarations(set(_nodes_of(self.kernel)), list(walk(self.kernel.body)))
        self.name_views()
        self.block(self.kernel.body)
        parameters = {"errors": "int64*"} if self.kernel.checks else {}
        for x in self.kernel.parameters:
            if isinstance(x, Node):
                parameters[self.leaf(x)] = "int64"
            else:
                kind = passed_as(x.dtype) if x in self.on_host else f"{stored_as(x.dtype)}*"
                parameters[self.names.buffer(x)] = kind
        return Definition(name, parameters, self.lines)

    def declarations(self, used: set[Node], inside: Sequence[Statement]) -> None:
        if THREAD in used:
            self.line(f"{self.leaf(THREAD)} = {self.call('thread_number')}")
        if THREADS in used:
            self.line(f"{self.leaf(THREADS)} = {self.call('thread_count')}")
        for dtype in sorted({_carrier(s.target.dtype) for s in inside if isinstance(s, Exchange)}):
            self.imports.update(("cuda", "MOST_WARPS"))
            self.line(f"shared_{dtype} = cuda.shared.array(MOST_WARPS, {self.type(dtype)})")
        for access in (s for s in inside if isinstance(s, WideAccess)):
            self.names.of(access.part, f"{self.names.buffer(access.array)}_part")
        first_written = _written_first(self.kernel.body)
        for buffer in self.kernel.private:
            name = self.names.buffer(buffer)
            if buffer.shape:
                self.imports.add("cuda")
                dtype = self.type(stored_as(buffer.dtype))
                self.line(f"{name} = cuda.local.array({buffer.count}, {dtype})")
            elif buffer not in first_written:
                self.line(f"{name} = {self.typed('0', buffer.dtype)}")

    def name_views(self) -> None:
        for statement in walk(self.kernel.body):
            views = [buffer_of(load) for load in statement.loads if len(load.inputs) > 1]
            if isinstance(statement, Store) and isinstance(statement.address, tuple):
                views.append(statement.target)
            for view in views:
                if (key := (view.storage, view.shape[1:])) not in self.views:
                    # Each access repeats these sizes, so any that is computed needs a name.
                    self.use_counts.update(2 * toposort(n for n in key[1] if isinstance(n, Node)))
                    pointer = self.names.buffer(view)
                    array = self.call("by_axes", pointer, *map(self.text, key[1]))
                    self.views[key] = self.names.fresh(f"{pointer}_{len(view.shape)}d")
                    self.line(f"{self.views[key]} = {array}")

    def operation(self, node: Node, operands: Sequence[Text]) -> Text:
        if not isinstance(node.op, Load):
            return super().operation(node, operands)
        self.loaded.add(node.op.buffer.storage)
        position = [code for code, _ in operands] or ["0"]
        return self.element(node.op.buffer, *position), ATOM

    def leaf(self, node: Node) -> str:
        if isinstance(node.op, Index) and isinstance(node.op.name, str):
            parts = node.op.name.split("_")  # of an index that joins several loops
            letters = (self.leaf(index(int(x))) if x.isdigit() else f"{x}_" for x in parts)
            return self.names.of(node, "".join(letters))
        return super().leaf(node)

    def typed(self, code: str, dtype: str) -> str:
        return f"({code} != 0)" if dtype == "bool" else self.call(dtype, code)

    def element(self, buffer: Buffer, *position: str) -> str:
        storage = buffer.storage
        if storage in self.on_host:
            name = self.names.buffer(buffer)
            return (
                name if passed_as(buffer.dtype) == buffer.dtype else self.typed(name, buffer.dtype)
            )
        place = self.place(buffer, position)
        return self.typed(place, "bool") if buffer.dtype == "bool" and "[" in place else place

    def place(self, buffer: Buffer, position: Sequence[str]) -> str:
        """By an address, or by an index for each axis."""
        name = self.names.buffer(buffer)
        if len(position) > 1:
            return f"{self.views[buffer.storage, buffer.shape[1:]]}[{', '.join(position)}]"
        return name if buffer in self.private and not buffer.shape else f"{name}[{position[0]}]"

    def cast(self, code: str, source: str, target: str) -> str:
        if target == "bool":
            return f"(({code}) != {self.number(0, source)[0]})"
        if is_float(source) and is_integer(target) and DTYPES[target].bits < 64:
            code = self.call("int64", code)  # which then wraps around, as on the CPU
        return self.call(target, code)

    def number(self, value: object, dtype: str) -> Text:
        return super().number(float(value) if is_float(dtype) else value, dtype)  # type: ignore[arg-type]

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Store):
            self.store(statement)
        elif isinstance(statement, Let):
            del self.use_counts[statement.dividend]  # the index is name enough
            value = self.text(statement.dividend)
            if statement.divisor != 1:
                value = self.call("quotient", value, self.text(statement.divisor))
            self.line(f"{self.leaf(statement.index)} = {value}")
        elif isinstance(statement, WideAccess):
            array, part = map(self.names.buffer, (statement.array, statement.part))
            where = (self.text(x) for x in statement.expressions() if x is not None)
            self.line(self.call(statement.function, array, *where, part))
        elif isinstance(statement, Barrier):
            self.imports.add("cuda")
            self.line("cuda.syncthreads()")
        elif isinstance(statement, Leave):
            self.line("return")
        elif isinstance(statement, Check):
            self.check(statement)
        elif isinstance(statement, For) and statement.step != 1:
            self.strided(statement)
        else:
            if isinstance(statement, Section) and (text := comment(statement.source, self.stored)):
                self.line(text)
            super().statement(statement)

    def strided(self, loop: For) -> None:
        """With a step, ``range`` divides to count its turns, and takes more registers."""
        start, step = self.text(loop.start), self.text(loop.step)
        stop = self.text(loop.stop, INFIX["less"][1] + 1)
        position = self.leaf(loop.index)
        self.line(f"{position} = {start}")
        with self.indented(f"while {position} < {stop}:", loop.writes):
            self.block(loop.body)
            self.line(f"{position} += {step}")

    def store(self, store: Store) -> None:
        target, value, where = store.target, self.text(store.value), store.address
        position = [*map(self.text, where if isinstance(where, tuple) else [where])]
        if isinstance(store, Atomic):
            pointer = self.names.buffer(target)
            self.line(self.call(f"atomic_{store.combine}", pointer, *position, value))
            return
        if isinstance(store, Exchange):
            lanes, shared = self.text(store.lanes), f"shared_{_carrier(target.dtype)}"
            value = self.call(f"team_{store.combine}", value, lanes, shared)
        place = self.place(target, position)
        if target.dtype == "bool" and "[" in place:
            value = self.call("uint8", value)
        elif isinstance(store.value.op, Constant) and target.dtype != "bool" and "(" not in value:
            value = self.call(target.dtype, value)
        self.line(f"{place} = {value}")

    def check(self, check: Check) -> None:
        with self.indented(f"if not {self.text(check.condition, 1)}:"):
            details = [*map(self.text, check.details), *"0" * MOST_DETAILS][:MOST_DETAILS]
            self.line(self.call("report", "errors", len(self.checks), *details))
            if check.on_sizes:
                self.line("return")
        self.checks.append(check)


def _carrier(dtype: str) -> str:
    return dtype if is_float(dtype) else "int64"


def _written_first(block: Sequence[Statement]) -> set[Buffer]:
    """The variables that are set on every path to each of their uses, and need no declaration."""
    found: set[Buffer] = set()
    users: dict[Buffer, list[Statement]] = {}
    for statement in block:
        for buffer in statement.reads | statement.writes:
            users.setdefault(buffer, []).append(statement)
    for statement in block:
        if isinstance(statement, Store) and users[statement.target.storage][0] is statement:
            found.add(statement.target)
        for inner in statement.blocks():
            found |= {b for b in _written_first(inner) if len(users[b.storage]) == 1}
    return found
