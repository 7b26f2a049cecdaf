"""explain, profile, check_nan and export on the cuda target, in processes that simulate a GPU."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

INSPECT = """
import re
import numpy as np, pytest
import symcomp as sc, symcomp.tensor as st

x, y, A, at = st.vector("x"), st.vector("y"), st.matrix("A"), st.lvector("at")
calls = sc.shared(0.0, "calls")
outputs = [st.log(1 + x * y)[at].sum(), A @ A, st.linalg.solve(A, A), st.sort(x)]
outputs += [st.constant(np.arange(70.0))[at]]
f = sc.function([x, y, A, at], outputs, updates={calls: calls + 1}, target="cuda", check_nan=True)

report = f.explain()
assert "log1p(x*y)" in report and "matrix product" in report, report
assert all(f"def {name}(" in f.source for name in re.findall(r"kernel (\\w+)", report))
times = f.profile([3.0, 1.0], [2.0], np.eye(2), [0])
assert re.search(r" 1  routine lu .* lu\\(A\\)", times) and "kernel apply" not in times + report
assert re.search(r" 1  matrix product .* A @ A", times) and "routine argsort" in times, times
with pytest.raises(FloatingPointError, match=r"log1p made a NaN at \\[1\\]"):
    f([-5.0, -7.0], [1.0, 1.0], np.eye(2), [1])
assert calls.get_value() == 0
f.export("model.py")
"""

USE = """
import sys
sys.modules["symcomp"] = None
import numpy as np, pytest
import model

A = np.arange(4.0).reshape(2, 2)
for y in [2.0, 2.0], [2.0]:
    total, square, one, ordered, picked = model.function([3.0, 1.0], y, A, at=[0, 1])
    assert total == pytest.approx(np.log(21)) and (square == A @ A).all()
    np.testing.assert_allclose(one, np.eye(2), atol=1e-14)
    assert ordered.tolist() == [1, 3] and picked.tolist() == [0, 1]
with pytest.raises(IndexError, match="index 5 is out of bounds"):
    model.function([3.0, 1.0], [2.0, 2.0], A, [5])
with pytest.raises(ValueError, match="x, of length 2"):
    model.function([3.0, 1.0], [2.0, 2.0, 2.0], A, [0])
assert model.state["calls"].get() == 2
"""


def test_on_the_simulator(tmp_path):
    settings = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": str(ROOT)}
    for script in (INSPECT, USE):
        command = [sys.executable, "-c", script]
        done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
