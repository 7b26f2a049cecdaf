"""Reads data as people have it into plain arrays of numbers, or says why it cannot."""

from __future__ import annotations

import inspect
import itertools
import math
import numbers
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from symcomp.graph.dtypes import COMPLEX, DTYPES, is_float, real_type

_PLAIN = frozenset([bool, int, float, complex])
_NESTING = frozenset([list, tuple])
_ADVICE = {"V": "; choose among its fields"}
_ADVICE |= dict.fromkeys("Mm", "; count dates and durations in a unit of your choice")


class LossyCast(TypeError):
    """A cast would change the value that is described."""

    def __str__(self) -> str:
        return f"casting {self.args[0]} could lose information; cast it yourself"


class NotReal(TypeError):
    """The data is of the kind that is described."""

    def __str__(self) -> str:
        return f"it must hold real numbers, not {self.args[0]}"


def as_array(value: Any, dtype: str | None = None, lossy: bool = False) -> np.ndarray:
    """`value` as an array of numbers, in `dtype` or else its own. It may share memory.

    Unless `lossy`, an integer must keep its value and a typed array its precision. Python's floats
    have no precision of their own, so they may round, though not to infinity or zero.
    """
    array = _read(value)
    if array.dtype.kind == "O":
        return _from_objects(array, dtype, lossy)
    if dtype is None or array.dtype == dtype:
        return array
    is_typed = not isinstance(value, int | float | complex | list | tuple | range)
    if array.dtype.kind == "c" and dtype not in COMPLEX:
        raise NotReal("complex ones")
    if not lossy and is_typed and not np.can_cast(array.dtype, dtype):
        raise LossyCast(f"the {array.dtype.name} value given")
    return _cast(array, dtype, lossy)


def as_operand(value: Any, dtype: str | None = None) -> np.ndarray:
    """`as_array` for a value that becomes a variable, and so takes on our operators."""
    if isinstance(value, np.matrix) or getattr(type(value), "is_Matrix", False):
        raise TypeError(
            f"* and ** are matrix products for a {type(value).__name__}, but elementwise for "
            "variables; convert it with np.asarray, and write @ for a matrix product"
        )
    array = as_array(value, dtype, lossy=dtype is not None)
    # NumPy refuses a Python integer that would wrap.
    return np.asarray(value, dtype) if dtype and isinstance(value, int | list | tuple) else array


def as_integer(value: Any) -> int:
    """`operator.index`, which by itself would look under a mask."""
    if isinstance(value, np.ndarray):
        _require_bare(value)
    return operator.index(value)


def in_order(items: Iterable[Any]) -> list[Any]:
    """The items of a collection, unless iterating gives its labels or an arbitrary order."""
    if isinstance(items, Set | Mapping) or is_frame(items):
        raise TypeError(f"a {type(items).__name__} is not a sequence of values; make a list")
    return list(items)


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns")


def _columns(value: Any) -> list[Any]:
    """Those of a frame of pandas, Polars or Arrow, each of which has a dtype of its own."""
    if is_frame(value) and hasattr(value, "iloc"):
        return [column for _, column in value.items()]
    reader = getattr(type(value), "iter_columns", None) or getattr(type(value), "itercolumns", None)
    return list(reader(value)) if reader else []


def _has_missing(value: Any) -> bool:
    """Whether a column has gaps that are not simply NaN."""
    if hasattr(type(value), "null_count"):  # a method in Polars, and a number in Arrow
        return bool(value.null_count() if callable(value.null_count) else value.null_count)
    dtype = getattr(value, "dtype", None)
    stored = getattr(dtype, "subtype", dtype)  # of a sparse column
    return hasattr(value, "isna") and not isinstance(stored, np.dtype) and value.isna().any()


def _read(value: Any) -> np.ndarray:
    """An array of a numeric dtype, or of objects where NumPy's choice might round an integer."""
    if type(value) in _PLAIN:
        return np.asarray(value)
    if type(value) is np.ndarray:
        array, has_integers = value, False
    elif columns := _columns(value):
        return _read([as_array(column) for column in columns]).T
    else:
        has_integers = _inspect(value)
        array = _by_protocol(value)
    if array.dtype.kind not in "biufcO":
        what = f"dtype {array.dtype}" if array.ndim else f"{value!r:.40}"
        raise NotReal(what + _ADVICE.get(array.dtype.kind, ""))
    if has_integers and array.dtype.kind == "f" and isinstance(value, Sequence):
        large = np.abs(array) >= np.float64(2 ** DTYPES["float32"].digits)
        if large.any() and _has_integer(objects := np.array(value, object), large):
            return objects
    return array


def _has_integer(objects: np.ndarray, among: np.ndarray) -> bool:
    return not all(issubclass(kind, float) for kind in set(map(type, objects[among])))


def _inspect(value: Any) -> bool:
    """Refuses what NumPy would strip of its meaning, at any depth. Tells if it saw an integer."""
    level, has_integers = [value], False
    for _ in range(65):  # NumPy refuses anything deeper, such as a list that holds itself
        kinds = set(map(type, level))
        has_integers |= int in kinds
        if kinds <= _PLAIN:
            break
        if not kinds <= _NESTING:
            others = [x for x in level if type(x) not in _PLAIN]
            level = [x for x in others if _is_nested(x)]
            for item in (x for x in others if not _is_nested(x)):
                _require_bare(item)
                has_integers |= getattr(getattr(item, "dtype", None), "kind", "i") in "iu"
        level = level[0] if len(level) == 1 else list(itertools.chain.from_iterable(level))
    return has_integers


