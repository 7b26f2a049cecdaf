"""Routines for convolution and its two transposes, as products with tiles of unfolded windows.

A tile has a row for each tap of some channels, and a column for each of `span` consecutive pixels
of `y`. It is made, used and dropped while it is in cache, so the whole unfolded array never exists.
How sums are grouped depends on sizes alone, never on the number of threads.

There are `n` images, `o` channels in `y` and `c` in `x`. Each routine returns 0 or OUT_OF_MEMORY.
"""

from typing import Any

from numba import float64

from symcomp.backends.cpu.routines.products import SHARE, multiply_alone
from symcomp.backends.cpu.routines.shared import Array, element_type, shared, shares
from symcomp.backends.cpu.routines.vectors import (
    TILE_ROWS,
    TILE_VECTORS,
    add_rows,
    copy_rows,
    fill,
    lanes,
)
from symcomp.backends.cpu.scalars import maximum, minimum
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import is_null, launch, offset, routine, scratch

# What is the same for each image and channel: the elements of a plane of `x`, `k` and `y`, the
# widths of those three, then the strides and the dilations.
Plane = tuple[int, ...]
_AREA, _TAPS, _PIXELS = range(3)

_TILE_SIZE = 1 << 13  # elements, up to which a tile is widened
_GROUP_ROWS = 96
_MOST_PARTS = 32
_PIXELS_OF_PART = 1024  # below which clearing and joining its totals would be much of its work
_JOINED = 1 << 14  # totals that are worth a thread
_RUN = 32  # tiles whose sum is taken in their own precision, before it joins a float64 total
_CHUNKS_PER_THREAD = 4
_UNFOLDING = 8  # the cost of unfolding an element, in multiplications


@shared
def convolve(call: Any, x: Array, k: Array, y: Array, n: int, o: int, c: int, plane: Plane) -> int:
    group = _group(c, plane)
    span = _span(group * plane[_TAPS], x)
    tasks = n * _parts(plane[_PIXELS], span)
    chunks = shares(minimum(tasks, _useful_threads(n, o, c, plane)), _CHUNKS_PER_THREAD)
    tiles = scratch(call, -1, element_type(x), chunks * group * plane[_TAPS] * span)
    if is_null(tiles):
        return OUT_OF_MEMORY
    launch(call, _convolve_tiles, chunks, tasks, (o, c, plane, group, span, x, k, y, tiles))
    return 0


@routine
def _convolve_tiles(
    chunk: int, start: int, stop: int, o: int, c: int, plane: Plane, group: int, span: int,
    x: Array, k: Array, y: Array, tiles: Array,
) -> None:  # fmt: skip
    taps, pixels = plane[_TAPS], plane[_PIXELS]
    tile, per_image = offset(tiles, chunk * group * taps * span), _parts(pixels, span)
    for task in range(start, stop):
        image, first = task // per_image, task % per_image * span
        count, out = minimum(span, pixels - first), offset(y, image * o * pixels + first)
        for channel in range(0, maximum(c, 1), group):
            own, planes = (
                minimum(group, c - channel),
                offset(x, (image * c + channel) * plane[_AREA]),
            )
            _move_windows(False, own, plane, first, count, planes, tile, span)
            multiply_alone(
                False, False, o, count, own * taps, 1.0, offset(k, channel * taps), c * taps,
                tile, span, float64(channel > 0), out, out, pixels,
            )  # fmt: skip


@shared
def convolve_to_input(
    call: Any, y: Array, k: Array, x: Array, n: int, o: int, c: int, plane: Plane
) -> int:
    """Windows overlap, so a task takes a group of whole channels of one image."""
    group = _group(c, plane)
    span, tasks = _span(group * plane[_TAPS], x), n * _parts(c, group)
    chunks = shares(minimum(tasks, _useful_threads(n, o, c, plane)), _CHUNKS_PER_THREAD)
    tiles = scratch(call, -1, element_type(x), chunks * group * plane[_TAPS] * span)
    if is_null(tiles):
        return OUT_OF_MEMORY
    launch(call, _fold_groups, chunks, tasks, (o, c, plane, group, span, y, k, x, tiles))
    return 0


@routine
def _fold_groups(
    chunk: int, start: int, stop: int, o: int, c: int, plane: Plane, group: int, span: int,
    y: Array, k: Array, x: Array, tiles: Array,
) -> None:  # fmt: skip
    taps, pixels, groups = plane[_TAPS], plane[_PIXELS], _parts(c, group)
    tile = offset(tiles, chunk * group * taps * span)
    for task in range(start, stop):
        image, channel = task // groups, task % groups * group
        own, weights = minimum(group, c - channel), offset(k, channel * taps)
        planes = offset(x, (image * c + channel) * plane[_AREA])
        fill(own * plane[_AREA], planes, 0.0)
        for first in range(0, pixels, span):
            count, given = minimum(span, pixels - first), offset(y, image * o * pixels + first)
            multiply_alone(
                True, False, own * taps, count, o, 1.0, weights, c * taps, given, pixels,
                0.0, tile, tile, span,
            )  # fmt: skip
            _move_windows(True, own, plane, first, count, planes, tile, span)


