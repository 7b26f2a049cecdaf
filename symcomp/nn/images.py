"""Convolution and pooling on arrays with axes (images, channels, height, width)."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.dtypes import extreme, inexact
from symcomp.graph.node import Node, Shape, Size, Type, checked
from symcomp.ops import views
from symcomp.ops.convolution import Convolve
from symcomp.ops.elementwise import Cast, full
from symcomp.ops.formula import fn
from symcomp.ops.joining import Pad
from symcomp.ops.reduction import Reduce
from symcomp.ops.windows import unfold_images, window_count, window_span
from symcomp.tensor import promotion
from symcomp.tensor.axes import as_sequence, require_rank, result
from symcomp.tensor.broadcasting import named, require_equal, term
from symcomp.tensor.variable import Variable, as_tensor, node_of

Pair = tuple[int, int]
Margins = list[tuple[Size, Size]]  # before and after, for the height and for the width


def conv2d(x: Any, kernels: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> Variable:
    """Slides kernels over images, without flipping them.

    Parameters
    ----------
    x : (images, channels, height, width)
    kernels : (output channels, channels, kernel height, kernel width)
    stride, dilation : int or pair of ints
    padding : int, pair of ints, "valid" or "same"
        Zeros on each side. "same" adds the fewest that give ``ceil(size / stride)`` results, as in
        TensorFlow and JAX; an odd zero goes at the far end.
    """
    operands = [as_tensor(x), as_tensor(kernels)]
    dtype = promotion.result_type(operands)
    images, weights = (Cast(inexact(dtype))(v._node) for v in operands)
    for node, what in ((images, "images"), (weights, "kernels")):
        if node.ndim != 4:
            raise ValueError(f"conv2d needs 4-d {what}, but {Variable(node)} is {node.ndim}-d")
    message = f"{named(images)} has {{0}} channels, but the kernels {named(weights)} take {{1}}"
    channels = require_equal(images.shape[1], weights.shape[1], message)
    op = Convolve(_pair(stride, "stride", 1), _pair(dilation, "dilation", 1))
    spans = tuple(map(window_span, weights.shape[2:], op.dilation))
    padded = _padded(images, _margins(padding, images, spans, op.stride))
    weights = views.conform(weights, views.replaced(weights.shape, 1, images.shape[1]))
    return result(op(padded, weights), channels, *_require_room(images, padded, spans))


def max_pool2d(x: Any, size: Any, stride: Any = None, padding: Any = 0) -> Variable:
    """The largest element of each window over the last two axes. Ties share the gradient.

    `stride` is `size` by default. Padding never wins, and windows that do not fit are dropped.
    """
    images = node_of(x)
    windows = _windows(images, size, stride, padding, extreme(images.dtype, highest=False))
    return Variable(Reduce("max", (images.ndim - 1, images.ndim + 1))(windows))


def avg_pool2d(x: Any, size: Any, stride: Any = None, padding: Any = 0) -> Variable:
    """The mean of each window, with the arguments of `max_pool2d`. Padding counts as zeros."""
    return Variable(_windows(node_of(x), size, stride, padding, 0)).mean((-3, -1))


def _windows(images: Node, size: Any, stride: Any, padding: Any, fill: Any) -> Node:
    require_rank(images, 2, "pooling")
    widths = _pair(size, "size", 1)
    steps = widths if stride is None else _pair(stride, "stride", 1)
    margins = _margins(padding, images, widths, steps)
    if not isinstance(padding, str) and any(map(operator.ge, _pair(padding, "padding", 0), widths)):
        raise ValueError(f"the padding {padding} must be less than the window's size {size}")
    padded = _padded(images, margins)
    if fill and padded is not images:
        inside = _padded(full(True, Type("bool", images.shape)), margins)
        padded = fn.where(inside, padded, fill).node
    counts = tuple(map(window_count, padded.shape[-2:], widths, steps, (1, 1)))
    windows = unfold_images(padded, counts, widths, steps, (1, 1))
    return checked(windows, *_require_room(images, padded, widths))


def _pair(value: Any, name: str, least: int) -> Pair:
    numbers = [operator.index(n) for n in as_sequence(value)]
    if len(numbers) not in (1, 2) or min(numbers) < least:
        raise ValueError(f"{name} must be one or two integers of at least {least}, not {value!r}")
    return numbers[0], numbers[-1]


def _margins(padding: Any, images: Node, spans: Shape, steps: Sequence[int]) -> Margins:
    if not isinstance(padding, str):
        return [(n, n) for n in _pair(padding, "padding", 0)]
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


def _padded(x: Node, margins: Margins) -> Node:
    for axis, (before, after) in enumerate(margins, x.ndim - 2):
        x = Pad(axis)(x, *sizes.size_nodes([before, sizes.add(before, x.shape[axis], after)]))
    return x


def _require_room(images: Node, padded: Node, spans: Shape) -> list[Node]:
    checks = []
    for word, room, span in zip(("height", "width"), padded.shape[-2:], spans):
        fits = (term(span) > 0) & (term(span) <= term(room))
        message = f"a window of {word} {{0}} does not fit {named(images)}, of padded {word} {{1}}"
        checks.append(require(fits.node, ValueError, message, span, room))
    return checks
