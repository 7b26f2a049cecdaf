"""Adds rows into a table one row of the table at a time, so that threads can share the work.

Each row takes its increments in their original order, and stays in the nearest cache meanwhile.
"""

from __future__ import annotations

import dataclasses

from symcomp.graph import sizes
from symcomp.graph.node import Node, Size
from symcomp.graph.traverse import substitute
from symcomp.loops.elements import (
    Buffer,
    index,
    load,
    loads_in,
    own_indices,
    reindex,
    uses,
)
from symcomp.loops.statements import External, Stage
from symcomp.loops.values import Values
from symcomp.ops.routine import Routine

NARROWEST = 16  # elements of a row. A narrower one is added sooner than it is sorted


class Group(Routine):
    """Orders the positions of some rows' numbers by row, and gives where each row's run starts."""


def can_group(values: Values, adding: Stage, count: int, rank: int) -> bool:
    """Whether a stage that adds at `count` index arrays of a `rank` has rows worth grouping."""
    is_narrow = sizes.at_least(NARROWEST - 1, sizes.product(adding.extents[rank:]))
    is_empty = 0 in (*adding.target.shape, *adding.extents)
    return values.allowed.grouping and count == 1 and rank > 0 and not (is_narrow or is_empty)


def grouped(values: Values, adding: Stage, rank: int) -> Stage:
    """The same stage as a loop over the table's rows, and inside it over each one's increments."""
    outer, inner, height = adding.extents[:rank], adding.extents[rank:], adding.target.shape[0]
    rows = Buffer("int64", outer, hint="rows")
    values.assign(rows, sizes.size_node(adding.position[0]), adding.source)
    order = Buffer("int64", (rows.count,), hint="by_row")
    starts = Buffer("int64", (sizes.add(height, 1),), hint="row_starts")
    values.statements.append(External(Group(), [rows], [order, starts], adding.source))
    row, _, *inside = own_indices((height, 2, *inner))
    first, end = (load(starts, [sizes.add(row, k)]) for k in (0, 1))
    place = sizes.add(first, index(1))

    def at(element: Node, place: Size) -> Node:
        increment = _unravelled(load(order, [place]), outer)
        return reindex([element], dict(enumerate([*increment, *inside])))[0]

    # Looked up in a pass of their own, the places of rows need not wait for one another.
    found = {}
    for lookup in _lookups(adding.value, rank, len(adding.extents)):
        in_order = Buffer("int64", order.shape, hint="sources")
        values.assign(in_order, at(lookup, index(0)), adding.source)
        found[at(lookup, place)] = load(in_order, [place])
    [value] = substitute([at(adding.value, place)], found)
    extents, position = (height, sizes.subtract(end, first), *inner), (row, *inside)
    return dataclasses.replace(
        adding, position=position, extents=extents, value=value, ragged_steps=adding.steps
    )


def _lookups(element: Node, rank: int, axes: int) -> list[Node]:
    """The indices that an element reads from memory, and that are the same all along a row."""
    entries = dict.fromkeys(entry for each in loads_in([element]) for entry in each.inputs)
    steady = (x for x in entries if not any(uses(x, axis) for axis in range(rank, axes)))
    return [x for x in steady if x.free and loads_in([x])]


def _unravelled(number: Size, shape: tuple[Size, ...]) -> list[Size]:
    position: list[Size] = []
    for length in shape[:0:-1]:
        before = sizes.quotient(number, length)
        position.append(sizes.subtract(number, sizes.multiply(before, length)))
        number = before
    return [number, *position[::-1]]
