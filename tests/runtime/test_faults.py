"""Compiled functions under threads, forks, crowded or broken caches, and a lack of memory."""

import gc
import multiprocessing
import os
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import symcomp as sc
import symcomp.tensor as st

ROOT = Path(__file__).parents[2]
# Prints whether it had to compile, which is whether it imported Numba.
MODEL = """
import sys, numpy as np, symcomp as sc, symcomp.tensor as st
x = st.vector("x")
f = sc.function([x], (x * x).sum())
assert f(np.arange(4.0)) == 14
print("numba" in sys.modules)
"""


def start(cache, prologue="", script=MODEL):
    environment = os.environ | {"SYMCOMP_CACHE_DIR": str(cache), "PYTHONPATH": str(ROOT)}
    environment.pop("NUMBA_ENABLE_CUDASIM", None)
    command = [sys.executable, "-c", textwrap.dedent(prologue) + script]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def compiled_anew(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return output.strip() == "True"


def test_a_second_process_compiles_nothing_unless_the_files_are_cut(tmp_path):
    assert compiled_anew(start(tmp_path))
    assert not compiled_anew(start(tmp_path, script=MODEL.replace('"x"', '"renamed"')))
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[:100])
    assert compiled_anew(start(tmp_path))
    assert not compiled_anew(start(tmp_path))


def test_eight_processes_fill_one_cache_and_one_compiles(tmp_path):
    processes = [start(tmp_path) for _ in range(8)]
    assert sum(map(compiled_anew, processes)) == 1


def test_a_process_killed_while_it_writes_the_cache(tmp_path):
    die = "import os\nos.replace = lambda *_: os._exit(9)\n"
    killed = start(tmp_path, die)
    killed.communicate(timeout=300)
    assert killed.returncode == 9
    assert compiled_anew(start(tmp_path))
    assert not compiled_anew(start(tmp_path))


def test_a_full_or_unusable_cache_costs_only_time(tmp_path):
    full = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))\n"
    (tmp_path / "file").write_text("not a folder")
    (tmp_path / "locked").mkdir(mode=0o500)
    places = [
        (tmp_path / "full", full if os.name == "posix" else ""),
        (tmp_path / "file" / "cache", ""),
        (tmp_path / "locked", ""),
    ]
    assert all(map(compiled_anew, [start(*place) for place in places]))


def test_threads_never_lose_or_split_an_update():
    a, b, x = sc.shared(np.zeros(50_000)), sc.shared(np.zeros(50_000)), st.scalar("x")
    step = sc.function([x], updates={a: a + x, b: b - x})
    balance = sc.function([], abs(a + b).max())

    def work(_):
        return [(step(1.0), balance())[1] for _ in range(100)]

    with ThreadPoolExecutor(4) as pool:
        assert not np.any(list(pool.map(work, range(4))))
    assert (a.get_value() == 400).all()


def test_threads_build_and_compile_at_once():
    x = st.vector("x")

    def work(k):
        cost = (st.tanh(x) * (k % 3 + 1)).sum()
        return sc.function([x], sc.grad(cost, x))(np.zeros(200_000))[-1]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [1, 2, 3, 1, 2, 3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_after_a_threaded_call():
    x = st.matrix("x")
    f, data = sc.function([x], st.tanh(x @ x).sum()), np.eye(600)
    expected = f(data)

    def child():
        os._exit(int(f(data) != expected or sc.function([x], x.sum() + 3)(data) != 603))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    assert process.exitcode == 0


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    x = st.matrix("x")
    f = sc.function([x], [st.exp(x).sum(), x.sum(axis=0)])
    data, results = np.random.default_rng(0).normal(size=(3000, 200)), []
    for threads in (1, 3):
        monkeypatch.setattr(sc.config, "threads", threads)
        results.append(f(data))
    for one, several in zip(*results):
        np.testing.assert_array_equal(one, several)


@pytest.mark.parametrize("size", [2**27, 2**32, 2**40])  # the squares of the last two wrap to 0
def test_an_array_too_large_for_memory(size):
    n, state = st.lscalar("n"), sc.shared(0.0)
    table = st.cumsum(st.ones((n, n)), axis=0)
    temporary = sc.function([n], updates={state: table[-1, 0]})
    for f in (temporary, sc.function([n], table)):
        with pytest.raises(MemoryError):
            f(size)
    assert state.get_value() == 0
    temporary(3)
    assert state.get_value() == 3


def resident_bytes():
    gc.collect()
    return psutil.Process().memory_info().rss


def test_a_million_calls_keep_no_memory():
    x = st.vector("x")
    f, data = sc.function([x], [x * 2, x.sum()]), np.ones(16)
    before = resident_bytes()
    for _ in range(1_000_000):
        f(data)
    assert resident_bytes() - before < 4e6


def test_hundreds_of_functions_compiled_and_dropped_keep_little_memory():
    def compile_and_drop(k):
        x = st.scalar("x")
        f = sc.function([x], x + (k + 0.5))
        assert f(0.5) == k + 1
        return weakref.ref(x._node)

    for k in range(100):
        compile_and_drop(k)
    before = resident_bytes()
    graphs = [compile_and_drop(k) for k in range(100, 500)]
    assert resident_bytes() - before < 10e6
    assert not any(graph() for graph in graphs)
