"""What generated kernels call to work together: positions, teams, atomics, errors and sorting."""

from typing import Any

from symcomp.backends.cuda import SLOTS
from symcomp.backends.cuda.dialect import (
    WARP_SIZE,
    as_array,
    cuda,
    device,
    kernel,
    load_pair,
    load_wide,
    specialized,
    store_pair,
    store_wide,
)
from symcomp.backends.cuda.scalars import int32, int64, like, maximum, minimum, uint32, uint64
from symcomp.graph.dtypes import is_float

__all__ = ["cuda", "kernel", "load_wide", "store_wide"]

# No block has more warps than this.
MOST_WARPS = 32
_WHOLE_WARP, _WARP_BITS = 0xFFFFFFFF, WARP_SIZE.bit_length() - 1


# No grid has 2**32 threads, and compilers save registers if they can tell.
@device
def thread_number() -> Any:
    return int64(uint32(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x))


@device
def thread_count() -> Any:
    return int64(uint32(cuda.gridDim.x * cuda.blockDim.x))


@device
def quotient(position: Any, length: Any) -> Any:
    """Neither is negative, which spares the corrections of ``//``."""
    return int64(uint64(position) // uint64(length))


# Integers and truth values travel between threads as int64.
_as_it_is, _as_int64 = device(lambda x: x), device(lambda x: int64(x))
_carried = specialized(lambda dtype: _as_it_is if is_float(dtype) else _as_int64, 1)


def _across_team(combine: Any) -> Any:
    """Its integers are short and unsigned, since whatever it needs stays in registers."""

    @device
    def within_warp(own: Any, lanes: Any) -> Any:
        value, distance = own, uint32(lanes >> 1)
        while distance:
            other = cuda.shfl_xor_sync(_WHOLE_WARP, _carried(value), int32(distance))
            value, distance = combine(value, like(own, other)), uint32(distance >> 1)
        return value

    def reduce(own: Any, lanes: Any, shared: Any) -> Any:
        """Combines the values of `lanes` adjacent threads, a power of two, and gives it to each."""
        value = within_warp(own, minimum(lanes, WARP_SIZE))
        if lanes > WARP_SIZE:
            thread, warps = int64(uint32(cuda.threadIdx.x)), lanes >> _WARP_BITS
            warp = thread >> _WARP_BITS
            if thread & (WARP_SIZE - 1) == 0:
                shared[uint32(warp)] = _carried(value)
            cuda.syncthreads()
            value = like(own, shared[uint32(warp ^ (thread & (warps - 1)))])
            cuda.syncthreads()
            value = within_warp(value, warps)
        return value

    return device(reduce)


team_sum = _across_team(device(lambda x, y: like(x, x + y)))
team_prod = _across_team(device(lambda x, y: like(x, x * y)))
team_max, team_min = _across_team(maximum), _across_team(minimum)


def _row_access(move_pair: Any, move: Any) -> Any:
    def access(pointer: Any, first: Any, step: Any, count: Any, is_aligned: Any, part: Any) -> None:
        """Moves the first `count` of a lane's slots, which are pairs of elements `step` apart."""
        if is_aligned:
            for pair in range(SLOTS // 2):
                if 2 * pair < count:
                    move_pair(pointer, first + pair * step, part, 2 * pair)
        else:
            for slot in range(SLOTS):
                if slot < count:
                    move(pointer, first + (slot >> 1) * step + (slot & 1), part, slot)

    return device(access)


@device
def _load_one(pointer: Any, address: Any, part: Any, slot: Any) -> None:
    part[slot] = pointer[address]


@device
def _store_one(pointer: Any, address: Any, part: Any, slot: Any) -> None:
    pointer[address] = part[slot]


load_row, store_row = _row_access(load_pair, _load_one), _row_access(store_pair, _store_one)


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
