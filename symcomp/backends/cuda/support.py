"""What generated kernels call to work together: positions, teams, atomics, errors and sorting."""

from typing import Any

from symcomp.backends.cuda.dialect import (
    WARP_SIZE,
    as_array,
    cuda,
    device,
    kernel,
    load_wide,
    specialized,
    store_wide,
)
from symcomp.backends.cuda.scalars import int64, like, maximum, minimum
from symcomp.graph.dtypes import is_float

__all__ = ["cuda", "kernel", "load_wide", "store_wide"]

# No block has more warps than this.
MOST_WARPS = 32
_WHOLE_WARP = 0xFFFFFFFF


@device
def thread_number() -> Any:
    return int64(cuda.blockIdx.x) * int64(cuda.blockDim.x) + int64(cuda.threadIdx.x)


@device
def thread_count() -> Any:
    return int64(cuda.gridDim.x) * int64(cuda.blockDim.x)


# Integers and truth values travel between threads as int64.
_as_it_is, _as_int64 = device(lambda x: x), device(lambda x: int64(x))
_carried = specialized(lambda dtype: _as_it_is if is_float(dtype) else _as_int64, 1)


def _across_team(combine: Any) -> Any:
    def reduce(own: Any, lanes: Any, shared: Any) -> Any:
        """Combines the values of `lanes` adjacent threads, a power of two, and gives it to each."""
        value, distance = own, minimum(lanes, WARP_SIZE) >> 1
        while distance > 0:
            other = cuda.shfl_xor_sync(_WHOLE_WARP, _carried(value), distance)
            value, distance = combine(value, like(own, other)), distance >> 1
        if lanes > WARP_SIZE:
            thread, warps = int64(cuda.threadIdx.x), lanes // WARP_SIZE
            if thread % WARP_SIZE == 0:
                shared[thread // WARP_SIZE] = _carried(value)
            cuda.syncthreads()
            first = (thread & -lanes) // WARP_SIZE
            value = like(own, shared[first])
            for warp in range(first + 1, first + warps):
                value = combine(value, like(own, shared[warp]))
            cuda.syncthreads()
        return value

    return device(reduce)


team_sum = _across_team(device(lambda x, y: like(x, x + y)))
team_prod = _across_team(device(lambda x, y: like(x, x * y)))
team_max, team_min = _across_team(maximum), _across_team(minimum)


@device
def atomic_sum(pointer: Any, address: Any, value: Any) -> None:
    cuda.atomic.add(as_array(pointer, address + 1), address, value)


@device
def atomic_max(pointer: Any, address: Any, value: Any) -> None:
    cuda.atomic.max(as_array(pointer, address + 1), address, value)


@device
def report(errors: Any, check: Any, first: Any, second: Any, third: Any, fourth: Any) -> None:
    """Records a failed check and its details, unless an earlier one has failed."""
    if errors[0] == 0:
        errors[0] = check + 1
        errors[1], errors[2], errors[3], errors[4] = first, second, third, fourth


@device
def _sorts_before(x: Any, y: Any) -> Any:
    return (x < y) | ((x == x) & (y != y))


@device
def merge_runs(keys: Any, order: Any, merged: Any, count: Any, length: Any, width: Any) -> None:
    """One round of a stable merge sort of rows: sorted runs of `width` become twice as long.

    Each element finds its place by a binary search in the other run. The first round, of width 1,
    does not read `order`.
    """
    for element in range(thread_number(), count, thread_count()):
        place = element % length
        row, start = element - place, place & -(2 * width)
        is_left = place < start + width
        other = minimum(start + width, length) if is_left else start
        own = order[element] if width > 1 else place
        key, low, high = keys[row + own], other, minimum(other + width, length)
        while low < high:
            middle = (low + high) >> 1
            rival = keys[row + (order[row + middle] if width > 1 else middle)]
            if _sorts_before(rival, key) if is_left else not _sorts_before(key, rival):
                low = middle + 1
            else:
                high = middle
        merged[row + start + (place & (width - 1)) + (low - other)] = own
