"""The native threads that run the chunks of a kernel.

One job runs at a time. Its caller claims chunks from the front and the workers from the back, so
that a chunk tends to meet the same core, and its cache, in successive kernels. The caller never
waits for a worker to arrive: a sleeping or missing one costs only its help. Threads and locks
come from Python's C API, which is the same on every system and needs no interpreter lock.

A task gives a status. After any but 0, the job's other chunks are skipped, and it has that status.
"""

import ctypes
import sys
from functools import cache
from string import Template

import llvmlite.binding as llvm

from symcomp.backends.cpu import status
from symcomp.backends.cpu.runtime import machine, native
from symcomp.backends.cpu.runtime.call_state import CALL
from symcomp.backends.cpu.runtime.interrupts import WORKER
from symcomp.backends.cpu.threads import MOST_THREADS, thread_count
from symcomp.graph.forking import after_fork
from symcomp.graph.settings import config

_SPINS = 8192  # a few hundred microseconds: enough to bridge the gap between two kernels

_POOL = """
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)
declare i32 @PyThread_tss_set(ptr, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare void @llvm.x86.sse2.pause()
declare i32 @symcomp_yield()
declare i32 @symcomp_poll()
declare void @symcomp_return_arena(ptr)
@symcomp_role = external global i8
@symcomp_job_status = external global i32

%job = type { ptr, ptr, i64, i64 }       ; task, its arguments, chunks, count
%worker = type { i64, ptr }              ; whether it sleeps, the lock that it sleeps on

@symcomp_threads = global i64 1, align 128
@busy = internal global i64 0, align 128
@started = internal global i64 0
@finished = internal global ptr null     ; the lock that the caller sleeps on
@workers = internal global [$most_threads x %worker] zeroinitializer, align 128
@job = internal global %job zeroinitializer, align 128
@unclaimed = internal global i64 0       ; the first chunk << 32 | the one past the last
@unfinished = internal global i64 0      ; chunks, plus 1 << 32 once the caller sleeps

define void @symcomp_forget_workers() {
  store i64 0, ptr @busy
  store i64 0, ptr @started
  store i64 0, ptr @unclaimed
  store ptr null, ptr @finished
  ret void
}

define internal i32 @run_chunk(ptr %task, ptr %arguments, i64 %chunks, i64 %count, i64 %chunk) {
  %polled = call i32 @symcomp_poll()
  %stopped = icmp ne i32 %polled, 0
  br i1 %stopped, label %skip, label %run
skip:
  ret i32 %polled
run:
  ; count * chunk / chunks, in two parts so that nothing overflows
  %whole = sdiv i64 %count, %chunks
  %rest = srem i64 %count, %chunks
  %start.whole = mul i64 %whole, %chunk
  %start.rest = mul i64 %rest, %chunk
  %start.extra = sdiv i64 %start.rest, %chunks
  %start = add i64 %start.whole, %start.extra
  %stop.whole = add i64 %start.whole, %whole
  %stop.rest = add i64 %start.rest, %rest
  %stop.extra = sdiv i64 %stop.rest, %chunks
  %stop = add i64 %stop.whole, %stop.extra
  %status = call i32 %task(ptr %arguments, i64 %chunk, i64 %start, i64 %stop)
  ret i32 %status
}

define internal i1 @is_well() {
  %status = load atomic i32, ptr @symcomp_job_status monotonic, align 4
  %well = icmp eq i32 %status, 0
  ret i1 %well
}

define internal void @record(i32 %status) {
  %well = icmp eq i32 %status, 0
  br i1 %well, label %done, label %fail
fail:
  atomicrmw umax ptr @symcomp_job_status, i32 %status monotonic  ; an interrupt outranks the rest
  br label %done
done:
  ret void
}

; Run chunks until none is unclaimed, and return how many. The job is read only after a claim,
; which keeps it from ending.
define internal i64 @work(i1 %from.front) {
entry:
  br label %look
look:
  %done = phi i64 [0, %entry], [%done, %claim], [%done.next, %tally]
  %range = load atomic i64, ptr @unclaimed monotonic, align 8
  %front = lshr i64 %range, 32
  %back = and i64 %range, u0xffffffff
  %any = icmp ult i64 %front, %back
  br i1 %any, label %claim, label %leave
claim:
  %step = select i1 %from.front, i64 u0x100000000, i64 -1
  %smaller = add i64 %range, %step
  %swap = cmpxchg ptr @unclaimed, i64 %range, i64 %smaller acquire monotonic
  %claimed = extractvalue {i64, i1} %swap, 1
  br i1 %claimed, label %own, label %look
own:
  %well = call i1 @is_well()
  br i1 %well, label %run, label %tally
run:
  %last = sub i64 %back, 1
  %chunk = select i1 %from.front, i64 %front, i64 %last
  %job = load %job, ptr @job
  %task = extractvalue %job %job, 0
  %arguments = extractvalue %job %job, 1
  %chunks = extractvalue %job %job, 2
  %count = extractvalue %job %job, 3
  %status = call i32 @run_chunk(ptr %task, ptr %arguments, i64 %chunks, i64 %count, i64 %chunk)
  call void @record(i32 %status)
  br label %tally
tally:
  %done.next = add i64 %done, 1
  br label %look
leave:
  ret i64 %done
}

; One turn of a worker's wait for a job. On a busy machine a worker often shares the caller's
; core, and would spin in the way of the very thread that it waits for. So it offers the core.
define internal void @linger(i64 %spins) {
  %phase = and i64 %spins, 63
  %due = icmp eq i64 %phase, 63
  br i1 %due, label %offer, label %spin
offer:
  call i32 @symcomp_yield()
  ret void
spin:
  $pause
  ret void
}

define internal void @serve(ptr %number) {
entry:
  call i32 @PyThread_tss_set(ptr @symcomp_role, i64 $worker)
  %i = ptrtoint ptr %number to i64
  %asleep = getelementptr %worker, ptr @workers, i64 %i, i32 0
  %lock.at = getelementptr %worker, ptr @workers, i64 %i, i32 1
  %lock = load ptr, ptr %lock.at
  br label %awake
awake:
  %spins = phi i64 [0, %entry], [0, %report], [0, %wake.caller], [0, %sleep], [%spun, %idle]
  %threads = load atomic i64, ptr @symcomp_threads monotonic, align 8
  %wanted = icmp slt i64 %i, %threads
  br i1 %wanted, label %help, label %sleep
help:
  %done = call i64 @work(i1 false)
  %nothing = icmp eq i64 %done, 0
  br i1 %nothing, label %idle, label %report
report:
  %before = atomicrmw sub ptr @unfinished, i64 %done acq_rel
  %left = sub i64 %before, %done
  %awaited = icmp eq i64 %left, u0x100000000
  br i1 %awaited, label %wake.caller, label %awake
wake.caller:
  %finished = load ptr, ptr @finished
  call void @PyThread_release_lock(ptr %finished)
  br label %awake
idle:
  call void @linger(i64 %spins)
  %spun = add i64 %spins, 1
  %patient = icmp ult i64 %spun, $spins
  br i1 %patient, label %awake, label %sleep
sleep:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %awake
}

; Make a lock that is already held, so that acquiring it waits for a release.
define internal i1 @make_lock(ptr %lock.at) {
  %lock = call ptr @PyThread_allocate_lock()
  store ptr %lock, ptr %lock.at
  %made = icmp ne ptr %lock, null
  br i1 %made, label %hold, label %done
hold:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %done
done:
  ret i1 %made
}

; Wake or start workers 1 to team - 1. If the system refuses one, the pool stays at that size.
define internal void @summon(i64 %team) {
entry:
  br label %each
each:
  %previous = phi i64 [0, %entry], [%i, %check], [%i, %wake], [%i, %count]
  %i = add i64 %previous, 1
  %asleep = getelementptr %worker, ptr @workers, i64 %i, i32 0
  %lock.at = getelementptr %worker, ptr @workers, i64 %i, i32 1
  %more = icmp slt i64 %i, %team
  br i1 %more, label %find, label %done
find:
  %started = load i64, ptr @started
  %exists = icmp sle i64 %i, %started
  br i1 %exists, label %check, label %prepare
check:
  %state = load atomic i64, ptr %asleep acquire, align 8
  %sleeps = icmp ne i64 %state, 0
  br i1 %sleeps, label %wake, label %each
wake:
  store atomic i64 0, ptr %asleep monotonic, align 8
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %each
prepare:
  store i64 0, ptr %asleep
  %made = call i1 @make_lock(ptr %lock.at)
  br i1 %made, label %start, label %refused
start:
  %number = inttoptr i64 %i to ptr
  %thread = call i64 @PyThread_start_new_thread(ptr @serve, ptr %number)
  %identity = trunc i64 %thread to i32
  %failed = icmp eq i32 %identity, -1
  br i1 %failed, label %refused, label %count
count:
  store i64 %i, ptr @started
  br label %each
refused:
  store atomic i64 %i, ptr @symcomp_threads monotonic, align 8
  br label %done
done:
  ret void
}

define internal void @await_workers(i64 %done) {
entry:
  atomicrmw sub ptr @unfinished, i64 %done acq_rel
  br label %look
look:
  %spins = phi i64 [0, %entry], [%spun, %idle]
  %left = load atomic i64, ptr @unfinished acquire, align 8
  %over = icmp eq i64 %left, 0
  br i1 %over, label %leave, label %idle
idle:
  $pause
  %spun = add i64 %spins, 1
  %patient = icmp ult i64 %spun, $spins
  br i1 %patient, label %look, label %announce
announce:
  %still = atomicrmw add ptr @unfinished, i64 u0x100000000 acq_rel
  %just.over = icmp eq i64 %still, 0
  br i1 %just.over, label %leave, label %sleep
sleep:
  %finished = load ptr, ptr @finished
  %woken = call i32 @PyThread_acquire_lock_timed(ptr %finished, i64 100000, i32 0)  ; microseconds
  %late = icmp eq i32 %woken, 0
  br i1 %late, label %stir, label %leave
stir:
  %well = call i1 @is_well()
  br i1 %well, label %poll, label %sleep
poll:
  %status = call i32 @symcomp_poll()
  call void @record(i32 %status)
  br label %sleep
leave:
  ret void
}

define i32 @symcomp_launch(ptr %task, ptr %arguments, i64 %chunks, i64 %count) {
entry:
  %single = icmp sle i64 %chunks, 1
  br i1 %single, label %whole, label %several
whole:
  %only = call i32 %task(ptr %arguments, i64 0, i64 0, i64 %count)
  ret i32 %only
several:
  %threads = load atomic i64, ptr @symcomp_threads monotonic, align 8
  %threaded = icmp sgt i64 %threads, 1
  %countable = icmp ult i64 %chunks, u0x80000000
  %shareable = and i1 %threaded, %countable
  br i1 %shareable, label %enter, label %alone
enter:
  %was.busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %free = icmp eq i64 %was.busy, 0
  br i1 %free, label %entered, label %alone
entered:
  %finished = load ptr, ptr @finished
  %first = icmp eq ptr %finished, null
  br i1 %first, label %prepare, label %share
prepare:
  %made = call i1 @make_lock(ptr @finished)
  br i1 %made, label %share, label %give.up
give.up:
  store atomic i64 0, ptr @busy release, align 8
  br label %alone
share:
  %job.0 = insertvalue %job poison, ptr %task, 0
  %job.1 = insertvalue %job %job.0, ptr %arguments, 1
  %job.2 = insertvalue %job %job.1, i64 %chunks, 2
  %job = insertvalue %job %job.2, i64 %count, 3
  store %job %job, ptr @job
  store atomic i32 0, ptr @symcomp_job_status monotonic, align 4
  store atomic i64 %chunks, ptr @unfinished monotonic, align 8
  store atomic i64 %chunks, ptr @unclaimed release, align 8
  %team = call i64 @llvm.smin.i64(i64 %threads, i64 %chunks)
  call void @summon(i64 %team)
  %done = call i64 @work(i1 true)
  call void @await_workers(i64 %done)
  %joint = load atomic i32, ptr @symcomp_job_status monotonic, align 4
  store atomic i64 0, ptr @busy release, align 8
  ret i32 %joint
alone:
  %chunk = phi i64 [0, %several], [0, %enter], [0, %give.up], [%next, %alone]
  %status = call i32 @run_chunk(ptr %task, ptr %arguments, i64 %chunks, i64 %count, i64 %chunk)
  %next = add i64 %chunk, 1
  %more = icmp slt i64 %next, %chunks
  %well = icmp eq i32 %status, 0
  %again = and i1 %more, %well
  br i1 %again, label %alone, label %leave
leave:
  ret i32 %status
}

; Run a chunk with a call's state of its own, which only lends it memory.
define internal i32 @run_apart(ptr %job.at, i64 %chunk, i64 %start, i64 %stop) {
  %call = alloca $call
  store $call zeroinitializer, ptr %call
  %job = load {ptr, ptr}, ptr %job.at
  %task = extractvalue {ptr, ptr} %job, 0
  %arguments = extractvalue {ptr, ptr} %job, 1
  %status = call i32 %task(ptr %arguments, ptr %call, i64 %start, i64 %stop)
  call void @symcomp_return_arena(ptr %call)
  ret i32 %status
}

; Launch a task that may fail. If it does, the caller repeats the work in order, and so reports
; the first failure whichever a thread has met.
define i32 @symcomp_apart(ptr %call, ptr %task, ptr %arguments, i64 %chunks, i64 %count) {
  %job.at = alloca {ptr, ptr}
  %threads = load atomic i64, ptr @symcomp_threads monotonic, align 8
  %team = call i64 @llvm.smin.i64(i64 %threads, i64 %chunks)
  %several = icmp sgt i64 %team, 1
  br i1 %several, label %share, label %in.order
share:
  %job.0 = insertvalue {ptr, ptr} poison, ptr %task, 0
  %job = insertvalue {ptr, ptr} %job.0, ptr %arguments, 1
  store {ptr, ptr} %job, ptr %job.at
  %joint = call i32 @symcomp_launch(ptr @run_apart, ptr %job.at, i64 %chunks, i64 %count)
  switch i32 %joint, label %done [i32 $failed, label %in.order  i32 $no_memory, label %in.order]
in.order:
  %status = call i32 %task(ptr %arguments, ptr %call, i64 0, i64 %count)
  ret i32 %status
done:
  ret i32 %joint
}
"""


