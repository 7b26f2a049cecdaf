"""The examples that are built on loops find the right answers."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT.parent / "shared" / "data" / "eight_schools_noncentered.reference.json"


def example(name):
    pytest.importorskip("matplotlib")
    pytest.importorskip("tqdm")
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.skipif(not REFERENCE.exists(), reason="posteriordb's reference values are absent")
def test_eight_schools_match_the_reference_within_monte_carlo_error(tmp_path):
    script, reference = example("eight_schools"), json.loads(REFERENCE.read_text())
    draws, _ = script["sample"](40)
    means, errors = script["summarize"](draws)
    assert script["NAMES"] == reference["names"]
    assert errors.max() < 0.1
    assert (abs(means - reference["mean"]) < 4 * np.hypot(errors, reference["mcse_mean"])).all()
    np.testing.assert_allclose(draws.std(axis=(0, 1)), reference["sd"], rtol=0.08)
    script["plot"](tmp_path / "schools.png", draws)


def test_the_kalman_filter_recovers_its_parameters(tmp_path):
    script = example("kalman")
    signal, measurements = script["simulate"](5000)
    estimates, filtered = script["fit"](measurements)
    np.testing.assert_allclose(estimates, list(script["TRUTH"].values()), atol=0.02)
    assert np.std(filtered - signal) < 0.7 * np.std(measurements - signal)
    script["plot"](tmp_path / "kalman.png", signal, measurements, filtered)
