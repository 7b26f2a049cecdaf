"""The exact scalar functions against NumPy, and the code that LLVM makes of all of them."""

import itertools
import re

import llvmlite.binding
import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

from symcomp.backends.cpu import scalars, special
from symcomp.ops.scalar_table import SCALARS

FLOATS = ["float32", "float64"]
INTEGERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def define(source):
    shared = {name: getattr(special, name) for name in SCALARS if hasattr(special, name)}
    namespace = {**shared, **vars(scalars), "numba": numba}
    exec(source, namespace)
    return namespace["kernel"]


def evaluate(expressions, x, y):
    """Compute expressions of `a` and `b` in one loop, as arrays of the dtypes that they have."""
    kernel = define(
        "def kernel(x, y, i):\n    a, b = x[i], y[i]\n    return " + ", ".join(expressions) + ","
    )
    compiled = numba.njit(kernel, error_model="numpy", no_cfunc_wrapper=True)
    columns = zip(*(compiled(x, y, i) for i in range(len(x))))
    dtypes = compiled.nopython_signatures[0].return_type
    return [np.array(column, str(dtype)) for column, dtype in zip(columns, dtypes)]


def pairs(dtype):
    rng = np.random.default_rng(0)
    if dtype in FLOATS:
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, 0.2, 0.5, 1, 2, 2.5, info.max, np.inf, np.nan]
        sizes += [*2 ** rng.uniform(-30, 30, 20), *np.arange(1, 12) / 10]
        values = np.array([sign * size for size in sizes for sign in (1, -1)], dtype)
    elif dtype == "bool":
        values = np.array([False, True])
    else:
        info = np.iinfo(dtype)
        small = np.array([*range(-9, 10), 31, 32, 63, 64, 65]).astype(dtype)
        values = np.concatenate([small, np.array([info.min, info.min + 1, info.max], dtype)])
    return np.array(list(itertools.product(values, values)), dtype).T.copy()


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_exact_functions_match_numpy(dtype):
    x, y = pairs(dtype)
    unary = ["absolute", "isnan", "isinf", "isfinite", "signbit"]
    binary = ["maximum", "minimum"]
    if dtype != "bool":
        unary += ["sign"]
        binary += ["floor_divide", "remainder", "fmod"]
    if dtype in FLOATS:
        unary += ["floor", "ceil", "trunc", "rint"]
        binary += ["copysign", "nextafter"]
    if dtype in INTEGERS:
        binary += ["left_shift", "right_shift"]
    expected = {f"{name}(a)": getattr(np, name)(x) for name in unary}
    expected |= {f"{name}(a, b)": getattr(np, name)(x, y) for name in binary}
    expected["select(a < b, a, b)"] = np.where(x < y, x, y)
    expected["accumulate(a, b)"] = x + y
    expected["accumulate_product(a, b)"] = x * y
    expected["accumulate_max(a, b)"] = np.maximum(x, y)
    expected["accumulate_min(a, b)"] = np.minimum(x, y)
    if dtype != "bool":
        expected["scale(a, b)"] = np.where(x == 0, x.dtype.type(0), x * y)
    if dtype in INTEGERS:
        expected["floor(a)"] = x
        high = [a * b >> 8 * x.itemsize for a, b in zip(x.tolist(), y.tolist())]
        expected["multiply_high(a, b)"] = np.array(high, dtype)
        expected[f"power(a, maximum(b, numba.{dtype}(0)))"] = x ** np.maximum(y, 0)
    for (expression, wanted), found in zip(expected.items(), evaluate(expected, x, y)):
        np.testing.assert_array_equal(found, wanted, expression, strict=True)
        if not re.search("max|min|scale", expression):
            zero = wanted == 0
            assert (np.signbit(found[zero]) == np.signbit(wanted[zero])).all(), expression


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "uint8", "int64", "uint64", "bool"])
def test_convert_matches_astype(dtype):
    x = np.unique(pairs(dtype)[0])
    if dtype in FLOATS:
        x = np.append(x, np.array([3e9, 1e19, -(2.0**63)], dtype))
    targets = [*FLOATS, *INTEGERS, "bool"]
    expressions = [f"convert(a, numba.{target.replace('bool', 'boolean')})" for target in targets]
    for target, found in zip(targets, evaluate(expressions, x, x)):
        # NumPy's result for a float that does not fit depends on the processor.
        defined = np.full(len(x), True)
        if dtype in FLOATS and target in INTEGERS:
            defined = (x >= np.iinfo(target).min) & (x <= np.iinfo(target).max)
        np.testing.assert_array_equal(found[defined], x[defined].astype(target), strict=True)


