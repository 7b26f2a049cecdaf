"""Compiled functions behind the two C pointers that nutpie calls, without the interpreter lock."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

_FLOATS, _SIZE = types.CPointer(types.float64), types.uint64
_REJECT = 1  # nutpie rejects the point after a positive status


def table_of(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Contiguous arrays as Numba lays out a tuple of them. The caller keeps them alive."""
    rows = [(0, 0, x.size, x.itemsize, x.ctypes.data, *x.shape, *x.strides) for x in arrays]
    return np.array([word for row in rows for word in row], np.uintp)


def _reader(inputs: Sequence[Any]) -> Any:
    """Reads the arguments for these inputs from such a table, so new data needs no new code."""
    kind = types.Tuple([numba.typeof(np.empty([0] * x.ndim, x.dtype)) for x in inputs])

    def load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.get_value_type(kind).as_pointer()
        return builder.load(builder.bitcast(arguments[0], pointer))

    return intrinsic(lambda _, table: (kind(table), load))


def density_pointer(function: Any, data: Sequence[Any]) -> Any:
    """`function(point, data)` gives the log density and its gradient."""
    read = _reader(data)

    @numba.cfunc(types.int64(_SIZE, _FLOATS, _FLOATS, _FLOATS, types.voidptr))
    def density(size: int, point: Any, slopes: Any, value: Any, table: Any) -> int:
        try:
            logp, gradient = function(numba.carray(point, size), read(table))
        except Exception:
            return _REJECT
        value[0], is_finite = logp, math.isfinite(logp)
        for k in range(size):
            slopes[k] = gradient[k]
            is_finite &= math.isfinite(gradient[k])
        return 0 if is_finite else _REJECT

    return density


def record_pointer(function: Any, data: Sequence[Any]) -> Any:
    """`function(point, data)` gives all that a draw records as one vector, and then its sizes.

    The table ends with the sizes to expect, and room for a point that could not be recorded.
    """
    read = _reader([*data, np.empty(0, "int64"), np.empty(0)])

    @numba.cfunc(types.int64(_SIZE, _SIZE, _FLOATS, _FLOATS, types.voidptr))
    def record(size: int, count: int, point: Any, recorded: Any, table: Any) -> int:
        arrays = read(table)
        try:
            values, sizes = function(numba.carray(point, size), arrays[:-2])
            is_whole = len(values) == count
            for k in range(len(sizes)):
                is_whole &= sizes[k] == arrays[-2][k]
        except Exception:
            is_whole = False
        for k in range(count):
            recorded[k] = values[k] if is_whole else math.nan
        if not is_whole:
            for k in range(size):
                arrays[-1][k] = point[k]
        return 0  # nutpie panics after any other status

    return record
