"""Compiling, storing and reloading a generated module."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError

import symcomp
from symcomp.backends.cpu.compiler.build import assembly, llvm_ir
from symcomp.backends.cpu.runtime.artifact import Artifact
from symcomp.backends.cpu.runtime.signature import Signature

SAMPLE = """
from math import exp

@kernel
def shift(chunk, start, stop, x, out, amount):
    for i in range(start, stop):
        out[i] = x[i] * 123.25 + amount

@driver
def run(call, x, n):
    out = result(call, 0, float64, (n,))
    half = n // 2
    launch(call, shift, 2, half, (x, out, exp(x[0])))
    shift(0, 0, n - half, offset(x, half), offset(out, half), 1.0)
    return 0
"""
INPUTS = (("float64", (None,)),)

RELOAD = """
import sys, types
import numpy as np
from symcomp.backends.cache import environment_key
from symcomp.backends.cpu.runtime.artifact import Artifact
from symcomp.backends.cpu.runtime.load import load

environment_key()
slow = types.SimpleNamespace(convert=None, failed=None)
print(load(Artifact.from_bytes(sys.stdin.buffer.read()), slow)(np.arange(4.0)).tolist())
assert not {"numba", "scipy"} & sys.modules.keys()
"""


@pytest.fixture(scope="module")
def artifact(modules):
    return modules.build(SAMPLE, INPUTS)


def test_an_artifact_survives_serialization(artifact):
    assert Artifact.from_bytes(artifact.to_bytes()) == artifact


def test_another_process_loads_it_without_numba(artifact, tmp_path):
    root = Path(symcomp.__file__).parents[1]
    environment = os.environ | {"SYMCOMP_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(root)}
    for _ in ("cold", "warm"):
        command = [sys.executable, "-c", RELOAD]
        printed = subprocess.check_output(command, input=artifact.to_bytes(), env=environment)
        assert printed.strip() == b"[1.0, 124.25, 247.5, 370.75]"


def test_missing_symbols_are_refused(modules, artifact):
    assert "exp" in artifact.symbols
    with pytest.raises(LookupError, match="no_such_function"):
        modules.load(artifact._replace(symbols=("no_such_function",)))


def test_a_kernel_is_compiled_once_and_vectorized(modules):
    source, signature = modules.source(SAMPLE), Signature(INPUTS, 1, True)
    text = llvm_ir(source, signature)
    assert sum("1.232500e+02" in body for body in text.split("\ndefine ")) == 1
    assert re.search(r"fmul <(vscale x )?\d+ x double>", text)
    assert "vector.memcheck" not in text
    assert "symcomp_launch" in assembly(source, signature)


def test_threads_build_at_once(modules):
    def value(k):
        return modules.function(SAMPLE.replace("123.25", f"{k}.0"), INPUTS)(np.arange(2.0))[1]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(value, range(3))) == [1, 2, 3]


def test_an_error_quotes_the_source(modules):
    with pytest.raises(TypingError, match=r"half = n // call"):
        modules.build(SAMPLE.replace("n // 2", "n // call"), INPUTS)


def test_the_users_own_numba_is_unaffected(modules, artifact):
    assert njit(lambda x: max(np.sort(x)[0], 0.5))(np.array([3.0, 2.0])) == 2
    function = modules.function(SAMPLE.replace("n // 2", "abs(int(n / 2))"), INPUTS)
    assert function(np.zeros(2)).tolist() == [1, 1]


def test_plain_python_compiles_as_python_runs_it(modules):
    body = """
    def compute(n, x):
        a, b = n // 3, -n % 5
        pair = (a, b)
        total = float(pair[0] + pair[n & 1])
        for i in range(n, -1, -2):
            if i == 3 or not (i < 9 and i != 6):
                continue
            total += (x if 0 < x < i else i) + 2 * i - abs(x) / 4
        while total > 10:
            total, a = total / 2, a + int(x)
        return total + (a << 1) + (1 if bool(b) else 0)
    """
    driver = """
    compiled = routine(compute)

    @driver
    def run(call, n, x):
        result(call, 0, float64, ())[0] = compiled(n[0], x[0])
        return 0
    """
    function = modules.function(body + driver, [("int64", ()), ("float64", ())])
    python = {}
    exec(modules.source(body), python)
    for n, x in [(0, 1.0), (11, -2.5), (10, 7.25)]:
        assert function(n, x) == pytest.approx(python["compute"](n, x))


def test_a_function_of_nothing(modules):
    assert modules.function("@driver\ndef run(call):\n    return 0", [], results=0)() == []
