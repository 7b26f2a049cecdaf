"""Distinct values, and arrays as sets."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

from symcomp.tensor import arithmetic, creation, indexing, joining, ordering, promotion, shapes
from symcomp.tensor.variable import Variable, as_tensor

UniqueAllResult = namedtuple("UniqueAllResult", "values indices inverse_indices counts")
UniqueCountsResult = namedtuple("UniqueCountsResult", "values counts")
UniqueInverseResult = namedtuple("UniqueInverseResult", "values inverse_indices")


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along an axis, in rising order whatever `sorted`.

    On request it gives a tuple with where each first occurs, which one each element is, and how
    often each occurs. With `equal_nan`, elements that are NaN count as one.
    """
    x = as_tensor(ar)
    items = x.ravel() if axis is None else shapes.moveaxis(x, axis, 0)
    order = ordering.lexsort([items] if items.ndim == 1 else shapes.flatten(items, 2).T[::-1])
    rising = items[order]
    changes = (rising[1:] != rising[:-1]).any(range(1, items.ndim))
    if equal_nan and items.ndim == 1:
        changes &= ~arithmetic.isnan(rising[:-1])
    is_new = joining.concatenate([creation.ones_like(order[:1], dtype="bool"), changes])
    starts = indexing.flatnonzero(is_new)
    found = [shapes.moveaxis(rising[starts], 0, axis or 0)]
    if return_index:
        found.append(order[starts])
    if return_inverse:
        inverse = creation.zeros_like(order)[order].set(is_new.cumsum() - 1)
        found.append(inverse.reshape(x.shape) if axis is None else inverse)
    if return_counts:
        found.append(joining.append(starts, order.size)[1:] - starts)
    return tuple(found) if len(found) > 1 else found[0]


def unique_values(x: Any) -> Variable:
    """The distinct elements. Each NaN is distinct."""
    return unique(x, equal_nan=False)


def unique_counts(x: Any) -> UniqueCountsResult:
    """`unique_values`, and how often each occurs."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any) -> UniqueInverseResult:
    """`unique_values`, and which of them each element is."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_all(x: Any) -> UniqueAllResult:
    """`unique_values`, and all that `unique` can tell of them."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Variable:
    """Whether each element is among `test_elements`. It sorts and searches, whatever `kind`."""
    table = ordering.sort(test_elements, None)
    first, after = (ordering.searchsorted(table, element, side) for side in ("left", "right"))
    found = (first < after) & ~arithmetic.isnan(element)
    return ~found if invert else found


def union1d(ar1: Any, ar2: Any) -> Variable:
    """The distinct elements that are in either array, in rising order."""
    return unique(joining.append(ar1, ar2))


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Variable:
    """The distinct elements of `ar1` that are not in `ar2`, sorted unless `assume_unique`."""
    x = shapes.ravel(ar1) if assume_unique else unique(ar1)
    return x[~isin(x, ar2)]


def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The distinct elements that are in both arrays; on request, with their first place in each."""
    (a, in_first), (b, in_second) = unique(ar1, True), unique(ar2, True)
    shared = isin(a, b)
    both = a[shared].astype(promotion.result_type([a, b]))
    places = in_first[shared], in_second[ordering.searchsorted(b, both)]
    return (both, *places) if return_indices else both
