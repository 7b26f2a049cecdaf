"""Pooling over the last two axes, the height and the width."""

from __future__ import annotations

import operator
from typing import Any

from symcomp.graph.dtypes import extreme
from symcomp.graph.node import Node, Type, checked
from symcomp.nn.windows import as_margins, as_pair, require_room, with_margins
from symcomp.ops.elementwise import full
from symcomp.ops.formula import fn
from symcomp.ops.reduction import Reduce
from symcomp.ops.windows import unfold_images, window_count
from symcomp.tensor.axes import require_rank
from symcomp.tensor.variable import Variable, node_of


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
    widths = as_pair(size, "size", 1)
    steps = widths if stride is None else as_pair(stride, "stride", 1)
    margins = as_margins(padding, images, widths, steps)
    borders = (0, 0) if isinstance(padding, str) else as_pair(padding, "padding", 0)
    if any(map(operator.ge, borders, widths)):
        raise ValueError(f"the padding {padding} must be less than the window's size {size}")
    padded = with_margins(images, margins)
    if fill and padded is not images:
        inside = with_margins(full(True, Type("bool", images.shape)), margins)
        padded = fn.where(inside, padded, fill).node
    counts = tuple(map(window_count, padded.shape[-2:], widths, steps, (1, 1)))
    windows = unfold_images(padded, counts, widths, steps, (1, 1))
    return checked(windows, *require_room(images, padded, widths))
