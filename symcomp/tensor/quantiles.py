"""Quantiles and medians, of all elements or of those that are not NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symcomp.graph.dtypes import is_float
from symcomp.tensor import arithmetic, control, creation, joining, ordering, promotion, shapes
from symcomp.tensor.arithmetic import ceil, floor, rint, where
from symcomp.tensor.axes import as_axes
from symcomp.tensor.checking import check
from symcomp.tensor.index_arrays import indices
from symcomp.tensor.variable import Variable, as_tensor

# Where each method puts the fraction q among n sorted elements: at one of them, or between two.
_AT: dict[str, Callable[[Variable, Variable], Variable]] = {
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
    "inverted_cdf": lambda n, q: ceil(n * q) - 1,
    "closest_observation": lambda n, q: rint(n * q) - 1,
}
_PLACES = _AT | {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (floor((n - 1) * q) + ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (floor(n * q) + ceil(n * q) - 1) / 2,
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": lambda n, q: n * q - 1 / 2,
    "weibull": lambda n, q: (n + 1) * q - 1,
    "median_unbiased": lambda n, q: (n + 1 / 3) * q - 2 / 3,
    "normal_unbiased": lambda n, q: (n + 1 / 4) * q - 5 / 8,
}


class _Ranked:
    """An array with some axes merged into the first and sorted, which puts NaN last."""

    def __init__(self, x: Variable, axis: Any, skip_nan: bool, nan_if_empty: bool) -> None:
        self.axes, self.skip_nan = as_axes(axis, x._node), skip_nan
        self.given, merged = x, self.merged(x)
        count, *kept = merged.shape
        self.rising = ordering.sort(merged, 0)
        self.count = (~arithmetic.isnan(merged)).sum(0) if skip_nan else count
        if nan_if_empty and is_float(x.dtype):
            filler = creation.full([arithmetic.maximum(1 - count, 0), *kept], math.nan, x.dtype)
            self.rising = joining.concatenate([self.rising, filler])

    def merged(self, x: Variable) -> Variable:
        kept = [x.shape[k] for k in range(x.ndim) if k not in self.axes]
        count = shapes.size(creation.empty([x.shape[k] for k in self.axes]))
        return shapes.moveaxis(x, self.axes, range(len(self.axes))).reshape([count, *kept])

    def __getitem__(self, rank: Variable) -> Variable:
        return _of_each_column(self.rising, rank)

    def weighed(self, weights: Any, fraction: Variable) -> Variable:
        """The first rank with a weight, at which the weights so far reach a fraction of all."""
        x, w = self.merged(self.given), as_tensor(weights).astype("float64")
        if w.ndim == self.given.ndim:
            w = self.merged(shapes.specify_shape(w, self.given.shape))
        else:
            w = shapes.specify_shape(w, [self.given.shape[k] for k in self.axes]).ravel()
        w = where(arithmetic.isnan(x) & self.skip_nan, 0, shapes.shape_padright(w, x.ndim - w.ndim))
        totals = _of_each_column(w, ordering.argsort(x, 0)).cumsum(0)
        valid = (w >= 0) & ((totals[-1] > 0) | (self.count == 0)) & arithmetic.isfinite(totals[-1])
        shares = check(totals / totals[-1], valid, "weights must be finite, >= 0 and not all 0")

        def bisect(rank: Variable, step: Variable) -> tuple[Variable, None]:
            share = _of_each_column(shares, arithmetic.minimum(rank + step, x.shape[0]) - 1)
            return where((share < fraction) | (share == 0), rank + step, rank), None

        start = creation.zeros_like(fraction + totals[-1], dtype="int64")
        return control.loop(bisect, start, 2 ** creation.arange(47, -1, -1))[0]

    def finished(self, found: Variable, keepdims: bool, leading: int = 0) -> Variable:
        if not self.skip_nan:
            found = where(arithmetic.isnan(self.rising[-1]), self.rising[-1], found)
        return shapes.expand_dims(found, [leading + k for k in self.axes]) if keepdims else found


def _of_each_column(x: Variable, row: Variable) -> Variable:
    return x[(row, *(indices(x.shape[1:], sparse=True) if row.ndim else ()))]


def _as_float(x: Variable, q: Any) -> Variable:
    return x.astype(promotion.result_type([x if is_float(x.dtype) else x * 1.0, as_tensor(q)]))


def _quantile(
    a: Any, q: Any, axis: Any, method: str, keepdims: bool, weights: Any, skip_nan: bool
) -> Variable:
    if method not in _PLACES:
        raise ValueError(f"method must be one of {', '.join(_PLACES)}, not {method!r}")
    if weights is not None and method != "inverted_cdf":
        raise ValueError(f"weights need the method 'inverted_cdf', not {method!r}")
    x, q = as_tensor(a), as_tensor(q)
    ranked = _Ranked(x if method in _AT else _as_float(x, q), axis, skip_nan, nan_if_empty=skip_nan)
    fraction = check(q.astype("float64"), (q >= 0) & (q <= 1), "quantiles must lie in [0, 1]")
    fraction = shapes.shape_padright(fraction, ranked.rising.ndim - 1)
    last = arithmetic.maximum(ranked.count - 1, 0)
    place = _PLACES[method](ranked.count, fraction)
    place = arithmetic.clip(
        place if weights is None else ranked.weighed(weights, fraction), 0, last
    )
    if method in _AT:
        return ranked.finished(ranked[place.astype("int64")], keepdims, q.ndim)
    # Two neighbours are read even where one has no weight, for the slope by `q`.
    below = arithmetic.minimum(floor(place).astype("int64"), last - 1)
    low, high = ranked[below], ranked[below + 1]
    return ranked.finished(_between(low, high, (place - below).astype(low.dtype)), keepdims, q.ndim)


def _between(low: Variable, high: Variable, weight: Variable) -> Variable:
    """A step from the nearer end, which is exact at both ends and between equal ones."""
    step = high - low
    near = where(weight < 0.5, low + step * weight, high - step * (1 - weight))
    far = where(weight == 0, low, where(weight == 1, high, low * (1 - weight) + high * weight))
    return where(arithmetic.isfinite(step), near, far)


def _median(a: Any, axis: Any, keepdims: bool, skip_nan: bool) -> Variable:
    ranked = _Ranked(_as_float(as_tensor(a), 0.5), axis, skip_nan, nan_if_empty=True)
    low, high = ranked[(ranked.count - 1) // 2], ranked[ranked.count // 2]
    mean = where(arithmetic.isinf(low + high), low / 2 + high / 2, (low + high) / 2)
    return ranked.finished(mean, keepdims)


def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: Any = None,
) -> Variable:
    """The value below which a fraction `q` of the elements lie, by any of NumPy's methods.

    The axes of `q` come first in the result. With no elements it raises `IndexError`.
    `weights` have the shape of `a` or of the axes, and need the method "inverted_cdf".
    """
    return _quantile(a, q, axis, method, keepdims, weights, skip_nan=False)


def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: Any = None,
) -> Variable:
    """`quantile`, with `q` from 0 to 100."""
    return quantile(a, as_tensor(q) / 100, axis, method=method, keepdims=keepdims, weights=weights)


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    """The middle element, or the mean of the two in the middle; NaN if there are no elements."""
    return _median(a, axis, keepdims, skip_nan=False)


def nanquantile(
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: Any = None,
) -> Variable:
    """`quantile` of the elements that are not NaN; NaN if there are none."""
    return _quantile(a, q, axis, method, keepdims, weights, skip_nan=True)


def nanpercentile(
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: Any = None,
) -> Variable:
    """`nanquantile`, with `q` from 0 to 100."""
    return nanquantile(
        a, as_tensor(q) / 100, axis, method=method, keepdims=keepdims, weights=weights
    )


def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    """`median` of the elements that are not NaN."""
    return _median(a, axis, keepdims, skip_nan=True)
