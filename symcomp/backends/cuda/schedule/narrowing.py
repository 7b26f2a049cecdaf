"""Rounds a float64 total to float32 where it is made, if that is all that its readers want.

What passes from one kernel to the next is then half as large.
"""

from __future__ import annotations

import dataclasses

from symcomp.graph.node import Node
from symcomp.graph.traverse import rebuild, toposort
from symcomp.loops.contraction import count_users
from symcomp.loops.elements import Buffer, Load, buffer_of, indices, is_small, load
from symcomp.loops.statements import Procedure, Stage, Statement, procedures, with_blocks
from symcomp.ops.elementwise import Cast

_NARROW = Cast("float32")


def narrow_totals(main: Procedure) -> None:
    for procedure in procedures(main):
        users = count_users(procedure.body)
        users.update([*procedure.arguments, *procedure.results])

        def visit(block: list[Statement], users: dict[Buffer, int] = users) -> list[Statement]:
            return _narrowed([with_blocks(statement, visit) for statement in block], users)

        procedure.body = visit(procedure.body)


def _narrowed(block: list[Statement], users: dict[Buffer, int]) -> list[Statement]:
    stages = [statement for statement in block if isinstance(statement, Stage)]
    left = {stage.target: users[stage.target] - 1 for stage in stages if _totals_rows(stage)}
    for stage in stages:
        for total in _only_rounded(stage) & left.keys():
            left[total] -= 1
    narrow = {b: Buffer("float32", b.shape, b.source, b.hint) for b, n in left.items() if not n}

    def rounded(old: Node, new: Node) -> Node:
        if new.op == _NARROW and (read := _loaded(new.inputs[0])) and read in narrow:
            return Load(narrow[read])(*new.inputs[0].inputs)
        return new

    done: list[Statement] = []
    for statement in block:
        if isinstance(statement, Stage) and not narrow.keys().isdisjoint(statement.reads):
            value = rebuild([statement.value], visit=rounded)[statement.value]
            statement = dataclasses.replace(statement, value=value)
        done.append(statement)
        if isinstance(statement, Stage) and (total := statement.target) in narrow:
            at = indices(len(total.shape))
            value = _NARROW(load(total, at))
            done.append(Stage(narrow[total], at, total.shape, value, source=statement.source))
    return done


def _totals_rows(stage: Stage) -> bool:
    """Whether it makes a temporary of many totals, each over its last axes."""
    total, rank = stage.target, len(stage.target.shape)
    is_total = stage.combine == "sum" and stage.fresh and not stage.running
    is_own = total.dtype == "float64" and total.is_temporary and total.storage is total
    return (
        is_total
        and is_own
        and rank > 0
        and not is_small(total.shape)
        and (tuple(stage.position) == tuple(indices(rank)))
    )


def _loaded(node: Node) -> Buffer | None:
    return buffer_of(node) if isinstance(node.op, Load) else None


def _only_rounded(stage: Stage) -> set[Buffer]:
    """The buffers that its value reads only to round them, and that it does not touch otherwise."""
    rounded, others = set(), {stage.target.storage}
    roots = [x for x in stage.expressions() if isinstance(x, Node)]
    in_value = set(toposort([stage.value])).difference(toposort(roots[1:]))
    others.update(buffer.storage for buffer in map(_loaded, roots) if buffer)
    for node in toposort(roots):
        for buffer in filter(None, map(_loaded, node.inputs)):
            if node.op == _NARROW and node in in_value and buffer.storage is buffer:
                rounded.add(buffer)
            else:
                others.add(buffer.storage)
    return rounded - others
