"""The entries through which compiled code calls a user's function.

Each is ``status = entry(call, function, words)``. For each operand and then each result, the words
have its address, its number of cases and the shape of one. An operand may have one case for all.
"""

import ctypes
import functools
import itertools
import sys
from collections.abc import Iterator
from string import Template
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from symcomp.backends.cpu import status
from symcomp.backends.cpu.runtime import entry, native
from symcomp.ops.user_functions import Core, UserFunction

_MEMORY: Any = ctypes.c_char * (sys.maxsize // 2)  # from any address on
_WORDS = ctypes.POINTER(ctypes.c_int64)

_THROUGH_PYTHON = """
@symcomp_fill_results = external global i8
@format = internal constant [3 x i8] c"OK\\00"
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_DecRef(ptr)
declare void @symcomp_keep_error(ptr)

define i64 @symcomp_call_python(ptr %call, ptr %function, ptr %words) {
entry:
  %lock = call i32 @PyGILState_Ensure()
  %none = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
    ptr @symcomp_fill_results, ptr @format, ptr %function, ptr %words)
  call void @Py_DecRef(ptr %none)
  %raised = icmp eq ptr %none, null
  br i1 %raised, label %keep, label %done
keep:
  call void @symcomp_keep_error(ptr %call)
  br label %done
done:
  %status = phi i64 [$done, %entry], [$raised, %keep]
  call void @PyGILState_Release(i32 %lock)
  ret i64 %status
}
"""


def entry_for(function: UserFunction) -> int:
    """The address of a function's entry. Hold `forking.lock`."""
    through_python = _install()
    if type(function.function).__module__.startswith("numba."):  # which is slow to import
        from symcomp.backends.cpu.routines.njit_entries import njit_entry

        return njit_entry(function) or through_python
    return through_python


@functools.cache
def _install() -> int:
    entry.install()
    llvm.add_symbol("symcomp_fill_results", id(_fill_results))
    text = Template(_THROUGH_PYTHON).substitute(done=status.DONE, raised=status.RAISED)
    return native.install(text)["symcomp_call_python"]


def _fill_results(function: UserFunction, address: int) -> None:
    # No variable holds a view while the function runs: a traceback would outlive its memory.
    words = map(ctypes.cast(address, _WORDS).__getitem__, itertools.count())
    results = function(*[_next_array(core, words).copy() for core in function.operands])
    for core, result in zip(function.results, results):
        _next_array(core, words)[...] = result


def _next_array(core: Core, words: Iterator[int]) -> np.ndarray:
    address, *shape = itertools.islice(words, 2 + len(core.axes))
    return np.ndarray(shape, core.dtype, _MEMORY.from_address(address))
