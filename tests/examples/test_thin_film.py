"""The thin-film example finds its thicknesses, and draws the spectrum."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "thin_film.py")


def test_the_thicknesses_are_found(monkeypatch, capsys, tmp_path):
    picture = tmp_path / "spectrum.png"
    monkeypatch.setattr(sys, "argv", [EXAMPLE, "--quick", "--plot", str(picture)])
    runpy.run_path(EXAMPLE, run_name="__main__")
    printed = np.double(re.findall(r"\d+\.\d+", capsys.readouterr().out))
    estimates, errors, truth = printed.reshape(3, 3).T
    assert (abs(estimates - truth) < 4 * errors).all() and (errors < 1).all()
    assert picture.read_bytes().startswith(b"\x89PNG")
