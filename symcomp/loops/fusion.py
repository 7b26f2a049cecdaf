"""Fuses stages into trees of loops, from the outermost axis inwards.

Stages share a loop when it has the same length in each, and every buffer that passes between them
is written and read at that loop's index along one axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.node import Shape, Size
from symcomp.graph.traverse import toposort
from symcomp.loops.elements import Buffer, buffer_of, index, is_small
from symcomp.loops.statements import Stage, Statement, walk
from symcomp.ops.scalar_table import ELEMENTARY

# Stand-ins for storages, which keep checks in order, and other work after the checks on sizes.
_CHECKS, _SIZES_VALID = Buffer("bool", ()), Buffer("bool", ())
# How many of the latest groups a stage tries to join, beside those that it depends on.
_WINDOW = 16
# Compilers take more than linear time over one loop.
_COSTLIEST_GROUP = 2000

Places = dict[Buffer, set[tuple[Shape, int]]]


@dataclass(eq=False)
class Nest(Statement):
    """A loop over one axis that all the stages inside share.

    If `tiled`, its parts are loops over the same axis again, and take turns on a few rows at a
    time: work on single rows then runs in loops of its own, which can be vectorized.
    """

    axis: int
    extent: Size
    parts: list[Statement]
    tiled: bool = False

    def blocks(self) -> Sequence[list[Statement]]:
        return (self.parts,)

    @property
    def stages(self) -> list[Stage]:
        return [statement for statement in walk(self.parts) if isinstance(statement, Stage)]


def places(stage: Stage, axis: int) -> Places:
    """For each storage, the axes along which this stage only touches it at the loop's index."""
    found: Places = {}
    loads = ((buffer_of(load), sizes.as_shape(load.inputs)) for load in stage.loads)
    for buffer, position in ((stage.target, stage.position), *loads):
        along = {(buffer.shape, k) for k, entry in enumerate(position) if entry is index(axis)}
        found[buffer.storage] = found.get(buffer.storage, along) & along
    return found


@dataclass(eq=False)
class _Group:
    bit: int
    members: list[Any] = field(default_factory=list)
    after: dict[_Group, None] = field(default_factory=dict)
    ancestors: int = 0
    cost: int = 0
    key: tuple[Size, bool] | None = None  # the loop's length, and whether it is serial
    places: Places = field(default_factory=dict)
    written: set[Buffer] = field(default_factory=set)
    traits: set[str] = field(default_factory=set)
    maps: set[Shape] = field(default_factory=set)  # the extents of its elementwise stages


def _is_map(stage: Stage) -> bool:
    return stage.combine is None and bool(stage.loads)


def _trait(stage: Stage, axis: int) -> str:
    if not is_small(stage.extents[axis + 1 :]):
        return "deep"
    return "costly" if stage.cost > ELEMENTARY and not is_small([stage.extents[axis]]) else "light"


class _Grouping:
    """Groups statements in order. Each stage joins an earlier group if it can."""

    def __init__(self, axis: int, mix_depths: bool) -> None:
        self.axis, self.mix_depths = axis, mix_depths
        self.groups: list[_Group] = []
        self.loops: dict[tuple[Size, bool], list[_Group]] = {}
        self.writer: dict[Buffer, _Group] = {}
        self.readers: dict[Buffer, dict[_Group, None]] = {}

    def add(self, statement: Statement) -> None:
        reads, writes = [*statement.reads, _SIZES_VALID], list(statement.writes)
        writes += [_CHECKS] * bool(statement.check_kinds) + [_SIZES_VALID] * any(
            statement.check_kinds
        )
        before = {self.writer[b]: None for b in (*reads, *writes) if b in self.writer}
        for buffer in writes:
            before |= self.readers.pop(buffer, {})
        group = self.group_for(statement, before)
        group.members.append(statement)
        before.pop(group, None)
        group.after |= before
        gained = 0
        for earlier in before:
            gained |= earlier.ancestors | earlier.bit
        if gained & ~group.ancestors:
            group.ancestors |= gained
            for later in self.groups if len(group.members) > 1 else ():
                if later.ancestors & group.bit:
                    later.ancestors |= gained
        for buffer in reads:
            self.readers.setdefault(buffer, {})[group] = None
        self.writer.update(dict.fromkeys(writes, group))

    def new_group(self) -> _Group:
        self.groups.append(_Group(1 << len(self.groups)))
        return self.groups[-1]

    def group_for(self, stage: Statement, before: dict[_Group, None]) -> _Group:
        if not isinstance(stage, Stage) or len(stage.extents) <= self.axis:
            return self.new_group()
        key = stage.extents[self.axis], stage.is_serial(self.axis)
        own, trait = places(stage, self.axis), _trait(stage, self.axis)
        recent = self.loops.setdefault(key, [])[: -_WINDOW - 1 : -1]
        sharing = [g for g in recent if any(own[b] & g.places.get(b, set()) for b in own)]
        unrelated = [g for g in recent if trait != "deep" and "deep" not in g.traits]
        unrelated += [g for g in recent if _is_map(stage) and stage.extents in g.maps]
        blocked = 0
        for earlier in before:
            blocked |= earlier.ancestors
        for group in (*reversed(before), *sharing, *unrelated):
            if group.key == key and not group.bit & blocked and self.fits(group, stage, own, trait):
                break
        else:
            group = self.new_group()
            group.key = key
            self.loops[key].append(group)
        for buffer, along in own.items():
            group.places[buffer] = group.places.get(buffer, along) & along
        group.written.update(stage.writes)
        group.traits.add(trait)
        group.maps.update([stage.extents] * _is_map(stage))
        group.cost += stage.cost
        return group

    def fits(self, group: _Group, stage: Stage, own: Places, trait: str) -> bool:
        if group.cost + stage.cost > _COSTLIEST_GROUP and self.axis == 0:
            return False
        if not self.mix_depths and {"deep", "costly"} <= group.traits | {trait}:
            return False
        return all(
            along & group.places[buffer]
            for buffer, along in own.items()
            if buffer in group.places and (buffer in group.written or buffer in stage.writes)
        )

    def in_order(self) -> list[_Group]:
        return toposort(self.groups, edges=lambda group: list(group.after))


def group_stages(block: Sequence[Statement], axis: int, mix_depths: bool) -> list[list[Any]]:
    """The statements in a valid order, as lists of stages that can share the loop over `axis`."""
    grouping = _Grouping(axis, mix_depths)
    for statement in block:
        grouping.add(statement)
    return [group.members for group in grouping.in_order()]


def fuse(block: Sequence[Statement], axis: int = 0) -> list[Statement]:
    """The block with its stages gathered into nests. Loops and branches are left as they are."""
    fused: list[Statement] = []
    for members in group_stages(block, axis, mix_depths=axis == 0):
        first = members[0]
        if not isinstance(first, Stage) or len(first.extents) <= axis:
            fused.append(first)
            continue
        extent = first.extents[axis]
        turns = group_stages(members, axis, mix_depths=False) if axis == 0 else [members]
        nests: list[Statement] = [Nest(axis, extent, fuse(turn, axis + 1)) for turn in turns]
        fused.append(nests[0] if len(nests) == 1 else Nest(axis, extent, nests, tiled=True))
    return fused
