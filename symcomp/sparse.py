"""Sparse matrices: variables for SciPy's, and a solver."""

from __future__ import annotations

from typing import Any

from symcomp import tensor as st
from symcomp.graph.containers import is_sparse
from symcomp.graph.dtypes import is_inexact, is_integer
from symcomp.graph.leaves import value_of
from symcomp.graph.node import checked
from symcomp.ops.formula import Term
from symcomp.ops.sparse import SparseSolve
from symcomp.tensor.broadcasting import as_size, require_equal
from symcomp.tensor.failures import Failure, OnError
from symcomp.tensor.sparse import (
    SparseVariable,
    as_sparse,
    as_width,
    assembled,
    from_parts,
    part_names,
)
from symcomp.tensor.variable import Variable, as_tensor

__all__ = ["SparseVariable", "csc_array", "csc_matrix", "csr_array", "csr_matrix", "spsolve"]


def csr_matrix(
    name: str | None = None,
    dtype: Any = None,
    shape: tuple[int | None, int | None] = (None, None),
    index_dtype: str = "int32",
) -> SparseVariable:
    """A sparse input, stored by rows. Its argument is any sparse array or matrix of SciPy's.

    An argument of another format or `index_dtype` is converted at each call.

    Examples
    --------
    >>> import scipy.sparse
    >>> A, x = sc.sparse.csr_matrix("A"), st.vector("x")
    >>> sc.function([A, x], A @ x)(2 * scipy.sparse.eye_array(2), [1, 2])
    array([2., 4.])
    """
    if not isinstance(name, str | None):
        raise TypeError("this declares an input by its name; csr_array and csc_array take values")
    if (index_dtype := str(st.scalar(dtype=index_dtype).dtype)) not in ("int32", "int64"):
        raise ValueError(f"index_dtype must be int32 or int64, not {index_dtype}")
    rows, columns = shape
    dtypes = dtype, index_dtype, index_dtype, "bool"
    shapes: Any = [None], [None], [None if rows is None else rows + 1], [columns, 0]
    declared = zip(part_names(name), dtypes, shapes)
    return from_parts("csr_array", [st.tensor(n, dtype=d, shape=s) for n, d, s in declared])


def csc_matrix(
    name: str | None = None,
    dtype: Any = None,
    shape: tuple[int | None, int | None] = (None, None),
    index_dtype: str = "int32",
) -> SparseVariable:
    """A sparse input, stored by columns. See `csr_matrix`."""
    return csr_matrix(name, dtype, shape[::-1], index_dtype).T


def csr_array(arrays: Any, shape: Any = None) -> SparseVariable:
    """A sparse variable, stored by rows, from what SciPy's class of this name takes.

    That is a sparse matrix, or ``(data, indices, indptr)`` or ``(data, (row, col))`` with a shape.
    Any of those may be symbolic. Values at the same coordinates add up.

    Examples
    --------
    >>> v = st.vector("v")
    >>> sc.sparse.csr_array((v, ([0, 1, 1], [1, 0, 0])), (2, 2)).toarray().eval({v: [1, 2, 3]})
    array([[0., 1.],
           [5., 0.]])
    """
    if is_sparse(arrays):
        return as_sparse(arrays).tocsr()
    if not isinstance(arrays, tuple) or len(arrays) not in (2, 3) or shape is None:
        raise TypeError("give (data, indices, indptr) or (data, (row, col)), and a shape")
    (rows, first), (columns, second) = map(as_size, shape)
    data = Variable(checked(as_tensor(arrays[0], ndim=1)._node, first, second))
    a, b = map(_index_vector, arrays[1] if len(arrays) == 2 else arrays[1:])
    counts = [as_tensor(x)._node.shape[0] for x in (data, a, b)]
    if len(arrays) == 2:
        checks = (require_equal(counts[0], n, "{0} values have {1} coordinates") for n in counts)
        data = Variable(checked(data._node, *checks))
        return assembled("csr_array", [data], a, b, (rows, columns))[0]
    if a.dtype != b.dtype or a.dtype != "int32":
        a, b = a.astype("int64"), b.astype("int64")
    matrix = from_parts("csr_array", [data, a, b, as_width(columns)])
    check = require_equal(matrix.lengths()[0], rows, "indptr is for a length of {0}, not of {1}")
    return matrix.with_data(Variable(checked(data._node, check)))


def csc_array(arrays: Any, shape: Any = None) -> SparseVariable:
    """A sparse variable, stored by columns. See `csr_array`."""
    if is_sparse(arrays):
        return as_sparse(arrays).tocsc()
    if isinstance(arrays, tuple) and len(arrays) == 2:
        arrays = arrays[0], tuple(arrays[1])[::-1]
    return csr_array(arrays, None if shape is None else tuple(shape)[::-1]).T


def _index_vector(given: Any) -> Any:
    index = as_tensor(given)
    if index.ndim != 1 or not (is_integer(str(index.dtype)) or index.type.shape == (0,)):
        raise TypeError(f"sparse indices must be vectors of integers, not {given!r:.60}")
    return index if (known := value_of(index._node)) is None else known


def spsolve(a: Any, b: Any, *, on_error: OnError = "raise") -> Variable:
    """The dense `x` with ``a @ x == b``, for a square sparse `a` and a vector or matrix `b`.

    SciPy's SuperLU runs on the host, and factors again only when the matrix has changed.
    A singular matrix raises LinAlgError, or gives NaN with ``on_error="nan"``.
    """
    matrix = as_sparse(a)
    b = as_sparse(b).toarray() if is_sparse(b) else as_tensor(b)
    if not is_inexact(str(st.add(matrix.data[:1].sum(), b).dtype)):
        b = b.astype("float64")
    data, *pattern, right = matrix.operands(b, "solve with")
    rows, columns = matrix.lengths()
    square = require_equal(rows, columns, "spsolve needs a square matrix, not {0} by {1}")
    x = Variable(SparseSolve(matrix.format == "csc")(checked(data, square), *pattern, right))
    is_ordinary = st.isfinite(matrix.data).all() & st.isfinite(b).all()
    holds = st.reshape(~is_ordinary | ~st.isnan(x).any(), (1,))
    failure = Failure.unless(Term(holds._node), "the sparse matrix is singular", on_error)
    return Variable(checked(x._node, failure.check))
