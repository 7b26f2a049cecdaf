"""Puts whole statements, loops included, into one kernel: for one thread, or a thread per lane."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from symcomp.backends.cuda.schedule.statements import GridKernel
from symcomp.backends.cuda.schedule.threads import (
    MOST_PRIVATE,
    Home,
    Placement,
    ThreadBuilder,
    element,
    loops_of,
)
from symcomp.graph import sizes
from symcomp.graph.node import Node, Size
from symcomp.graph.traverse import toposort
from symcomp.loops.elements import SMALL, Buffer, Load, buffer_of, index, is_small, reindex
from symcomp.loops.fusion import places
from symcomp.loops.outlining import DEEPEST, depth_of
from symcomp.loops.statements import (
    Check,
    If,
    Lanes,
    Loop,
    Stage,
    Statement,
    Store,
    walk,
    with_blocks,
)


def is_tiny(stage: Stage) -> bool:
    """Whether one thread does a stage in less time than a launch takes."""
    count = sizes.static_count(stage.extents)
    return count is not None and count <= SMALL * SMALL


def sizing(statement: Statement) -> list[Node]:
    """All that the shapes of the arrays which a statement writes are computed from."""
    return toposort(n for buffer in statement.writes for n in buffer.shape if isinstance(n, Node))


def _is_self_contained(statement: Statement) -> bool:
    """Whether it needs no library, and the host can allocate its arrays before it starts."""
    inside = list(walk([statement]))
    if depth_of([statement]) > DEEPEST:  # a kernel cannot be outlined
        return False
    steps = {s.step for s in inside if isinstance(s, Loop)}
    return all(isinstance(s, Stage | Check | Loop | If) for s in inside) and not any(
        node in steps or (isinstance(node.op, Load) and node.op.buffer.storage in statement.writes)
        for node in sizing(statement)
    )


def suits_one_thread(statement: Statement) -> bool:
    stages = (s for s in walk([statement]) if isinstance(s, Stage))
    are_few = all(is_small([s.count]) for s in walk([statement]) if isinstance(s, Lanes))
    return all(map(is_tiny, stages)) and are_few and _is_self_contained(statement)


def one_thread_kernel(block: Sequence[Statement], placement: Placement) -> GridKernel:
    builder, own = ThreadBuilder(block, placement), placement.local_to(block)
    carried = {buffer: None for s in block if isinstance(s, Loop) for buffer in s.writes}
    closing: list[Statement] = []
    for buffer in dict.fromkeys(b for statement in block for b in statement.writes):
        count = sizes.static_count(buffer.shape)
        if count is None or count > MOST_PRIVATE or not (buffer in own or buffer in carried):
            continue
        builder.homes[buffer] = home = Home(builder.own(buffer, count))
        if buffer not in own:
            loops, at = ({}, 0) if count == 1 else ({index(0): count}, index(0))
            builder.opening += builder.nested(loops, Store(home.buffer, at, element(buffer, at)))
            closing += builder.nested(loops, Store(buffer, at, element(home.buffer, at)))
    kernel = builder.kernel(1, [*builder.program(block), *closing])
    kernel.is_light = not any(isinstance(statement, Loop) for statement in walk(block))
    return kernel


def _lane_axes(stages: Sequence[Stage], depth: int) -> dict[Buffer, list[int] | None]:
    """For each storage, the axis that follows each lane index; None if lanes share elements."""
    found: dict[Buffer, list[set]] = {}
    for stage in stages:
        by_axis = [places(stage, axis) for axis in range(depth)]
        for buffer in by_axis[0]:
            own = [{k for shape, k in each[buffer] if shape == buffer.shape} for each in by_axis]
            found[buffer] = [a & b for a, b in zip(found.get(buffer, own), own)]
    return {b: [min(ks) for ks in along] if all(along) else None for b, along in found.items()}


def lanes_kernel(loop: Loop, placement: Placement) -> GridKernel | None:
    """The loop inside a kernel, if each element along its leading axes evolves on its own."""
    statements, own = list(walk([loop])), placement.local_to([loop])
    wide = [s for s in statements if isinstance(s, Stage) and not is_tiny(s)]
    if not wide or not _is_self_contained(loop) or any(isinstance(s, Check) for s in statements):
        return None
    depth = max(next(k for k in range(64) if is_small(s.extents[k:])) for s in wide)
    lanes = wide[0].extents[:depth]
    if any(s.extents[:depth] != lanes or not all(map(s.separates, range(depth))) for s in wide):
        return None
    axes, by_lanes = _lane_axes(wide, depth), {b: None for s in wide for b in s.writes}
    # Every thread repeats the other statements, so what they write must be its own.
    common = [s for s in statements if s not in wide]
    repeated = {b: None for s in common if isinstance(s, Stage) for b in s.writes}
    counts = {buffer: sizes.static_count(buffer.shape) for buffer in repeated}
    read_by_all = {buffer_of(load).storage for s in common for load in s.loads}
    if (
        any(axes[buffer] is None or buffer in repeated for buffer in by_lanes)
        or not read_by_all.isdisjoint(by_lanes)
        or not own.issuperset(repeated)
        or any(count is None or count > MOST_PRIVATE for count in counts.values())
    ):
        return None
    builder = ThreadBuilder([loop], placement)
    builder.homes = {b: Home(builder.own(b, count or 0)) for b, count in counts.items()}

    def body() -> list[Statement]:
        fetches: list[Statement] = []
        returns: list[Statement] = []
        for buffer, along in axes.items():
            if along is not None and buffer not in repeated and buffer not in read_by_all:
                fetch, give_back = _keep_in_thread(builder, buffer, along)
                if buffer not in own:
                    fetches += fetch
                    returns += give_back if buffer in by_lanes else []
        return [*fetches, *builder.program(_in_lanes([loop], depth), depth), *returns]

    return builder.across_grid(loops_of(wide[0], range(depth)), body)


def _in_lanes(block: Sequence[Statement], depth: int) -> list[Statement]:
    """Gives the tiny stages leading axes too, so that their loops spare the lanes' indices."""

    def moved(stage: Stage) -> Stage:
        later = {axis: index(depth + axis) for axis in range(len(stage.extents))}
        parts = [stage.value, stage.factor or stage.value, *sizes.size_nodes(stage.position)]
        value, factor, *position = reindex(parts, later)
        return dataclasses.replace(
            stage,
            position=sizes.as_shape(position),
            extents=(1,) * depth + stage.extents,
            value=value,
            factor=stage.factor and factor,
        )

    return [
        moved(s)
        if isinstance(s, Stage) and is_tiny(s)
        else with_blocks(s, lambda inner: _in_lanes(inner, depth))
        for s in block
    ]


def _keep_in_thread(
    builder: ThreadBuilder, buffer: Buffer, along: list[int]
) -> tuple[list[Statement], list[Statement]]:
    """Moves a lane's part of a buffer into its thread, if small. Returns the copies in and out."""
    kept = tuple(axis for axis in range(len(buffer.shape)) if axis not in along)
    loops = {index(len(along) + k): buffer.shape[axis] for k, axis in enumerate(kept)}
    if not is_small(loops.values()):
        return [], []
    at = dict(zip(kept, loops)) | {axis: index(k) for k, axis in enumerate(along)}
    position: list[Size] = [builder.size(at[axis]) for axis in range(len(buffer.shape))]
    outside = builder.locate(buffer, position)
    builder.homes[buffer] = Home(builder.own(buffer, sizes.static_count(loops.values()) or 0), kept)
    home = builder.locate(buffer, position)
    return (
        builder.nested(loops, Store(*home, element(*outside))),
        builder.nested(loops, Store(*outside, element(*home))),
    )
