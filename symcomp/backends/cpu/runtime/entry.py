"""The native function that Python calls: it checks arguments, runs a driver and returns arrays.

One entry serves every compiled function, guided by a table (see `load`), so that none of this is
compiled again. Its ``self`` is the tuple (table, convert, recover).
"""

import ctypes
import sys
from functools import cache
from string import Template

import llvmlite.binding as llvm
import numpy as np

from symcomp.backends.cpu import status
from symcomp.backends.cpu.runtime import interrupts, memory, native
from symcomp.graph.sizes import LARGEST_ARGUMENT

_LARGE_RESULT = 64 << 10  # bytes from which a result is aligned and its memory recycled

# Positions in NumPy's table of C functions, which are fixed for all of NumPy 2.
_NUMPY_FUNCTIONS = {"DescrFromType": 45, "NewFromDescr": 94, "SetHandler": 304}

# The state of a call: its arena, the thread's state while unlocked, the results, the failed check
# or array, its details, a user's exception, and what allocates the results of a foreign caller.
CALL = "{ ptr, ptr, ptr, i64, [4 x i64], ptr, ptr }"

_DECLARATIONS = """
%object = type { [$before_type x i8], ptr }
; data, rank, sizes, strides, base, dtype, flags
%array = type { %object, ptr, i32, ptr, ptr, ptr, ptr, i32 }
; scalar type, kind, character, byte order, flags, number
%dtype = type { %object, ptr, i8, i8, i8, i8, i32 }
; the driver, inputs, words, results, whether single; then an %input for each input
%table = type { ptr, i64, i64, i64, i64 }
; a bit for each accepted dtype number, NumPy's scalar type, the width if a float, the Python type
; of its integers and their range, rank; then each size, or -1
%input = type { i64, ptr, i64, ptr, i64, i64, i64 }
%call = type $call

@PyFloat_Type = external global i8
@symcomp_ndarray = external global i8
@symcomp_allocator_capsule = external global i8
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyBytes_AsString(ptr)
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyList_New(i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare void @PyErr_Clear()
declare ptr @PyErr_Occurred()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare i32 @PyException_SetTraceback(ptr, ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @symcomp_numpy_DescrFromType(i32)
declare ptr @symcomp_numpy_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @symcomp_numpy_SetHandler(ptr)
declare i64 @llvm.umax.i64(i64, i64)
declare void @symcomp_return_arena(ptr)
"""

