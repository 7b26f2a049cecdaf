"""Elementwise functions against NumPy, over all dtypes, weak scalars and special values."""

import itertools

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st
from symcomp.graph.dtypes import COMPLEX, NAMES
from tests.tensor.against_numpy import (
    assert_same,
    lines,
    table_tests,
)

UFUNCS = {f.__name__: f for name in st.__all__ if isinstance(f := vars(np).get(name), np.ufunc)}
UNARY, BINARY = (
    [name for name, f in UFUNCS.items() if f.nin == arity and not f.signature] for arity in (1, 2)
)
EXTREMES = ("maximum", "minimum", "fmax", "fmin")
NUMBERS = [True, 2, -1, 300, 1.5, -0.0, float("nan")]
REFUSALS = (TypeError, OverflowError, ValueError)


def samples(dtype, name=""):
    if dtype == "bool":
        return np.array([name == "reciprocal", True])
    if dtype.startswith("float"):
        limits = np.finfo(dtype)
        special = [np.nan, np.inf, -np.inf, 0.0, -0.0, limits.max, limits.tiny]
        return np.array([*special, 1, -1, 0.2, -2.5, 2, 7], dtype)
    if dtype in COMPLEX:  # their special values are in test_complex_numbers.py
        return np.array([0.5 + 0.25j, -1.5 - 2j], dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 7, limits.max, *([-1, -3, limits.min] if limits.min else [])]
    least = {"power": 0, "reciprocal": 1}.get(name, limits.min)  # NumPy's 1 / 0 varies by platform
    return np.array([x for x in values if x >= least], dtype)


def by_numpy(name, arguments):
    """NumPy's results, computed in float32 where it would use float16."""
    with np.errstate(all="ignore"):
        found = UFUNCS[name](*arguments)
        if getattr(found, "dtype", None) == "float16":
            found = UFUNCS[name](*arguments, dtype="float32")
    return list(found) if isinstance(found, tuple) else [found]


def check_ufunc(name, cases):
    """Each case is a tuple of arrays, which become inputs, and Python numbers."""
    inputs, values, outputs, expected = [], [], [], []
    for case in cases:
        label = f"{name}{tuple(getattr(x, 'dtype', x) for x in case)}"
        arguments = [
            st.tensor(dtype=x.dtype, shape=x.shape) if isinstance(x, np.ndarray) else x
            for x in case
        ]
        try:
            wanted = by_numpy(name, case)
        except REFUSALS:
            with pytest.raises(REFUSALS):
                getattr(st, name)(*arguments)
            continue
        found = getattr(st, name)(*arguments)
        outputs += found if isinstance(found, tuple) else [found]
        expected += [(value, label) for value in wanted]
        inputs += [x for x in arguments if isinstance(x, st.TensorVariable)]
        values += [x for x in case if isinstance(x, np.ndarray)]
    results = sc.function(inputs, outputs, target="numpy")(*values)
    for found, (wanted, label) in zip(results, expected, strict=True):
        assert_same(found, wanted, label)
        if name not in EXTREMES and np.isrealobj(wanted):  # of two zeros, those give either
            assert_same(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]), label)


@pytest.mark.parametrize("name", UNARY)
def test_unary_functions(name):
    check_ufunc(name, [(samples(dtype, name),) for dtype in NAMES])


@pytest.mark.parametrize("name", BINARY)
def test_binary_functions(name):
    pairs = itertools.product([x for x in NAMES if x not in COMPLEX], repeat=2)
    cases = [np.broadcast_arrays(samples(a)[:, None], samples(b, name)) for a, b in pairs]
    if name not in EXTREMES and not name.startswith(("less", "greater")):
        cases += [(samples(a), np.ones(2, b)) for a in sorted(COMPLEX) for b in NAMES[::3]]
    check_ufunc(name, cases)


@pytest.mark.parametrize("name", BINARY)
def test_python_numbers_are_weak(name):
    arrays = [samples(dtype, name) for dtype in ("bool", "int8", "int64", "uint64", "float32")]
    cases = list(itertools.product(arrays, NUMBERS))
    if not name.startswith("logical"):  # NumPy refuses 2**63 there, and beside booleans
        cases += [(x, 2**63) for x in arrays[1:]]
    check_ufunc(name, cases + [case[::-1] for case in cases])


SMOOTH = lines("""
    A + v; A * row; u[:, None] / v; one - A; 2 ** A; -A; +A; abs(A); xp.where(M, A, v); xp.sinc(w)
    xp.sinc(w / 100); A.clip(-0.5, s); xp.clip(A, min=v); xp.fmax(A, v); xp.logaddexp2(A, s)
    xp.square(A); xp.reciprocal(A); xp.deg2rad(A); xp.nan_to_num(A); xp.float_power(s, v)
    divmod(A, s)
""")
OTHERS = lines("""
    F32 * F32.shape[0]; F32 / F32.size; F32 + n; F32 * np.float64(2); I8 + I8.shape[1]; I8 / 2
    F32 * (1 / F32.shape[0]); xp.power(3, 5); xp.add(1, 2.5); A == A; I8 != 90; M ^ True; ~I8
    1 << i % 3; [1, 2, 3] - u; xp.where(M, F32, 0); xp.where(M, 1, 2.5); xp.where(M, 2.5, 1)
    xp.where(odd, 1, 0); xp.where(M, I8, U8); xp.clip(odd, 0, 2); xp.clip(v, np.nan, 1)
    xp.clip(v, 1, -1); xp.clip(U8, -5, 300); xp.clip(I8, 0.5, 99); xp.clip(F32, 0, None)
    xp.clip(M, 0, 1); xp.round(odd / 2); A.round(2); xp.round(1000 * F32, -1); xp.round(I8, -1)
    xp.round(I8); xp.isclose(odd, odd); xp.isclose(U8, 250); xp.nan_to_num(odd)
    xp.nan_to_num(odd.astype("float32"), nan=2, neginf=-9); xp.nan_to_num(I8); xp.sinc(i)
    xp.sinc(odd); A.astype(bool); (9 * A).astype(int); U8.astype("int8"); E + v; none * one
    np.prod(T.shape) * s
""")
ERRORS = lines("""
    u + v; A * u; none + u; xp.where(m, v, 0); (u + v) - v; xp.isnan((u + v).astype(int)); i ** i
    2 ** k; M - M; -M; ~A; A << 1; U8 + -1; A + None; A + "a"; xp.clip(U8, 300, None)
    xp.clip(v, u, 1); xp.clip(U8, None, -1); i ** np.array([1, -1, 1, 1])
""")

TestTable = table_tests(SMOOTH, OTHERS, ERRORS, compile_every=5)


def test_an_expression_of_python_numbers_is_weak():
    x = st.fvector("x")
    assert (x * st.log(2) / st.sqrt(x.shape[0]) * st.logaddexp2(1, 2)).dtype == "float32"
    assert (x * st.constant(2, dtype="float64")).dtype == "float64"


def test_a_python_integer_beyond_64_bits_counts_as_a_float():
    x = st.fscalar("x")
    assert_same((x * 10**30).eval({x: 2}), np.float32(2e30))


def test_a_mismatch_names_the_operands_their_sizes_and_the_line():
    prices, weights = st.vectors("prices", "weights")
    message = r"multiply exp\(prices\), of length 3, by weights, of length 2\n  test_arithmetic.py"
    with pytest.raises(ValueError, match=message):
        (st.exp(prices) * weights).eval({prices: np.ones(3), weights: np.ones(2)})
