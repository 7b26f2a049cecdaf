"""Makes a procedure of statements that were staged in the midst of another."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph.leaves import Extent
from symcomp.graph.node import Node
from symcomp.graph.traverse import toposort
from symcomp.loops import statements
from symcomp.loops.elements import Buffer, Load
from symcomp.loops.statements import Call, Procedure, Statement, walk
from symcomp.ops.control import Step


def as_call(body: list[Statement], results: list[Buffer], source: Node) -> Call:
    """Makes a procedure of statements, whose other writes are its own affair."""
    inside = list(walk(body))
    buffers = [buffer for s in inside for buffer in (*s.inputs(), *s.outputs())]
    roots = [*(x for s in inside for x in s.expressions()), *(n for b in buffers for n in b.shape)]
    nodes = toposort((x for x in roots if isinstance(x, Node)), edges=_operands_and_axes)
    buffers += (node.op.buffer for node in nodes if isinstance(node.op, Load))
    own: set[Buffer | Node] = {buffer for statement in body for buffer in statement.writes}
    own.update(s.step for s in inside if isinstance(s, statements.Loop))
    arguments = [b for b in dict.fromkeys(buffer.storage for buffer in buffers) if b not in own]
    extents = [x for x in nodes if isinstance(x.op, Extent | Step) and x not in own]
    for buffer in results:
        buffer.addressed |= buffer.is_variable
    procedure = Procedure(arguments, extents, results, body, name="shared")
    return Call(procedure, arguments, list(extents), results, source)


def _operands_and_axes(node: Node) -> Sequence[Node]:
    axes = (
        (*node.op.buffer.shape, *node.op.buffer.storage.shape) if isinstance(node.op, Load) else ()
    )
    return [*node.inputs, *(n for n in axes if isinstance(n, Node))]
