"""The checks that keep arithmetic on sizes from wrapping around.

A check is made only where the ranges of the sizes leave a doubt, so most functions get none.
"""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Iterator
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.checks import MOST_DETAILS, literal_text, require
from symcomp.graph.leaves import AxisSize, constant
from symcomp.graph.node import Node, Output, Size
from symcomp.graph.origin import derived_from
from symcomp.graph.sizes import LARGEST_ARGUMENT, LARGEST_ARRAY
from symcomp.graph.traverse import toposort
from symcomp.ops.formula import Term, fn
from symcomp.ops.joining import Pad
from symcomp.ops.notation import describe
from symcomp.ops.size_ranges import INT64, exact_range, range_of, size_operands
from symcomp.ops.views import Slice

_WRAPS = "a size is too large: the arithmetic that gives it would overflow 64 bits"
_FROM_ARGUMENTS = LARGEST_ARGUMENT << 12  # a longer axis is no sum of a few arguments' axes
_doubts: weakref.WeakKeyDictionary[Node, bool] = weakref.WeakKeyDictionary()


def size_checks(node: Node) -> Iterator[Node]:
    """The checks for the sizes that a node is the first to have, in the order to make them."""
    inherited: set[Any] = {size for operand in node.inputs for size in operand.shape}
    new = [] if isinstance(node.op, Output) else [n for n in node.shape if n not in inherited]
    if isinstance(node.op, Slice | Pad):
        start = sizes.as_size(node.inputs[1])
        yield from _unwrapped(start, inherited, is_length=False)
    elif isinstance(node.op, sizes.SizeOp):
        yield from _unwrapped(node, inherited, is_length=False)
    for size in new:
        yield from _unwrapped(size, inherited, is_length=True)
    if node.inputs and (new or len(node.shape) > len(inherited)) and _may_be_vast(node):
        yield _countable(node)


def is_exact(whole: Node, real: Term) -> Node:
    """Whether an int64 has not wrapped around, given about the same number as a float."""
    return (abs(Term(whole).astype("float64") - real) < 2.0**62).node


def _real(size: Size) -> Term:
    return Term(constant(float(size))) if isinstance(size, int) else Term(size).astype("float64")


def _unwrapped(size: Size, checked: set[Node], is_length: bool) -> Iterator[Node]:
    """Checks the sums that are taken for nonnegative, and all within a length that has no bound.

    Any other wraps as the user's int64 does, and is clamped afterwards.
    """
    if isinstance(size, int) or not _is_in_doubt(size):
        return
    is_unbounded = is_length and range_of(size).high > _FROM_ARGUMENTS
    parts: list[Node] = toposort([size], checked, size_operands)
    for part in parts:
        if _may_wrap(part) and (is_unbounded or sizes.is_nonnegative(part)):
            yield _exact_sum(part)


def _may_wrap(size: Node) -> bool:
    return isinstance(size.op, sizes.Polynomial) and not exact_range(size).within(INT64)


def _is_in_doubt(size: Node) -> bool:
    """Whether any part of it may wrap. A deep model's sizes are made of all those before them."""
    for part in toposort([size], _doubts, size_operands):
        _doubts[part] = _may_wrap(part) or any(_doubts[x] for x in size_operands(part))
    return _doubts[size]


def _exact_sum(polynomial: Node) -> Node:
    wholes, reals = [], []
    for atoms, c in sizes.terms_of(polynomial).items():
        factors: list[Size] = [*[c] * (c != 1 or not atoms), *atoms]
        wholes.append(functools.reduce(operator.mul, map(Term, sizes.size_nodes(factors))))
        reals.append(functools.reduce(operator.mul, map(_real, factors)))
    whole, real = (functools.reduce(operator.add, terms) for terms in (wholes, reals))
    return require(is_exact(whole.node, real), ValueError, _WRAPS)


def _may_be_vast(node: Node) -> bool:
    """Whether the count of elements is in doubt.

    A few arguments' axes make no vast array unless they are vast. Allocations and products of
    sizes are checked in any case, so this is for the arrays that are only ever looped over.
    """
    if isinstance(node.op, Output):  # the trace of a loop is allocated, or dropped
        return False
    highs = [max(range_of(size).high, 1) for size in node.shape]
    known = math.prod(size or 1 for size in node.shape if isinstance(size, int))
    if math.prod(highs) <= LARGEST_ARRAY:
        return False
    if known > 2**30 or max(highs) > _FROM_ARGUMENTS:
        return True
    plain = (n for n in node.shape if isinstance(n, int) or isinstance(n.op, AxisSize))
    return exact_range(sizes.product(plain)).high >= LARGEST_ARGUMENT**3


def _countable(node: Node) -> Node:
    """Axes of length 0 are left out, as in NumPy, since the others may be multiplied first."""
    known = math.prod(size or 1 for size in node.shape if isinstance(size, int))
    unknown = [size for size in node.shape if isinstance(size, Node)]
    fits: Node | bool = known <= LARGEST_ARRAY
    if fits and unknown:
        count = functools.reduce(operator.mul, (fn.maximum(_real(size), 1) for size in unknown))
        fits = (count <= LARGEST_ARRAY / known).node
    details = [*dict.fromkeys(unknown)][:MOST_DETAILS]
    fields = {size: f"{{{k}}}" for k, size in enumerate(details)}
    lengths = [str(n) if isinstance(n, int) else fields.get(n, "?") for n in node.shape]
    shape = f"({', '.join(lengths)}{',' * (node.ndim == 1)})"
    message = f"{literal_text(describe(node))} is too large: {shape} is over 2**61 elements"
    with derived_from(node.origin):
        return require(fits, MemoryError, message, *details)
