"""Routines for convolution and its two transposes, as products with tiles of unfolded windows.

A tile has a row for each channel and tap, and a column for each of some consecutive pixels of
`y`. It is made, used and dropped while it is in cache, so the whole unfolded array never exists.
How sums are grouped depends on sizes alone, never on the number of threads.

Each routine returns 0 or OUT_OF_MEMORY.
"""

from typing import Any

from symcomp.codegen.cpu.products import SHARE, multiply_alone, transpose
from symcomp.codegen.cpu.scalars import maximum, minimum
from symcomp.codegen.cpu.shared import Array, element_type, shared, shares
from symcomp.codegen.cpu.status import OUT_OF_MEMORY
from symcomp.codegen.cpu.support import is_null, launch, offset, routine, scratch
from symcomp.codegen.cpu.vectors import (
    TILE_ROWS,
    TILE_VECTORS,
    add_row,
    add_rows,
    copy_rows,
    fill,
    lanes,
)

# What is the same for each image and channel: the elements of a plane of `x`, `k` and `y`, the
# widths of those three, then the strides and the dilations.
Plane = tuple[int, ...]
_AREA, _TAPS, _PIXELS = range(3)

_TILE = 1 << 13  # elements
_GROUP_ROWS = 192
_MOST_PARTS = 32
_CHUNKS_PER_THREAD = 4


