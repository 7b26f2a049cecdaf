"""Data as people have it is read as they mean it, or refused with the cause, wherever it enters."""

import collections
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
import sympy

import symcomp as sc
import symcomp.tensor as st

pd = pytest.importorskip("pandas")

ODD = 2**53 + 1
MASKED = np.ma.masked_equal([1.0, -999.0], -999)


class Quantity(np.ndarray):
    unit = "km"


class FileVariable:
    def __array__(self, dtype=None, copy=None):
        return MASKED


def entrances(rank):
    """Each way in which data enters, as a function that gives it back in float64."""
    x = st.tensor("x", dtype="float64", shape=[None] * rank)

    def through_state(value):
        state = sc.shared(np.zeros([1] * rank))
        state.set_value(value)
        return state.get_value()

    return [
        sc.function([x], x, target="numpy"),
        lambda value: x.eval({x: value}),
        through_state,
        lambda value: sc.shared(value).get_value(),
        lambda value: st.constant(value).eval(),
        lambda value: (st.zeros(()) + value).eval(),
        lambda value: sc.scan(lambda row: row, [value])[0].eval(),
        sc.lambdify("x", sympy.Symbol("x"), target="numpy"),
    ]


REFUSED = {
    "masked": (MASKED, 1, "mask"),
    "masked rows": ([MASKED, MASKED], 2, "mask"),
    "masked element": ([[1.0, np.ma.masked]], 2, "mask"),
    "masked in a deque": (collections.deque([MASKED]), 2, "mask"),
    "masked behind a wrapper": (FileVariable(), 1, "mask"),
    "nullable": (pd.Series([1, None], dtype="Int64"), 1, "missing"),
    "nullable column": (pd.DataFrame({"a": pd.array([1.5, None], "Float64")}), 2, "missing"),
    "no category": (pd.Series([1, None], dtype="category"), 1, "missing"),
    "named categories": (pd.Categorical(["1", "2"]), 1, "real numbers"),
    "long integer among floats": ([ODD, 0.5], 1, str(ODD)),
    "long integers beside floats": ([np.array([ODD]), np.array([0.5])], 2, str(ODD)),
    "long integers in a frame": (pd.DataFrame({"id": [ODD], "y": [0.5]}), 2, str(ODD)),
    "very long integer": ([2**64 + 1], 1, str(2**64 + 1)),
    "dates": (np.array(["2020-01-01"], "datetime64[D]"), 1, "dates"),
    "durations as objects": (np.array([np.timedelta64(1, "s"), None])[:1], 1, "real numbers"),
    "digits": (np.array(["1.5"], object), 1, "real numbers"),
    "complex objects": (np.array([np.complex64(1j), None])[:1], 1, "real numbers"),
    "None": ([1.0, None], 1, "real numbers"),
    "huge decimal": ([Decimal("1e400")], 1, "range"),
    "tiny fraction": ([Fraction(1, 10**400)], 1, "range"),
    "ragged": ([[1.0], [1.0, 2.0]], 2, "inhomogeneous"),
    "set": ({1.0, 2.0}, 1, "not a sequence"),
    "generator": ((k for k in range(2)), 1, "not a sequence"),
    "units": (np.ones(2).view(Quantity), 1, "units"),
    "units in a list": ([np.ones(2).view(Quantity)], 2, "units"),
}
READ = {
    "nothing masked": (np.ma.array([1.0, 2.0]), [1, 2]),
    "frame": (pd.DataFrame({"units": [1, 2], "b": [True, False]}), [[1, 1], [2, 0]]),
    "series": (pd.Series([1.5, np.nan], ["unit", "b"]), [1.5, np.nan]),
    "nullable": (pd.Series([1, 2], dtype="Int64"), [1, 2]),
    "categories": (pd.Series([30, 10], dtype="category"), [30, 10]),
    "exact long integers": ([2**53 + 2, 2**70, 0.5], [2.0**53 + 2, 2.0**70, 0.5]),
    "other numbers": ([Decimal("0.1"), Fraction(1, 4), sympy.Float(0)], [0.1, 0.25, 0]),
    "swapped bytes": (np.array([1.0, 2.0], ">f8"), [1, 2]),
    "unaligned": (np.frombuffer(b"\0" + np.arange(2.0).tobytes(), offset=1), [0, 1]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_lose_its_meaning_is_refused_everywhere(name):
    value, rank, cause = REFUSED[name]
    for enter in entrances(rank):
        with pytest.raises((TypeError, ValueError), match=cause):
            enter(value)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.coo_matrix])
