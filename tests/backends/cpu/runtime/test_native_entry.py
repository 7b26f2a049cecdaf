"""Checking arguments, returning results and reporting failures."""

import gc
import pickle
import sys
import threading
import weakref

import numpy as np
import pytest

from symcomp.backends.cpu.runtime import load
from symcomp.graph.dtypes import NAMES

ADD = """
@driver
def run(call, x, y, n, m):
    out = result(call, 0, float64, (n, 2))
    if is_null(out):
        return OUT_OF_MEMORY
    unlock(call, 1 << 20)
    if n != m:
        return fail(call, 3, n, m)
    for i in range(2 * n):
        out[i] = x[i] + y[i // 2]
    return 0
"""
X, Y = np.arange(6.0).reshape(3, 2), np.array([10.0, 20.0, 30.0])


@pytest.fixture(scope="module")
def artifact(modules):
    return modules.build(ADD, [("float64", (None, 2)), ("float64", (None,))])


@pytest.fixture(scope="module")
def add(modules, artifact):
    return modules.load(artifact)


@pytest.fixture(scope="module")
def echo(modules):
    """Returns its eleven scalars, one of each dtype."""
    lines = [
        "from numba import *",
        "@driver",
        f"def run(call, {', '.join(f'x_{n}' for n in NAMES)}):",
    ]
    for index, name in enumerate(NAMES):
        kind = name.replace("bool", "boolean")
        lines.append(f"    result(call, {index}, {kind}, ())[0] = x_{name}[0]")
    source = "\n".join([*lines, "    return 0"])
    function = modules.function(source, [(name, ()) for name in NAMES], len(NAMES))

    def call(name, value):
        arguments = {each: np.zeros((), each) for each in NAMES} | {name: value}
        answer = function(*arguments.values())
        return answer[NAMES.index(name)] if isinstance(answer, list) else answer[0]

    return call


@pytest.mark.parametrize("x", [X, pickle.loads(pickle.dumps(X)), np.broadcast_to(X, X.shape)])
def test_fitting_arrays_run_natively(add, x):
    out = add(x, Y)
    np.testing.assert_array_equal(out, X + Y[:, None], strict=True)
    assert out.flags.owndata and out.flags.writeable


def test_empty_arrays(add):
    assert add(X[:0], Y[:0]).shape == (0, 2)


MISFITS = {
    "list": X.tolist(),
    "scalar": 1.0,
    "dtype": X.astype("int64"),
    "strings": X.astype("T"),
    "swapped": X.astype(">f8"),
    "rank": X.ravel(),
    "static size": np.ones((3, 3)),
    "strided": np.asfortranarray(X),
    "unaligned": np.zeros(49, "u1")[1:].view("f8").reshape(3, 2),
    "subclass": np.ma.array(X),
}


@pytest.mark.parametrize("x", MISFITS.values(), ids=MISFITS)
def test_other_arguments_are_converted(add, x):
    route, args, _ = add(x, Y)
    assert route == "converted" and args[0] is x


def test_keywords_and_counts_are_converted(add):
    assert add(1, y=2) == ("converted", (1,), {"y": 2})
    assert add(X)[0] == add(X, Y, Y)[0] == add(X, Y, z=1)[0] == "converted"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, np.dtype(name).type(1)) for name in NAMES],
        *[("bool", True), ("int8", -128), ("uint8", 255), ("int64", -(2**63)), ("uint64", 2**62)],
        *[("float64", 0.1), ("float64", 2**53), ("float32", 0.5), ("float32", np.nan)],
        *[("float32", -7), ("int64", np.array(5, "longlong"))],
    ],
)
def test_lossless_scalars_run_natively(echo, name, value):
    np.testing.assert_array_equal(echo(name, value), np.array(value, name), strict=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("bool", 2), ("int8", 128), ("uint8", -1), ("int64", 2**63), ("int64", 1.5)],
        *[("float64", 2**53 + 1), ("float32", 0.1), ("float32", 1e300), ("float32", 2**24 + 1)],
        *[("float32", np.float64(0.1)), ("float64", None)],
    ],
)
def test_lossy_scalars_are_converted(echo, name, value):
    assert echo(name, value) == "converted"


def test_any_nonzero_byte_is_true(echo):
    assert echo("bool", np.array(2, "uint8").view("bool")).view("uint8") == 1


def test_a_failed_check_reports_its_details(add):
    short = Y[:2]
    route, check, details, args = add(X, short)
    assert (route, check, details) == ("failed", 3, (3, 2, 0, 0))
    assert args[0] is X and args[1] is short


def test_a_result_that_cannot_be_made(modules):
    source = """
    @driver
    def run(call, n):
        if n[0] != 0 and is_null(result(call, 0, float64, (n[0],))):
            return OUT_OF_MEMORY
        return 0
    """
    function = modules.function(source, [("int64", ())], results=1)
    for size in (-1, 2**55, 2**62):
        with pytest.raises(MemoryError):
            function(size)
    with pytest.raises(SystemError, match="without its results"):
        function(0)
    assert [out.shape for out in function(3)] == [(3,)]


def test_calls_leak_nothing(add, echo):
    def use():
        for _ in range(2000):
            add(X, Y), add(X, Y[:1]), add(X), echo("float32", 1.0)
        gc.collect()
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, (X, Y, X.dtype))])

    before = use()
    assert (abs(use() - before) < 200).all()


def test_code_is_freed_by_the_load_after_its_callable_goes(modules, artifact):
    class Owner:
        convert = failed = print

    owner = Owner()
    owner.function = modules.load(artifact, owner)
    engine = weakref.ref(load._engines[weakref.ref(owner.function.__self__[-1])])
    del owner
    gc.collect()
    modules.load(artifact, Owner())
    assert engine() is None


def test_many_threads_call_one_function(add):
    right = []

    def work(k):
        right.append(all((add(X * k, Y) == X * k + Y[:, None]).all() for _ in range(2000)))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 4
