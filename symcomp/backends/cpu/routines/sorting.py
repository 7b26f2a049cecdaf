"""The routine that sorts: a stable radix sort of keys, which their positions follow.

Keys are dealt into buckets by the leading bits of their range, and so are those of each crowded
bucket. Each round settles at least five bits, so the time is linear for any input.
"""

from typing import Any

from llvmlite import ir
from numba import int64, types, uint64
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic

from symcomp.backends.cpu.compiler.short_calls import WORD
from symcomp.backends.cpu.routines.shared import Array, shared
from symcomp.backends.cpu.routines.vectors import prefetch
from symcomp.backends.cpu.scalars import maximum, minimum
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import copy, is_null, launch, offset, routine, scratch

_SHARE = 2048  # keys that are worth a thread
_MOST_CHUNKS = 16
_FEW = 16  # keys in a bucket that are left to insertion
_MOST_BITS = 11
_HIGHEST = 2**63 - 1


@shared
def argsort(call: Any, x: Array, order: Array, rows: int, n: int) -> int:
    chunks = maximum(minimum(minimum(rows, _MOST_CHUNKS), rows * n // _SHARE), 1)
    each = 3 * n + 2 * (n // _FEW + 1) + (1 << _MOST_BITS)
    room = scratch(call, -1, int64, chunks * each)
    if is_null(room):
        return OUT_OF_MEMORY
    launch(call, _sort_rows, chunks, rows, (n, x, order, each, room))
    return 0


@routine
def _sort_rows(
    chunk: int, start: int, stop: int, n: int, x: Array, orders: Array, each: int, room: Array
) -> None:
    keys = offset(room, chunk * each)
    spare, ends = offset(keys, n), offset(keys, 3 * n)
    crowded = offset(ends, 1 << _MOST_BITS)  # where each such bucket starts, and its length
    for row in range(start, stop):
        order = offset(orders, row * n)
        for i in range(n):
            keys[i], order[i] = _ordinal(x[row * n + i]), i
        crowded[0], crowded[1], waiting = 0, n, 2 * (n > _FEW)
        while waiting:
            waiting -= 2
            first, count = crowded[waiting], crowded[waiting + 1]
            buckets = _deal(count, offset(keys, first), offset(order, first), spare, ends)
            begin = 0
            for bucket in range(buckets):
                if ends[bucket] - begin > _FEW:
                    crowded[waiting], crowded[waiting + 1] = first + begin, ends[bucket] - begin
                    waiting += 2
                begin = ends[bucket]
        _insert_each(n, keys, order)


@routine
def _deal(n: int, keys: Array, order: Array, spare: Array, ends: Array) -> int:
    """Group the keys in about `n` buckets. Gives their number, or 0 if that left all in order."""
    low, high, falls = keys[0], keys[0], 0
    for i in range(1, n):
        low, high = minimum(low, keys[i]), maximum(high, keys[i])
        falls += keys[i] < keys[i - 1]
    if falls == 0:
        return 0
    base, bits = uint64(low), minimum(64 - leading_zeros(n), _MOST_BITS)
    span = uint64(high) - base  # unsigned, since it can be past the largest int64
    shift = uint64(maximum(64 - int64(leading_zeros(span)) - bits, 0))
    buckets = int64(span >> shift) + 1
    for bucket in range(buckets):
        ends[bucket] = 0
    for i in range(n):
        ends[int64((uint64(keys[i]) - base) >> shift)] += 1
    total = 0
    for bucket in range(buckets):
        total, ends[bucket] = total + ends[bucket], total
    for i in range(n):
        bucket = int64((uint64(keys[i]) - base) >> shift)
        place = ends[bucket]
        prefetch(spare, place)
        prefetch(spare, n + place)
        spare[place], spare[n + place], ends[bucket] = keys[i], order[i], place + 1
    copy(keys, spare, n)
    copy(order, offset(spare, n), n)
    return buckets * (shift > 0)


@routine
def _insert_each(n: int, keys: Array, order: Array) -> None:
    for i in range(1, n):
        key, position, j = keys[i], order[i], i
        while j and key < keys[j - 1]:
            keys[j], order[j] = keys[j - 1], order[j - 1]
            j -= 1
        keys[j], order[j] = key, position


@shared
def group_by_row(call: Any, rows: Array, order: Array, starts: Array, n: int, bounds: int) -> int:
    """A counting sort. Each of the `n` rows is less than ``bounds - 1``."""
    for row in range(bounds):
        starts[row] = 0
    for i in range(n):
        starts[rows[i]] += 1
    for row in range(1, bounds):
        starts[row] += starts[row - 1]
    for i in range(n - 1, -1, -1):
        place = starts[rows[i]] - 1
        prefetch(order, place)
        order[place], starts[rows[i]] = i, place
    return 0


@intrinsic
def _ordinal(typing: Any, x: Any) -> Any:
    """Give an int64 that is ordered as `x` is, with both zeros equal and every NaN last."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        if not isinstance(x, types.Float):
            word = context.cast(builder, args[0], x, types.int64)
            return builder.xor(word, WORD(~_HIGHEST)) if x == types.uint64 else word
        bits = builder.bitcast(context.cast(builder, args[0], x, types.float64), WORD)
        size = builder.and_(bits, WORD(_HIGHEST))
        signed = builder.select(builder.icmp_signed("<", bits, WORD(0)), builder.neg(size), size)
        return builder.select(builder.fcmp_unordered("uno", *args, *args), WORD(_HIGHEST), signed)

    return types.int64(x), emit
