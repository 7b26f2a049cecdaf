"""The stiff reaction's rates are recovered, and the benchmark of such equations runs."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]


def test_the_rates_are_recovered(monkeypatch, capsys, tmp_path):
    picture, path = tmp_path / "picture.png", str(ROOT / "examples" / "reaction.py")
    monkeypatch.setattr(sys, "argv", [path, "--quick", "--plot", str(picture)])
    runpy.run_path(path, run_name="__main__")
    rates = np.double(re.findall(r": (\S+) \+-", capsys.readouterr().out))
    np.testing.assert_allclose(rates, [0.04, 1e4, 3e7], 0.1)
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_runs():
    command = [sys.executable, ROOT / "examples/benchmarks/odes.py", "oscillators", "--peers"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert re.search(r"\| oscillators \| [\d,]+ \|", printed)
