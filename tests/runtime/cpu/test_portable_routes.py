"""The routes that other systems and processors take, as far as they can be tried on this one."""

import os
import subprocess
import sys
from pathlib import Path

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
from symcomp.runtime.cpu import blas, machine, memory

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


def test_a_plain_processor_on_another_system(tmp_path):
    environment = os.environ | {"SYMCOMP_CACHE_DIR": str(tmp_path), "SYMCOMP_NUM_THREADS": "2"}
    command, root = [sys.executable, "-c", ELSEWHERE], Path(__file__).parents[3]
    subprocess.run(command, cwd=root, env=environment, check=True, timeout=300)
