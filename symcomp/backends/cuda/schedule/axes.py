"""Gives accesses their axes back, once threads and widths have been chosen from their addresses."""

from __future__ import annotations

import dataclasses
from typing import Any

from symcomp.backends.cuda.schedule.statements import GridKernel, Positions
from symcomp.graph import sizes
from symcomp.graph.node import Node
from symcomp.graph.traverse import rebuild
from symcomp.loops.elements import Load, load
from symcomp.loops.statements import Procedure, Statement, Store, all_statements


def index_by_axes(main: Procedure) -> None:
    """What is wide or atomic, or runs over several axes with one index, keeps its address."""
    for kernel in all_statements(main):
        if isinstance(kernel, GridKernel) and kernel.positions:
            kernel.body = _by_axes(kernel.body, kernel.positions)


def _by_axes(part: Any, positions: Positions) -> Any:
    def visit(old: Node, new: Node) -> Node:
        if not isinstance(op := old.op, Load) or not op.flat:
            return new
        position = positions.get((op.buffer, sizes.as_size(old.inputs[0])))
        return load(op.buffer, _by_axes(position, positions)) if position else new

    if isinstance(part, Node):
        return rebuild([part], visit=visit)[part]
    if isinstance(part, list | tuple):
        return type(part)(_by_axes(item, positions) for item in part)
    if not isinstance(part, Statement):
        return part
    names = (x.name for x in dataclasses.fields(part) if x.name != "source")  # type: ignore[arg-type]
    fields = {name: getattr(part, name) for name in names}
    if type(part) is Store:
        fields["address"] = positions.get((part.target, part.offset), part.address)
    changed = {name: _by_axes(value, positions) for name, value in fields.items()}
    return dataclasses.replace(part, **changed)
