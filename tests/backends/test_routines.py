"""A new external routine is one operation, and one row for each target."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.digest import digest
from symcomp.ops.routine import Routine
from symcomp.tensor.variable import Variable

FUNCTIONS = """
from symcomp.backends.cpu.status import OUT_OF_MEMORY
from symcomp.backends.cpu.support import routine

@routine
def flip_on_cpu(call, x, y, rows, n):
    for i in range(rows):
        for j in range(n):
            y[i * n + j] = x[i * n + n - 1 - j]
    return OUT_OF_MEMORY if n == 7 else 0

def flip_on_cuda(call, x, y, *shape):
    call.steps = None
    if shape[1] == 7:
        raise MemoryError
    call.view(y, shape)[...] = call.view(x, shape)[:, ::-1]
"""

PROGRAM = """
import numpy as np, pytest, symcomp as sc, symcomp.tensor as st
from symcomp.backends.cpu.routines import bindings as cpu
from symcomp.backends.cuda.routines import bindings as cuda
from symcomp.backends.source.routines import Binding
from symcomp.ops.routine import Routine
from symcomp.tensor.variable import Variable

class Flip(Routine):
    content_key = "first version"

    def infer(self, x):
        return x.type

def arguments(call):
    return *call.operands, *call.targets, *call.targets[0].shape

cpu.BINDINGS[Flip] = Binding("flips", "flip_on_cpu", arguments)
cuda.BINDINGS[Flip] = Binding("flips", "flip_on_cuda", arguments)

x = st.matrix("x")
flipped = sc.vectorize(lambda row: Variable(Flip()(row._node)), signature="(n)->(n)")(2 * x.T)
for target in "cpu", "cuda":
    f = sc.function([x], flipped + 1, target=target)
    for given in np.arange(6.0).reshape(3, 2), np.eye(3, 2):
        np.testing.assert_array_equal(f(given), 2 * given.T[:, ::-1] + 1)
    with pytest.raises(MemoryError):
        f(np.ones((7, 1)))
"""


class Unbound(Routine):
    def infer(self, x):
        return x.type


def test_a_routine_from_elsewhere_runs_on_both_targets(tmp_path):
    """In a process of its own, since the writers read the tables when they are imported."""
    (tmp_path / "flips.py").write_text(FUNCTIONS)
    paths = os.pathsep.join(map(str, [tmp_path, Path(__file__).parents[2]]))
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True, timeout=300)


def test_the_content_key_enters_the_digest(monkeypatch):
    x = st.vector("x")._node
    before = digest([Unbound()(x)], [x])
    monkeypatch.setattr(Unbound, "content_key", "edited")
    assert digest([Unbound()(x)], [x]) != before


def test_a_missing_binding_is_named():
    x = st.vector("x")
    with pytest.raises(NotImplementedError, match="no routine for unbound"):
        sc.function([x], Variable(Unbound()(x._node)), target="cpu")
