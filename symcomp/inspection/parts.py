"""Describes the statements that do a compiled function's work, for reports."""

from __future__ import annotations

from typing import Any

from symcomp.codegen.cpu.module import holds_whole, purpose_of
from symcomp.graph.node import Node
from symcomp.inspection.outline import place
from symcomp.lowering.elements import Buffer
from symcomp.lowering.kernels import Kernel
from symcomp.lowering.statements import Call, Product, Repeat, Statement
from symcomp.ops.notation import describe, is_leaf, printable


def title_of(statement: Statement, names: Any) -> str | None:
    """What a report calls a kernel, a product, a routine or a loop; None for other statements."""
    if isinstance(statement, Kernel):
        return f"kernel {names.given[statement]}"
    if isinstance(statement, Call):
        return f"routine {statement.op.label}"
    if isinstance(statement, Repeat):
        return "loop" + " backwards" * statement.reverse
    return "matrix product" if isinstance(statement, Product) else None


def sources_of(statement: Statement) -> list[Node]:
    """The values that a statement is there to compute."""
    found = purpose_of(statement) if isinstance(statement, Kernel) else [statement.source]
    return [node for node in found if node is not None and not is_leaf(node)]


def stored_names(names: Any) -> dict[Node, str]:
    """The names in the generated code of the values that have a buffer."""
    buffers = (x for x in names.given if isinstance(x, Buffer))
    return {x.source: names.given[x] for x in buffers if x.source and holds_whole(x)}


def formula(node: Node, stored: dict[Node, str], width: int = 56) -> str:
    text = describe(node, width, use_name=False, names=stored.get)
    name = printable(stored.get(node) or node.name or "")
    return f"{name} = {text}" if name and name != text else text


def located(node: Node, stored: dict[Node, str]) -> str:
    return f"{place(node)}  {formula(node, stored)}".strip()
