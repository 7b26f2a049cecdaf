"""Decides where each node runs: outside or inside a loop, before or within a branch."""

from __future__ import annotations

import heapq
import weakref
from collections.abc import Container, Sequence

from symcomp.graph.checks import Require
from symcomp.graph.node import Node
from symcomp.graph.traverse import Where, operands_and_sizes, toposort
from symcomp.ops.control import Carry, Cond, Loop, LoopParts, Step, branches
from symcomp.ops.indexing import Gather

# The values are ancestors of their keys, never the keys, so entries do expire.
_needs: weakref.WeakKeyDictionary[Node, Sequence[Node]] = weakref.WeakKeyDictionary()


def needs(node: Node) -> Sequence[Node]:
    """The nodes that run before this one, whichever way its own control flow goes."""
    if not isinstance(node.op, Loop | Cond):
        return operands_and_sizes(node)
    if node not in _needs:
        # Innermost first, so that the calls below never nest.
        for inner in toposort([node], Where(_needs.__contains__)):
            if isinstance(inner.op, Loop | Cond):
                _needs[inner] = (_loop_needs if isinstance(inner.op, Loop) else _cond_needs)(inner)
    return _needs[node]


def _loop_needs(node: Node) -> Sequence[Node]:
    parts = LoopParts.of(node)

    def inside(n: Node) -> bool:
        # A check stays in the body even where it is invariant: no step, no error.
        return parts.scope in n.free or isinstance(n.op, Require)

    def is_early(check: Node) -> bool:
        invariant = isinstance(check.op, Require) and parts.scope not in check.free
        return invariant or isinstance(check.op, Cond)

    def edges(n: Node) -> Sequence[Node]:
        if not inside(n):
            return ()
        # What both sides of a branch share may rely on a check of each, so it stays with them.
        sides = branches(n)[1:] if isinstance(n.op, Cond) else ()
        stays = sides and all(any(map(is_early, side.checks)) for side in sides)
        return n.inputs[:1] if stays else needs(n)

    reached = toposort([*parts.carries, *parts.body], edges=edges)
    # A sequence is made once, before the loop, even if only a branch of the body reads its rows.
    body = toposort(parts.body, Where(lambda n: parts.scope not in n.free))
    sequences = filter(None, (sequence_of(n, parts) for n in body))
    return [node.inputs[0], *parts.inits, *(n for n in reached if not inside(n)), *sequences]


def sequence_of(node: Node, parts: LoopParts) -> Node | None:
    """The array from outside whose row at the current step `node` is, if it is one."""
    is_row = isinstance(node.op, Gather) and node.op.in_range and node.inputs[1:] == (parts.step,)
    return node.inputs[0] if is_row and parts.scope not in node.inputs[0].free else None


def _cond_needs(node: Node) -> Sequence[Node]:
    """The condition, and the latest nodes that both branches need."""
    condition, *sides = branches(node)
    # Newest first, so a node's users are all seen before it. The walk ends with either branch's
    # own nodes, which keeps a chain of branches linear.
    needed_by: dict[Node, set[int]] = {}
    waiting: list[tuple[int, Node]] = []
    open_ends: list[set[Node]] = [set(), set()]

    def reach(nodes: Sequence[Node], side: int) -> None:
        for n in nodes:
            needed_by.setdefault(n, set()).add(side)
            if len(needed_by[n]) == 2:
                open_ends[1 - side].discard(n)
            elif n.inputs and n not in open_ends[side]:
                open_ends[side].add(n)
                heapq.heappush(waiting, (-n.serial, n))

    for side, branch in enumerate(sides):
        reach(branch.roots, side)
    while all(open_ends):
        _, newest = heapq.heappop(waiting)
        if len(needed_by[newest]) == 1:
            [side] = needed_by[newest]
            open_ends[side].remove(newest)
            reach(needs(newest), side)
    return [condition, *(n for n, users in needed_by.items() if len(users) == 2)]


def schedule(roots: Sequence[Node], done: Container[Node] = ()) -> list[Node]:
    """The nodes of one block, in an order to run them, leaving out those that are `done`.

    Earlier roots run first, so checks are listed before the values that rely on them.
    """
    wanted = toposort(roots, done, needs)
    if any(isinstance(node.op, Loop | Cond) for node in wanted):
        # What this block computes anyway comes before any branch that could use it.
        members = set(wanted)
        wanted = [n for n in toposort(roots, done, _all_edges) if n in members]
    return [node for node in wanted if not isinstance(node.op, Step | Carry)]


def _all_edges(node: Node) -> Sequence[Node]:
    return (*needs(node), *node.inputs) if isinstance(node.op, Loop | Cond) else needs(node)
