"""Scratch slots, stack memory and recycled results."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

from symcomp.backends.cpu.runtime import memory

ADDRESSES = """
from llvmlite import ir
from numba.extending import intrinsic

@intrinsic
def address(typing, pointer):
    return int64(pointer), lambda _, builder, __, args: builder.ptrtoint(args[0], ir.IntType(64))

@driver
def run(call, count):
    out = result(call, 0, int64, (3,))
    first, far = scratch(call, -3, float64, count[0]), scratch(call, 300, boolean, 0)
    if is_null(first) or is_null(far):
        return OUT_OF_MEMORY
    out[0], out[1], out[2] = address(first), address(far), address(stack(float32, 3))
    return 0
"""

APPEND = """
@driver
def run(call, count, first):
    unlock(call, count[0])
    scratch(call, 1, int64, 1)  # so that the slot has to grow
    items = scratch(call, 1, int64, count[0])
    scratch(call, 200, int64, 1)  # and so has the set of slots
    for n in range(count[0]):
        items[n] = first[0] + n
    copy(offset(items, 1), items, count[0] - 1)
    copy(result(call, 0, int64, (count[0],)), items, count[0])
    return 0
"""


@pytest.fixture(scope="module")
def addresses(modules):
    return modules.function(ADDRESSES, [("int64", ())])


@pytest.fixture(scope="module")
def append(modules):
    return modules.function(APPEND, [("int64", ())] * 2)


def appended(count, first):
    return np.r_[first, first : first + count - 1]


def test_slots_are_aligned_distinct_and_reused(addresses):
    found = addresses(5000)
    assert not (found % 64).any() and len(set(found)) == 3
    assert list(addresses(10)[:2]) == list(found[:2])


@pytest.mark.parametrize("count", [-1, -(2**63), 2**55, 2**61, 2**61 - 1])
def test_impossible_counts_give_null(addresses, count):
    with pytest.raises(MemoryError):
        addresses(count)
    assert addresses(1).all()


def test_retained_scratch_is_bounded(addresses):
    tracemalloc.start()
    try:
        addresses(memory.RETAINED_SCRATCH // 8 + 1)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak > memory.RETAINED_SCRATCH and kept < 1 << 20


def test_retained_results_are_bounded(modules):
    source = """
    @driver
    def run(call, n):
        return OUT_OF_MEMORY if is_null(result(call, 0, boolean, (n[0],))) else 0
    """
    untouched = modules.function(source, [("int64", ())])
    tracemalloc.start()
    try:
        for extra in range(8):
            untouched(memory.RETAINED_RESULTS // 3 + extra)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert memory.RETAINED_RESULTS // 3 < kept < memory.RETAINED_RESULTS + (1 << 20)


def test_threads_have_their_own_slots(append):
    with ThreadPoolExecutor(12) as threads:
        outs = list(threads.map(lambda first: append(50_000, first), range(60)))
    for first, out in enumerate(outs):
        np.testing.assert_array_equal(out, appended(50_000, first))


def test_large_results_are_recycled_only_when_dropped(append):
    usual = get_handler_name()
    kept, dropped = append(20_000, 0), append(20_000, 1)
    address = dropped.ctypes.data
    del dropped
    fresh = append(20_000, 2)
    assert fresh.ctypes.data == address and address % 64 == 0
    assert get_handler_name() == usual
    kept.resize(30_000, refcheck=False)
    np.testing.assert_array_equal(kept, np.r_[appended(20_000, 0), [0] * 10_000])