@shared
def convolve_to_kernels(
    call: Any, x: Array, y: Array, k: Array, n: int, o: int, c: int, plane: Plane
) -> int:
    """A task sums over one part of all the pixels, for a group of channels, into its own `k.T`."""
    group, rows, useful = _group(c, plane), c * plane[_TAPS], _useful_threads(n, o, c, plane)
    span, groups = 4 * _span(group * plane[_TAPS], x), _parts(c, group)
    per_image = _parts(plane[_PIXELS], span)
    span, steps = maximum(_parts(plane[_PIXELS], maximum(per_image, 1)), 1), n * per_image
    most = minimum(steps, n * plane[_PIXELS] // _PIXELS_OF_PART)
    parts = maximum(minimum(minimum(useful, _MOST_PARTS) // maximum(groups, 1), most), 1)
    chunks = shares(minimum(parts * groups, useful), _CHUNKS_PER_THREAD)
    tiles = scratch(call, -1, element_type(x), chunks * group * plane[_TAPS] * (span + o))
    sums = scratch(call, -2, float64, parts * rows * o)
    if is_null(tiles) | is_null(sums):
        return OUT_OF_MEMORY
    operands = (steps, parts, o, c, plane, group, span, x, y, sums, tiles)
    launch(call, _sum_parts, chunks, parts * groups, operands)
    launch(
        call, _join_parts, shares(parts * rows * o // _JOINED, 1), rows, (parts, rows, o, sums, k)
    )
    return 0


@routine
def _join_parts(
    chunk: int, start: int, stop: int, parts: int, rows: int, o: int, sums: Array, k: Array
) -> None:
    for part in range(1, parts):
        own = offset(sums, (part * rows + start) * o)
        add_rows(1, (stop - start) * o, offset(sums, start * o), 0, own, 0)
    for j in range(o):
        for i in range(start, stop):
            k[j * rows + i] = sums[i * o + j]


@routine
def _sum_parts(
    chunk: int, start: int, stop: int, steps: int, parts: int, o: int, c: int, plane: Plane,
    group: int, span: int, x: Array, y: Array, sums: Array, tiles: Array,
) -> None:  # fmt: skip
    taps, pixels, groups = plane[_TAPS], plane[_PIXELS], _parts(c, group)
    tile, per_image = offset(tiles, chunk * group * taps * (span + o)), _parts(pixels, span)
    run = offset(tile, group * taps * span)
    for task in range(start, stop):
        part, channel = task // groups, task % groups * group
        own, total = minimum(group, c - channel), offset(sums, (part * c + channel) * taps * o)
        fill(own * taps * o, total, 0.0)
        begin, end = steps * part // parts, steps * (part + 1) // parts
        for step in range(begin, end):
            image, first = step // per_image, step % per_image * span
            count, given = minimum(span, pixels - first), offset(y, image * o * pixels + first)
            planes, place = offset(x, (image * c + channel) * plane[_AREA]), (step - begin) % _RUN
            _move_windows(False, own, plane, first, count, planes, tile, span)
            multiply_alone(
                False, True, own * taps, o, count, 1.0, tile, span, given, pixels,
                float64(place > 0), run, run, o,
            )  # fmt: skip
            if (place == _RUN - 1) | (step == end - 1):
                for i in range(own * taps * o):
                    total[i] += run[i]


@shared
def _move_windows(
    back: bool, c: int, plane: Plane, first: int, count: int, x: Array, tile: Array, span: int
) -> int:
    """Unfold the windows of `count` pixels from `first` on, or add them `back` to `x`."""
    area, taps, _, width, wide, columns, s, t, d, e = plane
    done, apart = 0, taps * span
    while done < count:
        i, j = (first + done) // columns, (first + done) % columns
        run, corner = minimum(count - done, columns - j), offset(x, i * s * width + j * t)
        # In this order, additions that overlap in `x` are far enough apart not to wait.
        for q in range(wide):
            for p in range(taps // wide):
                tap = offset(corner, p * d * width + q * e)
                row = offset(tile, (p * wide + q) * span + done)
                if t != 1:
                    _move_strided(back, c, run, tap, area, t, row, apart)
                elif back:
                    add_rows(c, run, tap, area, row, apart)
                else:
                    copy_rows(c, run, row, apart, tap, area)
        done += run
    return 0


@routine
def _move_strided(
    back: bool, c: int, run: int, x: Array, area: int, stride: int, tile: Array, apart: int
) -> None:
    for channel in range(c):
        source, row = offset(x, channel * area), offset(tile, channel * apart)
        for j in range(run):
            if back:
                source[j * stride] += row[j]
            else:
                row[j] = source[j * stride]


@routine
def _useful_threads(n: int, o: int, c: int, plane: Plane) -> int:
    return n * plane[_PIXELS] * c * plane[_TAPS] * (o + _UNFOLDING) // SHARE


@routine
def _span(rows: int, x: Array) -> int:
    """The pixels of a tile."""
    unit = TILE_VECTORS * lanes(x)
    return unit * maximum(minimum(_TILE_SIZE // (rows * unit + 1), 4), 1)


@routine
def _group(c: int, plane: Plane) -> int:
    """The channels of a tile."""
    wanted = TILE_ROWS * _parts(_GROUP_ROWS, maximum(TILE_ROWS * plane[_TAPS], 1))
    return maximum(minimum(c, wanted), 1)


@routine
def _parts(total: int, each: int) -> int:
    return (total + each - 1) // each
