"""Gives groups of lanes to the threads."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from symcomp.backends.cpu.schedule.polling import estimated_work
from symcomp.graph import sizes
from symcomp.graph.node import Size
from symcomp.loops.lanes import widest
from symcomp.loops.outlining import outline_lanes
from symcomp.loops.statements import Lanes, Loop, Procedure, Statement, procedures, with_blocks
from symcomp.ops.formula import fn

# With more elements than this for each lane, the threads do better on one lane's kernels.
_WIDEST_PER_LANE = 1 << 12
_WORTH_THREADS = 1 << 17  # additions. A loop of unknown length counts as so many


@dataclass(eq=False)
class ThreadedLanes(Loop):
    """Its body is one call, and its steps are divided into `chunks`."""

    chunks: Size = 1

    def expressions(self) -> Iterable[Size | None]:
        return (self.length, self.chunks)


def thread_lanes(main: Procedure) -> None:
    for procedure in procedures(main):
        found: list[Loop] = []
        procedure.body = _threaded(procedure.body, found)
        outline_lanes(procedure, found)


def _threaded(block: list[Statement], found: list[Loop]) -> list[Statement]:
    done = [with_blocks(statement, lambda inner: _threaded(inner, found)) for statement in block]
    for k, lanes in enumerate(block):
        if isinstance(lanes, Lanes):
            [each] = (s for s in lanes.body if isinstance(s, Loop) and s.source is lanes.source)
            work = estimated_work([dataclasses.replace(each, length=lanes.count)], _WORTH_THREADS)
            most = sizes.multiply(lanes.count, _WIDEST_PER_LANE)
            width, most, work = sizes.size_nodes([widest(lanes, _WIDEST_PER_LANE), most, work])
            pays = fn.less_equal(width, most) & fn.less_equal(_WORTH_THREADS, work)
            chunks = sizes.as_size(fn.where(pays, sizes.size_node(lanes.length), 1).node)
            body = list(done[k].blocks()[0])
            found.append(
                ThreadedLanes(lanes.step, lanes.length, False, body, None, lanes.source, chunks)
            )
            done[k] = found[-1]
    return done
