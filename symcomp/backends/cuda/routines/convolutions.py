"""Convolution and its two transposes, which store no windows and can be recorded and replayed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from symcomp.backends.cuda.libraries.interface import Layer
from symcomp.backends.cuda.runtime.call import Call, Pointer

# As in a matrix product, a longer float32 sum is taken in blocks, which are added in float64.
_SHORT_SUM, _BLOCK = 8192, 2048
_MOST_GROUPS = 1024
_MOST_ELEMENTS = 2**31 - 1
_WORKSPACE, _PARTS, _TOTALS, _X_TILES, _Y_TILES = range(-1, -6, -1)


def convolution(
    call: Call, result: str, arrays: tuple, stride: tuple, dilation: tuple, *kernels: Any
) -> None:
    """Computes the `result`, "x", "k" or "y", of those three `arrays`, each (pointer, shape).

    The `kernels` are `copy_tiles` and `add_parts`, where a long sum would need them.
    """
    x, k, y = pointers = [pointer for pointer, _ in arrays]
    shapes = [tuple(map(int, shape)) for _, shape in arrays]
    layer = Layer(x.dtype, call.fastmath, result, stride, dilation, 1, *shapes)
    if not all(map(math.prod, shapes)):
        if size := math.prod(getattr(layer, result)) * np.dtype(x.dtype).itemsize:
            call.do(call.device.zero, pointers["xky".index(result)], size)
    elif kernels and layer.y[0] * math.prod(layer.y[2:]) > _SHORT_SUM:
        _sum_in_blocks(call, layer, x, k, y, *kernels)
    else:
        _convolve(call, layer, x, k, y)


def _convolve(call: Call, layer: Layer, x: Pointer, k: Pointer, y: Pointer) -> None:
    if (count := max(map(math.prod, (layer.x, layer.k, layer.y)))) > _MOST_ELEMENTS:
        raise ValueError(
            f"a convolution has an array of {count:,} elements, and cuDNN takes at most "
            f"{_MOST_ELEMENTS:,}. Pass fewer or smaller images at a time."
        )
    # A step that leaves the image is never taken, and might not fit in 32 bits.
    stride, dilation = (tuple(map(min, s, layer.x[2:])) for s in (layer.stride, layer.dilation))
    layer, libraries = layer._replace(stride=stride, dilation=dilation), call.device.libraries
    workspace = call.scratch(_WORKSPACE, "uint8", libraries.convolution_workspace(layer))
    call.do(libraries.convolve, layer, x, k, y, workspace)


def _sum_in_blocks(
    call: Call, whole: Layer, x: Pointer, k: Pointer, y: Pointer, copy: Any, add: Any
) -> None:
    """The gradient of the kernels. Read as channels, images fall into groups with a sum each."""
    size, done = math.prod(whole.k), 0
    totals = call.scratch(_TOTALS, "float64", size)
    for layer, x_tiles, y_tiles in _tiles(call, whole, x, y, copy):
        for first, images, groups in _groups(layer.y[0], math.prod(layer.y[2:])):
            grouped = layer._replace(
                x=(images, groups * layer.x[1], *layer.x[2:]),
                k=(groups * layer.k[0], *layer.k[1:]),
                y=(images, groups * layer.y[1], *layer.y[2:]),
                groups=groups,
            )
            parts = call.scratch(_PARTS, "float32", groups, size)
            x_first = _moved(x_tiles, first * math.prod(layer.x[1:]))
            y_first = _moved(y_tiles, first * math.prod(layer.y[1:]))
            _convolve(call, grouped, x_first, parts, y_first)
            call.launch(add, size, parts, totals, k, size, groups, done)
            done += groups


def _groups(images: int, pixels: int) -> Iterator[tuple[int, int, int]]:
    """For each call to the library: its first image, the images of a group, and the groups."""
    for start, length, count in _runs(images, max(_BLOCK // pixels, 1)):
        for group in range(0, count, _MOST_GROUPS):
            yield start + group * length, length, min(count - group, _MOST_GROUPS)


def _tiles(
    call: Call, layer: Layer, x: Pointer, y: Pointer, copy: Any
) -> Iterator[tuple[Layer, Pointer, Pointer]]:
    """The same sum over images that have few pixels: as they are, or as copies of their tiles."""
    rows, columns = layer.y[2:]
    if rows * columns <= _SHORT_SUM:
        yield layer, x, y
        return
    widths = _runs(columns, max(_SHORT_SUM // rows, math.isqrt(_SHORT_SUM)))
    heights = _runs(rows, _SHORT_SUM // widths[0][1])
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(layer.k[2:], layer.dilation)]
    sides = (_X_TILES, x, layer.x, layer.stride, spans), (_Y_TILES, y, layer.y, (1, 1), (1, 1))
    for (top, height, down), (left, width, across) in itertools.product(heights, widths):
        shapes, copies = [], []
        for slot, planes, (n, channels, tall, wide), (s, t), (p, q) in sides:
            shape = down * across * n, channels, (height - 1) * s + p, (width - 1) * t + q
            tiles, count = call.scratch(slot, planes.dtype, *shape), math.prod(shape)
            corner = _moved(planes, top * s * wide + left * t)
            lengths = across, n * channels, *shape[2:]
            steps = height * s * wide, width * t, tall * wide, wide
            call.launch(copy, count, corner, tiles, count, *lengths, *steps)
            shapes.append(shape)
            copies.append(tiles)
        yield layer._replace(x=shapes[0], y=shapes[1]), copies[0], copies[1]


def _runs(total: int, most: int) -> list[tuple[int, int, int]]:
    """Cuts `total` into one or two runs of equal pieces, each (start, length, count)."""
    most = min(most, total)
    length = next((n for n in range(most, most // 2, -1) if total % n == 0), most)
    count, rest = divmod(total, length)
    return [(0, length, count), *[(total - rest, rest, 1)] * bool(rest)]


def _moved(pointer: Pointer, elements: int) -> Pointer:
    return pointer._replace(offset=pointer.offset + elements)
