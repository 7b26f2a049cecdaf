"""Whole functions on what they have to share: a folder that they cannot write, and threads."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st

READ_ONLY = """
import ctypes, os, sys
import symcomp as sc, symcomp.tensor as st

if os.getuid() == 0:  # root ignores permissions until it gives up its capabilities
    header, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, nothing) == 0
try:
    (sc.config.cache_dir / "file").touch()
    sys.exit("the folder can be written to")
except PermissionError:
    pass

x = st.vector("x")
assert sc.function([x], x @ x + 17)([1, 2]) == 22 and "numba" not in sys.modules
assert sc.function([x], x @ x - 17)([1, 2]) == -12 and "numba" in sys.modules
"""


@pytest.mark.skipif(sys.platform != "linux", reason="gives up Linux's capabilities")
def test_a_read_only_cache_is_used_and_left_as_it_is(tmp_path):
    environment = os.environ | {"SYMCOMP_CACHE_DIR": str(tmp_path)}

    def run(script):
        root = Path(__file__).parents[2]
        subprocess.run([sys.executable, "-c", script], cwd=root, env=environment, check=True)

    run("import symcomp as sc; x = sc.tensor.vector(); sc.function([x], x @ x + 17)")
    entries = set(tmp_path.iterdir())
    for path in entries:
        path.chmod(0o400)
    tmp_path.chmod(0o500)
    try:
        run(READ_ONLY)
    finally:
        tmp_path.chmod(0o700)
    assert set(tmp_path.iterdir()) == entries


def test_threads_overlap_in_one_function_while_it_fails_and_gains_a_variant():
    x, y = st.vector("x"), st.vector("y")
    f = sc.function([x, y], st.cumsum(x * y)[::-1] + x)  # needs a temporary array

    def work(k):
        ones = np.ones(200_000 + k)  # long enough for the call to release the interpreter lock
        expected = k * np.arange(len(ones), 0, -1) + 1
        for _ in range(10):
            np.testing.assert_array_equal(f(ones, k * ones), expected)
            np.testing.assert_array_equal(f(ones, [k]), expected)
            with pytest.raises(ValueError, match=f"of length {len(ones)}"):
                f(ones, [1, 2])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))
