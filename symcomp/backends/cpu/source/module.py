"""Writes a function as a Numba module for the CPU: the model, its kernels, and a way in."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from symcomp.backends.cpu.source.drivers import DriverWriter
from symcomp.backends.cpu.source.kernels import CHUNKS_FOR
from symcomp.backends.cpu.source.vocabulary import FOREIGN, HOMES, PORTABLE, PREPARE, SYNTAX
from symcomp.backends.executor import CompiledExecutor
from symcomp.backends.source.interface import public_name, wording
from symcomp.backends.source.layout import import_lines, wrapped
from symcomp.backends.source.names import Names
from symcomp.backends.source.writer import ROLES
from symcomp.graph.node import Node
from symcomp.loops.elements import INDEX_NAMES, Buffer
from symcomp.loops.statements import Check, MemoryPlan, Procedure, Statement

_RESERVED = (*INDEX_NAMES, *ROLES, *HOMES, *SYNTAX, *FOREIGN["numba"], PREPARE, "chunks_for")


class Module(NamedTuple):
    source: str
    checks: list[Check]  # by the number that a failure reports
    body: list[Statement]
    names: Names  # of the buffers and the kernels
    plan: MemoryPlan
    # What an exported module takes from the source.
    model: str
    code: list[str]
    imports: set[str]

    @property
    def arrays(self) -> dict[str, Buffer]:
        """By name. A failed allocation reports its place in this order."""
        return {name: x for x, name in self.names.given.items() if isinstance(x, Buffer)}


def write_module(
    procedure: Procedure,
    executor: CompiledExecutor,
    writer_class: type[DriverWriter] = DriverWriter,
    reserved: Iterable[str] = (),
) -> Module:
    """The `reserved` names are given to nothing."""
    specification, leaves = executor.specification, executor.leaves
    names, public = Names([*_RESERVED, *reserved]), public_name(specification.options.name)
    model, writer = names.fresh(public), writer_class(names, procedure)
    shapes = [[None if isinstance(n, Node) else n for n in leaf.shape] for leaf in leaves]
    axes = [(k, axis) for k, x in enumerate(shapes) for axis, n in enumerate(x) if n is None]
    code = writer.model(model, axes, specification.layout == 0 and len(procedure.results) == 1)
    if "chunks_for" in writer.imports:
        code.append(CHUNKS_FOR)
        writer.imports.update(["maximum", "minimum", "routine"])
    checks = (check for check in writer.checks if check.source is not None)
    if errors := [f"{names.given[check]} = {wording(executor, check)}" for check in checks]:
        code.append("\n".join(errors))
    types = ", ".join(repr((leaf.dtype, *shape)) for leaf, shape in zip(leaves, shapes))
    way_in = "\n".join(wrapped(f"{public} = entry({model}, [{types}])", ""))
    imports = import_lines({**FOREIGN, PORTABLE: (*HOMES, *SYNTAX)}, {*writer.imports, "entry"})
    top = "\n".join(
        [_docstring(executor, public), "", "from __future__ import annotations", *imports]
    )
    source = "\n\n\n".join([top, *code, way_in]) + "\n"
    found = writer.checks, procedure.body, names, procedure.memory
    return Module(source, *found, model, code, writer.imports)


def _docstring(executor: CompiledExecutor, name: str) -> str:
    specification = executor.specification
    takes = "its large constants, then " * bool(executor.constants) + "its inputs"
    takes += ", then its shared values" * bool(specification.shared)
    returns = "its outputs" + ", then its updates" * bool(specification.updates)
    if len(executor.program.values) > len(specification.program.values):
        returns += ",\nthen the places and values of the rows that stand in for an empty update"
    return f'"""`{name}` takes {takes}, and returns {returns}."""'