_ARGUMENTS = """
; Where the value of a scalar is, converted into %cell if need be; null if that would change it.
define internal ptr @scalar_data(ptr %x, ptr %type, ptr %input, ptr %cell) {
  %overflow.at = alloca i32
  %wanted = load %input, ptr %input
  %scalar.type = extractvalue %input %wanted, 1
  %width = extractvalue %input %wanted, 2
  %is.numpy = icmp eq ptr %type, %scalar.type
  br i1 %is.numpy, label %numpy, label %python
numpy:
  %inside = getelementptr %object, ptr %x, i64 1
  ret ptr %inside
python:
  %is.float = icmp eq ptr %type, @PyFloat_Type
  br i1 %is.float, label %float, label %other
float:
  %given = call double @PyFloat_AsDouble(ptr %x)
  br label %real
other:
  %integer.type = extractvalue %input %wanted, 3
  %is.integer = icmp eq ptr %type, %integer.type
  br i1 %is.integer, label %integer, label %refuse
integer:
  %n = call i64 @PyLong_AsLongLongAndOverflow(ptr %x, ptr %overflow.at)
  %overflow = load i32, ptr %overflow.at
  %low = extractvalue %input %wanted, 4
  %high = extractvalue %input %wanted, 5
  %read = icmp eq i32 %overflow, 0
  %above = icmp sge i64 %n, %low
  %below = icmp sle i64 %n, %high
  %between = and i1 %above, %below
  %fits = and i1 %read, %between
  br i1 %fits, label %fitting, label %refuse
fitting:
  store i64 %n, ptr %cell  ; the low bytes come first, so this serves every width
  %converted = sitofp i64 %n to double
  %stays.integer = icmp eq i64 %width, 0
  br i1 %stays.integer, label %accept, label %real
real:
  %value = phi double [%given, %float], [%converted, %fitting]
  store double %value, ptr %cell
  switch i64 %width, label %refuse [i64 8, label %accept  i64 4, label %narrow]
narrow:
  %single = fptrunc double %value to float
  store float %single, ptr %cell
  %back = fpext float %single to double
  %same = fcmp ueq double %back, %value
  br i1 %same, label %accept, label %refuse
accept:
  ret ptr %cell
refuse:
  ret ptr null
}

; Fill %words with a pointer for each input and then the unknown sizes, if all arguments fit.
define internal i1 @unpack(ptr %table, ptr %args, i64 %count, ptr %words, ptr %cells) {
entry:
  %first = getelementptr %table, ptr %table, i64 1
  %first.size = getelementptr i64, ptr %words, i64 %count
  br label %each
each:
  %i = phi i64 [0, %entry], [%i.next, %accept]
  %input = phi ptr [%first, %entry], [%input.next, %accept]
  %size.out = phi ptr [%first.size, %entry], [%size.out.next, %accept]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %argument, label %done
argument:
  %x.at = getelementptr ptr, ptr %args, i64 %i
  %x = load ptr, ptr %x.at
  %type.at = getelementptr %object, ptr %x, i32 0, i32 1
  %type = load ptr, ptr %type.at
  %wanted = load %input, ptr %input
  %rank = extractvalue %input %wanted, 6
  %shape = getelementptr %input, ptr %input, i64 1
  %is.array = icmp eq ptr %type, @symcomp_ndarray
  br i1 %is.array, label %array, label %other
other:
  %rankless = icmp eq i64 %rank, 0
  br i1 %rankless, label %scalar, label %refuse
scalar:
  %cell = getelementptr i64, ptr %cells, i64 %i
  %value.at = call ptr @scalar_data(ptr %x, ptr %type, ptr %input, ptr %cell)
  %lossy = icmp eq ptr %value.at, null
  br i1 %lossy, label %refuse, label %accept
array:
  %fields = load %array, ptr %x
  %elements = extractvalue %array %fields, 1
  %x.rank.32 = extractvalue %array %fields, 2
  %sizes = extractvalue %array %fields, 3
  %dtype.at = extractvalue %array %fields, 6
  %flags = extractvalue %array %fields, 7
  %dtype = load %dtype, ptr %dtype.at
  %order = extractvalue %dtype %dtype, 4
  %number.32 = extractvalue %dtype %dtype, 6
  %number = zext i32 %number.32 to i64
  %numbers = extractvalue %input %wanted, 0
  %builtin = icmp ult i64 %number, 64
  %shifted = lshr i64 %numbers, %number
  %listed = trunc i64 %shifted to i1
  %number.ok = select i1 %builtin, i1 %listed, i1 false
  %order.ok = icmp ne i8 %order, 62  ; not '>'
  %x.rank = zext i32 %x.rank.32 to i64
  %rank.ok = icmp eq i64 %x.rank, %rank
  %layout = and i32 %flags, 257  ; C_CONTIGUOUS | ALIGNED
  %layout.ok = icmp eq i32 %layout, 257
  %dtype.ok = and i1 %number.ok, %order.ok
  %form.ok = and i1 %rank.ok, %layout.ok
  %ok = and i1 %dtype.ok, %form.ok
  br i1 %ok, label %axes, label %refuse
axes:
  %axis = phi i64 [0, %array], [%axis.next, %static], [%axis.next, %unknown]
  %out = phi ptr [%size.out, %array], [%out, %static], [%out.next, %unknown]
  %volume = phi i64 [1, %array], [%volume.next, %static], [%volume.next, %unknown]
  %more.axes = icmp ult i64 %axis, %rank
  br i1 %more.axes, label %measure, label %measured
measured:
  %vast = icmp ugt i64 %volume, $largest_argument
  br i1 %vast, label %refuse, label %accept
measure:
  %size.at = getelementptr i64, ptr %sizes, i64 %axis
  %size = load i64, ptr %size.at
  %factor = call i64 @llvm.umax.i64(i64 %size, i64 1)
  %volume.next = mul i64 %volume, %factor  ; NumPy has checked that this fits
  %declared.at = getelementptr i64, ptr %shape, i64 %axis
  %declared = load i64, ptr %declared.at
  %axis.next = add i64 %axis, 1
  %varies = icmp slt i64 %declared, 0
  br i1 %varies, label %unknown, label %static
static:
  %equal = icmp eq i64 %size, %declared
  br i1 %equal, label %axes, label %refuse
unknown:
  store i64 %size, ptr %out
  %out.next = getelementptr i64, ptr %out, i64 1
  br label %axes
accept:
  %data = phi ptr [%value.at, %scalar], [%elements, %measured]
  %size.out.next = phi ptr [%size.out, %scalar], [%out, %measured]
  %word = getelementptr ptr, ptr %words, i64 %i
  store ptr %data, ptr %word
  %input.next = getelementptr i64, ptr %shape, i64 %rank
  %i.next = add i64 %i, 1
  br label %each
done:
  ret i1 true
refuse:
  ret i1 false
}
"""

