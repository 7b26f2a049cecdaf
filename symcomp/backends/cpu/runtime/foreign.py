"""The way into a compiled function from other native code, which needs no interpreter lock.

The lock is taken only to word an error, and to learn which variant follows a failed guard. That
answer is kept as a *route*, which later calls with the same sizes of 1 follow by themselves.
"""

from __future__ import annotations

import ctypes
import itertools
import sys
import threading
from functools import cache
from string import Template
from types import SimpleNamespace
from typing import Any

from symcomp.backends.cpu import status
from symcomp.backends.cpu.runtime import interrupts, native
from symcomp.backends.cpu.runtime.call_state import CALL
from symcomp.backends.cpu.runtime.load import parts_of
from symcomp.graph.forking import sheltered

FIRST_CONSTANT = 4  # the word of a record at which the addresses of its constants begin

_RUN = """
%call = type $call
; this function, the usual variant, the latest route, the Python function that recovers
%record = type { ptr, ptr, ptr, ptr }
; a variant, its failed guard, a bit for each size of 1, the variant to try, the route before
%route = type { ptr, i64, i64, ptr, ptr }

@symcomp_role = external global i8
@deferred = internal global ptr null
@format = internal constant [6 x i8] c"(KKK)\\00"
declare i64 @PyThread_tss_get(ptr)
declare i32 @PyThread_tss_set(ptr, i64)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @Py_BuildValue(ptr, ...)
declare ptr @PyLong_AsVoidPtr(ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyObject_Type(ptr)
declare void @PyErr_SetObject(ptr, ptr)
declare i32 @Py_AddPendingCall(ptr, ptr)
declare void @symcomp_keep_error(ptr)
declare void @symcomp_return_arena(ptr)
declare ptr @symcomp_recover(ptr, i64, ptr, ptr)

; Have the main thread raise an exception as soon as it runs Python, as it does for Ctrl-C.
define void @symcomp_defer(ptr %error) {
  call void @Py_IncRef(ptr %error)
  %earlier = atomicrmw xchg ptr @deferred, ptr %error monotonic
  call void @Py_DecRef(ptr %earlier)
  call i32 @Py_AddPendingCall(ptr @deliver, ptr null)
  ret void
}

define internal i32 @deliver(ptr %unused) {
  %error = atomicrmw xchg ptr @deferred, ptr null monotonic
  %delivered = icmp eq ptr %error, null
  br i1 %delivered, label %done, label %raise
raise:
  %type = call ptr @PyObject_Type(ptr %error)
  call void @PyErr_SetObject(ptr %type, ptr %error)
  call void @Py_DecRef(ptr %type)
  call void @Py_DecRef(ptr %error)
  ret i32 -1
done:
  ret i32 0
}

define internal i64 @attempt(ptr %start, ptr %call, ptr %words) {
  %role = call i64 @PyThread_tss_get(ptr @symcomp_role)
  call i32 @PyThread_tss_set(ptr @symcomp_role, i64 $foreign)
  %status = call i64 %start(ptr %call, ptr %words)
  call i32 @PyThread_tss_set(ptr @symcomp_role, i64 %role)
  call void @symcomp_return_arena(ptr %call)
  ret i64 %status
}

; Whether the call succeeded. `make(results, index, item size, rank, shape)` allocates a result.
define i32 @symcomp_run(ptr %record, ptr %words, i64 %ones, ptr %results, ptr %make) {
entry:
  %call = alloca %call
  %usual.at = getelementptr %record, ptr %record, i32 0, i32 1
  %routes.at = getelementptr %record, ptr %record, i32 0, i32 2
  %recover.at = getelementptr %record, ptr %record, i32 0, i32 3
  %check.at = getelementptr %call, ptr %call, i32 0, i32 3
  %usual = load ptr, ptr %usual.at
  %blank = insertvalue %call zeroinitializer, ptr %results, 2
  %fresh = insertvalue %call %blank, ptr %make, 6
  br label %run
run:
  %start = phi ptr [%usual, %entry], [%to, %compare], [%learned, %learn]
  store %call %fresh, ptr %call
  %status = call i64 @attempt(ptr %start, ptr %call, ptr %words)
  %latest = load atomic ptr, ptr %routes.at acquire, align 8
  %check = load i64, ptr %check.at
  switch i64 %status, label %ask [i64 $done, label %succeed  i64 $check_failed, label %look]
look:
  %route.at = phi ptr [%latest, %run], [%before, %compare]
  %unknown = icmp eq ptr %route.at, null
  br i1 %unknown, label %ask, label %compare
compare:
  %route = load %route, ptr %route.at
  %from = extractvalue %route %route, 0
  %guard = extractvalue %route %route, 1
  %pattern = extractvalue %route %route, 2
  %to = extractvalue %route %route, 3
  %before = extractvalue %route %route, 4
  %same.variant = icmp eq ptr %from, %start
  %same.guard = icmp eq i64 %guard, %check
  %same.ones = icmp eq i64 %pattern, %ones
  %same.failure = and i1 %same.variant, %same.guard
  %same = and i1 %same.failure, %same.ones
  br i1 %same, label %run, label %look
ask:
  %lock = call i32 @PyGILState_Ensure()
  %recover = load ptr, ptr %recover.at
  %place = call ptr (ptr, ...) @Py_BuildValue(ptr @format, ptr %start, ptr %words, i64 %ones)
  %answer = call ptr @symcomp_recover(ptr %recover, i64 %status, ptr %call, ptr %place)
  %is.interrupted = icmp eq ptr %answer, null
  br i1 %is.interrupted, label %interrupted, label %answered
interrupted:  ; which must outlast the caller's `except`
  call void @symcomp_keep_error(ptr %call)
  %error.at = getelementptr %call, ptr %call, i32 0, i32 5
  %error = load ptr, ptr %error.at
  call void @symcomp_defer(ptr %error)
  call void @Py_DecRef(ptr %error)
  call void @PyGILState_Release(i32 %lock)
  br label %fail
answered:
  %new = call ptr @PyLong_AsVoidPtr(ptr %answer)
  call void @Py_DecRef(ptr %answer)
  call void @PyGILState_Release(i32 %lock)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %learn
learn:
  store atomic ptr %new, ptr %routes.at release, align 8
  %learned.at = getelementptr %route, ptr %new, i32 0, i32 3
  %learned = load ptr, ptr %learned.at
  br label %run
succeed:
  ret i32 1
fail:
  ret i32 0
}
"""

