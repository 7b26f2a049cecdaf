"""The least and the greatest value that a size can have, which tell where it cannot wrap around."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import is_integer
from symcomp.graph.leaves import AxisSize, Extent
from symcomp.graph.node import Node, Size, outputs_of
from symcomp.graph.sizes import LARGEST_ARGUMENT, LARGEST_ARRAY
from symcomp.graph.traverse import toposort
from symcomp.ops.control import Choose, Loop, producer
from symcomp.ops.elementwise import Cast


class Range(NamedTuple):
    low: int
    high: int

    def within(self, other: Range) -> bool:
        return other.low <= self.low and self.high <= other.high

    @classmethod
    def of_dtype(cls, dtype: str) -> Range:
        return cls(np.iinfo(dtype).min, np.iinfo(dtype).max)


INT64 = Range.of_dtype("int64")
NEAR = Range(-LARGEST_ARRAY, LARGEST_ARRAY)  # two such numbers and a length can be added
_STEPS = Range(0, 2**52)  # more than any loop has time for
_known: weakref.WeakKeyDictionary[Node, Range] = weakref.WeakKeyDictionary()


def size_operands(size: Node) -> Sequence[Node]:
    """The sizes that a size is made of."""
    operands = sizes.as_shape(size.inputs) if isinstance(size.op, sizes.SizeOp) else ()
    return [operand for operand in operands if isinstance(operand, Node)]


def range_of(size: Size) -> Range:
    """Where a size lies as it is computed, in int64."""
    if isinstance(size, int):
        return Range(size, size)
    for node in toposort([size], _known, size_operands):
        exact = exact_range(node)
        _known[node] = exact if exact.within(INT64) else INT64
    return _known[size]


def exact_range(size: Size) -> Range:
    """Where a size would lie if its last operation could not wrap around."""
    if isinstance(size, int):
        return Range(size, size)
    op = size.op
    if isinstance(op, sizes.Polynomial):
        lows, highs = zip(*(_of_term(c, atoms) for atoms, c in sizes.terms_of(size).items()))
        return Range(sum(lows), sum(highs))
    if isinstance(op, sizes.SizeOp):
        lows, highs = zip(*map(range_of, sizes.as_shape(size.inputs)))
        if isinstance(op, sizes.Quotient):
            most = max(-lows[0], highs[0])
            return Range(0 if min(lows) >= 0 else -most, most)
        if isinstance(op, sizes.Meet):
            return Range(0, max(highs))
        if isinstance(op, Choose):
            return Range(min(lows[1:]), max(highs[1:]))
        pick = max if isinstance(op, sizes.Larger) else min
        return Range(pick(lows), pick(highs))
    if isinstance(op, AxisSize | Extent):
        return Range(0, LARGEST_ARGUMENT)
    if isinstance(op, Cast) and is_integer(size.inputs[0].dtype):
        return Range.of_dtype(size.inputs[0].dtype)
    loop = producer(size, Loop)
    is_count = loop is not None and size is outputs_of(loop)[-1]
    return _STEPS if is_count or getattr(op, "counts", False) else INT64


def _of_term(coefficient: int, atoms: Sequence[Node]) -> Range:
    # Different axes of one argument count as one factor.
    ranges, arguments = [], set()
    for k, atom in enumerate(atoms):
        argument = atom.inputs[0] if isinstance(atom.op, AxisSize) else None
        if argument is None or argument not in arguments or atom in atoms[:k]:
            ranges.append(range_of(atom))
        arguments.add(argument)
    most = coefficient * math.prod(max(-low, high) for low, high in ranges)
    if any(low < 0 for low, _ in ranges):
        return Range(-abs(most), abs(most))
    return Range(*sorted([coefficient * math.prod(low for low, _ in ranges), most]))


def near(size: Size) -> Size:
    """An offset along an axis, limited to what is already beyond the end of any array."""
    if range_of(size).within(NEAR):
        return size
    if isinstance(size, int):
        return max(NEAR.low, min(size, NEAR.high))
    return sizes.maximum(sizes.minimum(size, NEAR.high), NEAR.low)
