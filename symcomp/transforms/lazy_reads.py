"""Says whether a value that only branches need was computed, and so may be transposed."""

from __future__ import annotations

from collections.abc import Container, Sequence

from symcomp.graph.leaves import constant
from symcomp.graph.node import Node, outputs_of
from symcomp.graph.traverse import Either, toposort
from symcomp.ops.control import Branch, Cond, Loop, LoopParts, branches, cond, new_carry
from symcomp.ops.elementwise import add_all
from symcomp.ops.formula import Term
from symcomp.ops.schedule import has_plain_room, needs, schedule, shared_by_branches

_NO, _YES = constant(False), constant(True)


def with_shared(order: list[Node], done: Container[Node]) -> tuple[list[Node], dict[Node, Node]]:
    """A block with the values that its branches share, and for each a flag that one has read it.

    A copy in each branch would double the work at each level.
    """
    scopes = frozenset().union(*(node.free for node in order))
    groups = shared_by_branches(order, done, (), scopes)
    reads: dict[Node, list[Node]] = {
        x: [] for group in groups.values() for x in group if has_plain_room(x, ())
    }
    if not reads:
        return order, {}
    order = [x for node in order for x in (*filter(reads.__contains__, groups.get(node, ())), node)]
    members, flags = set(order), {}
    for user in reversed(order):
        members.remove(user)
        if user in reads:
            flags[user] = add_all(reads[user]) or _NO
        others = Either(members, done)
        reached = (x for node in toposort([user], others) for x in node.inputs)
        for x in filter(reads.__contains__, dict.fromkeys(reached)):
            sides = Branch([is_read(x, [user], others)], []), Branch([_NO], [])
            reads[x] += outputs_of(cond(flags[user], *sides)) if user in flags else sides[0].values
    return order, flags


def is_read(x: Node, roots: Sequence[Node], done: Container[Node]) -> Node:
    """A flag that says whether a block, or a branch or a step that runs within it, reads `x`."""
    order = schedule(roots, done)
    if x in roots or any(x in needs(node) for node in order):
        return _YES
    found, done = [], Either(done, set(order))
    for node in order:
        if isinstance(node.op, Cond):
            flags = [is_read(x, side.values, done) for side in branches(node)[1:]]
            if flags != [_NO, _NO]:
                found += outputs_of(cond(node.inputs[0], *(Branch([y], []) for y in flags)))
        elif isinstance(node.op, Loop):
            parts = LoopParts.of(node)
            if (flag := is_read(x, parts.body, done)) is not _NO:
                found += add_flags(LoopParts(parts.scope, parts.length), [flag])
    return add_all(found) or _NO


def add_flags(parts: LoopParts, flags: Sequence[Node]) -> list[Node]:
    """Adds a carry to a loop for each flag, and gives whether it has held at any step."""
    for flag in flags:
        parts.carries.append(new_carry(parts.scope, flag.type, "was_read"))
        parts.inits.append(_NO)
        parts.nexts.append((Term(parts.carries[-1]) | flag).node)
    return parts.build().finals[-len(flags) :]
