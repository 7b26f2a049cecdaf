"""Runs twin loops once, and drops the results of loops and branches that nothing reads."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from symcomp.graph.node import Node, Output, outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import toposort, with_inputs
from symcomp.ops.control import Branch, Cond, Loop, LoopParts, branches, cond
from symcomp.rewrite.lifting import Program
from symcomp.transforms.bodies import outside


def redirect(program: Program, moves: Mapping[Node, Node]) -> Program:
    """Replaces nodes by others, inside which the same replacements are made."""
    moves = {old: new for old, new in moves.items() if old is not new}
    new: dict[Node, Node] = {}
    for node in toposort(program.roots, edges=lambda n: (moves[n],) if n in moves else n.inputs):
        if node in moves:
            new[node] = new[moves[node]]
        else:
            new[node] = with_inputs(node, [new[operand] for operand in node.inputs])
    return program.with_roots([new[root] for root in program.roots])


def prune_loops(program: Program) -> Program:
    """Repeats until nothing changes, since pruning one loop can leave another's results unread."""
    while True:
        order = toposort(program.roots)
        read: dict[Node, set[int]] = {n: set() for n in order if isinstance(n.op, Loop | Cond)}
        for node in order:
            if isinstance(node.op, Output) and node.inputs[0] in read:
                read[node.inputs[0]].add(node.op.index)
        changes = list(_loop_changes(read))
        for node in read:
            if isinstance(node.op, Cond):
                with derived_from(node.origin):
                    changes.append(_pruned_cond(node, sorted(read[node])))
        if not (moves := _independent(changes)):
            return program
        program = redirect(program, moves)


def _loop_changes(read: Mapping[Node, set[int]]) -> Iterator[dict[Node, Node]]:
    """Twins inside a loop merge only once that loop is alone and settled.

    Merged, they read more of its carries than either did, and so it must still have them all.
    """
    loops = {node: k for k, node in enumerate(read) if isinstance(node.op, Loop)}
    counts = Counter(LoopParts.of(node).scope for node in loops)
    unsettled = {scope for scope, count in counts.items() if count > 1}
    for twins in sorted(_twins(list(loops)), key=lambda group: -loops[group[-1]]):
        for group in [twins] if unsettled.isdisjoint(twins[0].free) else [[x] for x in twins]:
            with derived_from(group[0].origin):
                change = _merged(group, read)
            if change[group[0]] is not group[0]:
                unsettled.add(LoopParts.of(group[0]).scope)
            yield change


def _independent(changes: Sequence[Mapping[Node, Node]]) -> dict[Node, Node]:
    """As many changes as can be made at once.

    One loop or branch, once pruned, may be the same node as another. That other must then wait for
    the next round, since it does not know that more of its results are about to be read.
    """
    moves: dict[Node, Node] = {}
    made: set[Node] = set()
    for change in changes:
        own = {old: new for old, new in change.items() if old is not new}
        if made.isdisjoint(own) and moves.keys().isdisjoint(own.values()):
            moves |= own
            made.update(own.values())
    return moves


def _twins(loops: Sequence[Node]) -> list[list[Node]]:
    """Groups the loops that are one recurrence with different results kept, as derivatives make."""
    groups: dict[object, list[list[Node]]] = {}
    for node in loops:
        parts = LoopParts.of(node)
        key = parts.scope, parts.length, parts.reverse, parts.until, node.free, tuple(parts.checks)
        candidates = groups.setdefault(key, [])
        for group in candidates:
            if all(_are_twins(node, other) for other in group):
                group.append(node)
                break
        else:
            candidates.append([node])
    return [group for candidates in groups.values() for group in candidates]


def _recurrences(parts: LoopParts) -> dict[Node, tuple[Node, Node]]:
    return dict(zip(parts.carries, zip(parts.inits, parts.nexts)))


def _are_twins(later: Node, earlier: Node) -> bool:
    first, second = (_recurrences(LoopParts.of(node)) for node in (later, earlier))
    shared = first.keys() & second.keys()
    agree = bool(shared) and all(first[carry] == second[carry] for carry in shared)
    return agree and earlier not in set(toposort(later.inputs))


def _merged(twins: Sequence[Node], read: Mapping[Node, set[int]]) -> dict[Node, Node]:
    recurrences: dict[Node, tuple[Node, Node]] = {}
    wanted: dict[Node, None] = {}
    traced: dict[Node, None] = {}
    for node in twins:
        parts = LoopParts.of(node)
        recurrences |= _recurrences(parts)
        count = len(parts.carries)
        wanted |= {carry: None for k, carry in enumerate(parts.carries) if k in read[node]}
        traced |= {y: None for k, y in enumerate(parts.traced) if count + k in read[node]}
    merged = dataclasses.replace(parts, carries=[], inits=[], nexts=[], traced=list(traced))
    needed = set(
        toposort(
            [*wanted, *merged.body],
            outside(parts.scope),
            lambda n: recurrences[n][1:] if n in recurrences else n.inputs,
        )
    )
    merged.carries = [carry for carry in recurrences if carry in needed]
    merged.inits, merged.nexts = ([recurrences[c][k] for c in merged.carries] for k in (0, 1))
    built = merged.build()
    finals, traces = dict(zip(merged.carries, built.finals)), dict(zip(traced, built.traces))
    moves = {}
    for node in twins:
        parts = LoopParts.of(node)
        results = [*map(finals.get, parts.carries), *map(traces.get, parts.traced), built.count]
        moves[node] = built.node
        moves |= {Output(k)(node): new for k in read[node] if (new := results[k]) is not None}
    return moves


def _pruned_cond(node: Node, kept: Sequence[int]) -> dict[Node, Node]:
    condition, *sides = branches(node)
    new = cond(condition, *(Branch([side.values[k] for k in kept], side.checks) for side in sides))
    return {node: new} | {Output(k)(node): result for k, result in zip(kept, outputs_of(new))}
