"""Every row of the scalar table, as the CUDA compiler types it and as libdevice computes it."""

import itertools

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.ops.elementwise import Elementwise
from symcomp.ops.scalar_table import SCALARS, coded_in
from symcomp.tensor.variable import Variable

ON_BITS = ["invert", "bitwise_and", "bitwise_or", "bitwise_xor"]
INTEGERS_ONLY = [*ON_BITS, "left_shift", "right_shift", "multiply_high"]
ON_ANY = ["add", "multiply", "maximum", "minimum", "absolute", "less", "less_equal", "equal"]
ON_INTEGERS = [*ON_ANY, "subtract", "negative", "sign", "floor_divide", "remainder", "fmod"]
ON_INTEGERS += ["power", *INTEGERS_ONLY]
# For float32, these only convert to and from their float64 form.
LIKE_GAMMALN = ["digamma", "polygamma", "betaln", "log_ndtr", "i0", "i1", "i0e", "i1e"]
# At their poles and at infinity, SciPy has conventions of its own.
FINITE_ONLY = ["polygamma", "betaln", "i0", "i1", *(k for k in SCALARS if k.startswith("bessel"))]


def compare(names, dtype, values, tolerance=0.0):
    x, y = (st.tensor(name, dtype=dtype, shape=(len(values) ** 2,)) for name in "xy")

    def apply(name):
        operands = [x < y, x, y] if name == "where" else [x, y][: SCALARS[name].arity]
        if name in FINITE_ONLY:
            operands = [st.clip(operand, 0.1, 30) for operand in operands]
        if name == "polygamma":
            operands[0] = st.full_like(x, 2)
        return Variable(Elementwise(name)(*(operand._node for operand in operands)))

    arrays = np.array(list(itertools.product(values, values)), dtype).T
    outputs = dict(zip(names, map(apply, names)))
    found, expected = (
        sc.function([x, y], outputs, target=target, stabilize=False)(*arrays)
        for target in ("cuda", "numpy")
    )
    for name in names:
        if tolerance and expected[name].dtype != bool:
            # Beyond 8, NVIDIA bounds only the absolute error of its Bessel functions.
            floor = 5e-12 if name.startswith("bessel") else 1e-37
            np.testing.assert_allclose(found[name], expected[name], tolerance, floor, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], expected[name], name, strict=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
def test_on_floats(each_device, dtype, tolerance):
    values = [0, 0.3, -0.7, 1.5, -2.25, 21.0, np.inf, -np.inf, np.nan]
    left_out = INTEGERS_ONLY + (LIKE_GAMMALN if dtype == "float32" else [])
    left_out += coded_in("cuda", None)
    compare([name for name in SCALARS if name not in left_out], dtype, values, tolerance)


@pytest.mark.parametrize("dtype", ["int8", "uint64"])
def test_on_integers(each_device, dtype):
    limits = np.iinfo(dtype)
    values = [*np.array([0, 1, 3, -1, -7, 64]).astype(dtype), limits.min, limits.max]
    names = [name for name in ON_INTEGERS if name != "multiply_high" or dtype[0] == "u"]
    compare(names, dtype, values)


def test_the_compiler_knows_that_int64_wraps_around(each_device):
    n, limits = st.lvector("n"), np.iinfo("int64")
    outputs = [n - 1 < n, n + 1 > n, -n < 0, abs(n) >= 0, n * 2 // 2 == n, n // -1 < 0, n**5 < 0]
    values = np.array([limits.min, limits.max, -7, 0, 7, 2**14 - 1, 10**5])
    found, expected = (sc.function([n], outputs, target=x)(values) for x in ("cuda", "numpy"))
    np.testing.assert_array_equal(found, expected)


def test_on_truth_values(each_device):
    compare([*ON_ANY, *ON_BITS, "where"], "bool", [False, True])
