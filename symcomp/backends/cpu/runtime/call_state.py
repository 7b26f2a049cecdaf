"""The state of one call, and the native functions by which a driver fails, unlocks and returns."""

import ctypes
from string import Template

import llvmlite.binding as llvm
import numpy as np

from symcomp.backends.cpu.runtime import native
from symcomp.backends.cpu.status import OUT_OF_MEMORY

_LARGE_RESULT = 64 << 10  # bytes from which a result is aligned and its memory recycled

# Positions in NumPy's table of C functions, which are fixed for all of NumPy 2.
_NUMPY_FUNCTIONS = {"DescrFromType": 45, "NewFromDescr": 94, "SetHandler": 304}

# Its arena, the thread's state while unlocked, the results, the failed check or array, its details,
# a user's exception, and what allocates the results of a foreign caller.
CALL = "{ ptr, ptr, ptr, i64, [4 x i64], ptr, ptr }"

_SERVICES = """
%call = type $call

@symcomp_allocator_capsule = external global i8
declare void @Py_DecRef(ptr)
declare void @PyErr_Clear()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare i32 @PyException_SetTraceback(ptr, ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @symcomp_numpy_DescrFromType(i32)
declare ptr @symcomp_numpy_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @symcomp_numpy_SetHandler(ptr)

define void @symcomp_fail(ptr %call, i64 %check, i64 %a, i64 %b, i64 %c, i64 %d) {
  %check.at = getelementptr %call, ptr %call, i32 0, i32 3
  store i64 %check, ptr %check.at
  %one = insertvalue [4 x i64] poison, i64 %a, 0
  %two = insertvalue [4 x i64] %one, i64 %b, 1
  %three = insertvalue [4 x i64] %two, i64 %c, 2
  %details = insertvalue [4 x i64] %three, i64 %d, 3
  %details.at = getelementptr %call, ptr %call, i32 0, i32 4
  store [4 x i64] %details, ptr %details.at
  ret void
}

; Name the array that a routine was to fill, if memory is why it has stopped.
define void @symcomp_blame(ptr %call, i32 %status, i64 %array) {
  %check.at = getelementptr %call, ptr %call, i32 0, i32 3
  %check = load i64, ptr %check.at
  %wanting = icmp eq i32 %status, $out_of_memory
  %blamed = select i1 %wanting, i64 %array, i64 %check
  store i64 %blamed, ptr %check.at
  ret void
}

; Move the current exception into the call, since a thread that is not Python's would lose it.
define void @symcomp_keep_error(ptr %call) {
  %type.at = alloca ptr
  %trace.at = alloca ptr
  %error.at = getelementptr %call, ptr %call, i32 0, i32 5
  call void @PyErr_Fetch(ptr %type.at, ptr %error.at, ptr %trace.at)
  call void @PyErr_NormalizeException(ptr %type.at, ptr %error.at, ptr %trace.at)
  %type = load ptr, ptr %type.at
  %error = load ptr, ptr %error.at
  %trace = load ptr, ptr %trace.at
  %traced = icmp ne ptr %trace, null
  br i1 %traced, label %attach, label %done
attach:
  call i32 @PyException_SetTraceback(ptr %error, ptr %trace)
  br label %done
done:
  call void @Py_DecRef(ptr %type)
  call void @Py_DecRef(ptr %trace)
  ret void
}

define void @symcomp_unlock(ptr %call) {
  %thread.at = getelementptr %call, ptr %call, i32 0, i32 1
  %thread = load ptr, ptr %thread.at
  %make.at = getelementptr %call, ptr %call, i32 0, i32 6
  %make = load ptr, ptr %make.at
  %locked = icmp eq ptr %thread, null
  %from.python = icmp eq ptr %make, null
  %ours = and i1 %locked, %from.python
  br i1 %ours, label %release, label %done
release:
  %saved = call ptr @PyEval_SaveThread()
  store ptr %saved, ptr %thread.at
  br label %done
done:
  ret void
}

; Hold the interpreter lock, and tell whether it had been released.
define internal i1 @relock(ptr %call) {
  %thread.at = getelementptr %call, ptr %call, i32 0, i32 1
  %thread = load ptr, ptr %thread.at
  %unlocked = icmp ne ptr %thread, null
  br i1 %unlocked, label %acquire, label %done
acquire:
  call void @PyEval_RestoreThread(ptr %thread)
  store ptr null, ptr %thread.at
  br label %done
done:
  ret i1 %unlocked
}

; A new array, or null with no exception set.
define internal ptr @new_array(i64 %number, i64 %item, i64 %rank, ptr %shape) {
entry:
  br label %measure
measure:
  %axis = phi i64 [0, %entry], [%axis.next, %multiply]
  %bytes = phi i64 [%item, %entry], [%bytes.next, %multiply]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %multiply, label %choose
multiply:
  %size.at = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size.at
  %bytes.next = mul i64 %bytes, %size  ; NumPy checks for overflow
  %axis.next = add i64 %axis, 1
  br label %measure
choose:
  %large = icmp uge i64 %bytes, $large_result
  br i1 %large, label %borrow, label %make
borrow:
  %replaced = call ptr @symcomp_numpy_SetHandler(ptr @symcomp_allocator_capsule)
  %stuck = icmp eq ptr %replaced, null
  br i1 %stuck, label %failed, label %make
make:
  %usual = phi ptr [null, %choose], [%replaced, %borrow]
  %number.32 = trunc i64 %number to i32
  %rank.32 = trunc i64 %rank to i32
  %dtype = call ptr @symcomp_numpy_DescrFromType(i32 %number.32)
  %array = call ptr @symcomp_numpy_NewFromDescr(
    ptr @symcomp_ndarray, ptr %dtype, i32 %rank.32, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  br i1 %large, label %restore, label %check
restore:
  call void @PyErr_Clear()
  %ours = call ptr @symcomp_numpy_SetHandler(ptr %usual)
  call void @Py_DecRef(ptr %ours)
  call void @Py_DecRef(ptr %usual)
  br label %check
check:
  %refused = icmp eq ptr %array, null
  br i1 %refused, label %failed, label %done
done:
  ret ptr %array
failed:
  call void @PyErr_Clear()
  ret ptr null
}

define ptr @symcomp_result(ptr %call, i64 %index, i64 %number, i64 %item, i64 %rank, ptr %shape) {
entry:
  %results.at = getelementptr %call, ptr %call, i32 0, i32 2
  %results = load ptr, ptr %results.at
  %make.at = getelementptr %call, ptr %call, i32 0, i32 6
  %make = load ptr, ptr %make.at
  %from.python = icmp eq ptr %make, null
  br i1 %from.python, label %python, label %foreign
foreign:
  %room = call ptr %make(ptr %results, i64 %index, i64 %item, i64 %rank, ptr %shape)
  ret ptr %room
python:
  %was.unlocked = call i1 @relock(ptr %call)
  %result.at = getelementptr ptr, ptr %results, i64 %index
  %earlier = load ptr, ptr %result.at
  call void @Py_DecRef(ptr %earlier)
  %array = call ptr @new_array(i64 %number, i64 %item, i64 %rank, ptr %shape)
  store ptr %array, ptr %result.at
  br i1 %was.unlocked, label %unlock, label %check
unlock:
  call void @symcomp_unlock(ptr %call)
  br label %check
check:
  %refused = icmp eq ptr %array, null
  br i1 %refused, label %none, label %made
made:
  %data.at = getelementptr %array, ptr %array, i32 0, i32 1
  %data = load ptr, ptr %data.at
  ret ptr %data
none:
  ret ptr null
}
"""


def definitions() -> str:
    """The IR, which is loaded with the entry's, after the types of `arguments`."""
    api = native.capsule_pointer(np._core._multiarray_umath._ARRAY_API)  # type: ignore[attr-defined]
    functions = ctypes.cast(api, ctypes.POINTER(ctypes.c_void_p))
    for name, position in _NUMPY_FUNCTIONS.items():
        llvm.add_symbol(f"symcomp_numpy_{name}", functions[position])
    return Template(_SERVICES).substitute(
        call=CALL, large_result=_LARGE_RESULT, out_of_memory=OUT_OF_MEMORY
    )
