"""Order statistics, distinct values and covariances."""

from __future__ import annotations

import math
from typing import Any

from symcomp.graph.checks import require
from symcomp.graph.dtypes import is_float
from symcomp.ops.reduction import reduce_all
from symcomp.tensor import arithmetic, creation, indexing, joining, ordering, promotion, shapes
from symcomp.tensor.axes import as_axes, result
from symcomp.tensor.variable import Variable, as_tensor


def quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    """The value below which a fraction `q` of the elements lie, by linear interpolation.

    The axes of `q` come first in the result. With no elements it raises `IndexError`.
    """
    q = as_tensor(q)
    rising, axes = _sorted_first(a, axis, q)
    within = reduce_all("min", ((q >= 0) & (q <= 1))._node)
    check = require(within, ValueError, "quantiles must lie in [0, 1]")
    last = rising.shape[0] - 1
    place = result(q.astype("float64")._node, check) * last
    # Two neighbours are read even where one has no weight, for the slope by `q`.
    below = arithmetic.minimum(arithmetic.floor(place).astype("int64"), last - 1)
    low, high = rising[below], rising[below + 1]
    weight = shapes.shape_padright(place - below, rising.ndim - 1).astype(rising.dtype)
    found = _unless_nan(rising, _between(low, high, weight))
    return shapes.expand_dims(found, [q.ndim + k for k in axes]) if keepdims else found


def _sorted_first(a: Any, axis: Any, q: Variable) -> tuple[Variable, tuple[int, ...]]:
    """`a` as floats, with some axes merged into the first and sorted; and those axes."""
    x = as_tensor(a)
    x = x.astype(promotion.result_type([x if is_float(x.dtype) else x * 1.0, q]))
    axes = as_axes(axis, x._node)
    kept = [x.shape[k] for k in range(x.ndim) if k not in axes]
    count = shapes.size(creation.empty([x.shape[k] for k in axes]))
    merged = shapes.moveaxis(x, axes, range(len(axes))).reshape([count, *kept])
    return ordering.sort(merged, 0), axes


def _unless_nan(rising: Variable, found: Variable) -> Variable:
    return indexing.where(arithmetic.isnan(rising[-1]), rising[-1], found)


def _between(low: Variable, high: Variable, weight: Variable) -> Variable:
    """A step from the nearer end, which is exact at both ends and between equal ones."""
    where, step = indexing.where, high - low
    near = where(weight < 0.5, low + step * weight, high - step * (1 - weight))
    far = where(weight == 0, low, where(weight == 1, high, low * (1 - weight) + high * weight))
    return where(arithmetic.isfinite(step), near, far)


def percentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    """`quantile`, with `q` from 0 to 100."""
    return quantile(a, as_tensor(q) / 100, axis, keepdims=keepdims)


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    """The middle element, or the mean of the two in the middle; NaN if there are no elements."""
    rising, axes = _sorted_first(a, axis, as_tensor(0.5))
    count, *kept = rising.shape
    filler = creation.full([arithmetic.maximum(1 - count, 0), *kept], math.nan, rising.dtype)
    rising = joining.concatenate([rising, filler])
    low, high = rising[(count - 1) // 2], rising[count // 2]
    mean = indexing.where(arithmetic.isinf(low + high), low / 2 + high / 2, (low + high) / 2)
    found = _unless_nan(rising, mean)
    return shapes.expand_dims(found, axes) if keepdims else found


def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """The distinct elements in rising order, with one NaN at most.

    On request it gives a tuple with where each first occurs, which one each element is, and how
    often each occurs.
    """
    x = as_tensor(ar)
    order = ordering.argsort(x, None)
    rising = x.ravel()[order]
    changes = (rising[1:] != rising[:-1]) & ~arithmetic.isnan(rising[:-1])
    is_new = joining.concatenate([creation.ones_like(rising[:1], dtype="bool"), changes])
    starts = indexing.flatnonzero(is_new)
    found = [rising[starts]]
    if return_index:
        found.append(order[starts])
    if return_inverse:
        found.append(creation.zeros_like(order)[order].set(is_new.cumsum() - 1).reshape(x.shape))
    if return_counts:
        found.append(joining.append(starts, x.size)[1:] - starts)
    return tuple(found) if len(found) > 1 else found[0]


def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Variable:
    """The covariances of the rows of `m` and `y`, or of their columns unless `rowvar`.

    Float32 stays float32. One vector alone gives a scalar.
    """
    given = [as_tensor(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("cov takes vectors and matrices")
    rows = joining.vstack([x if rowvar else x.T for x in given])
    # A mean rounded to float32 could be off by more than the spread around it.
    centered = rows - rows.mean(1, "float64", keepdims=True)
    centered = centered.astype("float32") if rows.dtype == "float32" else centered
    freedom = arithmetic.maximum(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    covariances = centered @ centered.T / freedom
    return covariances[0, 0] if y is None and given[0].ndim < 2 else covariances
