"""Launching kernels on several threads."""

import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_limits

CHUNKS = """
@kernel
def record(chunk, start, stop, out, step, flag, weight):
    out[3 * chunk] += step if flag else 0
    out[3 * chunk + 1] = start
    out[3 * chunk + 2] = stop * int64(weight)

@driver
def run(call, chunks, count, repeats):
    out = result(call, 0, int64, (chunks[0], 3))
    unlock(call, 1 << 20)
    for i in range(3 * chunks[0]):
        out[i] = 0
    for _ in range(repeats[0]):
        launch(call, record, chunks[0], count[0], (out, 1, True, float32(1)))
    return 0
"""

# The first chunk can end only after the second has begun, which takes two threads.
MEETING = """
from numba.extending import intrinsic

@intrinsic
def watch(typing, pointer):
    return int64(pointer), lambda _, builder, __, args: builder.load_atomic(args[0], "acquire", 8)

@intrinsic
def announce(typing, pointer, value):
    return int64(pointer, int64), lambda _, builder, __, args: builder.atomic_rmw(
        "xchg", *args, "seq_cst")

@routine
def meet(chunk, start, stop, out, patience):
    announce(offset(out, chunk), 1)
    for _ in range(patience):
        if watch(offset(out, 1 - chunk)) != 0:
            out[2 + chunk] = 1
            break
    for _ in range(chunk * 10_000_000):  # outlast the caller's spinning
        watch(out)
    out[4] = chunk if chunk > out[4] else out[4]

@driver
def run(call, patience):
    out = result(call, 0, int64, (5,))
    for i in range(5):
        out[i] = 0
    launch(call, meet, 2, 2, (out, patience[0]))
    return 0
"""
LONG = 20 * 10**9


@pytest.fixture(scope="module")
def record(modules):
    return modules.function(CHUNKS, [("int64", ())] * 3)


@pytest.fixture(scope="module")
def meet(modules):
    return modules.function(MEETING, [("int64", ())])


def expected(chunks, count, repeats):
    return [[repeats, count * c // chunks, count * (c + 1) // chunks] for c in range(chunks)]


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_each_chunk_runs_once(record, set_threads, threads):
    set_threads(threads)
    for chunks, count in [(1, 9), (2, 0), (7, 3), (64, 1001), (5, 2**63 - 1)]:
        assert record(chunks, count, 500).tolist() == expected(chunks, count, 500)


def test_the_thread_count_is_followed(meet, set_threads):
    set_threads(2)
    assert meet(LONG).all()
    time.sleep(0.05)  # the worker falls asleep
    assert meet(LONG).all()
    set_threads(1)
    assert meet(10**7).tolist() == [1, 1, 0, 1, 1]


def test_callers_share_the_pool(record, set_threads):
    set_threads(3)
    with ThreadPoolExecutor(4) as threads:
        outs = list(threads.map(lambda chunks: record(chunks, 100, 2000).tolist(), range(1, 40)))
    assert outs == [expected(chunks, 100, 2000) for chunks in range(1, 40)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_workers(meet, set_threads):
    set_threads(2)
    assert meet(LONG).all()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(0 if meet(LONG).all() else 1), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_threadpoolctl_limits_a_running_pool(meet, set_threads):
    set_threads(2)
    with threadpool_limits(1):
        assert meet(10**7).tolist() == [1, 1, 0, 1, 1]
    assert meet(LONG).all()
