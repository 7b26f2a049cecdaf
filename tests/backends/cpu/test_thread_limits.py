"""Where the number of threads comes from, and that compiled code keeps to it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import symcomp as sc
from symcomp.backends.cpu import threads

# Prints how many threads took part in a large sum, a product and a factorization.
WORK = """
import os, sys, time, psutil, threadpoolctl
threadpoolctl.threadpool_info()
import numpy as np, symcomp as sc, symcomp.tensor as st

def nanoseconds():
    if sys.platform != "linux":
        return {t.id: 1e9 * (t.user_time + t.system_time) for t in psutil.Process().threads()}
    tasks = os.listdir("/proc/self/task")
    return {t: int(open(f"/proc/self/task/{t}/schedstat").read().split()[0]) for t in tasks}

%s
a = st.matrix("a")
f = sc.function([a], [st.sin(a).sum(), a @ a, st.linalg.det(a)])
matrix = np.eye(700) + 1e-3 * np.random.default_rng(0).normal(size=(700, 700))
f(matrix)
time.sleep(0.5)  # OpenBLAS's threads spin for a while after they start
before = nanoseconds()
for _ in range(1 if sys.platform == "linux" else 20):  # the others count whole ticks
    f(matrix)
time.sleep(0.05)
print(sum(spent - before.get(task, 0) > 100_000 for task, spent in nanoseconds().items()))
"""


def test_where_the_thread_count_comes_from(monkeypatch, tmp_path):
    monkeypatch.setattr(sc.config, "threads", None)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 4, 9}, raising=False)
    monkeypatch.setattr(threads, "_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setenv("SYMCOMP_NUM_THREADS", "nonsense")
    monkeypatch.setenv("OMP_NUM_THREADS", "0")
    assert threads.thread_count() == 3
    for quota, count in [("max 100000", 3), ("800000 100000", 3), ("150000 100000", 2)]:
        threads._QUOTA.write_text(quota)
        assert threads.thread_count() == count
    monkeypatch.setenv("OMP_NUM_THREADS", "6,2")
    assert threads.thread_count() == 6
    monkeypatch.setenv("SYMCOMP_NUM_THREADS", "5")
    assert threads.thread_count() == 5
    sc.config.threads = 4
    assert threads.thread_count() == 4


def test_threadpoolctl_lists_limits_and_restores(monkeypatch):
    monkeypatch.setattr(sc.config, "threads", None)
    with threadpool_limits(7, user_api="symcomp"):
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "symcomp"]
        assert [pool["num_threads"] for pool in pools] == [7]
    assert sc.config.threads is None


@pytest.mark.parametrize(
    ("limit", "is_serial"),
    [
        ("sc.config.threads = 2", False),
        ("threadpoolctl.threadpool_limits(1)", True),
        ("os.environ['OMP_NUM_THREADS'] = '1'", True),
        ("os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})", True),
    ],
)
def test_kernels_and_blas_keep_to_a_limit(limit, is_serial):
    if "affinity" in limit and not hasattr(os, "sched_setaffinity"):
        pytest.skip("Python has no affinity masks on this system")
    if sys.platform == "linux" and not Path("/proc/self/schedstat").exists():
        pytest.skip("this kernel keeps no times of threads")
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    command, root = [sys.executable, "-c", WORK % limit], Path(__file__).parents[3]
    output = subprocess.check_output(command, cwd=root, env=environment, timeout=300)
    assert (int(output) == 1) == is_serial
