"""Declaring variables, their behaviour as Python objects, and the values that they accept."""

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st


def test_declarers_give_their_dtype_and_rank():
    kinds = ["scalar", "vector", "matrix", "tensor3", "tensor4"]
    dtypes = {"": "float64", "d": "float64", "f": "float32", "i": "int32", "l": "int64"}
    for rank, kind in enumerate(kinds):
        for prefix, dtype in dtypes.items():
            assert getattr(st, prefix + kind)("x").type == st.TensorType(dtype, [None] * rank)
    assert st.vector(dtype=np.dtype("uint8"), shape=[3]).type == st.TensorType("uint8", [3])


def test_plurals_take_names_letters_or_a_count():
    assert [x.name for x in st.fmatrices("left", "right")] == ["left", "right"]
    assert [x.name for x in st.scalars("abc")] == ["a", "b", "c"]
    assert len(set(st.ivectors(3))) == 3


@pytest.mark.parametrize(
    ("declare", "error", "message"),
    [
        (lambda: st.vector(dtype="float16"), TypeError, "does not support"),
        (lambda: st.vector(shape=(2, 3)), ValueError, "1 dimensions"),
        (lambda: st.tensor(shape=(-1,)), ValueError, "None means unknown"),
        (lambda: st.tensor(shape=(2.0,)), TypeError, "integer or None"),
        (lambda: st.vector(3), TypeError, "must be a string"),
        (lambda: st.constant("a"), TypeError, "cannot make a tensor"),
        (lambda: st.constant(np.float16(1)), TypeError, "does not support"),
        (lambda: st.as_tensor([[1]], ndim=1), ValueError, "more than the 1"),
        (lambda: sc.shared(st.vector()), TypeError, "is symbolic"),
    ],
)
def test_bad_declarations_are_refused(declare, error, message):
    with pytest.raises(error, match=message):
        declare()


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda x: bool(x > 0), "st.where"),
        (lambda x: bool(x == 0), "st.where"),
        (len, r"\.shape\[0\]"),
        (list, "symcomp.scan"),
        (float, r"\.eval\(\)"),
        (lambda x: range(x.shape[0]), r"\.eval\(\)"),
        (np.asarray, "st.stack"),
        (lambda x: x.__setitem__(0, 1), r"\.set\(value\)"),
    ],
)
def test_using_a_variable_as_a_value_says_what_to_do(use, advice):
    with pytest.raises(TypeError, match=advice):
        use(st.vector("x"))


def test_variables_work_as_keys_and_list_members():
    a, b = st.tensor("a", shape=(2,)), st.tensor("b", shape=(3,))
    assert b in [None, a, b]
    assert a + 1 not in [a, b]
    c = a + 1
    assert {a + 1: "other", c: "found"}[c] == "found"
    with pytest.raises(ValueError, match="of length 2"):
        (a == b).sum()


def test_a_declared_length_is_a_python_length():
    x = st.tensor("x", shape=(2, None))
    first, second = x
    assert len(x) == len(range(x.shape[0])) == 2
    assert (first - second).eval({x: [[5], [3]]}).tolist() == [2]


def test_a_shape_is_a_tuple_and_a_vector():
    x, axis = st.tensor3("x"), st.lscalar("axis")
    given = {x: np.zeros((2, 3, 4))}
    assert x.shape[1:].eval(given).tolist() == [3, 4]
    assert x.shape.prod().eval(given) == 24
    assert x.shape[axis].eval(given | {axis: -1}) == 4


def test_a_constant_holds_a_copy():
    array = np.ones(2)
    fixed = st.constant(array)
    array[0] = 5
    assert fixed.eval().tolist() == [1, 1]


def test_a_shared_variable_copies_in_and_out():
    array = np.ones(2, "float32")
    state = sc.shared(array, "state")
    array[0] = state.get_value()[1] = 5
    assert state.get_value().tolist() == [1, 1]
    state.set_value([1, 2, 3])
    assert state.sum().eval() == 6
    with pytest.raises(TypeError, match="state is float32"):
        state.set_value(np.ones(2))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", [0.5, 2]),
        ("float64", np.array([1, 2], ">f4")),
        ("float64", np.arange(6.0)[::-3]),
        ("float64", [2**70, 1]),
        ("float64", np.ma.array([1.0, 2.0])),
        ("uint8", range(254, 256)),
        ("uint64", [2**64 - 1, 1]),
        ("int8", []),
        ("int32", np.array([True, False])),
        ("bool", [0, 1]),
    ],
)
def test_values_that_lose_nothing_are_accepted(dtype, value):
    x = st.vector("x", dtype)
    found = x.eval({x: value})
    assert (found.dtype, found.tolist()) == (dtype, list(value))


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("float32", np.ones(2), "could lose"),
        ("int32", [1.5], "could lose"),
        ("uint8", [256], "could lose"),
        ("uint64", [-1], "could lose"),
        ("int64", [2**63], "could lose"),
        ("bool", [2], "could lose"),
        ("float64", [1j], "real numbers"),
        ("float64", ["a"], "real numbers"),
        ("float64", [None], "real numbers"),
        ("float64", 1.0, "1 dimensions"),
        ("float64", [[1], [1, 2]], "cannot be read"),
        ("float64", np.ma.array([1.0], mask=True), "mask"),
    ],
)
def test_other_values_are_refused_by_name(dtype, value, message):
    x = st.vector("x", dtype)
    with pytest.raises((TypeError, ValueError), match=f"input x .*{message}"):
        x.eval({x: value})


def test_a_variable_prints_its_own_tree():
    y = st.exp(st.vector("x")).sum()
    assert y.dprint(depth=1, file="str") == sc.dprint(y, depth=1, file="str")
