"""Finds the loops whose steps, called lanes, can run at the same time, and groups those lanes.

`vectorize` makes such a loop of what cannot run side by side. In its gradient, the lanes add to
totals. Each group then has totals of its own, which are added in order whatever the threads do.
"""

from __future__ import annotations

import functools
from collections.abc import Container

from symcomp.graph import sizes
from symcomp.graph.node import Node, Size
from symcomp.graph.traverse import toposort, with_held
from symcomp.loops import statements
from symcomp.loops.elements import buffer_of, loads_in
from symcomp.loops.statements import Lanes, Stage, walk
from symcomp.ops.control import Loop, LoopParts
from symcomp.ops.user_functions import UserCall
from symcomp.transforms.updates import is_total

_MOST_IN_TOTALS = 1 << 22  # elements, in those of all groups


def has_lanes(parts: LoopParts, done: Container[Node]) -> bool:
    """Whether the steps are independent, and have loops in them to make threads worthwhile."""
    if parts.until is not None or parts.length in (0, 1):
        return False
    kinds = {type(node.op) for node in toposort(parts.body, done, with_held)}
    is_wanted = Loop in kinds and UserCall not in kinds  # which may not expect other threads
    carries = enumerate(parts.carries)
    return is_wanted and all(x is parts.nexts[k] or is_total(parts, k) for k, x in carries)


def group_sizes(count: Size, in_totals: Size, most: int) -> tuple[Size, Size]:
    """The number of groups, and of lanes in each but the last."""
    affordable = sizes.quotient(_MOST_IN_TOTALS, sizes.maximum(in_totals, 1))
    limit = sizes.maximum(sizes.minimum(affordable, most), 1)
    each = sizes.maximum(sizes.quotient(sizes.add(count, limit, -1), limit), 1)
    return sizes.quotient(sizes.add(count, each, -1), each), each


def widest(lanes: Lanes, per_lane: int) -> Size:
    """The most elements that one statement inside works on, as far as is known beforehand.

    Each lane of an inner loop counts as `per_lane`.
    """
    counts: list[Size] = [1]
    for s in walk(lanes.body):
        counts += [s.steps] if isinstance(s, Stage) else []
        counts += [] if isinstance(s, Stage) else [x.count for x in s.outputs()]
        counts += [sizes.multiply(s.count, per_lane)] if isinstance(s, Lanes) else []
    known = (n for n in dict.fromkeys(counts) if is_known_before(lanes, n))
    return functools.reduce(sizes.maximum, known)


def is_known_before(lanes: Lanes, size: Size) -> bool:
    steps = (s.step for s in walk([lanes]) if isinstance(s, statements.Loop))
    is_outer = isinstance(size, int) or all(size.free.isdisjoint(step.free) for step in steps)
    return is_outer and not any(buffer_of(x).storage in lanes.writes for x in loads_in([size]))
