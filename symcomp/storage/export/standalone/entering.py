"""The ways into a generated module under Numba: from Python, and from compiled code."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import is_jitted, overload
from numba.np import numpy_support

from symcomp.storage.export.standalone.arrays import borrowed, ordinary
from symcomp.storage.export.standalone.calling import binder_for, declared
from symcomp.storage.export.standalone.native import jit
from symcomp.tensor.conversion import may_change


def detached(function: Any) -> Any:
    """A module's function, which from now on ignores what becomes of the module's names.

    So the public name may be any, even that of a function which the code calls.
    """
    module = function.py_func.__globals__
    names = dict(module)
    for name, value in module.items():
        if is_jitted(value) and value.py_func.__globals__ is module:
            names[name] = jit(FunctionType(value.py_func.__code__, names))
    return names[function.__name__]


def variant(model: Any) -> Any:
    """A model that holds no reference to its arguments, since Numba would leak it at an error."""
    model = detached(model)
    return jit(lambda *arrays: ordinary(model(*borrowed(arrays))))


def entry(model: Any, kinds: Sequence[tuple]) -> Callable:
    """A model for callers in Python. Each of `kinds` is an argument's dtype, then its sizes."""
    run, names = variant(model), inspect.signature(model.py_func).parameters
    inputs = [declared(name, kind[0], kind[1:], "") for name, kind in zip(names, kinds)]
    binder = binder_for(model.__name__, inputs)

    @functools.wraps(model.py_func)
    def call(*args: Any, **kwargs: Any) -> Any:
        return run(*binder.arrays(args, kwargs))

    return call


def as_input(value: Any, dtype: Any, rank: int) -> Any:
    """In compiled code, give a number or an array as a C-ordered array of this type."""


@overload(as_input, prefer_literal=True, strict=False)
def _as_input(value: Any, dtype: Any, rank: Any) -> Any:
    if not isinstance(rank, types.IntegerLiteral):
        return None
    wanted, is_array = numpy_support.as_dtype(dtype.instance_type), isinstance(value, types.Array)
    given = numpy_support.as_dtype(value.dtype if is_array else types.unliteral(value))
    fits = np.can_cast(given, wanted) or (not is_array and wanted.kind == "f" and given.kind != "c")
    if getattr(value, "ndim", 0) != rank.literal_value or not fits:
        raise TypingError(f"an input has {rank.literal_value} dimensions of {wanted}, not {value}")
    if wanted.kind == "f" and given != wanted and may_change(given, wanted.name):
        return _by_rounding if given.kind == "f" else _exactly
    if not is_array:
        return lambda value, dtype, rank: np.array(value, dtype)
    if given == wanted and value.layout == "C" and value.aligned:
        return lambda value, dtype, rank: value
    return lambda value, dtype, rank: value.copy().astype(dtype)


def _exactly(value: Any, dtype: Any, rank: Any) -> Any:
    integers = np.asarray(value).copy()
    result = integers.astype(dtype)
    for given, held in zip(integers.flat, result.astype(integers.dtype).flat):
        if given != held:
            raise TypeError("casting an integer to a float input would lose information")
    return result


def _by_rounding(value: Any, dtype: Any, rank: Any) -> Any:
    result = np.array(value, dtype)
    if np.isinf(result.item()) != np.isinf(value) or (result.item() == 0) != (value == 0):
        raise TypeError("a number is out of the range of a float32 input")
    return result
