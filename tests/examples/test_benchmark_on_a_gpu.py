"""The command that tests and times a GPU keeps each failure to itself."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "examples" / "benchmarks"

JOBS = """
import os, threading
from pathlib import Path

def sound():
    for step in "prepared", "measured":
        with Path(__file__).with_name("log").open("a") as log:
            print(step, file=log)
        yield step

def raises():
    yield {}["key"]

def crashes():
    yield "prepared"
    os._exit(1)

def hangs():
    yield threading.Event().wait()
"""

TESTS = """
import os, sys
from types import SimpleNamespace

faults = []

def synchronize():
    if faults:
        raise OSError(*faults)

runtime = SimpleNamespace(deviceSynchronize=synchronize, CUDARuntimeError=OSError)
sys.modules["cupy"] = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))

def test_poisons():
    faults.append("an illegal address")

def test_follows():
    synchronize()

def test_crashes():
    os._exit(1)
"""


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    yield importlib.import_module("gpu")
    for path in FOLDER.glob("*.py"):
        sys.modules.pop(path.stem, None)


def test_the_benchmark_runs_on_the_simulator():
    command = [sys.executable, FOLDER / "gpu.py", "small_call", "--only=benchmark", "--peers"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_ENABLE_CUDASIM": "1"}
    printed = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert re.search(r"(?s)simulator; symcomp \d.*\| small_call \| [\d,.]+ \|", printed)


def test_workers_fail_alone_and_measure_after_all_have_prepared(gpu, monkeypatch, tmp_path):
    (tmp_path / "benchmark_jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    jobs = importlib.import_module("benchmark_jobs")
    workers = [gpu.Worker("job", x) for x in (jobs.sound, jobs.raises, jobs.crashes, jobs.sound)]
    gpu.run_all(workers, 2, 300)
    assert [worker.failure for worker in workers] == [None, "KeyError", "crashed", None]
    assert workers[-1].answers == ["prepared", "measured"]
    assert (tmp_path / "log").read_text().split() == ["prepared"] * 2 + ["measured"] * 2
    stuck = gpu.Worker("job", jobs.hangs)
    gpu.run_all([stuck], 1, 0.5)
    assert stuck.failure == "over 0.5 s" and not stuck.process.is_alive()


def test_only_results_that_agree_count(gpu):
    def ran(value, seconds):
        return SimpleNamespace(failure=None, answers=[[np.float32(value)], seconds])

    ours, failed = ran(1, 2.0), SimpleNamespace(failure="crashed")
    assert gpu.cell([ran(1, 8.0), ran(1, 6.0), ran(2, 1.0), failed], ours, "float32") == 6
    assert gpu.cell([ran(np.nan, 1.0), failed], ours, "float32") == "differs, crashed"
    assert gpu.cell([ran(2, 1.0)], failed, "float32") == 1
    assert gpu.lead(2.0, "differs", 6.0) == 3 and gpu.lead("crashed", 1.0) is None
    assert gpu.is_sound(2.0, "differs", 6.0) and gpu.is_sound(2.0, "crashed")
    assert not gpu.is_sound(2.0, "differs", "") and not gpu.is_sound("crashed", 1.0)


def test_a_crash_or_a_lasting_fault_fails_only_its_own_test(gpu, monkeypatch, tmp_path, capfd):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_faults.py").write_text(TESTS)
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "0")
    assert not gpu.passes_tests([tmp_path], 1, 300)
    printed, errors = capfd.readouterr()
    assert re.findall(r"FAILED \S*::(\w+)", printed) == ["test_poisons", "test_crashes"]
    assert "test_poisons left the GPU unusable: an illegal address" in errors
