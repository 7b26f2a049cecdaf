"""Convolutions of signals and images. The first axis, of examples, may be left out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.dtypes import inexact
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import Node, Size, Type, checked
from symcomp.nn.layers import per_channel
from symcomp.nn.windows import as_margins, as_pair, require_room, with_margins
from symcomp.ops import views
from symcomp.ops.convolution import Convolve, ConvolveToInput
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import fn
from symcomp.ops.windows import window_span
from symcomp.tensor import promotion
from symcomp.tensor.axes import drop_axes
from symcomp.tensor.broadcasting import as_size, named, require_equal, term
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.transforms.batching import vectorize


def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Variable:
    """`conv2d` along one axis.

    Parameters
    ----------
    input : (signals, channels, length)
    weight : (output channels, channels / groups, kernel length)
    """
    return _convolution(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    x: Any,
    kernels: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    *,
    bias: Any = None,
) -> Variable:
    """Slides kernels over images, without flipping them.

    Parameters
    ----------
    x : (images, channels, height, width)
    kernels : (output channels, channels / groups, kernel height, kernel width)
    stride, dilation : int or pair of ints
    padding : int, pair of ints, "valid" or "same"
        Zeros on each side. "same" adds the fewest that give ``ceil(size / stride)`` results, as in
        TensorFlow and JAX; an odd zero goes at the far end.
    groups : integer scalar
        Cuts the channels and the kernels into this many runs, each a convolution of its own.
    bias : (output channels,)
    """
    if stride is None or "float" in str(getattr(stride, "dtype", "")):
        raise TypeError("conv2d's third argument is the stride, unlike PyTorch's; write bias=")
    return _convolution(2, x, kernels, bias, stride, padding, dilation, groups)


def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Variable:
    """The transpose of `conv2d` with the same arguments: each pixel adds a copy of the kernels.

    Parameters
    ----------
    input : (images, channels, height, width)
    weight : (channels, output channels / groups, kernel height, kernel width)
    padding : int or pair of ints
        Rows and columns to drop from each side of the result.
    output_padding : int or pair of ints
        Rows and columns to add at the far end. It must be less than `stride` or `dilation`.
    """
    x, kernels = _operands("conv_transpose2d", 2, input, weight)
    op = ConvolveToInput(as_pair(stride, "stride", 1), as_pair(dilation, "dilation", 1))
    borders, extras = as_pair(padding, "padding", 0), as_pair(output_padding, "output_padding", 0)
    if any(extra >= max(steps) for extra, *steps in zip(extras, op.stride, op.dilation)):
        raise ValueError(f"output_padding {output_padding} must be less than stride or dilation")
    message = f"{named(x)} has {{0}} channels, but the kernels {named(kernels)} take {{1}}"
    checks = [require_equal(x.shape[-3], kernels.shape[0], message)]
    plane: list[Size] = []
    for axis, step, gap in zip((-2, -1), op.stride, op.dilation):
        filled = (term(x.shape[axis]) > 0) & (term(kernels.shape[axis]) > 0)
        message = f"{named(x)} and the kernels {named(kernels)} need a row and a column each"
        checks.append(require(filled.node, ValueError, message))
        span = window_span(kernels.shape[axis], gap)
        plane.append(sizes.maximum(sizes.add(sizes.multiply(x.shape[axis], step), -step, span), 0))
    images = checked(_as_images(x, 2), *checks)
    weights = views.conform(kernels, (images.shape[1], *kernels.shape[1:]))
    y = _in_groups(lambda a, b: op(a, b, *sizes.size_nodes(plane)), images, weights, groups)
    y = with_margins(y, [(0, extra) for extra in extras])
    for axis, border in enumerate(borders, 2):
        length = sizes.subtract(y.shape[axis], 2 * border)
        message = f"a padding of {border} on each side leaves nothing of a result of length {{0}}"
        check = require((term(length) > 0).node, ValueError, message, y.shape[axis])
        y = checked(views.cut(y, axis, border, sizes.maximum(length, 0)), check)
    return _finished(y, bias, x, 2)


def _convolution(
    rank: int,
    x: Any,
    kernels: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
) -> Variable:
    x, kernels = _operands(f"conv{rank}d", rank, x, kernels)
    images, weights = _as_images(x, rank), _as_images(kernels, rank)
    op = Convolve(as_pair(stride, "stride", 1, rank), as_pair(dilation, "dilation", 1, rank))
    taken = sizes.multiply(weights.shape[1], _as_count(groups)[0])
    message = f"{named(x)} has {{0}} channels, but the kernels {named(kernels)} take {{1}}"
    channels = require_equal(images.shape[1], taken, message)
    spans = tuple(map(window_span, weights.shape[2:], op.dilation))
    padded = with_margins(images, as_margins(padding, images, spans, op.stride, rank))

    def convolve(a: Node, b: Node) -> Node:
        return op(a, views.conform(b, views.replaced(b.shape, 1, a.shape[1])))

    y = _in_groups(convolve, padded, weights, groups)
    return _finished(checked(y, channels, *require_room(x, padded, spans)), bias, x, rank)


def _operands(function: str, rank: int, x: Any, kernels: Any) -> list[Node]:
    operands = x, kernels = as_tensor(x), as_tensor(kernels)
    full = rank + 2
    if kernels.ndim != full:
        raise ValueError(f"{function} needs {full}-d kernels, but {kernels} is {kernels.ndim}-d")
    if x.ndim not in (full, full - 1):
        raise ValueError(f"{function} needs a {full}-d batch or one example, but {x} is {x.ndim}-d")
    return [Cast(inexact(promotion.result_type(operands)))(v._node) for v in operands]


def _missing_axes(x: Node, rank: int) -> list[int]:
    """The axes of a batch of images that `x` lacks, if it is one example or a signal."""
    return [0] * (x.ndim == rank + 1) + [2] * (rank == 1)


def _as_images(x: Node, rank: int) -> Node:
    return views.insert_axes(x, dict.fromkeys(_missing_axes(x, rank), 1))


def _finished(y: Node, bias: Any, x: Node, rank: int) -> Variable:
    """The images `y` plus the bias, with only the axes that `x` has."""
    if bias is not None:
        y = (Variable(y) + per_channel(bias, y, 1))._node
    return Variable(drop_axes(y, _missing_axes(x, rank)))


def _as_count(groups: Any) -> tuple[Size, list[Node | None]]:
    count, witness = as_size(groups, "groups")
    check = require((term(count) > 0).node, ValueError, "groups must be positive, not {0}", count)
    return sizes.maximum(count, 1), [witness, check]


def _in_groups(convolve: Callable[..., Node], images: Node, weights: Node, groups: Any) -> Node:
    """Convolves each run of channels with its run of kernels, and joins the results."""
    count, checks = _as_count(groups)
    if count == 1:
        return checked(convolve(images, weights), *checks)
    stacks = [_runs(images, 1, count), _runs(weights, 0, count)]
    lanes = {placeholder(Type(xs.dtype, xs.shape[1:])): xs for xs in stacks}
    [y] = vectorize([convolve(*lanes)], lanes, count)
    joined = (y.shape[1], sizes.multiply(count, y.shape[2]), *y.shape[3:])
    return checked(views.reshape(views.move_axis(y, 0, 1), joined), *checks)


def _runs(x: Node, axis: int, count: Size) -> Node:
    """A stack of `count` equal runs along an axis."""
    each = sizes.quotient(x.shape[axis], count)
    whole = fn.equal(term(sizes.multiply(each, count)), term(x.shape[axis]))
    message = "cannot cut {0} channels into {1} equal groups"
    check = require(whole.node, ValueError, message, x.shape[axis], count)
    parted = views.reshape(x, (*x.shape[:axis], count, each, *x.shape[axis + 1 :]))
    return checked(views.move_axis(parted, axis, 0), check)