def test_a_constant_that_does_not_fit_converts_to_a_definite_integer():
    x = np.zeros(1)
    expressions = ["convert(1e300, numba.int64)", "convert(-1e300, numba.int32)"]
    assert [each.item() for each in evaluate(expressions, x, x)] == [-(2**63), -(2**31)]


def test_operands_of_different_types_are_refused():
    with pytest.raises(TypingError, match="convert the operands first"):
        evaluate(["maximum(a, b)"], np.zeros(1, np.float32), np.zeros(1))


def compile_loop(dtype, statements):
    body = "".join(f"        {statement}\n" for statement in statements)
    kernel = define(
        "def kernel(x, out, n):\n    total = x[0]\n    for i in range(n):\n        a = x[i]\n"
        f"{body}    out[0] = total"
    )
    pointer = numba.types.CPointer(getattr(numba, dtype))
    return numba.cfunc(numba.void(pointer, pointer, numba.intp), error_model="numpy")(kernel)


def is_vectorized(loop):
    return re.search(r"load <(\d+|vscale)[ x\d]* x ", loop.inspect_llvm()) is not None


def external_symbols(loop):
    module = llvmlite.binding.parse_assembly(loop.inspect_llvm())
    names = {
        each.name for each in [*module.functions, *module.global_variables] if each.is_declaration
    }
    return {name for name in names if not name.startswith("llvm.")}


# Each family shares a loop, which vectorizes only if all its members do.
FAMILIES = [
    ("exp exp2 expm1 sinh cosh tanh sigmoid softplus erf", "logaddexp scale", ""),
    ("log log2 log10 log1p arcsinh arccosh arctanh sqrt", "power maximum", ""),
    ("sin cos tan arcsin arccos arctan", "arctan2 hypot", "sin cos tan atan2 hypot"),
    ("gamma cbrt gammaln digamma erfinv", "floor_divide", "tgamma cbrt fmod"),
    ("erfc erfcx ndtr log_ndtr ndtri i0 i1 i0e i1e", "betaln", ""),
]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("unary", "binary", "library"), FAMILIES)
def test_loops_vectorize_and_need_only_libm(unary, binary, library, dtype):
    statements = [f"a = {name}(a)" for name in unary.split()]
    statements += [f"a = {name}(a, x[i])" for name in binary.split()]
    loop = compile_loop(dtype, [*statements, "out[i] = a"])
    assert is_vectorized(loop)
    assert {name.removeprefix("_") for name in external_symbols(loop)} <= {
        name + suffix for name in library.split() for suffix in ("", "f")
    }


def test_polygamma_of_a_constant_order_vectorizes():
    loop = compile_loop("float64", ["out[i] = polygamma(1.0, a)"])
    assert is_vectorized(loop)
    assert {name.removeprefix("_") for name in external_symbols(loop)} <= {"tgamma"}


@pytest.mark.parametrize("dtype", [*FLOATS, "int32"])
@pytest.mark.parametrize("step", ["sum", "product", "max", "min"])
def test_reductions_vectorize(step, dtype):
    name = "accumulate" if step == "sum" else f"accumulate_{step}"
    loop = compile_loop(dtype, [f"total = {name}(total, a)"])
    assert is_vectorized(loop)
    reference = getattr(np, step.replace("product", "prod"))
    x, out = np.random.default_rng(0).choice([-1, 1], 300).astype(dtype), np.zeros(1, dtype)
    pointer = loop.ctypes.argtypes[0]
    for odd_one in [-5, 5, np.nan] if dtype in FLOATS else [-5, 5]:
        x[37] = odd_one
        loop.ctypes(x.ctypes.data_as(pointer), out.ctypes.data_as(pointer), len(x))
        np.testing.assert_array_equal(out[0], reference(np.append(x, x[0])))
