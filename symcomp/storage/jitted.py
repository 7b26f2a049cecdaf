"""Pickles of jitted functions. They hold the Python function, and none of its traces."""

from __future__ import annotations

import functools
import io
import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from symcomp.runtime.jit import Jitted

_LEFT_OUT = ("_enter", "__annotations__")


def reduced(jitted: Jitted) -> Any:
    """What ``__reduce__`` returns: the name, if another process can import it."""
    if _is_importable(jitted):
        return vars(jitted)["__qualname__"]
    fn: Any = jitted.__wrapped__
    if isinstance(fn, FunctionType | functools.partial) and not _is_importable(fn):
        fn = _ByValue(fn)
    state = {name: x for name, x in vars(jitted).items() if name not in _LEFT_OUT}
    state |= {"__wrapped__": fn, "_traces": (), "_latest": None, "_derivatives": {}}
    return object.__new__, (Jitted,), state


def _is_importable(thing: Any) -> bool:
    return _has_its_name(thing) and thing.__module__ != "__main__"


def _has_its_name(thing: Any) -> bool:
    path = getattr(thing, "__qualname__", "").split(".")
    module = sys.modules.get(getattr(thing, "__module__", ""))
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), path, module)
    return found is thing


class _ByValue:
    """A function's code and what it reads, as Numba pickles its own functions.

    Our objects are left to the outer pickle, where a shared variable may be met again. So are
    classes with a name, since a copy of one would not be the class of the arguments and results.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        from numba.cloudpickle import CloudPickler

        ours: list[Any] = []

        class Pickler(CloudPickler):
            def persistent_id(self, thing: Any) -> int | None:
                is_named = isinstance(thing, type) and _has_its_name(thing)
                if not is_named and not type(thing).__module__.startswith("symcomp."):
                    return None
                ours.append(thing)
                return len(ours) - 1

        Pickler(file := io.BytesIO()).dump(self.function)
        return unpickle_python_function, (file.getvalue(), ours)


def unpickle_python_function(data: bytes, ours: list[Any]) -> Callable[..., Any]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return ours[position]

    return Unpickler(io.BytesIO(data)).load()
