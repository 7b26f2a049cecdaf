"""The native function through which long calls run Python's signal handlers.

Only the main thread runs handlers. If one raises, the exception stays set while the call unwinds,
and the pool's workers learn of it from the status of their job. A call from other native code
is not interrupted, since its caller may swallow the exception.
"""

import ctypes
import sys
import threading
import time
from string import Template

import llvmlite.binding as llvm

from symcomp.backends.cpu.runtime import native
from symcomp.backends.cpu.status import INTERRUPTED
from symcomp.graph.forking import after_fork

# A thread's role, which is 0 for any other, is kept under the key `symcomp_role`.
WORKER, FOREIGN = 1, 2
# In milliseconds. Taking the interpreter lock from a busy thread takes five.
_PERIOD = 200
_LINUX_COARSE_CLOCK = 6  # several times faster to read than the usual one

_POLL = """
declare $identity @PyThread_get_thread_ident()
declare i64 @PyThread_tss_get(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()

@symcomp_role = external global i8
@symcomp_main_thread = global i64 0
@symcomp_job_status = global i32 0, align 128  ; of the pool's job: 0, or why it has to stop
@due = internal global i64 0, align 128

; 0, or the status with which this thread must leave its work.
define i32 @symcomp_poll() {
  %me = call $identity @PyThread_get_thread_ident()
  %main = load $identity, ptr @symcomp_main_thread
  %is.main = icmp eq $identity %me, %main
  br i1 %is.main, label %time, label %other
time:
  %now = call i64 @milliseconds()
  %due = load i64, ptr @due
  %early = icmp slt i64 %now, %due
  br i1 %early, label %go.on, label %consider
consider:
  %own.role = call i64 @PyThread_tss_get(ptr @symcomp_role)
  %is.foreign = icmp eq i64 %own.role, $foreign
  br i1 %is.foreign, label %go.on, label %handle
handle:
  %next = add i64 %now, $period
  store i64 %next, ptr @due
  %lock = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %lock)
  %raised = icmp ne i32 %outcome, 0
  %own = select i1 %raised, i32 $interrupted, i32 0
  ret i32 %own
other:
  %status = load atomic i32, ptr @symcomp_job_status monotonic, align 4
  %well = icmp eq i32 %status, 0
  br i1 %well, label %go.on, label %identify
identify:
  %role = call i64 @PyThread_tss_get(ptr @symcomp_role)
  %is.worker = icmp eq i64 %role, $worker
  %shared = select i1 %is.worker, i32 %status, i32 0
  ret i32 %shared
go.on:
  ret i32 0
}
"""

_POSIX_CLOCK = """
declare i32 @clock_gettime(i32, ptr)
define internal i64 @milliseconds() {
  %time.at = alloca {i64, i64}
  call i32 @clock_gettime(i32 $clock, ptr %time.at)
  %time = load {i64, i64}, ptr %time.at
  %seconds = extractvalue {i64, i64} %time, 0
  %nanoseconds = extractvalue {i64, i64} %time, 1
  %whole = mul i64 %seconds, 1000
  %part = udiv i64 %nanoseconds, 1000000
  %both = add i64 %whole, %part
  ret i64 %both
}
"""


def definitions() -> str:
    """The IR, which is loaded with the entry's."""
    if sys.platform == "win32":
        ticks = native.address_of(ctypes.windll.kernel32.GetTickCount64)
        llvm.add_symbol("milliseconds", ticks)
        clock = "declare i64 @milliseconds()\n"
    else:
        number = _LINUX_COARSE_CLOCK if sys.platform == "linux" else time.CLOCK_MONOTONIC
        clock = Template(_POSIX_CLOCK).substitute(clock=number)
    key = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_tss_alloc", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_tss_create(ctypes.c_void_p(key))
    llvm.add_symbol("symcomp_role", key)
    identity = f"i{8 * ctypes.sizeof(ctypes.c_ulong)}"
    return clock + Template(_POLL).substitute(
        identity=identity, period=_PERIOD, interrupted=INTERRUPTED, worker=WORKER, foreign=FOREIGN
    )


def follow_main_thread(addresses: dict[str, int]) -> None:
    """Tell the loaded code which thread runs handlers, now and after each fork."""
    main = ctypes.c_uint64.from_address(addresses["symcomp_main_thread"])
    main.value = threading.main_thread().ident or 0
    after_fork(lambda: setattr(main, "value", threading.get_ident()))
