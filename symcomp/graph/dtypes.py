"""The dtypes that a graph may hold."""

from typing import Any

import numpy as np

NAMES = (
    *("bool", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64", "float32", "float64"),
)
_BY_CODE = {(np.dtype(name).kind, np.dtype(name).itemsize): name for name in NAMES}


def as_dtype(dtype: Any) -> str:
    """The name of a supported dtype, or a TypeError that lists them."""
    if type(dtype) is str and dtype in NAMES:
        return dtype
    parsed = np.dtype(dtype)
    name = _BY_CODE.get((parsed.kind, parsed.itemsize))
    if name is None:
        raise TypeError(
            f"symcomp does not support the dtype {parsed}; "
            "use bool, a signed or unsigned integer, float32 or float64"
        )
    return name


def is_float(dtype: str) -> bool:
    return dtype.startswith("float")


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def extreme(dtype: str, highest: bool) -> bool | int | float:
    """The highest or the lowest value of a dtype."""
    if dtype == "bool":
        return highest
    if is_float(dtype):
        return np.inf if highest else -np.inf
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