_SERVICES = """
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

_ENTRY = """
; PyMethodDef, with METH_FASTCALL | METH_KEYWORDS
@symcomp_method = global { ptr, ptr, i32, ptr } { ptr @name, ptr @enter, i32 130, ptr null }
@name = internal constant [9 x i8] c"compiled\\00"
@recover_format = internal constant [11 x i8] c"LL(LLLL)NN\\00"

; A list of new references to these objects; null if there is no memory.
define internal ptr @list_of(ptr %objects, i64 %count) {
entry:
  %list = call ptr @PyList_New(i64 %count)
  %refused = icmp eq ptr %list, null
  br i1 %refused, label %done, label %each
each:
  %i = phi i64 [0, %entry], [%next, %put]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %put, label %done
put:
  %object.at = getelementptr ptr, ptr %objects, i64 %i
  %object = load ptr, ptr %object.at
  call void @Py_IncRef(ptr %object)
  call i32 @PyList_SetItem(ptr %list, i64 %i, ptr %object)
  %next = add i64 %i, 1
  br label %each
done:
  ret ptr %list
}

define internal void @drop(ptr %objects, i64 %count) {
entry:
  br label %each
each:
  %i = phi i64 [0, %entry], [%next, %release]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %release, label %done
release:
  %object.at = getelementptr ptr, ptr %objects, i64 %i
  %object = load ptr, ptr %object.at
  call void @Py_DecRef(ptr %object)
  %next = add i64 %i, 1
  br label %each
done:
  ret void
}

; Call function(status, check, details, arguments, exceptions) in Python.
define ptr @symcomp_recover(ptr %function, i64 %status, ptr %call, ptr %arguments) {
  %state = load %call, ptr %call
  %check = extractvalue %call %state, 3
  %a = extractvalue %call %state, 4, 0
  %b = extractvalue %call %state, 4, 1
  %c = extractvalue %call %state, 4, 2
  %d = extractvalue %call %state, 4, 3
  %error.at = getelementptr %call, ptr %call, i32 0, i32 5
  %error = load ptr, ptr %error.at
  %raised = icmp ne ptr %error, null
  %error.count = zext i1 %raised to i64
  %errors = call ptr @list_of(ptr %error.at, i64 %error.count)
  call void @Py_DecRef(ptr %error)
  %answer = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %function, ptr @recover_format,
    i64 %status, i64 %check, i64 %a, i64 %b, i64 %c, i64 %d, ptr %arguments, ptr %errors)
  ret ptr %answer
}

