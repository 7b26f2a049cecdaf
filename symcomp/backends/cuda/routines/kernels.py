"""The kernels that routines launch around their calls to a library."""

from typing import Any

from symcomp.backends.cuda.dialect import device
from symcomp.backends.cuda.scalars import float32, float64, int64, maximum, minimum
from symcomp.backends.cuda.support import thread_count, thread_number


@device
def copy_tiles(
    planes: Any, tiles: Any, count: Any, across: Any, depth: Any, height: Any, width: Any,
    down_step: Any, across_step: Any, plane_step: Any, row_step: Any,
) -> None:  # fmt: skip
    """Copies to `tiles`, of shape (down, across, depth, height, width), from strided places."""
    element = thread_number()
    while element < count:
        row = element // width
        plane = row // height
        tile = plane // depth
        corner = tile // across * down_step + tile % across * across_step
        start = corner + (plane - tile * depth) * plane_step + (row - plane * height) * row_step
        tiles[element] = planes[start + (element - row * width)]
        element += thread_count()


@device
def add_parts(parts: Any, totals: Any, rounded: Any, size: Any, count: Any, done: Any) -> None:
    """Adds `count` float32 parts to the float64 totals of the `done` parts before them."""
    element = thread_number()
    while element < size:
        total = totals[element] if done > 0 else float64(0)
        for part in range(count):
            total += float64(parts[part * size + element])
        totals[element] = total
        rounded[element] = float32(total)
        element += thread_count()


@device
def transpose_squares(matrices: Any, transposed: Any, count: Any, n: Any) -> None:
    element = thread_number()
    while element < count:
        row = element // n
        transposed[element] = matrices[element + (element - row * n - row % n) * (n - 1)]
        element += thread_count()


@device
def orders_from_swaps(swaps: Any, orders: Any, count: Any, n: Any) -> None:
    """Follows each row of LU factors back through LAPACK's swaps, to the row that it was."""
    element = thread_number()
    while element < count:
        row = element % n
        first, step = element - row, row
        while step >= 0:
            # NaN can confuse the search for a pivot.
            other = minimum(maximum(int64(swaps[first + step]) - 1, step), n - 1)
            if row == step:
                row = other
            elif row == other:
                row = step
            step -= 1
        orders[element] = row
        element += thread_count()
