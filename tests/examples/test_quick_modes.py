"""Each example runs from its command line, and prints a sensible answer."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def printed_by(name, draws=True):
        picture, path = tmp_path / "picture.png", str(ROOT / "examples" / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [path, *["--quick", "--plot", str(picture)] * draws])
        runpy.run_path(path, run_name="__main__")
        assert not draws or picture.read_bytes().startswith(b"\x89PNG")
        return capsys.readouterr().out

    return printed_by


def numbers(pattern, text):
    return np.double(" ".join(re.findall(pattern, text)).split())


def test_quickstart(run):
    printed = run("quickstart", draws=False)
    true, fitted = numbers(r"weights: +\[(.*)\]", printed).reshape(2, 4)
    np.testing.assert_allclose(fitted, true, atol=0.05)
    assert np.isfinite(numbers(r"times those: (.*)", printed).item()) and "@kernel" in printed


def test_digits(run):
    perceptron, convnet = numbers(r"([\d.]+)% of", run("digits"))
    assert perceptron > 85 and convnet > 85


def test_gaussian_process(run):
    noise, error = numbers(r"(?:noise|mean:) ([\d.]+)", run("gaussian_process"))
    assert abs(noise - 0.2) < 0.05 and error < 0.12


def test_kalman(run):
    estimates, truth = numbers(r"\d\.\d+", run("kalman")).reshape(4, 2).T
    np.testing.assert_allclose(estimates, truth, atol=0.05)


def test_eight_schools(run):
    mu, tau = numbers(r"(?:mu|tau) +([\d.]+)", run("eight_schools"))
    assert 4 < mu < 5 and 3 < tau < 4


def test_collocation(run):
    defect, end = numbers(r"(?:defect|ends at) (\S+)", run("collocation"))
    assert defect < 1e-8 and abs(end - 180) < 8  # upright, small errors grow quickly


def test_benchmarks():
    command = [sys.executable, ROOT / "examples" / "benchmarks" / "run.py", "--quick", "--peers"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert numbers(r"\| small_call \| ([\d.]+) \|", printed).item() > 0


def test_growth_benchmark():
    command = [sys.executable, ROOT / "examples" / "benchmarks" / "growth.py", "20"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert len(numbers(r"\| \w+ \| ([\d.]+) \|", printed)) == 4


def test_sparsity_benchmark(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["sparsity.py", "flame", "matrix_vector"])
    runpy.run_path(str(ROOT / "examples" / "benchmarks" / "sparsity.py"), run_name="__main__")
    assert len(re.findall(r"\| \w+ \| [\d,]+ \|", capsys.readouterr().out)) == 2


def test_no_example_lacks_a_test():
    for path in (ROOT / "examples").glob("*.py"):
        has_a_file = Path(__file__).with_name(f"test_{path.name}").exists()
        assert has_a_file or f"test_{path.stem}" in globals(), path.name