def _is_nested(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | range | memoryview)


def _require_bare(value: Any) -> None:
    """Refuses a value that means more than the numbers that NumPy would take from it."""
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return
    kind = type(value).__name__
    # NumPy imports `ma` on first use, which is slow; until then there are no masked arrays.
    if "numpy.ma" in sys.modules and np.ma.isMaskedArray(value) and np.ma.is_masked(value):
        raise TypeError("a masked array would lose its mask; fill it first")
    if is_frame(value):
        for column in _columns(value):
            _require_bare(column)
    elif _has_missing(value):
        raise TypeError(f"the {kind} has missing values; fill or drop them first")
    if hasattr(type(value), "dims") and hasattr(type(value), "data"):  # xarray wraps other arrays
        _require_bare(value.data)
    if hasattr(type(value), "toarray"):
        raise TypeError(f"a {kind} is sparse; use its toarray() for a dense array")
    if isinstance(value, Set | Mapping | Iterator):
        raise TypeError(f"a {kind} is not a sequence of values; make a list")
    # Statically, since frames and labelled arrays offer their labels as attributes.
    units = (name for name in ("unit", "units") if inspect.getattr_static(value, name, None))
    if any(getattr(value, name) is not None for name in units):
        raise TypeError(f"a {kind} would lose its units; give its magnitude in the right ones")


def _by_protocol(value: Any) -> np.ndarray:
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError):
            pass  # its own conversion may still work, or words the error better
    array = np.asanyarray(value)
    if array is not value:  # a wrapper, such as a file's variable, may hand over a masked array
        _require_bare(array)
    return np.asarray(array)


def _cast(array: np.ndarray, dtype: str, lossy: bool) -> np.ndarray:
    if dtype in COMPLEX:
        whole, own = np.empty(array.shape, dtype), real_type(dtype)
        whole.real, whole.imag = (_cast(part, own, lossy) for part in (array.real, array.imag))
        return whole
    if not array.size or not may_change(array.dtype, dtype) or _are_small_integers(array, dtype):
        return array.astype(dtype)
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if lossy:
            return result
        if array.dtype.kind != "f":
            changed = (result.astype(array.dtype) != array) | (result != array)
            if result.dtype.kind == "f":  # casting back from beyond the range may saturate
                changed |= result >= float(np.iinfo(array.dtype).max + 1)
        elif result.dtype.kind == "f":
            changed = (np.isinf(result) != np.isinf(array)) | ((result == 0) != (array == 0))
        else:
            raise LossyCast(f"the {array.dtype.name} value given")
    if changed.any():
        raise LossyCast(f"the {array.dtype.name} value {array[changed][0]}")
    return result


def _are_small_integers(array: np.ndarray, dtype: str) -> bool:
    """Whether they lie where a float dtype holds every integer, which is quick to tell."""
    limit = 2 ** DTYPES[dtype].digits if is_float(dtype) and array.dtype.kind in "iu" else 0
    return bool(limit) and -limit <= int(array.min()) and int(array.max()) <= limit


def may_change(source: np.dtype, dtype: str) -> bool:
    """Whether a cast alters some numbers. NumPy calls that of int64 to float64 safe."""
    return not np.can_cast(source, dtype) or (source.itemsize == 8 and source.kind in "iu")


def _from_objects(array: np.ndarray, dtype: str | None, lossy: bool) -> np.ndarray:
    """Long integers, fractions, decimals and the like."""
    values = [_as_number(x) for x in array.flat]
    integers = [x for x in values if not isinstance(x, float)]
    if len(integers) == len(values):
        exact = np.asarray(values)
        if exact.dtype.kind not in "biu" and all(0 <= x < 2**64 for x in values):
            exact = np.array(values, "uint64")  # on both sides of 2**63, NumPy chooses floats
        if exact.dtype.kind in "biu":
            return _cast(exact, dtype or exact.dtype.name, lossy).reshape(array.shape)
    result = _cast(np.array([_as_float(x) for x in values]), dtype or "float64", lossy)
    for given, held in zip(values, () if lossy else result.tolist()):
        if isinstance(given, int) and given != held:
            raise LossyCast(f"the integer {given} to {result.dtype}")
    return result.reshape(array.shape)


def _as_number(value: Any) -> int | float:
    if type(value) in (bool, int, float):
        return value
    _require_bare(value)
    if isinstance(value, np.generic | np.ndarray):
        if value.ndim or value.dtype.kind not in "biuf":
            raise NotReal(f"{value!r:.40}")
        value = value.item()
    if isinstance(value, numbers.Integral):
        return value if isinstance(value, bool) else int(value)
    if not hasattr(value, "__float__"):
        raise NotReal(f"{value!r:.40}")
    return _as_float(value)


def _as_float(value: Any) -> float:
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    except TypeError:  # such as a SymPy symbol
        raise NotReal(f"{value!r:.40}") from None
    # SymPy's zeros differ from 0.0, so their truth decides.
    if (math.isinf(number) and value != number) or (not number and value):
        raise TypeError(f"a {type(value).__name__} given is out of the range of float64")
    return number
