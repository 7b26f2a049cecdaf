"""The arguments, padding and checks that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.node import Node, Shape, Size
from symcomp.ops.joining import Pad
from symcomp.tensor.axes import as_sequence
from symcomp.tensor.broadcasting import named, term
from symcomp.tensor.conversion import as_integer
from symcomp.tensor.variable import Variable

Pair = tuple[int, int]
Margins = list[tuple[Size, Size]]  # before and after, for the height and for the width


def as_pair(value: Any, name: str, least: int, rank: int = 2) -> Pair:
    """A setting for the height and the width. A signal, of `rank` 1, is one row with the least."""
    wanted = "one integer" if rank == 1 else "one or two integers"
    message = f"{name} must be {wanted} of at least {least}, not {value!r}"
    try:
        numbers = [as_integer(n) for n in as_sequence(value)]
    except TypeError:
        advice = "; it cannot be symbolic, so under sc.jit name it in static_argnames"
        raise TypeError(message + advice * isinstance(value, Variable)) from None
    if len(numbers) not in (1, rank) or min(numbers) < least:
        raise ValueError(message)
    return least if rank == 1 else numbers[0], numbers[-1]


def as_margins(
    padding: Any, images: Node, spans: Shape, steps: Sequence[int], rank: int = 2
) -> Margins:
    if not isinstance(padding, str):
        return [(n, n) for n in as_pair(padding, "padding", 0, rank)]
    if padding not in ("same", "valid"):
        raise ValueError(f"padding must be numbers, 'same' or 'valid', not {padding!r}")
    if padding == "valid":
        return [(0, 0), (0, 0)]
    totals = list(map(_overhang, images.shape[-2:], spans, steps))
    halves = [sizes.quotient(total, 2) for total in totals]
    return [(half, sizes.subtract(total, half)) for half, total in zip(halves, totals)]


def _overhang(length: Size, span: Size, step: int) -> Size:
    """How far the last window that starts within `length` reaches beyond it."""
    if step == 1:
        return sizes.subtract(span, 1)
    count = sizes.quotient(sizes.add(length, step - 1), step)
    end = sizes.add(sizes.multiply(count, step), -step, span)
    return sizes.maximum(sizes.subtract(end, length), 0)


def with_margins(x: Node, margins: Margins) -> Node:
    for axis, (before, after) in enumerate(margins, x.ndim - 2):
        x = Pad(axis)(x, *sizes.size_nodes([before, sizes.add(before, x.shape[axis], after)]))
    return x


def require_room(images: Node, padded: Node, spans: Shape) -> list[Node]:
    checks = []
    for word, room, span in zip(("height", "width"), padded.shape[-2:], spans):
        fits = (term(span) > 0) & (term(span) <= term(room))
        message = f"a window of {word} {{0}} does not fit {named(images)}, of padded {word} {{1}}"
        checks.append(require(fits.node, ValueError, message, span, room))
    return checks
