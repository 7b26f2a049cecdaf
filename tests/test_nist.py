"""NIST's 27 certified nonlinear regressions, fitted by SciPy with compiled values and Jacobians."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import least_squares

import symcomp as sc
import symcomp.tensor as st

FOLDER = Path(__file__).parents[2] / "shared" / "data" / "nist"
FILES = sorted(FOLDER.glob("*.dat"))
pytestmark = pytest.mark.skipif(not FILES, reason=f"NIST's data files are not in {FOLDER}")


def read(path):
    """The model's two sides, the second starting point, the certified values and the data."""
    lines = path.read_text().splitlines()
    header = " ".join(lines[30:60]).replace("[", "(").replace("]", ")")
    response, model = re.search(r"(log\(y\)|\by)\s*=(.*?)\+\s*e\s+Starting", header).groups()
    rows = [line.split()[2:] for line in lines[30:60] if re.match(r"\s*b\d+\s*=", line)]
    table = np.array(rows, float)
    return response, model.strip(), table[:, 1], table[:, 2], np.loadtxt(lines[60:])


def test_all_the_problems_are_present():
    assert len(FILES) == 27


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_six_certified_digits(path):
    response, model, start, certified, data = read(path)
    b, table = st.vector("b", shape=start.shape), st.matrix("table")
    names = {name: getattr(st, name) for name in ("exp", "log", "sin", "cos", "arctan", "pi")}
    names |= {f"b{k + 1}": value for k, value in enumerate(b)}
    names |= {"y": table[:, 0], "x": table[:, 1], "x1": table[:, 1], "x2": table[:, -1]}
    residual = eval(model, names) - eval(response, names)
    columns = [sc.gradient.pushforward(residual, b, direction) for direction in np.eye(len(start))]
    f = sc.function([b, table], [residual, st.stack(columns, axis=1)])
    tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
    fit = least_squares(
        lambda p: f(p, data)[0], start, lambda p: f(p, data)[1], method="lm", **tight
    )
    np.testing.assert_allclose(fit.x, certified, rtol=1e-6)
