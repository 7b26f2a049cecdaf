"""Covariances and correlations."""

from __future__ import annotations

from typing import Any

from symcomp.graph.dtypes import COMPLEX, accumulator, inexact
from symcomp.ops.elementwise import StopGradient
from symcomp.tensor import arithmetic, joining, reductions, shapes
from symcomp.tensor.checking import check
from symcomp.tensor.variable import Variable, as_tensor


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Variable:
    """The covariances of the rows of `m` and `y`, or of their columns unless `rowvar`.

    `fweights` says how often each observation occurred, and `aweights` how much it counts.
    Float32 stays float32. One vector alone gives a scalar.
    """
    given = [as_tensor(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("cov takes vectors and matrices")
    rows = joining.vstack([x if rowvar else x.T for x in given], dtype=dtype)
    count, lost, weights = rows.shape[1], int(not bias) if ddof is None else ddof, None
    if fweights is not None or aweights is not None:
        even = shapes.broadcast_to(1, [count])
        often, much = (_weights(even if w is None else w, count) for w in (fweights, aweights))
        weights = check(often, often % 1 == 0, "fweights must be whole numbers") * much
        count, lost = weights.sum(), lost * (weights * much).sum() / weights.sum()
    # A mean rounded to float32 could be off by more than the spread around it.
    dtype = inexact(rows.dtype)
    centered = rows - reductions.average(rows.astype(accumulator(dtype)), 1, weights, keepdims=True)
    weighted = centered if weights is None else centered * weights
    products = weighted.astype(dtype) @ centered.astype(dtype).T.conj()
    covariances = products / arithmetic.maximum(count - lost, 0).astype(dtype)
    return covariances[0, 0] if y is None and given[0].ndim < 2 else covariances


def _weights(given: Any, count: Variable) -> Variable:
    weights = shapes.specify_shape(given, [count]).astype("float64")
    return check(weights, ~(weights < 0), "the weights of cov cannot be negative")


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Variable:
    """Pearson's correlation coefficients, of what `cov` takes."""
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    spreads = arithmetic.sqrt(covariances.diagonal().real)
    ratios = covariances / spreads[:, None] / spreads
    if ratios.dtype in COMPLEX:
        return ratios
    # Unlike `clip`, this removes what rounding adds beyond 1 and leaves the derivatives.
    return ratios - Variable(StopGradient()((ratios - ratios.clip(-1, 1))._node))