_errors: dict[int, BaseException] = {}  # of each thread's latest call that failed


class FailedCall(Exception):
    """What a native caller raises after a failure. Making it raises the real error instead."""

    def __init__(self, kind: type[Exception] | None = None, message: str = "") -> None:
        error = kind(message) if kind else _errors.pop(threading.get_ident(), self)
        if sys._getframe().f_back is None:  # Numba drops what the workers of a `prange` raise
            ctypes.PYFUNCTYPE(None, ctypes.py_object)(_install()["symcomp_defer"])(error)
        raise error


class Entrance:
    """The record through which native code calls an executor. It lasts as long as this object."""

    def __init__(self, executor: Any) -> None:
        self.executor, self.routes, self.recover = executor, list[Any](), self._recover
        self.variants = {(start := parts_of(executor.entry)[0]): executor.entry}
        constants = (array.ctypes.data for array in executor.constants)
        run = sheltered(_install)["symcomp_run"]
        self.record = _words(run, start, 0, id(self.recover), *constants)
        self.address = ctypes.addressof(self.record)

    def _recover(self, code: int, check: int, details: Any, place: Any, errors: list) -> int:
        """The address of a new route, or 0 once the error is kept for `FailedCall`."""
        start, words, ones = place
        _, slow, recover = parts_of(self.variants[start])
        try:
            if code != status.CHECK_FAILED or not isinstance(note := slow.notes[check], str):
                recover(code, check, details, [], errors)  # which raises
            variant = self.executor.next_variant(slow.assumed, self._arguments(words), note)
        except Exception as error:
            _errors[threading.get_ident()] = error
            return 0
        self.variants[following := parts_of(variant)[0]] = variant
        self.routes.append(route := _words(start, check, ones, following, self.record[2]))
        return ctypes.addressof(route)

    def _arguments(self, address: int) -> list[SimpleNamespace]:
        """Stand-ins that have the shapes in a call's words."""
        inputs, words = self.executor.signature.inputs, ctypes.POINTER(ctypes.c_int64)
        sizes = map(ctypes.cast(address, words).__getitem__, itertools.count(len(inputs)))
        shapes = (tuple(next(sizes) if n is None else n for n in shape) for _, shape in inputs)
        return [SimpleNamespace(shape=shape) for shape in shapes]


def _words(*values: int) -> Any:
    return (ctypes.c_uint64 * len(values))(*values)


@cache
def _install() -> dict[str, int]:
    text = Template(_RUN).substitute(
        call=CALL,
        foreign=interrupts.FOREIGN,
        done=status.DONE,
        check_failed=status.CHECK_FAILED,
    )
    return native.install(text)
