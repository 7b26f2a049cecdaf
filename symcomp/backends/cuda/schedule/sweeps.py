"""Divides stages that share their rows into sweeps along a row."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symcomp.graph import sizes
from symcomp.graph.node import Size
from symcomp.loops.elements import Buffer, is_small
from symcomp.loops.fusion import group_stages
from symcomp.loops.statements import Stage


class Sweep(NamedTuple):
    """Stages that walk along some axes of a row together. With no axes, they run once a row.

    Each reduces all of these axes or none. Its other loops are short, but for those of the rows,
    which only `holding_kernel` reduces.
    """

    axes: tuple[int, ...]
    stages: list[Stage]

    @property
    def length(self) -> Size:
        return sizes.product(self.stages[0].extents[axis] for axis in self.axes)

    def is_reduction(self, stage: Stage) -> bool:
        return bool(self.axes) and stage.reduces(self.axes[0])


def lengths_of(sweeps: Iterable[Sweep]) -> list[Size]:
    return [each.length for each in sweeps if each.axes]


def longest(sweeps: Iterable[Sweep]) -> Size:
    return functools.reduce(sizes.maximum, lengths_of(sweeps) or [0])


def shared_depth(members: list[Stage], depth: int) -> int:
    """How many loops the stages can share, given that they can share `depth`."""
    while all(len(stage.extents) > depth for stage in members):
        if len(group_stages(members, depth, mix_depths=True)) > 1:
            break
        depth += 1
    return depth


def end_at(members: Iterable[Stage], depth: int) -> bool:
    """Whether the loops from this depth on are short enough for each thread to run its own."""
    return all(is_small(stage.extents[depth:]) for stage in members)


def as_sweeps(members: list[Stage], depth: int) -> list[Sweep]:
    runs: list[list[Stage]] = []
    for group in group_stages(members, depth, mix_depths=True):
        if runs and end_at([*runs[-1], *group], depth):
            runs[-1] += group
        else:
            runs.append(group)
    return [_as_sweep(run, depth) for run in runs]


def _as_sweep(run: list[Stage], depth: int) -> Sweep:
    if end_at(run, depth):
        return Sweep((), run)
    end = shared_depth(run, depth + 1)
    while end_at(run, end - 1):
        end -= 1
    return Sweep(tuple(range(depth, end)), run)


def by_depth(members: list[Stage], depth: int) -> list[list[Stage]]:
    """The stages in few runs, of those that end at a depth and of those that go on, in turn.

    A copy of what a deep stage has made stays with it.
    """
    deep: set[Stage] = set()
    made_deep: set[Buffer] = set()
    for stage in members:
        is_copy = stage.combine is None and len(stage.reads) == 1 and made_deep >= {*stage.reads}
        if is_copy or not end_at([stage], depth):
            deep.add(stage)
            made_deep.update(() if is_copy else stage.writes)
    runs = []
    while members:
        run: list[Stage] = []
        later: list[Stage] = []
        for stage in members:
            is_alike = (stage in deep) == (members[0] in deep)
            is_free = is_alike and not any(_meet(stage, other) for other in later)
            (run if is_free else later).append(stage)
        runs.append(run)
        members = later
    return runs


def _meet(a: Stage, b: Stage) -> bool:
    return a.target.storage in b.reads | b.writes or b.target.storage in a.reads


def crosses(stage: Stage, rows: Iterable[int], along: Sequence[int]) -> bool:
    """Whether it combines elements that lie in different lanes, other than along a whole sweep."""
    return not all(map(stage.reduces, along)) and any(map(stage.reduces, (*rows, *along)))
