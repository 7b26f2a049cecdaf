"""Rules that let a loop keep less of its history."""

from __future__ import annotations

from symcomp.graph import sizes
from symcomp.graph.node import Node, Output
from symcomp.ops import views
from symcomp.ops.control import Loop, LoopParts, new_carry, producer
from symcomp.ops.elementwise import zeros_like
from symcomp.rewrite.engine import node_rule


@node_rule("exact", "slice")
def last_row_is_a_carry(node: Node) -> Node | None:
    """The row that a loop writes last is a final carry, and needs no trace."""
    trace, start, length = node.inputs
    loop = producer(trace, Loop)
    if loop is None or node.op.parameters[0] != 0 or sizes.as_size(length) != 1:
        return None
    assert isinstance(trace.op, Output)
    parts = LoopParts.of(loop)
    position = trace.op.index - len(parts.carries)
    count = parts.length if parts.until is None else Output(len(loop.results) - 1)(loop)
    if position < 0 or sizes.as_size(start) != (0 if parts.reverse else sizes.add(count, -1)):
        return None
    value = parts.traced[position]
    if value not in parts.nexts:
        parts.carries.append(new_carry(parts.scope, value.type, value.name))
        parts.inits.append(zeros_like(value))
        parts.nexts.append(value)
    return views.spread(parts.build().finals[parts.nexts.index(value)], (1,))
