"""Counts of values in bins."""

from __future__ import annotations

import math
from typing import Any

from symcomp.graph.dtypes import inexact
from symcomp.tensor import creation, ordering, shapes
from symcomp.tensor.arithmetic import isfinite, where
from symcomp.tensor.checking import check
from symcomp.tensor.variable import Variable, as_tensor


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Variable:
    """The edges that `histogram` uses. `bins` is their vector, or a number of equal bins."""
    if isinstance(bins, str):
        raise ValueError(f"bins must be a number or the edges; there is no estimator {bins!r}")
    if shapes.ndim(bins):
        edges = shapes.specify_shape(bins, [None])
        return check(edges, ~(edges[1:] < edges[:-1]), "the edges of the bins must rise")
    x = as_tensor(a)
    x = x.astype(inexact(x.dtype))
    if range is None:
        ends = x.min(initial=math.inf), x.max(initial=-math.inf)
        range = (where(x.size > 0, end, empty) for end, empty in zip(ends, (0, 1)))
    first, last = map(as_tensor, range)
    same = first == last
    first, last = where(same, first - 0.5, first), where(same, last + 0.5, last)
    edges = creation.linspace(first, last, bins + 1, dtype=x.dtype)
    valid = (edges[1:] > edges[:-1]).all() & isfinite(last - first) & (bins > 0)
    return check(edges, valid, "a histogram needs a finite, rising range with room for its bins")


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Variable, Variable]:
    """The count, or the total weight, in each bin; and the edges. The last bin has both its edges.

    With `density` the counts are scaled to have the integral 1.
    """
    x, edges = as_tensor(a), histogram_bin_edges(a, bins, range)
    amounts = as_tensor(1) if weights is None else shapes.specify_shape(weights, x.shape)
    # The first slot and the last take what lies outside.
    slots = where(x == edges[-1], edges.size - 1, ordering.searchsorted(edges, x, "right"))
    counts = creation.zeros(edges.size + 1, amounts.dtype)[slots].inc(amounts)[1:-1]
    if density:
        counts = counts / (edges[1:] - edges[:-1]).astype("float64") / counts.sum()
    return counts, edges