def test_a_sparse_matrix_is_refused_where_a_dense_one_is_needed(kind):
    ways = entrances(2)
    del ways[3]  # `shared` makes a sparse variable
    for enter in ways:
        with pytest.raises(TypeError, match="toarray"):
            enter(kind(np.eye(2)))


@pytest.mark.parametrize("name", READ)
def test_what_has_a_plain_meaning_is_read_everywhere(name):
    value, meant = READ[name]
    for enter in entrances(np.ndim(meant)):
        np.testing.assert_array_equal(enter(value), meant)


def test_numbers_keep_their_value_on_every_target(target):
    double, single, whole = st.dvector("double"), st.fscalar("single"), st.lvector("whole")
    f = sc.function([double, single, whole], [double, single, whole], target=target)
    got = f(np.array([2**60]), 0.1, np.array([ODD], object))
    assert [x.tolist() for x in got] == [[2**60], float(np.float32(0.1)), [ODD]]
    lossy = [
        *((0, np.array([n], dtype)) for n in (ODD, 2**63 - 1) for dtype in ("int64", "uint64")),
        *((0, x) for x in ([ODD], MASKED, np.ones(1).view(Quantity))),
        *((1, x) for x in (1e300, -1e39, 1e-60, 2**24 + 1, np.float64(1e300), Decimal("1e39"))),
        *((2, x) for x in ([2**63], [1.0], [Fraction(1, 2)])),
    ]
    for position, value in lossy:
        args = [np.ones(1), np.float32(1), np.ones(1, "int64")]
        args[position] = value
        with pytest.raises(TypeError, match=r"lose (information|its)"):
            f(*args)


def test_downcasts_are_allowed_on_request():
    x = st.fvector("x")
    f = sc.function([x], x, target="numpy", allow_input_downcast=True)
    assert f([ODD, 1e300]).tolist() == [2**53, np.inf]
    with pytest.raises(TypeError, match="mask"):
        f(MASKED)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_with_other_operators_is_an_argument_but_no_operand():
    K, u = np.asmatrix([[1.0, 2], [3, 4]]), st.matrix("u")
    for make in (lambda: K * u, lambda: u * K, lambda: sc.shared(K), lambda: u * sympy.eye(2)):
        with pytest.raises(TypeError, match="matrix products"):
            make()
    assert (u * u).eval({u: K}).tolist() == [[1, 4], [9, 16]]


def test_a_dtype_makes_no_number_of_what_is_none():
    for value in ("3", None, np.datetime64("2020"), MASKED):
        with pytest.raises(TypeError, match="cannot make a tensor"):
            st.constant(value, dtype="float64")
    with pytest.raises(OverflowError):
        st.constant(300, dtype="int8")


def test_indices_and_parts_are_read_like_other_data():
    x = st.vector("x")
    with pytest.raises(TypeError, match="mask"):
        x[np.ma.masked_equal([0, -1], -1)]
    for parts in ({x, 2 * x}, pd.DataFrame(np.ones((2, 2)))):
        with pytest.raises(TypeError, match="not a sequence"):
            st.stack(parts)


def test_a_very_long_integer_rounds_no_integer_array():
    with pytest.raises(OverflowError, match="out of bounds"):
        st.vector(dtype="uint64") % 2**64
    assert (st.fvector() * 10**20).dtype == "float32"
    assert (st.lvector() / 10**20).dtype == "float64"
