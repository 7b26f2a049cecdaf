"""The routes that other systems and processors take, as far as they can be tried on this one."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.backends.cpu.runtime import native

# No fork, affinity mask, huge pages, ELF reader, x86 hints or wide vectors.
ELSEWHERE = """
import os, sys, types
import llvmlite.binding as llvm
import numba, numpy as np, scipy.linalg

def unlisted():
    raise RuntimeError

if llvm.get_process_triple().startswith("x86_64"):
    llvm.get_host_cpu_name = lambda: "x86-64"
llvm.get_host_cpu_features = unlisted
for name in ("register_at_fork", "sched_getaffinity"):
    vars(os).pop(name, None)

import symcomp as sc, symcomp.tensor as st
from symcomp.backends.cpu.runtime import blas, machine, memory

machine.sys = memory.sys = blas.sys = types.SimpleNamespace(platform="another", modules=sys.modules)
machine.is_x86 = lambda: False
machine.undefined_symbols = lambda code: None
blas._publish_thread_controls = lambda: False

a = st.matrix("a")
outputs = [st.exp(a).sum(), st.floor(st.sin(a) * 9), st.log1p(a * a), a @ a, st.linalg.inv(a)]
matrix = 2 * np.eye(300) + np.random.default_rng(0).normal(size=(300, 300)) / 50
wanted = sc.function([a], outputs, target="numpy")(matrix)
for result, expected in zip(sc.function([a], outputs)(matrix), wanted, strict=True):
    np.testing.assert_allclose(result, expected, rtol=1e-11, atol=1e-13)
"""

# NumPy's own OpenBLAS stands in for a SciPy that is built with 64-bit integers.
WIDE_INTEGERS = """
import ctypes, types
import numpy as np
import symcomp as sc, symcomp.tensor as st
from symcomp.backends.cpu.runtime import blas, native

path = np.linalg._umath_linalg.__file__
routines = types.SimpleNamespace(get=lambda name: ctypes.CDLL(path)[f"scipy_{name}_64_"])
blas._extension = lambda name: types.SimpleNamespace(__file__=path, __pyx_capi__=routines)
blas.native = types.SimpleNamespace(**vars(native) | {"capsule_pointer": native.address_of})

a, linalg = st.matrix("a"), st.linalg
outputs = [a @ a, linalg.solve(a, a[0]), linalg.eigvalsh(a + a.T), linalg.svd(a, compute_uv=False)]
outputs += [abs(linalg.qr(a)[1])]
compiled, reference = (sc.function([a], outputs, target=name) for name in ("cpu", "numpy"))
for size in 30, 512:
    matrix = np.random.default_rng(0).normal(size=(size, size))
    for result, expected in zip(compiled(matrix), reference(matrix), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-9)
assert blas._publish_thread_controls()
"""


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has two C runtimes")
def test_math_comes_from_the_current_c_runtime():
    assert ctypes.cdll.msvcrt.sinf  # the old one, which LLVM would otherwise find first
    x = st.fscalar()
    results = sc.function([x], [st.sin(x), st.hypot(3 * x, 4 * x)])(2.0**100)
    np.testing.assert_allclose(results, [np.sin(2.0**100), 5 * 2.0**100], rtol=1e-6)
    assert llvm.address_of_symbol("sinf") == native.address_of(ctypes.cdll.ucrtbase.sinf)


def test_a_blas_with_64_bit_integers():
    if not hasattr(ctypes.CDLL(np.linalg._umath_linalg.__file__), "scipy_dgemm_64_"):
        pytest.skip("this NumPy's extension exports no such library")
    command, root = [sys.executable, "-c", WIDE_INTEGERS], Path(__file__).parents[4]
    subprocess.run(command, cwd=root, check=True, timeout=300)


def test_a_plain_processor_on_another_system(tmp_path):
    environment = os.environ | {"SYMCOMP_CACHE_DIR": str(tmp_path), "SYMCOMP_NUM_THREADS": "2"}
    command, root = [sys.executable, "-c", ELSEWHERE], Path(__file__).parents[4]
    subprocess.run(command, cwd=root, env=environment, check=True, timeout=300)
