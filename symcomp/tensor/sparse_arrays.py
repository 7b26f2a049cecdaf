"""Takes SciPy's sparse matrices apart into their arrays, and puts them together again."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from symcomp.ops.sparse import is_sound

DAMAGED = "has damaged index arrays: indptr must rise from 0 to nnz, and indices lie inside it"


def kind_of(matrix: Any) -> str:
    """The name of SciPy's class that a variable for this matrix stands for."""
    from scipy.sparse import spmatrix

    layout = "csc" if getattr(matrix, "format", None) == "csc" else "csr"
    return f"{layout}_matrix" if isinstance(matrix, spmatrix) else f"{layout}_array"


def parts_of(matrix: Any, layout: str = "", index_dtype: str = "") -> list[np.ndarray]:
    """`data`, `indices`, `indptr`, and an empty array that is as long as a row of those is wide."""
    if not hasattr(matrix, "tocsr") or matrix.ndim != 2:
        raise TypeError(f"a sparse matrix of SciPy's with two axes is needed, not {matrix!r:.60}")
    if matrix.format != (layout := layout or kind_of(matrix)[:3]):
        # SciPy's conversions trust the indices, and its constructors check only coordinates.
        if matrix.format in ("csr", "csc"):
            require_sound(*parts_of(matrix))
        elif matrix.format == "coo":
            matrix = type(matrix)((matrix.data, matrix.coords), matrix.shape)
        elif matrix.format == "bsr":
            matrix.check_format()
        matrix = matrix.asformat(layout)
    count, width = matrix.shape[:: 1 if layout == "csr" else -1]
    indices, indptr = matrix.indices, matrix.indptr
    if len(indptr) != count + 1:
        raise ValueError(f"the sparse matrix {DAMAGED}")
    if index_dtype and indices.dtype != index_dtype:
        indices, indptr = _as_indices(indices, index_dtype), _as_indices(indptr, index_dtype)
    return [matrix.data, indices, indptr, _of_length(width)]


@functools.lru_cache(64)
def _of_length(length: int) -> np.ndarray:
    return np.empty((length, 0), bool)


def require_sound(data: Any, indices: Any, indptr: Any, width: Any) -> None:
    if len(data) != len(indices) or not is_sound(indices, indptr, len(width)):
        raise ValueError(f"the sparse matrix {DAMAGED}")


def _as_indices(array: np.ndarray, dtype: str) -> np.ndarray:
    if array.dtype == np.int64 and dtype == "int32" and array.size:
        unsigned = array.view(np.uint64)
        if unsigned.item(unsigned.argmax()) >= 2**31:  # `max` takes longer than a small product
            raise ValueError(f"the sparse matrix {DAMAGED}; a huge one needs index_dtype='int64'")
    return array.astype(dtype, casting="same_kind")


def scipy_matrix(kind: str, data: Any, indices: Any, indptr: Any, width: Any) -> Any:
    """A matrix on these very arrays. SciPy's constructor takes longer than a small call does."""
    if data.ndim != 1 or indices.ndim != 1:
        raise TypeError("SciPy has no stack of sparse matrices; compute the stack of their .data")
    made, attributes = _empty(kind, (len(indptr) - 1, len(width))[:: 1 if "csr" in kind else -1])
    matrix: Any = object.__new__(made)
    vars(matrix).update(attributes, data=data, indices=indices, indptr=indptr)
    return matrix


@functools.lru_cache(64)
def _empty(kind: str, shape: tuple[int, int]) -> tuple[type, dict[str, Any]]:
    """The class and the attributes of a matrix of this shape, less its arrays."""
    import scipy.sparse

    matrix = getattr(scipy.sparse, kind)(shape)
    return type(matrix), vars(matrix) | {"indptr": None}
