"""Other libraries' columns and matrices, and masked integers, are read as meant or refused."""

import numpy as np
import pytest

import symcomp as sc
import symcomp.tensor as st


class ArrowColumn:
    """As in Arrow, where NumPy is handed NaN for a missing value."""

    null_count = 0

    def __init__(self, values):
        self.values, self.null_count = values, values.count(None)

    def __array__(self, dtype=None, copy=None):
        return np.array([np.nan if x is None else x for x in self.values])


class ArrowTable:
    columns = ()

    def __init__(self, *columns):
        self.columns = [ArrowColumn(column) for column in columns]

    def itercolumns(self):
        return iter(self.columns)


def test_a_table_is_read_by_its_columns():
    assert sc.shared(ArrowTable([1, 2], [0.5, 4.0])).get_value().tolist() == [[1, 0.5], [2, 4]]
    with pytest.raises(TypeError, match="missing"):
        sc.shared(ArrowTable([1, None]))
    with pytest.raises(TypeError, match="lose information"):
        sc.shared(ArrowTable([2**53 + 1], [0.5]))


def test_nan_in_a_sparse_column_is_a_value():
    pd = pytest.importorskip("pandas")
    column = pd.Series([1.0, np.nan], dtype=pd.SparseDtype(float))
    np.testing.assert_array_equal(sc.shared(column).get_value(), [1, np.nan])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_matrix_products_take_a_numpy_matrix():
    k, u = np.matrix([[1.0, 2.0], [3.0, 4.0]]), st.vector("u")
    found = sc.function([u], [k @ u, u @ k, st.dot(k, u)], target="numpy")([1, 1])
    assert np.array_equal(found, [[3, 7], [4, 6], [3, 7]])


def test_a_set_is_no_shape():
    assert st.matrix().sum({0, 1}).ndim == 0
    for declare in (st.tensor, st.matrix, st.zeros, lambda shape: st.vector().reshape(shape)):
        with pytest.raises(TypeError, match="set"):
            declare(shape={3, 1})


@pytest.mark.parametrize("use", [st.zeros, lambda n: st.vector()[n:], st.matrix().sum])
def test_a_masked_integer_is_no_size(use):
    assert use(np.ma.array(1)).ndim == 1
    with pytest.raises(TypeError, match="masked"):
        use(np.ma.array(1, mask=True))
