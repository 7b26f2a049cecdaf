"""Calls of compiled functions from the user's own Numba code."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections import namedtuple

import numba
import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError
from numpy.testing import assert_array_equal
from scipy import LowLevelCallable, integrate

import symcomp as sc
import symcomp.tensor as st

Parts = namedtuple("Parts", "total grid")
DATA = np.random.default_rng(0).normal(size=(4, 6))


@njit(nogil=True)
def call(f, *arguments):
    return f(*arguments)


def scaled(scale):
    x, y = st.vector("x"), st.vector("y")
    z = x * y * scale
    return sc.function([x, y], [z.sum(), z])


@pytest.fixture(scope="module")
def product():
    return scaled(2.0)


def test_values_conversions_and_arrangements():
    a, rate, k = st.matrix("a", shape=(None, 6)), st.fscalar("rate"), st.bscalar("k")
    grid = st.tanh(a @ np.arange(120.0).reshape(6, 20)) * rate
    f = sc.function([a, (rate, k)], [Parts(grid.sum(), grid), None, a[k] > 0, k > 0])
    inputs = DATA, DATA[:1, ::-1][[0, 0]], np.ones((6, 3), "int64").T[::2]
    for array in inputs:
        (parts, nothing, row, flag), expected = call(f, array, (0.1, 1)), f(array, (0.1, 1))
        assert (parts.total, nothing, flag) == (expected[0].total, None, True)
        assert type(parts.total) is float and row.dtype == bool
        assert_array_equal(parts.grid, expected[0].grid, strict=True)
        assert_array_equal(row, expected[2])
    for array, scalars, error, words in [
        (DATA, (0.1, 4), IndexError, r"index 4 is out of bounds.*\n.*a\[k\] > 0"),
        (DATA, (0.1, 128), TypeError, "the input k is int8"),
        (DATA, (1e300, 1), TypeError, "the input rate is float32"),
        (inputs[2] + 2**60 + 1, (0.1, 1), TypeError, "the input a is float64"),
        (np.ones((2, 5)), (0.1, 1), ValueError, "axis 1 of the input a must have length 6"),
        (DATA[0], (0.1, 1), TypingError, "the input a has 2 dimensions of float64"),
        (DATA, (0.1, 1.0), TypingError, "the input k has 0 dimensions of int8"),
        (DATA, (0.1,), TypingError, "but 2 values were given"),
    ]:
        with pytest.raises(error, match=words):
            call(f, array, scalars)


def test_other_variants_are_compiled_once_and_then_found_natively(product, monkeypatch):
    pairs = [(DATA[0], DATA[1]), (DATA[0], DATA[1, :1]), (DATA[0, :0], DATA[1, :1])]
    for x, y in pairs:
        assert_array_equal(call(product, x, y)[1], x * y * 2)
    with pytest.raises(ValueError, match="x, of length 6, by y, of length 2"):
        call(product, DATA[0], DATA[1, :2])
    monkeypatch.setattr(product._executor, "next_variant", None)
    for x, y in pairs:
        assert_array_equal(call(product, x, y)[1], x * y * 2)


def test_a_caught_error_leaves_nothing_behind():
    n, x = st.lscalar("n"), st.vector("x")
    table = st.ones(n)
    f = sc.function([x, n], [x + 1, table, x[n % 10]])

    @njit
    def attempt(x, n):
        try:
            return f(x, n)[2]
        except Exception:
            return -1.0

    runtime = numba.core.runtime
    runtime._nrt_python.memsys_enable_stats()
    assert [attempt(DATA[:, 0], n) for n in (1, 9, 2**57)] == [DATA[1, 0], -1, -1]
    stats = runtime.rtsys.get_allocation_stats()
    runtime._nrt_python.memsys_disable_stats()
    assert stats.mi_alloc == stats.mi_free > 0
    with pytest.raises(MemoryError, match=r"1 EiB for .*\n.*table = "):
        call(f, DATA[0], 2**57)


def test_no_lock_is_needed_even_to_look_for_signals():
    x = st.vector("x")
    f = sc.function([x], st.sin(x) + st.cumsum(x))

    @numba.cfunc("void(CPointer(int64))")
    def work(flags):
        data, flags[2] = np.ones(300_000), 1
        while not _read(flags, 0):
            pass
        flags[1] = f(data)[-1]

    @njit("int64(int64[::1])")
    def hold_the_lock(flags):
        flags[0] = 1
        for _ in range(10**10):
            if _read(flags.ctypes, 1):
                break
        return flags[1]

    def obstruct():
        while not flags[2]:
            time.sleep(0.001)
        seen.append(hold_the_lock(flags))

    flags, seen = np.zeros(3, "int64"), []
    (thread := threading.Thread(target=obstruct)).start()
    work.ctypes(flags.ctypes.data_as(ctypes.POINTER(ctypes.c_int64)))
    thread.join()
    assert seen == [300_000]


@numba.extending.intrinsic
def _read(typing, pointer, k):
    def emit(context, builder, signature, args):
        return builder.load_atomic(builder.gep(args[0], [args[1]]), "acquire", 8)

    return numba.int64(numba.types.CPointer(numba.int64), numba.int64), emit


def test_an_external_function_raises_through_both_layers():
    def refuse(value):
        raise KeyError(value)

    x = st.scalar("x")
    with pytest.raises(KeyError, match=r"1\.5"):
        call(sc.function([x], sc.external(refuse, "()->()")(x)), 1.5)


def test_a_jitted_integrand_for_scipy():
    @sc.jit
    def density(t, scale=2.0):
        return np.exp(-((t / scale) ** 2))

    slope = sc.grad(density)
    integrand = numba.cfunc("float64(float64)")(lambda t: slope(t))
    area = integrate.quad(LowLevelCallable(integrand.ctypes), 0, 1)[0]
    assert area == pytest.approx(np.exp(-0.25) - 1)
    single = DATA[0].astype("float32")
    assert_array_equal(call(density, single, 3.0), density(single, 3.0), strict=True)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_cfunc_gives_nan_for_an_error():
    x = st.scalar("x")
    f = sc.function([x], sc.check(x, x > 0, "x must be positive"))
    twice = numba.cfunc("float64(float64)")(lambda t: 2 * f(t)).ctypes
    assert_array_equal([twice(1), twice(-1)], [2, np.nan])


def test_ctrl_c_outlasts_an_except_in_compiled_code():
    def interrupted(value):
        signal.raise_signal(signal.SIGINT)

    x = st.scalar("x")
    f = sc.function([x], sc.external(interrupted, "()->()")(x))

    @njit
    def careless(f):
        for _ in range(3):
            try:
                f(1.0)
            except Exception:
                continue

    with pytest.raises(KeyboardInterrupt):
        careless(f)


def test_functions_live_as_long_as_they_can_be_called():
    @njit
    def later(g, x):
        yield g(x, x)[0], g

    f = scaled(2.0)
    direct = njit(lambda x: f(x, x)[0])
    held, reference = later(scaled(2.0), DATA[0]), weakref.ref(f)
    expected = direct(DATA[0])
    f = None
    gc.collect()
    assert reference() is not None
    [(value, returned)] = held
    assert direct(DATA[0]) == value == expected
    reference, returned, held = weakref.ref(returned), None, None
    gc.collect()
    assert reference() is None


def test_what_compiled_code_cannot_call_says_why():
    x, weight = st.scalar("x"), sc.shared(1.0, "weight")
    for f, words in [
        (sc.function([x], x * weight, name="scale"), r"scale\(x\): .* shared state, weight"),
        (sc.function([x], x, target="numpy"), "target='numpy'"),
        (sc.function([x], x, check_nan=True), "check_nan=True"),
        (sc.function([x], {"x": x}), "it returns a dict"),
        (sc.jit(lambda x: x, static_argnames="x"), "cannot pass x"),
        (sc.jit(lambda x: (x, "label")), "returns more than numbers"),
    ]:
        with pytest.raises(TypingError, match=words):
            call(f, 1.0)


SCRIPT = """
import ctypes, sys, llvmlite.binding, numpy as np, symcomp as sc, symcomp.tensor as st
x, i = st.vector("x"), st.lscalar("i")
f = sc.function([x, i], (x * x[i]).sum() * float(sys.argv[1]))
from numba import njit, prange
# As an interrupted job leaves it. Only the pool's own threads may heed that.
sc.config.threads = 1
ctypes.c_int32.from_address(llvmlite.binding.address_of_symbol("symcomp_job_status")).value = 5

@njit(cache=True)
def as_argument(f, x):
    return f(x, 0)

@njit(cache=True, parallel=sys.argv[2] == "parallel")
def as_global(rows, last):
    sums = np.zeros(len(rows))
    for k in prange(len(rows)):
        sums[k] = f(rows[k], last * (k == len(rows) - 1))
    return sums

sums = set(as_global(np.ones((16, 300_000)), 0))
print(as_argument(f, np.ones(2)), len(as_argument.stats.cache_hits), *sums)
try:
    as_global(np.ones((16, 1)), 7)  # in a worker, if it is parallel
except IndexError as error:
    print(error)
"""


def test_threads_and_numbas_own_cache(tmp_path):
    (script := tmp_path / "model.py").write_text(SCRIPT)
    for arguments, expected in [
        (["1", "parallel"], "2.0 0 300000.0"),
        (["5", "serial"], "10.0 1 1500000.0"),
    ]:
        command, threads = [sys.executable, script, *arguments], {"NUMBA_NUM_THREADS": "2"}
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)
        assert done.stdout.startswith(f"{expected}\nindex 7 is out of bounds"), done.stderr
        assert 'Cannot cache compiled function "as_global"' in done.stderr