define internal ptr @enter(ptr %self, ptr %args, i64 %count, ptr %keywords) {
entry:
  %call = alloca %call
  %table.bytes = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %table = call ptr @PyBytes_AsString(ptr %table.bytes)
  %header = load %table, ptr %table
  %start = extractvalue %table %header, 0
  %inputs = extractvalue %table %header, 1
  %word.count = extractvalue %table %header, 2
  %result.count = extractvalue %table %header, 3
  %single = extractvalue %table %header, 4
  %counted = icmp eq i64 %count, %inputs
  %positional = icmp eq ptr %keywords, null
  %usual = and i1 %counted, %positional
  br i1 %usual, label %check, label %convert
check:
  %words = alloca i64, i64 %word.count
  %cells = alloca i64, i64 %count
  %results = alloca ptr, i64 %result.count
  %fit = call i1 @unpack(ptr %table, ptr %args, i64 %count, ptr %words, ptr %cells)
  br i1 %fit, label %clear, label %convert
convert:
  %slow = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %converted = call ptr @PyObject_Vectorcall(ptr %slow, ptr %args, i64 %count, ptr %keywords)
  ret ptr %converted
clear:
  %i = phi i64 [0, %check], [%i.next, %clear.one]
  %uncleared = icmp ult i64 %i, %result.count
  br i1 %uncleared, label %clear.one, label %run
clear.one:
  %blank = getelementptr ptr, ptr %results, i64 %i
  store ptr null, ptr %blank
  %i.next = add i64 %i, 1
  br label %clear
run:
  %fresh = insertvalue %call zeroinitializer, ptr %results, 2
  store %call %fresh, ptr %call
  %returned = call i64 %start(ptr %call, ptr %words)
  %arena = load ptr, ptr %call
  %borrowed = icmp ne ptr %arena, null
  br i1 %borrowed, label %give.back, label %finish
give.back:
  call void @symcomp_return_arena(ptr %arena)
  br label %finish
finish:
  call i1 @relock(ptr %call)
  %succeeded = icmp eq i64 %returned, $done
  br i1 %succeeded, label %inspect, label %failed
inspect:
  %j = phi i64 [0, %finish], [%j.next, %inspect.one]
  %uninspected = icmp ult i64 %j, %result.count
  br i1 %uninspected, label %inspect.one, label %deliver
inspect.one:
  %result.at = getelementptr ptr, ptr %results, i64 %j
  %result = load ptr, ptr %result.at
  %j.next = add i64 %j, 1
  %unmade = icmp eq ptr %result, null
  br i1 %unmade, label %failed, label %inspect
deliver:
  %bare = icmp ne i64 %single, 0
  br i1 %bare, label %one, label %many
one:
  %only = load ptr, ptr %results
  ret ptr %only
many:
  %list = call ptr @list_of(ptr %results, i64 %result.count)
  call void @drop(ptr %results, i64 %result.count)
  ret ptr %list
failed:
  %status = phi i64 [%returned, %finish], [$broken, %inspect.one]
  call void @drop(ptr %results, i64 %result.count)
  %exception = call ptr @PyErr_Occurred()  ; from a signal's handler
  %interrupted = icmp ne ptr %exception, null
  br i1 %interrupted, label %raise, label %explain
raise:
  ret ptr null
explain:
  %recover = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %arguments = call ptr @list_of(ptr %args, i64 %count)
  %answer = call ptr @symcomp_recover(ptr %recover, i64 %status, ptr %call, ptr %arguments)
  ret ptr %answer
}
"""


@cache
def install() -> int:
    """Load the entry, and return the address of its method definition."""
    if sys.byteorder != "little" or sys.maxsize < 1 << 32:
        raise NotImplementedError("compiled functions need a 64-bit little-endian processor")
    memory.install()
    api = native.capsule_pointer(np._core._multiarray_umath._ARRAY_API)  # type: ignore[attr-defined]
    functions = ctypes.cast(api, ctypes.POINTER(ctypes.c_void_p))
    for name, position in _NUMPY_FUNCTIONS.items():
        llvm.add_symbol(f"symcomp_numpy_{name}", functions[position])
    llvm.add_symbol("symcomp_ndarray", id(np.ndarray))
    text = Template(_DECLARATIONS + _ARGUMENTS + _SERVICES + _ENTRY).substitute(
        call=CALL,
        before_type=object.__basicsize__ - 8,
        largest_argument=LARGEST_ARGUMENT,
        large_result=_LARGE_RESULT,
        done=status.DONE,
        broken=status.BROKEN,
        out_of_memory=status.OUT_OF_MEMORY,
    )
    addresses = native.install(text + interrupts.definitions())
    interrupts.follow_main_thread(addresses)
    return addresses["symcomp_method"]
