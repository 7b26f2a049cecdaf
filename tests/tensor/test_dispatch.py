"""NumPy's and SciPy's own functions on variables, and Theano's names."""

import pickle

import numpy as np
import pytest
import scipy.special

import symcomp as sc
import symcomp.tensor as st
from symcomp.tensor import theano_names
from tests.tensor.against_numpy import assert_same, check_values, lines

CALLS = lines("""
    np.sin(A); np.abs(A); np.sum(A, axis=0, out=None); np.min(A); np.where(M, A, 0); np.shape(A)
    np.ones(4) * v; np.float32(2) ** F32; np.arange(4) < v; np.eye(3) @ A; np.stack([v, np.ones(4)])
    np.einsum("ij->j", A); np.zeros_like(I8); np.clip(A, 0, 1); np.add(I8, I8, dtype="int64")
    np.add.reduce(A); np.maximum.reduce(A, 1); np.logaddexp.reduce(A); np.multiply.accumulate(A)
    np.subtract.outer(u, A); np.linalg.solve(S, v); np.linalg.norm(A); np.linalg.outer(u, v)
    np.i0(v); np.linspace(s, 1, 3); np.reshape(A, (2, 6)); np.prod(A.shape[1:]) * s
""")


@pytest.mark.parametrize("line", CALLS)
def test_numpys_functions_build_symbolic_results(line):
    check_values(line)


@pytest.mark.parametrize("name", ["gammaln", "digamma", "expit", "erf", "log_ndtr", "gamma"])
def test_scipys_functions_build_symbolic_results(name):
    x, function = st.vector("x"), getattr(scipy.special, name)
    assert_same(function(x).eval({x: [0.5, 3]}), function([0.5, 3]))


@pytest.mark.parametrize("function", [np.packbits, np.trim_zeros, np.spacing, np.subtract.reduce])
def test_a_function_without_a_counterpart_is_named(function):
    with pytest.raises(TypeError, match=f"{function.__name__} does not work on symbolic"):
        function(st.vector("x"))


def test_an_array_cannot_take_a_symbolic_result():
    array = np.zeros(2)
    with pytest.raises(TypeError, match=r"a = a \+ x"):
        array += st.vector("x")


def test_theanos_synonyms_are_found():
    assert (st.slinalg, st.mul, st.grad) == (st.linalg, st.multiply, sc.grad)
    for name in (*theano_names._SYNONYMS, *theano_names.BORROWED):
        assert getattr(st, name) is not None


@pytest.mark.parametrize(
    ("name", "advice"),
    [("nnet", "symcomp.nn"), ("addbroadcast", "specify_shape"), ("nothing", "'nothing'$")],
)
def test_a_missing_name_says_what_replaces_it(name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(st, name)


def test_no_module_hides_a_public_function():
    hidden = [name for name in st.__all__ if isinstance(getattr(st, name), type(st))]
    assert sorted(hidden) == ["fft", "linalg", "random", "special"]


@pytest.mark.parametrize("name", ["float32", "float64", "int64", "uint8", "bool"])
def test_a_dtype_is_a_string_that_compares_as_numpys_does(name):
    x, dtype = st.vector("x", name), np.dtype(name)
    others = [np.float32, np.dtype("f8"), "float32", "f4", float, int, bool, np.uint8, "half", 3.5]
    for own in (x.dtype, x.type.dtype, pickle.loads(pickle.dumps(x.dtype))):
        expected = [not isinstance(other, float) and dtype == other for other in others]
        assert [own == other for other in others] == [other == own for other in others] == expected
        assert [own != other for other in others] == [not same for same in expected]
        assert (own.name, own.kind, own.type) == (name, dtype.kind, dtype.type)
        assert own not in (None, "floatX") and {name: 1}[own] and own.startswith(name[:3])
    assert np.result_type(x, np.int8, st.constant(1)) == np.result_type(dtype, np.int8, 1)
    graphs = x[0].set(1), st.vector("y", x.dtype), np.real(np.copy(x)).astype(x.dtype, copy=False)
    assert all(type(y._node.dtype) is str for y in graphs) and not np.iscomplexobj(x)
