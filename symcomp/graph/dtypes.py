"""The dtypes that a graph may hold: one row each, with all that the compiler asks of a dtype."""

from typing import Any, Literal, NamedTuple

import numpy as np


class DType(NamedTuple):
    kind: Literal["bool", "signed", "unsigned", "float", "complex"]
    bits: int
    digits: int  # it holds every whole number from 0 to below 2**digits
    differentiable: bool
    accumulator: str  # what a long sum of it is taken in
    lowered: str  # what is computed on, by the time its values reach the loop form
    numba: str
    blas: str = ""  # the letter of its routines, if BLAS and LAPACK have them


DTYPES = {
    "bool": DType("bool", 8, 1, False, "bool", "bool", "boolean"),
    "int8": DType("signed", 8, 7, False, "int8", "int8", "int8"),
    "int16": DType("signed", 16, 15, False, "int16", "int16", "int16"),
    "int32": DType("signed", 32, 31, False, "int32", "int32", "int32"),
    "int64": DType("signed", 64, 63, False, "int64", "int64", "int64"),
    "uint8": DType("unsigned", 8, 8, False, "uint8", "uint8", "uint8"),
    "uint16": DType("unsigned", 16, 16, False, "uint16", "uint16", "uint16"),
    "uint32": DType("unsigned", 32, 32, False, "uint32", "uint32", "uint32"),
    "uint64": DType("unsigned", 64, 64, False, "uint64", "uint64", "uint64"),
    "float32": DType("float", 32, 24, True, "float64", "float32", "float32", "s"),
    "float64": DType("float", 64, 53, True, "float64", "float64", "float64", "d"),
    "complex64": DType("complex", 64, 24, True, "complex128", "float32", "complex64", "c"),
    "complex128": DType("complex", 128, 53, True, "complex128", "float64", "complex128", "z"),
}
NAMES = tuple(DTYPES)
COMPLEX = frozenset(name for name, row in DTYPES.items() if row.kind == "complex")
_BY_CODE = {(np.dtype(name).kind, np.dtype(name).itemsize): name for name in NAMES}


def as_dtype(dtype: Any) -> str:
    """The name of a supported dtype, or a TypeError that lists them."""
    if type(dtype) is str and dtype in DTYPES:
        return dtype
    parsed = np.dtype(dtype)
    name = _BY_CODE.get((parsed.kind, parsed.itemsize))
    if name is None:
        raise TypeError(
            f"symcomp does not support the dtype {parsed}; "
            "use bool, a signed or unsigned integer, float32, float64, complex64 or complex128"
        )
    return name


# These four are also asked of bundles, which have no row.
def is_float(dtype: str) -> bool:
    return dtype in DTYPES and DTYPES[dtype].kind == "float"


def is_inexact(dtype: str) -> bool:
    return dtype in COMPLEX or is_float(dtype)


def is_integer(dtype: str) -> bool:
    return dtype in DTYPES and DTYPES[dtype].kind in ("signed", "unsigned")


def is_differentiable(dtype: str) -> bool:
    return dtype in DTYPES and DTYPES[dtype].differentiable


def real_type(dtype: str) -> str:
    """The dtype of the parts of a complex number; any other as it is."""
    return DTYPES[dtype].lowered


def complex_type(dtype: str) -> str:
    """The complex dtype of the same precision, which for integers is the wider."""
    return "complex64" if real_type(dtype) == "float32" else "complex128"


def accumulator(dtype: Any) -> str:
    return DTYPES[as_dtype(dtype)].accumulator


def sums_wider(dtype: Any) -> bool:
    return accumulator(dtype) != dtype


def inexact(dtype: str) -> str:
    """The dtype of a mean: integers and booleans become float64."""
    return dtype if is_inexact(dtype) else "float64"


def extreme(dtype: str, highest: bool) -> bool | int | float:
    """The highest or the lowest value of a dtype."""
    if dtype == "bool":
        return highest
    if is_float(dtype):
        return np.inf if highest else -np.inf
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
