"""The pendulum example runs, and its compiled Jacobian is SymPy's."""

import runpy
from pathlib import Path

import numpy as np
import sympy

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pendulum.py"))


def test_quick_mode(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["pendulum.py", "--quick"])
    EXAMPLE["main"]()  # it compares its right-hand side with SymPy's
    assert "integrated 1.0 s" in capsys.readouterr().out


def test_jacobian():
    state, values, mass, forcing = EXAMPLE["equations"](1)
    point = [0.1, 2.0, -0.3, 0.7]
    exact = sympy.Matrix([*state[2:], *mass.LUsolve(forcing)]).jacobian(state)
    exact = np.array(exact.xreplace(values | dict(zip(state, point))), float)
    jacobian = EXAMPLE["compiled_jacobian"](state, list(values), mass, forcing)
    np.testing.assert_allclose(jacobian(0.0, point, list(values.values())), exact, atol=1e-12)
