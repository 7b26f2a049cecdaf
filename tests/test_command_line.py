"""``python -m symcomp`` and `symcomp.devices`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import symcomp as sc
from symcomp import doctor
from symcomp.__main__ import main
from symcomp.backends import cache
from symcomp.backends.cpu import threads
from symcomp.backends.numpy_target import NumpyExecutor


@pytest.fixture
def no_gpu(monkeypatch):
    """As where the cuda extra and the driver are both missing."""
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "0")
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(doctor, "_DRIVER", "no-such-library")


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SYMCOMP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_memory", type(cache._memory)())
    return tmp_path


def examine(capsys):
    """The doctor's exit status, and its text under each topic."""
    status = main(["doctor"])
    rows = re.findall(r"(?m)^(\S.{13})(.*(?:\n +.*)*)", capsys.readouterr().out)
    return status, {topic.strip(): text for topic, text in rows}


def test_devices_lists_cuda_only_where_it_works(request):
    assert list(sc.devices()) == ["cpu", "cuda"]
    assert all(name for names in sc.devices().values() for name in names)
    request.getfixturevalue("no_gpu")
    assert list(sc.devices()) == ["cpu"]


def test_the_doctor_runs_each_target(capsys):
    status, found = examine(capsys)
    assert status == 0, found
    assert [found[f"target {name}"] for name in ("numpy", "cpu", "cuda")] == ["works"] * 3
    assert found["numba"] == sys.modules["numba"].__version__
    assert found["threads"].startswith(f"{threads.thread_count()}, ")
    assert str(sc.config.cache_dir) in found["cache"] and found["BLAS"]
    assert sc.devices()["cuda"][0] in found["GPU"]


def test_no_gpu_is_a_problem_only_beside_a_driver(capsys, monkeypatch, no_gpu):
    status, found = examine(capsys)
    assert status == 0 and "not available" in found["target cuda"]
    assert 'pip install "symcomp[cuda]"' in found["GPU"]
    monkeypatch.setattr(doctor, "_has_driver", lambda: True)
    status, found = examine(capsys)
    assert status == 1 and re.match(r'PROBLEM.*Run: pip install "symcomp\[cuda\]"', found["GPU"])


def test_each_problem_comes_with_its_command(capsys, monkeypatch, tmp_path, no_gpu):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SYMCOMP_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(threads, "thread_count", lambda: threads.usable_cores() + 1)
    monkeypatch.setitem(sys.modules, "sympy", None)
    monkeypatch.setattr(NumpyExecutor, "run", lambda self, x: [x, x])
    status, found = examine(capsys)
    problems = {topic: text for topic, text in found.items() if text.startswith("PROBLEM")}
    assert status == 1 and list(problems) == ["sympy", "threads", "cache", "target numpy"]
    assert "Run: pip install --force-reinstall sympy" in problems["sympy"]
    assert f"SYMCOMP_NUM_THREADS={threads.usable_cores()}" in problems["threads"]
    assert "SYMCOMP_CACHE_DIR=" in problems["cache"]
    assert re.search(r"wrong values\s+Run: pip", problems["target numpy"])


def test_cache_info_and_clear(capsys, own_cache):
    for key in "ab":
        cache.fetch(key, lambda: bytes(2**19))
    (own_cache / "notes.txt").touch()
    assert main(["cache", "info"]) == 0
    assert capsys.readouterr().out == f"{own_cache}: 2 entries, 1.0 of 1024 MiB\n"
    assert main(["cache", "clear"]) == 0
    assert "removed 2 of 2 entries" in capsys.readouterr().out
    assert [path.name for path in own_cache.iterdir()] == ["notes.txt"]


def test_a_folder_that_the_output_cannot_spell(monkeypatch):
    monkeypatch.setenv("SYMCOMP_CACHE_DIR", "ψ")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "symcomp", "cache", "info"]
    assert rb"\u03c8: 0 entries" in subprocess.check_output(command, cwd=Path(__file__).parents[1])


def test_the_module_runs_as_a_command():
    command = [sys.executable, "-m", "symcomp", "cache", "explode"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 2 and re.search("info.*clear", done.stderr)
