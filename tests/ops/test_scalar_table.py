"""Every column of the scalar table is complete, and a new row is all that a function needs."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from symcomp.ops.scalar_table import SCALARS

# Generated code spells these with Python's operators, and `where` as `select`.
SPELLED_OUT = {"divide", "less", "less_equal", "equal", "not_equal", "where"}
ON_BITS = {"invert", "bitwise_and", "bitwise_or", "bitwise_xor"}
IN_VERSION_1 = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh betaln bitwise_and bitwise_or
    bitwise_xor cbrt ceil copysign cos cosh digamma divide equal erf erfc erfcx erfinv exp exp2
    expm1 floor floor_divide fmod gamma gammaln hypot i0 i0e i1 i1e invert isfinite isinf isnan
    left_shift less less_equal log log10 log1p log2 log_ndtr logaddexp maximum minimum multiply
    multiply_high ndtr ndtri negative nextafter not_equal polygamma power remainder right_shift rint
    scale sigmoid sign signbit sin sinh softplus sqrt subtract tan tanh trunc where
"""


def test_no_name_that_a_file_may_hold_has_gone():
    assert set(IN_VERSION_1.split()) <= SCALARS.keys()


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_every_row_has_its_code(backend):
    def has_code(name, row):
        module = importlib.import_module(f"symcomp.backends.{backend}.{getattr(row.code, backend)}")
        return hasattr(module, name)

    offered = {name: row for name, row in SCALARS.items() if getattr(row.code, backend)}
    lacking = {name for name, row in offered.items() if not has_code(name, row)}
    assert lacking == SPELLED_OUT | ON_BITS


@np.errstate(all="ignore")
def test_every_row_has_its_value_and_its_sympy_form():
    for name, row in SCALARS.items():
        assert row.compute(*np.ones((row.arity, 2), "uint32")).shape == (2,), name
    lacking = {name for name, row in SCALARS.items() if row.sympy is None} - ON_BITS
    lacking -= {"owens_t", "gammaincinv", "gammainccinv", "betaincinv"}
    assert lacking == {"left_shift", "right_shift", "multiply_high", "nextafter", "rint"}


def test_a_function_of_three_operands_is_a_row_its_code_and_its_export(tmp_path):
    # In a process of its own, where the row is in the table before the back ends load.
    script = Path(__file__).parent / "samples" / "new_scalar_function.py"
    simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, script, tmp_path / "saved"], env=simulated, check=True)
