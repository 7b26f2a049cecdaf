"""Compiled functions run unchanged in the workers of multiprocessing, joblib and Dask."""

import copy
import multiprocessing
import operator
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import joblib
import numpy as np
import pytest
import sympy
from dask.distributed import Client, LocalCluster

import symcomp as sc
import symcomp.tensor as st

ARGUMENT = np.linspace(0, 1, 100_000)


@pytest.fixture(scope="module")
def functions():
    """One with no state, one with updates, one that draws, and one from SymPy."""
    x, total, t = st.vector("x"), sc.shared(5.0, "total"), sympy.Symbol("t")
    noise = st.random.RandomStream(3).normal(size=3)
    return [
        sc.function([x], st.sin(x).sum()),
        sc.function([x], total, updates={total: total + x.sum()}),
        sc.function([x], x[:3] + noise),
        sc.lambdify(t, sympy.exp(-t) * t),
    ]


@contextmanager
def processes(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        yield lambda calls: pool.starmap_async(operator.call, calls, 1).get(300)


@contextmanager
def loky(_):
    with joblib.Parallel(2) as parallel:
        yield lambda calls: parallel(joblib.delayed(f)(*args) for f, *args in calls)
    joblib.externals.loky.get_reusable_executor(reuse=True).shutdown()


@contextmanager
def dask(_):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=1, threads_per_worker=2, **loopback)
    with cluster, Client(cluster) as client:
        yield lambda calls: client.gather([client.submit(*call) for call in calls])


FIRST_PICKLE = """
import pickle
from multiprocessing.reduction import ForkingPickler
import symcomp as sc
assert pickle.loads(ForkingPickler.dumps(sc.function([], sc.shared(2.0), target="numpy")))() == 2
"""


def test_the_first_pickle_of_a_process_may_be_multiprocessings():
    subprocess.run([sys.executable, "-c", FIRST_PICKLE], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("start", "name"), [(processes, "fork"), (processes, "spawn"), (loky, "joblib"), (dask, "dask")]
)
def test_workers_continue_from_the_state_that_was_sent(functions, start, name):
    if start is processes and name not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system has no {name}")
    for f in functions:
        f(ARGUMENT)
    expected = [copy.deepcopy(f)(ARGUMENT) for f in functions]
    with start(name) as run:
        results = run([(f, ARGUMENT) for f in functions])
        [compiled] = run([(eval, "'numba' in __import__('sys').modules")])
    for f, result, wanted in zip(functions, results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
        np.testing.assert_array_equal(f(ARGUMENT), wanted)  # the worker advanced only its copy
    assert name == "fork" or not compiled, "the workers load what this process compiled"
