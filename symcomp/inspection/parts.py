"""Describes the statements that do a compiled function's work, for reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from symcomp.backends.cpu.schedule.kernels import ChunkKernel
from symcomp.backends.cpu.source.module import purpose_of
from symcomp.backends.cuda.schedule.statements import GridKernel
from symcomp.graph.node import Node
from symcomp.loops.elements import Buffer
from symcomp.loops.statements import Call, External, If, Loop, Statement
from symcomp.ops.notation import describe, is_leaf, printable


def titles(module: Any) -> dict[Statement, str]:
    """What a report calls each kernel, product, routine and loop of a driver, in order."""
    found: dict[Statement, str] = {}
    for statement in driver_statements(module.body):
        if isinstance(statement, ChunkKernel | GridKernel):
            found[statement] = f"kernel {module.names.given[statement.definition]}"
        elif isinstance(statement, External):
            label = statement.op.label
            found[statement] = "matrix product" if label == "matmul" else f"routine {label}"
        elif isinstance(statement, Loop):
            found[statement] = "loop" + " backwards" * statement.reverse
    return found


def driver_statements(block: Sequence[Statement]) -> Iterator[Statement]:
    """The statements of a block and of its loops and branches, but not those inside kernels."""
    for statement in block:
        yield statement
        if isinstance(statement, Call):
            yield from driver_statements(statement.procedure.body)
        elif isinstance(statement, Loop | If):
            for inner in statement.blocks():
                yield from driver_statements(inner)


class Part(NamedTuple):
    """A row of a profile."""

    title: str
    sources: list[Node]
    formula: str


def described(module: Any) -> dict[Statement, Part]:
    stored, found = stored_names(module.names), {}
    for statement, title in titles(module).items():
        sources = sources_of(statement)
        has_formula = sources and not isinstance(statement, Loop)
        text = formula(sources[-1], stored, 40) if has_formula else ""
        found[statement] = Part(title, sources, text)
    return found


def sources_of(statement: Statement) -> list[Node]:
    """The values that a statement is there to compute."""
    found: Sequence[Node | None] = getattr(statement, "sources", [statement.source])
    if isinstance(statement, ChunkKernel):
        found = purpose_of(statement)
    return [node for node in found if node is not None and not is_leaf(node)]


def stored_names(names: Any) -> dict[Node, str]:
    """The names in the generated code of the values that have a buffer."""
    return names.values_in(x for x in names.given if isinstance(x, Buffer))


def formula(node: Node, stored: dict[Node, str], width: int = 56) -> str:
    text = describe(node, width, use_name=False, names=stored.get)
    name = printable(stored.get(node) or node.name or "")
    return f"{name} = {text}" if name and name != text else text
