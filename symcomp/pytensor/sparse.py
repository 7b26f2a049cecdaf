"""The rows of sparse matrices."""

from __future__ import annotations

from typing import Any

import symcomp.tensor as st
from symcomp import sparse
from symcomp.pytensor.conversion import ROWS
from symcomp.pytensor.values import SPARSE_ARRAYS


def _product(op: Any, node: Any, a: Any, b: Any) -> Any:
    return NotImplemented if all(isinstance(x, sparse.SparseVariable) for x in (a, b)) else a @ b


def _assembled(op: Any, node: Any, data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
    return SPARSE_ARRAYS[op.format]((data, indices, indptr), (shape[0], shape[1]))


_ROWS: dict[str, Any] = {
    **dict.fromkeys(["Dot", "StructuredDot"], _product),
    **dict.fromkeys(
        ["MultiplySparseDense", "MultiplySparseDenseVector", "MultiplySparseSparse", "ColScaleCSC"],
        lambda op, _, a, b: a.multiply(b),
    ),
    "RowScaleCSC": lambda op, _, a, scales: a.multiply(scales[:, None]),
    "AddSparseSparse": lambda op, _, a, b: a + b,
    "AddSparseDense": lambda op, _, a, b: a.toarray() + b,
    "CSM": _assembled,
    "CSMProperties": lambda op, _, a: (a.data, a.indices, a.indptr, st.stack([*a.shape])),
    "Cast": lambda op, _, a: a,
    "DenseFromSparse": lambda op, _, a: a.toarray(),
    "Diag": lambda op, _, a: a.diagonal(),
    "SpSum": lambda op, _, a: a.sum(op.axis),
    "Transpose": lambda op, _, a: a.T,
}
ROWS.update({f"sparse.{name}": row for name, row in _ROWS.items()})
