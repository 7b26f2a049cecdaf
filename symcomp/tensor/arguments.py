"""Turns the values that users pass into arrays of the declared type, or says why it cannot."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, SupportsFloat

import numpy as np

from symcomp.graph.node import Node
from symcomp.tensor.variable import Variable


def as_array(value: Any) -> np.ndarray:
    # NumPy imports `ma` on first use, which is slow; until then there are no masked arrays.
    if "numpy.ma" in sys.modules and np.ma.isMaskedArray(value) and np.ma.is_masked(value):
        raise TypeError("a masked array would lose its mask; fill it first")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError):
            pass  # its own conversion may still work, or words the error better
    return np.asarray(value)


def as_argument(value: Any, node: Node, label: str, allow_downcast: bool = False) -> np.ndarray:
    """`value` as an aligned, C-ordered array of the node's type. It may share `value`'s memory."""
    if isinstance(value, Variable):
        raise TypeError(f"{label} needs a value, but {value} is symbolic")
    try:
        array = as_array(value)
    except (ValueError, TypeError) as error:
        raise type(error)(f"{label} cannot be read as an array: {error}") from None
    if node.dtype == "uint64" and array.dtype.kind == "f" and isinstance(value, list | tuple):
        # NumPy reads integers on both sides of 2**63 as floats.
        exact = np.array(value, object)
        if all(type(x) is int and x >= 0 for x in exact.flat):
            array = exact.astype("uint64")
    if array.dtype.kind == "O" and all(isinstance(x, SupportsFloat) for x in array.flat):
        with contextlib.suppress(TypeError):  # a SymPy symbol, which is refused below
            array = array.astype("float64")  # long integers, fractions, SymPy's numbers
    if array.dtype.kind not in "biuf":
        what = f"dtype {array.dtype}" if array.ndim else f"{value!r:.40}"
        raise TypeError(f"{label} must hold real numbers, not {what}{_declared_at(node)}")
    check_shape(array.shape, node, label)
    if not (allow_downcast or _is_lossless(value, array, node.dtype)):
        raise lossy_cast(array.dtype.name, node, label)
    with np.errstate(all="ignore"):
        return np.require(array, node.dtype, ("C", "A", "E"))


def lossy_cast(dtype: str, node: Node, label: str) -> TypeError:
    return TypeError(
        f"{label} is {node.dtype}, and casting the {dtype} value given could lose information; "
        f"cast it yourself, or pass allow_input_downcast=True{_declared_at(node)}"
    )


def check_shape(shape: tuple[int, ...], node: Node, label: str) -> None:
    if len(shape) != node.ndim:
        raise TypeError(
            f"{label} has {node.ndim} dimensions, but the value given has {len(shape)}, "
            f"with shape {shape}{_declared_at(node)}"
        )
    declared = tuple(n if isinstance(n, int) else None for n in node.shape)
    if any(n not in (None, given) for n, given in zip(declared, shape)):
        raise ValueError(
            f"{label} has the shape {declared}, but the value given has {shape}{_declared_at(node)}"
        )


def _is_lossless(value: Any, array: np.ndarray, dtype: str) -> bool:
    if np.can_cast(array.dtype, dtype):
        return True
    if not isinstance(value, int | float | list | tuple | range):
        return False
    # Python numbers have no precision of their own: they need only keep their kind and value.
    if dtype.startswith("float") or array.size == 0:
        return True
    with np.errstate(all="ignore"):
        return array.dtype.kind != "f" and bool((array.astype(dtype) == array).all())


def _declared_at(node: Node) -> str:
    return f"\n  {node.origin.quote()}" if node.origin else ""
