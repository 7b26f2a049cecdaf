"""Describes the statements that do a compiled function's work, for reports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from symcomp.backends.cpu.schedule.kernels import ChunkKernel
from symcomp.backends.cpu.source.kernels import purpose_of
from symcomp.backends.cuda.schedule.statements import GridKernel
from symcomp.graph.node import Node
from symcomp.loops.elements import Buffer
from symcomp.loops.statements import External, Loop, Statement
from symcomp.ops.notation import describe, is_leaf


class Part(NamedTuple):
    """A step of a driver. Only a kernel, a product, a routine or a loop has a title."""

    title: str
    sources: Sequence[Node] = ()
    formula: str = ""


class Parts:
    """Speaks of a module's statements and values by their names in its source."""

    def __init__(self, module: Any) -> None:
        self.module, self.names = module, module.names
        self.stored = self.names.values_in(x for x in self.names.given if isinstance(x, Buffer))

    def part(self, statement: Statement, width: int = 56) -> Part:
        sources, title = _sources_of(statement), ""
        if isinstance(statement, Loop):
            return Part("loop" + " backwards" * statement.reverse, sources)
        if isinstance(statement, ChunkKernel | GridKernel):
            title = f"kernel {self.names.given[statement.definition]}"
        elif isinstance(statement, External):
            label = statement.op.label
            title = "matrix product" if label == "matmul" else f"routine {label}"
        return Part(title, sources, self.formula(sources[-1], width) if title and sources else "")

    def formula(self, node: Node, width: int = 56) -> str:
        text = describe(node, width, use_name=False, names=self.stored.get)
        name = self.stored.get(node) or node.name
        return f"{name} = {text}" if name and name != text else text


def _sources_of(statement: Statement) -> list[Node]:
    """The values that a statement is there to compute."""
    found: Sequence[Node | None] = getattr(statement, "sources", [statement.source])
    if isinstance(statement, ChunkKernel):
        found = purpose_of(statement)
    return [node for node in found if node is not None and not is_leaf(node)]
