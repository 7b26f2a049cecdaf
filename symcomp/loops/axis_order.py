"""Chooses the order of a stage's loops, so that the innermost walks along memory."""

from __future__ import annotations

import dataclasses
from collections import Counter
from itertools import combinations

from symcomp.graph import sizes
from symcomp.loops.elements import index, is_small, loads_in, reindex, uses
from symcomp.loops.statements import Stage


def in_memory_order(stage: Stage) -> Stage:
    """The same stage with its axes reordered, and without those of length 1."""
    axes = [axis for axis, extent in enumerate(stage.extents) if extent != 1]
    last = len(stage.extents) - 1
    if len(axes) > 1 and (stage.running or not any(map(stage.is_serial, axes))):
        axes = _voted_order(stage, axes)
        # A short sum unrolls, and leaves the loop around it to be vectorized.
        axes.sort(key=lambda axis: stage.reduces(axis) and is_small([stage.extents[axis]]))
        axes.sort(key=lambda axis: stage.running and axis == last)
    if axes != list(range(len(stage.extents))):
        new = dict.fromkeys(range(len(stage.extents)), 0) | {
            a: index(k) for k, a in enumerate(axes)
        }
        parts = [stage.value, stage.factor or stage.value, *sizes.size_nodes(stage.position)]
        value, factor, *position = reindex(parts, new)
        stage = dataclasses.replace(
            stage,
            position=sizes.as_shape(position),
            extents=tuple(stage.extents[axis] for axis in axes),
            value=value,
            factor=stage.factor and factor,
            running=stage.running and last in axes,
        )
    if stage.fresh and not stage.running and not any(map(stage.reduces, range(len(axes)))):
        stage = dataclasses.replace(stage, combine=None, factor=None)
    return stage


def _voted_order(stage: Stage, axes: list[int]) -> list[int]:
    """Each access votes for its own order, with more weight the more axes it has."""
    votes: Counter[tuple[int, int]] = Counter()
    for position in (stage.position, *(node.inputs for node in loads_in([stage.value]))):
        along = [[axis for axis in axes if uses(entry, axis)] for entry in position]
        weight = 2 ** sum(map(bool, along))
        for outer, inner in combinations(along, 2):
            votes.update({(a, b): weight for a in outer for b in inner if a != b})
    order: list[int] = []
    left = list(axes)
    while left:
        first = min(left, key=lambda a: sum(max(votes[b, a] - votes[a, b], 0) for b in left))
        order.append(first)
        left.remove(first)
    return order
