"""Decides where each node runs: outside or inside a loop, before or within a branch."""

from __future__ import annotations

import heapq
import weakref
from collections import defaultdict
from collections.abc import Container, Hashable, Sequence, Set

from symcomp.graph import sizes
from symcomp.graph.checks import Require
from symcomp.graph.leaves import AxisSize
from symcomp.graph.node import Identity, Node, Output, Size
from symcomp.graph.traverse import Either, Where, operands_and_sizes, toposort
from symcomp.ops.call import Call
from symcomp.ops.control import Carry, Cond, Filled, Loop, LoopParts, Step, branches
from symcomp.ops.indexing import Gather
from symcomp.ops.joining import Iota
from symcomp.ops.views import View

# Copies of work with fewer branches inside one another stay few, and can fuse with their users.
_FEWEST_LEVELS = 3
MOST_IN_SMALL = 64
# Nor do those of a short formula, or those for a few users.
_FEWEST_STEPS, _FEWEST_USERS = 16, 12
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


def schedule(
    roots: Sequence[Node], done: Container[Node] = (), opaque: Container[Node] = ()
) -> list[Node]:
    """The nodes of one block, in an order to run them, leaving out those that are `done`.

    Earlier roots run first, so checks are listed before the values that rely on them. An `opaque`
    node sees to its own needs.
    """

    def edges(node: Node, with_branches: bool = False) -> Sequence[Node]:
        if node in opaque:
            return ()
        is_open = with_branches and isinstance(node.op, Loop | Cond)
        return (*needs(node), *node.inputs) if is_open else needs(node)

    wanted = toposort(roots, done, edges if opaque else needs)
    if any(isinstance(node.op, Loop | Cond) for node in wanted):
        # What this block computes anyway comes before any branch that could use it.
        members = set(wanted)
        wanted = [n for n in toposort(roots, done, lambda n: edges(n, True)) if n in members]
    return [node for node in wanted if not isinstance(node.op, Step | Carry)]


def shared_by_branches(
    order: Sequence[Node], done: Container[Node], opaque: Container[Node], scopes: Set[Identity]
) -> dict[Node, list[Node]]:
    """The values that several branches of a block need, where copies would multiply the work.

    The block runs `order` inside `scopes`. Each value is listed, after those that it needs, under
    the first branch or loop that may need it. Those that blocks around it share are `opaque`.
    """
    control = [node for node in order if isinstance(node.op, Cond | Loop) and node not in opaque]
    ready = Either(Either(done, opaque), set(order))
    lazy: dict[Node, Node] = {}
    for node in control:
        lazy |= dict.fromkeys(toposort(node.inputs, Either(lazy, ready), operands_and_sizes), node)
    levels: dict[Node, int] = {}
    steps: dict[Node, int] = {}
    for node in lazy:
        below = max((levels.get(x, _FEWEST_LEVELS * (x in opaque)) for x in node.inputs), default=0)
        levels[node] = below + isinstance(node.op, Cond)
        below = max((steps.get(x, _FEWEST_STEPS * (x in opaque)) for x in node.inputs), default=0)
        steps[node] = below + 1
    # The branches, loops and shared values that need each, until there are enough.
    users: dict[Node, set[Hashable]] = defaultdict(set)

    def note(nodes: Sequence[Node], more: Set[Hashable]) -> None:
        for x in nodes:
            if len(users[x]) < _FEWEST_USERS:
                users[x] |= more

    for node in control:
        sides = (
            [x.roots for x in branches(node)[1:]] if isinstance(node.op, Cond) else [node.inputs]
        )
        for k, roots in enumerate(sides):
            note(roots, {(node, k)})
    shared: dict[Node, list[Node]] = {}
    for node in reversed(lazy):
        is_deep = len(users[node]) > 1 and levels[node] >= _FEWEST_LEVELS
        is_long = len(users[node]) >= _FEWEST_USERS and steps[node] >= _FEWEST_STEPS
        is_free = node.free <= scopes and not isinstance(node.op, Step | Carry)
        if (is_deep or is_long) and is_free and has_plain_room(node, ready):
            shared.setdefault(lazy[node], []).insert(0, node)
            users[node] = {node}
        note(operands_and_sizes(node), users[node])
    return shared


def lazy_invariants(parts: LoopParts, ready: Container[Node], scopes: Set[Identity]) -> list[Node]:
    """The costly values that only branches of a loop need, and that depend only on `scopes`."""

    def is_kept(node: Node) -> bool:
        return node.free <= scopes and _is_costly(node) and has_plain_room(node, ready)

    reached = toposort(parts.body, ready, lambda n: () if is_kept(n) else operands_and_sizes(n))
    return list(filter(is_kept, reached))


def _is_costly(node: Node) -> bool:
    if not node.inputs or isinstance(node.op, View | Filled | Iota | Output | Cond | Carry):
        return False
    arrays = [node] if isinstance(node.op, Gather) else [node, *node.inputs]
    return isinstance(node.op, Loop | Call) or any(map(is_large, arrays))


def is_large(node: Node) -> bool:
    """Whether a pass over an array may cost much more than an access to one element."""
    count = sizes.static_count(node.shape)
    return count is None or count > MOST_IN_SMALL


def has_plain_room(node: Node, ready: Container[Node]) -> bool:
    """Whether room for it can be made without running any branch."""
    kinds = getattr(node, "results", [node.type])
    return all(is_plain(n, ready) for kind in kinds for n in kind.shape)


def is_plain(size: Size, ready: Container[Node]) -> bool:
    parts = toposort([sizes.size_node(size)], ready)
    return all(isinstance(x.op, sizes.SizeOp | AxisSize) or not x.inputs for x in parts)
