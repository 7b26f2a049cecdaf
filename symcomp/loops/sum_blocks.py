"""Decides which loops sum in blocks, which keeps float64 about as accurate as pairwise sums."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph import sizes
from symcomp.graph.node import Node, Size
from symcomp.loops.elements import is_small, loads_in
from symcomp.loops.statements import Check, Stage
from symcomp.ops.formula import fn

# A sum starts afresh after this many terms. An innermost loop spreads its terms over vector lanes.
BLOCK_LENGTH = 1 << 10
_LANES = 8
# A loop no longer than this many blocks is left whole.
_FEW = 4


def is_float64_sum(stage: Stage, axis: int) -> bool:
    sums = stage.combine == "sum" and stage.fresh and not stage.running and stage.reduces(axis)
    return sums and stage.source is not None and stage.source.dtype == "float64"


class SumBlocks:
    """Blocks slow down the short inner loops of a deep nest.

    So unless a variant is for `long_sums`, it only checks on entry that those loops are short.
    """

    def __init__(self, long_sums: bool) -> None:
        self.long_sums = long_sums
        self.assumed: dict[Node, None] = {}

    def length(self, stages: Sequence[Stage], axis: int, extent: Size, is_row: bool) -> int | None:
        """The length of the blocks of an inner loop, if it is to have any."""
        sums = [stage for stage in stages if is_float64_sum(stage, axis)]
        if not sums or any(stage.running for stage in stages):
            return None
        is_innermost = all(is_small(stage.extents[axis + 1 :]) for stage in stages)
        length = BLOCK_LENGTH * (_LANES if is_innermost else 1)
        is_checked = isinstance(extent, int) or not is_row
        return None if is_checked and self.is_short(extent, _FEW * length) else length

    def is_short(self, extent: Size, most: int) -> bool:
        """Whether a sum is known to have at most so many terms, or can be assumed to."""
        if isinstance(extent, int):
            return extent <= most
        if self.long_sums or extent.free or loads_in([extent]):
            return False
        self.assumed[fn.less_equal(extent, sizes.size_node(most)).node] = None
        return True

    def guards(self) -> list[Check]:
        return [Check(short, [], on_sizes=True, assumes="short sums") for short in self.assumed]
