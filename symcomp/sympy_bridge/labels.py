"""Matches a list of symbols with data whose parts have labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from symcomp.tensor.conversion import is_frame

_MISALIGNED = "the arguments' labels differ; align them, or give plain arrays"


def by_label(symbols: Sequence[Any], data: Any) -> Any:
    """The columns, fields or items that bear the symbols' names; any other data as it is."""
    if isinstance(data, Set):
        raise TypeError(f"{list(symbols)} needs its values in order, not a set")
    fields = getattr(getattr(data, "dtype", None), "names", None)
    fields = data.column_names if hasattr(type(data), "column_names") else fields
    is_table = fields or is_frame(data) or isinstance(data, Mapping)
    if not is_table and not hasattr(type(data), "keys"):
        return data
    labels = {str(x): x for x in fields or (data.columns if is_frame(data) else data.keys())}
    names = [str(symbol) for symbol in symbols]
    missing = [name for name in names if name not in labels]
    if not is_table and missing == names:  # a series that is labelled by something else
        return data
    if missing or len(set(names)) < len(names):
        raise ValueError(
            f"{list(symbols)} takes the parts of a {type(data).__name__} by name, and it has no "
            f"{(missing or names)[0]!r} of its own; give a list of them in order"
        )
    return [data[labels[name]] for name in names]


def require_aligned(arrays: Sequence[Any]) -> None:
    """pandas and xarray would line up their labels, where a compiled function goes by position."""
    for attribute in ("axes", "dims"):
        labels = [getattr(x, attribute) for x in arrays if hasattr(type(x), attribute)]
        longest = max(labels, key=len, default=())
        for own in labels:
            if not all(map(np.array_equal, own[::-1], longest[::-1])):
                raise ValueError(_MISALIGNED)
    coordinates: dict[Any, Any] = {}
    for x in arrays:
        for axis, index in x.indexes.items() if hasattr(type(x), "indexes") else ():
            if not index.equals(coordinates.setdefault(axis, index)):
                raise ValueError(_MISALIGNED)
