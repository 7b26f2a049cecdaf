"""Rules that let a loop keep less, and make its invariant checks only once."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph import sizes
from symcomp.graph.leaves import value_of
from symcomp.graph.node import BUNDLE, Node, Output, outputs_of
from symcomp.graph.traverse import Where, rebuild, toposort
from symcomp.ops import views
from symcomp.ops.control import Branch, Loop, LoopParts, cond, new_carry, producer, unfilled
from symcomp.ops.elementwise import literal, zeros_like
from symcomp.ops.formula import fn
from symcomp.rewrite.engine import node_rule
from symcomp.rewrite.lifting import can_raise


@node_rule("exact", "slice")
def last_row_is_a_carry(node: Node) -> Node | None:
    """The row that a loop writes last is a final carry, and needs no trace."""
    rows, start, length = node.inputs
    loop = producer(trace := unfilled(rows), Loop)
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


@node_rule("exact", "gather")
def counted_row_is_a_carry(node: Node) -> Node | None:
    """A row such as ``n - 1``, of a loop of `n` steps, is kept as the loop passes it."""
    trace, row, *others = node.inputs
    loop = producer(trace, Loop)
    if loop is None or others or row.shape or not row.free <= loop.free:
        return None
    assert isinstance(trace.op, Output)
    parts = LoopParts.of(loop)
    position, sources = trace.op.index - len(parts.carries), _inputs_of(row)
    is_counted = sources and sources == _inputs_of(loop.inputs[0])
    if position < 0 or not is_counted or any(x.dtype == BUNDLE for x in toposort([row])):
        return None
    value = parts.traced[position]
    if any(isinstance(n, Node) and parts.scope in n.free for n in value.shape):
        return None
    kept = new_carry(parts.scope, value.type, value.name)
    is_there = views.spread(fn.equal(parts.step, row).node, value.shape)
    parts.carries.append(kept)
    parts.inits.append(zeros_like(value))
    parts.nexts.append(fn.where(is_there, value, kept).node)
    return parts.build().finals[-1]


def _inputs_of(scalar: Node) -> set[Node]:
    return {node for node in toposort([scalar]) if not node.inputs and value_of(node) is None}


@node_rule("exact", "loop")
def flag_that_stays_set(node: Node) -> Node | None:
    """A carry that starts true, and is only ever or-ed into, is true. Most masks are such."""
    parts = LoopParts.of(node)
    outside = Where(lambda x: parts.scope not in x.free)
    for k, (flag, first, later) in enumerate(zip(parts.carries, parts.inits, parts.nexts)):
        if flag.dtype == "bool" and literal(first) and flag in toposort([later], edges=_either):
            new = rebuild(parts.body, {flag: first}, stop=outside)
            for group in (parts.nexts, parts.traced, parts.checks):
                group[:] = (new.get(x, x) for x in group)
            parts.nexts[k], parts.until = first, parts.until and new.get(parts.until, parts.until)
            return parts.build().node
    return None


def _either(node: Node) -> Sequence[Node]:
    return node.inputs if node.op.label == "bitwise_or" else ()


@node_rule("exact", "loop")
def guard_invariants(node: Node) -> Node | None:
    """Invariant checks run once, ahead of the invariant work, and only if there is a step.

    Other rules cannot see a loop through the branch that this puts around it, so it runs last.
    """
    parts = LoopParts.of(node)
    early = [c for c in parts.checks if parts.scope not in c.free and can_raise(c)]
    if not early:
        return None
    parts.checks = [check for check in parts.checks if parts.scope in check.free]
    loop = parts.build()
    running = Branch(outputs_of(loop.node), [*early, *filter(can_raise, [loop.node])])
    idle = Branch([*parts.inits, *map(zeros_like, [*loop.traces, loop.count])], [])
    return cond(fn.less(0, sizes.size_node(parts.length)).node, running, idle)
