"""The native function that Python calls: it checks arguments, runs a driver and returns arrays.

One entry serves every compiled function, guided by a table (see `arguments`), so that none of this
is compiled again. Its ``self`` is the tuple (table, convert, recover).
"""

import sys
from functools import cache
from string import Template

from symcomp.backends.cpu import status
from symcomp.backends.cpu.runtime import arguments, call_state, interrupts, memory, native

_ENTRY = """
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyList_New(i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_IncRef(ptr)
declare ptr @PyErr_Occurred()
declare void @symcomp_return_arena(ptr)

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
  call void @symcomp_return_arena(ptr %call)
  call i1 @relock(ptr %call)
  %succeeded = icmp eq i64 %returned, $done
  br i1 %succeeded, label %inspect, label %failed
inspect:
  %j = phi i64 [0, %run], [%j.next, %inspect.one]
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
  %status = phi i64 [%returned, %run], [$broken, %inspect.one]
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
    own = Template(_ENTRY).substitute(done=status.DONE, broken=status.BROKEN)
    parts = arguments.definitions(), call_state.definitions(), own, interrupts.definitions()
    addresses = native.install("".join(parts))
    interrupts.follow_main_thread(addresses)
    return addresses["symcomp_method"]
