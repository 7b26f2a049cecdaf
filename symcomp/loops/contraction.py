"""Shrinks each temporary that lives within one loop to what one step of that loop needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from symcomp.graph import sizes
from symcomp.graph.node import Size
from symcomp.loops.elements import Buffer, buffer_of, index
from symcomp.loops.fusion import Nest, places
from symcomp.loops.statements import Stage, Statement, walk

TILE_START = index("tile")


class Contracted(NamedTuple):
    """What is left of a buffer: its `kept` axes, of which `tiled` only spans one tile."""

    kept: tuple[int, ...]
    tiled: int | None

    def shape(self, buffer: Buffer, tile: Size) -> tuple[Size, ...]:
        return tuple(tile if axis == self.tiled else buffer.shape[axis] for axis in self.kept)

    def position(self, position: Sequence[Size]) -> list[Size]:
        return [
            sizes.subtract(position[axis], TILE_START) if axis == self.tiled else position[axis]
            for axis in self.kept
        ]


def count_users(block: Sequence[Statement]) -> Counter[Buffer]:
    """For each storage, how many statements touch it themselves."""
    counts: Counter[Buffer] = Counter()
    for statement in walk(block):
        if statement.blocks():
            counts.update({buffer_of(load).storage for load in statement.loads})
        else:
            counts.update(statement.reads.keys() | statement.writes.keys())
    return counts


def contract(nest: Nest, users: Counter[Buffer]) -> dict[Buffer, Contracted]:
    """The storages that nothing outside an outermost nest touches, and what is left of each."""
    paths: dict[Buffer, list[tuple[Stage, list[Nest]]]] = {}
    pending: list[tuple[Statement, list[Nest]]] = [(nest, [])]
    while pending:
        statement, path = pending.pop()
        if isinstance(statement, Nest):
            pending += [(part, [*path, statement]) for part in reversed(statement.parts)]
        elif isinstance(statement, Stage):
            for buffer in statement.reads | statement.writes:
                paths.setdefault(buffer, []).append((statement, path))
    known_places: dict[tuple[Stage, int], dict] = {}
    found = {}
    for buffer, touches in paths.items():
        first = touches[0][0]
        # What is read before it is written comes from an earlier step of a loop around the nest.
        if not buffer.is_temporary or len(touches) < users[buffer] or buffer in first.reads:
            continue
        dropped, tiled = set(), None
        for loops in zip(*(path for _, path in touches)):
            if any(loop is not loops[0] for loop in loops):
                break
            along = {(buffer.shape, axis) for axis in range(len(buffer.shape))}
            for stage, _ in touches:
                key = stage, loops[0].axis
                if key not in known_places:
                    known_places[key] = places(*key)
                along &= known_places[key][buffer]
            if not along:
                break
            axis = min(axis for _, axis in along)
            if loops[0].tiled:
                tiled = axis
            else:
                dropped.add(axis)
        if dropped or tiled is not None:
            kept = tuple(axis for axis in range(len(buffer.shape)) if axis not in dropped)
            found[buffer] = Contracted(kept, tiled)
    return found
