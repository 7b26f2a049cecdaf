"""A block of memory for each thread that asks, for what would overflow a small stack.

It stays in the cache of its core as the stack would, and is freed when its thread ends. Python's
own keys have no destructors, so this one is the system's.
"""

import ctypes
import sys
from functools import cache
from string import Template

import llvmlite.binding as llvm

from symcomp.backends.cpu.runtime import native
from symcomp.backends.cpu.status import THREAD_ROOM

_ROOM = """
declare ptr @symcomp_get_own(i64)
declare i32 @symcomp_set_own(i64, ptr)
declare ptr @malloc(i64)
@symcomp_room_key = global i64 0

; The block, aligned to 64 bytes; or null.
define ptr @symcomp_thread_room() {
entry:
  %key = load i64, ptr @symcomp_room_key
  %own = call ptr @symcomp_get_own(i64 %key)
  %first = icmp eq ptr %own, null
  br i1 %first, label %make, label %align
make:
  %new = call ptr @malloc(i64 $padded)
  call i32 @symcomp_set_own(i64 %key, ptr %new)
  br label %align
align:
  %raw = phi ptr [%own, %entry], [%new, %make]
  %start = ptrtoint ptr %raw to i64
  %past = add i64 %start, 63
  %aligned = and i64 %past, -64
  %room = inttoptr i64 %aligned to ptr
  ret ptr %room
}
"""


@cache
def install() -> None:
    key = ctypes.c_int64()
    if sys.platform == "win32":
        system = ctypes.windll.kernel32
        get, put = system.FlsGetValue, system.FlsSetValue
        key.value = system.FlsAlloc(ctypes.cdll.ucrtbase.free)
        is_refused = key.value == -1
    else:
        system = ctypes.CDLL(None)
        get, put = system.pthread_getspecific, system.pthread_setspecific
        is_refused = system.pthread_key_create(ctypes.byref(key), system.free)
    if is_refused:
        raise OSError("this process has used up its keys for thread-local storage")
    llvm.add_symbol("symcomp_get_own", native.address_of(get))
    llvm.add_symbol("symcomp_set_own", native.address_of(put))
    addresses = native.install(Template(_ROOM).substitute(padded=THREAD_ROOM + 63), optimized=False)
    ctypes.c_int64.from_address(addresses["symcomp_room_key"]).value = key.value
