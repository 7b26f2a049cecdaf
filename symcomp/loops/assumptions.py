"""What a variant of a function assumes of its arguments. A warm start imports only this."""

from typing import NamedTuple


class Assumptions(NamedTuple):
    """`ones` are the (argument, axis) pairs of size 1. If `equal`, other sizes that meet agree."""

    ones: tuple[tuple[int, int], ...] = ()
    equal: bool = True
    long_sums: bool = False  # whether a sum along an inner axis may be long
    long_traces: bool = False  # whether loops keep checkpoints in the place of whole traces
