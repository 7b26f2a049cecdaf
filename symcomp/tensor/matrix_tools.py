"""The functions of `linalg` that are short formulas in the others."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from symcomp.graph import sizes
from symcomp.graph.dtypes import accumulator, real_type
from symcomp.ops import views
from symcomp.ops.elementwise import StopGradient
from symcomp.tensor import arithmetic, diagonals, products, shapes
from symcomp.tensor.axes import result
from symcomp.tensor.broadcasting import broadcast_shape, expand
from symcomp.tensor.complex_numbers import conjugated, squared_size
from symcomp.tensor.creation import counting
from symcomp.tensor.factorizations import eigvalsh, inv, pinv, solve, svd, svdvals
from symcomp.tensor.failures import OnError
from symcomp.tensor.indexing import where
from symcomp.tensor.joining import concatenate
from symcomp.tensor.matrix_operands import as_floats, as_matrices
from symcomp.tensor.norms import matrix_norm
from symcomp.tensor.variable import Variable, as_tensor

_UNKNOWN_SIZE = 1000  # what an undeclared size counts as, in choosing an order of products


def lstsq(
    a: Any, b: Any, rcond: Any = None, *, on_error: OnError = "raise"
) -> tuple[Variable, Variable, Variable, Variable]:
    """The shortest `x` that minimizes ``norm(a @ x - b)``, the residuals, rank and singular values.

    As in NumPy, the residuals are empty unless `a` is tall and has full rank, and singular values
    up to `rcond` times the largest count as 0. It works in float64.
    """
    given = as_floats(a, b)
    matrix, right = (Variable(x).astype(accumulator(x.dtype)) for x in given)
    if matrix.ndim != 2 or right.ndim not in (1, 2):
        raise LinAlgError(f"lstsq needs a matrix and a vector or matrix, not {matrix} and {right}")
    (m, n), eps = matrix.shape, float(np.finfo("float64").eps)
    cutoff = (
        eps * arithmetic.maximum(m, n)
        if rcond is None
        else where(as_tensor(rcond) < 0, eps / 2, rcond)
    )
    inverse = pinv(matrix, cutoff, on_error=on_error)
    u, s, vh = svd(matrix, full_matrices=False, on_error=on_error)
    kept = s > cutoff * s.max(initial=0)
    # A product with the inverse has derivatives at ties, but its residual grows with the condition
    # number. So the factors give the value, and a step of refinement mends the derivatives.
    rough, close = inverse @ right, where(kept, conjugated(right.T) @ u / s, 0) @ vh
    x = _fixed(conjugated(close.T)) + (rough - _fixed(rough))
    x, rank = x + inverse @ (right - matrix @ x), kept.sum()
    squares = shapes.atleast_1d(squared_size(matrix @ x - right).sum(0))
    residuals = squares[: where(arithmetic.equal(rank, n) & (m > n), squares.shape[0], 0)]
    dtype, real = given[0].dtype, real_type(given[0].dtype)
    return x.astype(dtype), residuals.astype(real), rank.astype("int32"), s.astype(real)


def _fixed(x: Variable) -> Variable:
    return Variable(StopGradient()(x._node))


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Variable:
    """How many singular values exceed `tol`, or `rtol` times the largest, or else rounding."""
    if tol is not None and rtol is not None:
        raise ValueError("tol and rtol cannot both be given")
    x = as_tensor(A)
    if x.ndim < 2:
        return arithmetic.not_equal(x, 0).any().astype("int64")
    s = abs(eigvalsh(x)) if hermitian else svdvals(x)
    if tol is None:
        rounding = arithmetic.maximum(*x.shape[-2:]) * float(np.finfo(s.dtype).eps)
        tol = s.max(-1, initial=0) * (rounding if rtol is None else rtol)
    return (s > as_tensor(tol)[..., None]).sum(-1)


def cond(x: Any, p: Any = None) -> Variable:
    """The condition number in the norm of order `p`, or else 2. It is inf if `x` is singular."""
    a = Variable(as_matrices(as_floats(x)[0], "cond"))
    if p in (None, 2, -2):
        s = svdvals(a, on_error="nan")
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        inverse = inv(a, on_error="nan")
        ratio = matrix_norm(a, ord=p) * matrix_norm(inverse, ord=p)
    return where(arithmetic.isnan(ratio) & ~arithmetic.isnan(a).any((-2, -1)), math.inf, ratio)


def multi_dot(arrays: Sequence[Any]) -> Variable:
    """A chain of matrix products, in the cheapest order for the declared sizes.

    The first and the last may be vectors. Sizes that are not declared count as large and equal.
    """
    factors = [as_tensor(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError("multi_dot needs at least two arrays")
    if len(factors) == 2:
        return products.dot(*factors)
    first, *inner, last = factors
    if {first.ndim, last.ndim} - {1, 2} or any(x.ndim != 2 for x in inner):
        raise LinAlgError("multi_dot needs matrices, with a vector at most at each end")
    lengths = [
        (1, *first._node.shape)[-2],
        *(x._node.shape[0] for x in factors[1:]),
        (*last._node.shape, 1)[1],
    ]
    n = [size if isinstance(size, int) else _UNKNOWN_SIZE for size in lengths]

    @functools.cache
    def cheapest(i: int, j: int) -> tuple[int, int]:
        """The cost of the product from `i` up to `j`, and where to split it."""
        splits = range(j - 1, i, -1)
        costs = ((cheapest(i, k)[0] + cheapest(k, j)[0] + n[i] * n[k] * n[j], k) for k in splits)
        return min(costs, default=(0, i), key=lambda pair: pair[0])

    def chain(i: int, j: int) -> Variable:
        k = cheapest(i, j)[1]
        return factors[i] if k == i else chain(i, k) @ chain(k, j)

    return chain(0, len(factors))


def tensorinv(a: Any, ind: int = 2, *, on_error: OnError = "raise") -> Variable:
    """The inverse under `tensordot`, where the first `ind` axes are the rows."""
    if ind < 1:
        raise ValueError(f"ind must be positive, not {ind}")
    x = as_tensor(a)
    return inv(_as_matrix(x, ind), on_error=on_error).reshape([*x.shape[ind:], *x.shape[:ind]])


def tensorsolve(
    a: Any, b: Any, axes: Sequence[int] | None = None, *, on_error: OnError = "raise"
) -> Variable:
    """The `x` with ``tensordot(a, x, x.ndim) == b``, once these `axes` of `a` are moved last."""
    x, right = as_tensor(a), as_tensor(b)
    x = x if axes is None else shapes.moveaxis(x, axes, range(-len(axes), 0))
    solution = solve(_as_matrix(x, right.ndim), right.ravel(), on_error=on_error)
    return solution.reshape(x.shape[right.ndim :])


def _as_matrix(x: Variable, row_axes: int) -> Variable:
    parts = x._node.shape[:row_axes], x._node.shape[row_axes:]
    return Variable(views.reshape(x._node, [sizes.product(part) for part in parts]))


def toeplitz(c: Any, r: Any = None) -> Variable:
    """The matrix with constant diagonals, first column `c` and first row `r`, or `c` conjugated."""
    column, row = shapes.atleast_1d(c, conjugated(c) if r is None else r)
    stack, checks = broadcast_shape([column._node, row._node], "stack", "with", core=1)
    ends = [result(expand(x._node, (*stack, x._node.shape[-1])), *checks) for x in (column, row)]
    i, j = counting(column._node.shape[-1])[:, None], counting(row._node.shape[-1])
    return concatenate(ends, -1)[..., where(i >= j, i - j, column.shape[-1] + j - i)]


def diagonal(x: Any, /, *, offset: Any = 0) -> Variable:
    """A diagonal of each matrix in the last two axes. `st.diagonal` takes the first two."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Variable:
    """The sum of `diagonal`."""
    return diagonals.trace(x, offset, -2, -1, dtype)


def outer(x1: Any, x2: Any, /) -> Variable:
    """The outer product of two vectors. `st.outer` takes any arrays."""
    if as_tensor(x1).ndim != 1 or as_tensor(x2).ndim != 1:
        raise ValueError("linalg.outer needs two vectors")
    return products.outer(x1, x2)