@shared
def convolve(
    call: Any,
    slot: int,
    images: int,
    outputs: int,
    channels: int,
    plane: Plane,
    x: Array,
    k: Array,
    y: Array,
) -> int:
    rows, pixels = channels * plane[_TAPS], plane[_PIXELS]
    span = _span(rows, x)
    tasks = images * _parts(pixels, span)
    chunks = shares(
        minimum(tasks, images * pixels * rows * (outputs + 8) // SHARE), _CHUNKS_PER_THREAD
    )
    tiles = scratch(call, slot, element_type(x), chunks * rows * span)
    if is_null(tiles):
        return OUT_OF_MEMORY
    launch(call, _convolve_tiles, chunks, tasks, (outputs, channels, plane, span, x, k, y, tiles))
    return 0


@routine
def _convolve_tiles(
    chunk: int, start: int, stop: int, outputs: int, channels: int, plane: Plane, span: int,
    x: Array, k: Array, y: Array, tiles: Array,
) -> None:  # fmt: skip
    rows, pixels = channels * plane[_TAPS], plane[_PIXELS]
    tile, per_image = offset(tiles, chunk * rows * span), _parts(pixels, span)
    for task in range(start, stop):
        image, first = task // per_image, task % per_image * span
        count, out = minimum(span, pixels - first), offset(y, image * outputs * pixels + first)
        move_windows(
            False,
            channels,
            plane,
            first,
            count,
            offset(x, image * channels * plane[_AREA]),
            tile,
            span,
        )
        multiply_alone(
            False, False, outputs, count, rows, 1.0, k, rows, tile, span, 0.0, out, out, pixels
        )


@shared
def convolve_to_input(
    call: Any,
    slot: int,
    images: int,
    outputs: int,
    channels: int,
    plane: Plane,
    y: Array,
    k: Array,
    x: Array,
) -> int:
    # Windows overlap, so a task takes whole channels of one image.
    group, taps = _group(channels, plane), plane[_TAPS]
    span, tasks = _span(group * taps, x), images * _parts(channels, group)
    work = images * plane[_PIXELS] * channels * taps * (outputs + 8)
    chunks = shares(minimum(tasks, work // SHARE), _CHUNKS_PER_THREAD)
    tiles = scratch(call, slot, element_type(x), chunks * group * taps * span)
    if is_null(tiles):
        return OUT_OF_MEMORY
    launch(
        call, _fold_groups, chunks, tasks, (outputs, channels, plane, group, span, y, k, x, tiles)
    )
    return 0


@routine
def _fold_groups(
    chunk: int, start: int, stop: int, outputs: int, channels: int, plane: Plane, group: int, span: int,
    y: Array, k: Array, x: Array, tiles: Array,
) -> None:  # fmt: skip
    taps, pixels, groups = plane[_TAPS], plane[_PIXELS], _parts(channels, group)
    tile = offset(tiles, chunk * group * taps * span)
    for task in range(start, stop):
        image, channel = task // groups, task % groups * group
        own, weights = minimum(group, channels - channel), offset(k, channel * taps)
        planes = offset(x, (image * channels + channel) * plane[_AREA])
        fill(own * plane[_AREA], planes, 0.0)
        for first in range(0, pixels, span):
            count, given = (
                minimum(span, pixels - first),
                offset(y, image * outputs * pixels + first),
            )
            multiply_alone(
                True, False, own * taps, count, outputs, 1.0, weights, channels * taps, given, pixels,
                0.0, tile, tile, span,
            )  # fmt: skip
            move_windows(True, own, plane, first, count, planes, tile, span)


@shared
def convolve_to_kernels(
    call: Any,
    slot: int,
    images: int,
    outputs: int,
    channels: int,
    plane: Plane,
    x: Array,
    y: Array,
    k: Array,
) -> int:
    # A task sums one part of all the pixels, for a group of channels, into a transposed `k`.
    group, taps = _group(channels, plane), plane[_TAPS]
    span, groups = 2 * _span(group * taps, x), _parts(channels, group)
    rows, steps = channels * taps, images * _parts(plane[_PIXELS], span)
    useful = images * plane[_PIXELS] * rows * (outputs + 8) // SHARE
    parts = maximum(minimum(minimum(useful, _MOST_PARTS) // maximum(groups, 1), steps), 1)
    chunks = shares(minimum(parts * groups, useful), _CHUNKS_PER_THREAD)
    tiles = scratch(call, slot, element_type(x), chunks * group * taps * span)
    sums = scratch(call, slot + 1, element_type(x), parts * rows * outputs)
    if is_null(tiles) | is_null(sums):
        return OUT_OF_MEMORY
    operands = (steps, parts, outputs, channels, plane, group, span, x, y, sums, tiles)
    launch(call, _sum_parts, chunks, parts * groups, operands)
    for part in range(1, parts):
        add_row(rows * outputs, sums, 1.0, offset(sums, part * rows * outputs))
    transpose(rows, outputs, sums, outputs, k, rows)
    return 0


@routine
def _sum_parts(
    chunk: int, start: int, stop: int, steps: int, parts: int, outputs: int, channels: int, plane: Plane,
    group: int, span: int, x: Array, y: Array, sums: Array, tiles: Array,
) -> None:  # fmt: skip
    taps, pixels, groups = plane[_TAPS], plane[_PIXELS], _parts(channels, group)
    tile, per_image = offset(tiles, chunk * group * taps * span), _parts(pixels, span)
    for task in range(start, stop):
        part, channel = task // groups, task % groups * group
        own = minimum(group, channels - channel)
        total = offset(sums, (part * channels + channel) * taps * outputs)
        fill(own * taps * outputs, total, 0.0)
        for step in range(steps * part // parts, steps * (part + 1) // parts):
            image, first = step // per_image, step % per_image * span
            count, given = (
                minimum(span, pixels - first),
                offset(y, image * outputs * pixels + first),
            )
            planes = offset(x, (image * channels + channel) * plane[_AREA])
            move_windows(False, own, plane, first, count, planes, tile, span)
            multiply_alone(
                False, True, own * taps, outputs, count, 1.0, tile, span, given, pixels,
                1.0, total, total, outputs,
            )  # fmt: skip


@shared
def move_windows(
    back: bool,
    channels: int,
    plane: Plane,
    first: int,
    count: int,
    x: Array,
    tile: Array,
    span: int,
) -> int:
    """Unfold the windows of `count` pixels from `first` on into `tile`, or add them `back` to `x`."""
    area, taps, _, width, wide, columns, s, t, d, e = plane
    done, apart = 0, taps * span
    while done < count:
        i, j = (first + done) // columns, (first + done) % columns
        run, corner = minimum(count - done, columns - j), offset(x, i * s * width + j * t)
        # Channels are innermost so that consecutive additions do not overlap in `x`.
        for p in range(taps // maximum(wide, 1)):
            for q in range(wide):
                tap, row = (
                    offset(corner, p * d * width + q * e),
                    offset(tile, (p * wide + q) * span + done),
                )
                if t != 1:
                    _move_strided(back, channels, run, tap, area, t, row, apart)
                elif back:
                    add_rows(channels, run, tap, area, row, apart)
                else:
                    copy_rows(channels, run, row, apart, tap, area)
        done += run
    return 0


@routine
def _move_strided(
    back: bool, channels: int, run: int, x: Array, area: int, stride: int, tile: Array, apart: int
) -> None:
    for channel in range(channels):
        source, row = offset(x, channel * area), offset(tile, channel * apart)
        for j in range(run):
            if back:
                source[j * stride] += row[j]
            else:
                row[j] = source[j * stride]


@routine
def _span(rows: int, x: Array) -> int:
    """The pixels of a tile."""
    unit = TILE_VECTORS * lanes(x)
    return unit * maximum(minimum(_TILE // (rows * unit + 1), 4), 1)


@routine
def _group(channels: int, plane: Plane) -> int:
    """The channels of a tile, where it need not have them all."""
    return maximum(
        minimum(channels, TILE_ROWS * _parts(_GROUP_ROWS, TILE_ROWS * plane[_TAPS] + 1)), 1
    )


@routine
def _parts(total: int, each: int) -> int:
    return (total + each - 1) // each
