"""Turn an artifact into a Python callable, without Numba."""

import ctypes
import struct
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from symcomp.backends.cpu import status
from symcomp.backends.cpu.runtime import entry, linking, machine
from symcomp.backends.cpu.runtime.arguments import table_for
from symcomp.backends.cpu.runtime.artifact import Artifact
from symcomp.graph.forking import sheltered

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))
# Code is freed by the next load. In a finalizer, Ctrl-C could leave llvmlite's lock held.
_engines: dict[weakref.ref[Any], Any] = {}
_orphans: list[weakref.ref[Any]] = []


class SlowPath(Protocol):
    """Handles in Python what the native entry does not."""

    def convert(self, *args: Any, **kwargs: Any) -> Any:
        """Answer a call whose arguments are not exactly as declared."""

    def failed(self, check: int, details: tuple[int, ...], args: tuple[Any, ...]) -> Any:
        """Answer a call in which a check failed. There are four details, padded with zeros."""

    def out_of_memory(self, array: int, details: tuple[int, ...]) -> MemoryError:
        """The error for a call that could not allocate this array."""


def load(artifact: Artifact, slow: SlowPath) -> Callable[..., Any]:
    """Return a builtin function that runs `artifact`, whose code lives as long as it does.

    Raises LookupError if the code needs a symbol that this process lacks.
    """
    signature = artifact.signature
    if signature.single and signature.result_count != 1:
        raise ValueError(f"{signature.result_count} results cannot be returned as a single array")
    recover = partial(_recover, slow)
    method, start = sheltered(partial(_placed, artifact, recover))
    if not start:
        raise LookupError(f"compiled code does not define {artifact.name}")
    state = (table_for(start, signature), slow.convert, recover)
    return _new_builtin(method, state, None)


def parts_of(function: Any) -> tuple[int, Any, Callable[..., Any]]:
    """The start of a loaded function's code, its slow path, and what it calls after a failure."""
    table, convert, recover = function.__self__
    return struct.unpack_from("q", table)[0], convert.__self__, recover


def _placed(artifact: Artifact, owner: object) -> tuple[int, int]:
    """The entry's method, and the start of the artifact's code, which outlives `owner`."""
    while _orphans:
        del _engines[_orphans.pop()]
    method = entry.install()
    linking.provide(artifact.symbols)
    engine = machine.place(artifact.code, artifact.symbols)
    _engines[weakref.ref(owner, _orphans.append)] = engine
    return method, engine.get_function_address(artifact.name)


def _recover(
    slow: SlowPath, code: int, check: int, details: tuple[int, ...], args: list, errors: list
) -> Any:
    if code == status.RAISED:
        raise errors.pop()
    if code == status.CHECK_FAILED:
        return slow.failed(check, details, tuple(args))
    if code == status.OUT_OF_MEMORY:
        raise slow.out_of_memory(check, details)
    if code == status.TOO_LARGE_FOR_BLAS:
        raise OverflowError("a matrix dimension is too large for BLAS, whose limit is 2**31 - 1")
    raise SystemError("a compiled function stopped without its results; this is a bug in symcomp")