def _yield_function() -> object:
    """The system's function that lets another thread have this core."""
    if sys.platform == "win32":
        return ctypes.windll.kernel32.SwitchToThread
    return ctypes.CDLL(None).sched_yield


def install() -> None:
    """Load the pool, and look at the limits again. Threads start when a kernel first needs them."""
    _load()
    _follow_limits()


def _follow_limits() -> None:
    _load().value = thread_count()


@cache
def _load() -> ctypes.c_int64:
    """Returns the number of threads, where native code reads it."""
    pause = "call void @llvm.x86.sse2.pause()" if machine.is_x86() else "fence seq_cst"
    text = Template(_POOL).substitute(
        {"call": CALL, "failed": status.CHECK_FAILED, "no_memory": status.OUT_OF_MEMORY},
        most_threads=MOST_THREADS,
        spins=_SPINS,
        pause=pause,
        worker=WORKER,
    )
    llvm.add_symbol("symcomp_yield", native.address_of(_yield_function()))
    addresses = native.install(text, optimized=False)
    config._watchers.append(_follow_limits)
    after_fork(ctypes.PYFUNCTYPE(None)(addresses["symcomp_forget_workers"]))
    after_fork(_follow_limits)
    return ctypes.c_int64.from_address(addresses["symcomp_threads"])
