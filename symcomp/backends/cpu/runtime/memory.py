"""Native memory that is reused from call to call: scratch slots, and the data of large results.

The C library gives large blocks back to the system, and touching a fresh one costs more than
most kernels that fill it. So freed blocks and idle sets of slots wait on shelves, which threads
take from and put on with one atomic exchange.

Measured against NumPy's own allocator, in turn, on one thread under glibc: a call that returns
three arrays of 8 MB takes 1.5 to 1.9 times the CPU time with NumPy's, and one that returns 80 MB
takes 1.4 times. A single result of up to 8 MB gains little or nothing.
"""

import ctypes
import sys
from functools import cache
from string import Template

import llvmlite.binding as llvm

from symcomp.backends.cpu.runtime import native
from symcomp.backends.cpu.status import ROUTINE_SLOTS

RETAINED_SCRATCH = 256 << 20  # bytes in one idle set of slots
RETAINED_RESULTS = 256 << 20  # bytes in all freed results together

_BLOCKS = """
declare ptr @PyMem_RawMalloc(i64)
declare ptr @PyMem_RawCalloc(i64, i64)
declare void @PyMem_RawFree(ptr)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)
declare {i64, i1} @llvm.umul.with.overflow.i64(i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

; A block is aligned to 64 bytes. The two words before it hold its allocation and its size.
define internal ptr @allocate(i64 %size) {
  %absurd = icmp ugt i64 %size, u0x1000000000000000
  br i1 %absurd, label %none, label %ask
ask:
  %padded = add i64 %size, 80
  %raw = call ptr @PyMem_RawMalloc(i64 %padded)
  %refused = icmp eq ptr %raw, null
  br i1 %refused, label %none, label %align
align:
  %start = ptrtoint ptr %raw to i64
  %past = add i64 %start, 79
  %aligned = and i64 %past, -64
  %block = inttoptr i64 %aligned to ptr
  %raw.at = getelementptr i64, ptr %block, i64 -2
  store ptr %raw, ptr %raw.at
  %size.at = getelementptr i64, ptr %block, i64 -1
  store i64 %size, ptr %size.at
  %huge = icmp uge i64 %size, 4194304
  br i1 %huge, label %advise, label %done
advise:
  %page.start = and i64 %aligned, -4096
  %page = inttoptr i64 %page.start to ptr
  $ask_for_huge_pages
  br label %done
done:
  ret ptr %block
none:
  ret ptr null
}

define internal i64 @size_of(ptr %block) {
  %absent = icmp eq ptr %block, null
  br i1 %absent, label %none, label %read
read:
  %size.at = getelementptr i64, ptr %block, i64 -1
  %size = load i64, ptr %size.at
  ret i64 %size
none:
  ret i64 0
}

define internal void @release(ptr %block) {
  %absent = icmp eq ptr %block, null
  br i1 %absent, label %done, label %free
free:
  %raw.at = getelementptr i64, ptr %block, i64 -2
  %raw = load ptr, ptr %raw.at
  call void @PyMem_RawFree(ptr %raw)
  br label %done
done:
  ret void
}

; Move a block's contents to a new block. On failure the old one stays, and null is returned.
define internal ptr @resize(ptr %unused, ptr %old, i64 %size) {
  %new = call ptr @allocate(i64 %size)
  %refused = icmp eq ptr %new, null
  br i1 %refused, label %done, label %move
move:
  %old.size = call i64 @size_of(ptr %old)
  %common = call i64 @llvm.umin.i64(i64 %old.size, i64 %size)
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %old, i64 %common, i1 false)
  call void @release(ptr %old)
  br label %done
done:
  ret ptr %new
}
"""

_SCRATCH = """
; An arena is one call's set of slots. It is a block of words: the bytes in all slots, and then the
; block of each. A null arena has no slots yet.
@arenas = internal global [8 x ptr] zeroinitializer

define internal ptr @take_arena() {
entry:
  br label %look
look:
  %i = phi i64 [0, %entry], [%next, %look]
  %shelf = getelementptr ptr, ptr @arenas, i64 %i
  %found = atomicrmw xchg ptr %shelf, ptr null acquire
  %empty = icmp eq ptr %found, null
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 8
  %again = and i1 %empty, %more
  br i1 %again, label %look, label %done
done:
  ret ptr %found
}

; Shelve or free the arena of a call that has ended, if it took one.
define void @symcomp_return_arena(ptr %call) {
  %arena = load ptr, ptr %call
  %borrowed = icmp ne ptr %arena, null
  br i1 %borrowed, label %measure, label %done
measure:
  %end = call i64 @size_of(ptr %arena)
  %held = load i64, ptr %arena
  %modest = icmp ule i64 %held, $retained_scratch
  br i1 %modest, label %look, label %empty
look:
  %i = phi i64 [0, %measure], [%next, %taken]
  %shelf = getelementptr ptr, ptr @arenas, i64 %i
  %swap = cmpxchg ptr %shelf, ptr null, ptr %arena release monotonic
  %shelved = extractvalue {ptr, i1} %swap, 1
  br i1 %shelved, label %done, label %taken
taken:
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 8
  br i1 %more, label %look, label %empty
empty:
  %byte = phi i64 [8, %measure], [8, %taken], [%byte.next, %empty]
  %slot = getelementptr i8, ptr %arena, i64 %byte
  %block = load ptr, ptr %slot
  call void @release(ptr %block)
  %byte.next = add i64 %byte, 8
  %within = icmp ult i64 %byte.next, %end
  br i1 %within, label %empty, label %free
free:
  call void @release(ptr %arena)
  br label %done
done:
  ret void
}

; The arena, which is the first field of a call, made to reach past an offset; null if it cannot.
define internal ptr @arena_past(ptr %call, i64 %byte) {
entry:
  %own = load ptr, ptr %call
  %first = icmp eq ptr %own, null
  br i1 %first, label %take, label %measure
take:
  %taken = call ptr @take_arena()
  store ptr %taken, ptr %call
  br label %measure
measure:
  %old = phi ptr [%own, %entry], [%taken, %take]
  %old.size = call i64 @size_of(ptr %old)
  %within = icmp ult i64 %byte, %old.size
  br i1 %within, label %done, label %extend
extend:
  %size = add i64 %byte, 512
  %new = call ptr @resize(ptr null, ptr %old, i64 %size)
  %refused = icmp eq ptr %new, null
  br i1 %refused, label %done, label %clear
clear:
  %tail = getelementptr i8, ptr %new, i64 %old.size
  %added = sub i64 %size, %old.size
  call void @llvm.memset.p0.i64(ptr %tail, i8 0, i64 %added, i1 false)
  store ptr %new, ptr %call
  br label %done
done:
  %arena = phi ptr [%old, %measure], [null, %extend], [%new, %clear]
  ret ptr %arena
}

define ptr @symcomp_scratch(ptr %call, i64 %index, i64 %count, i64 %item) {
  %product = call {i64, i1} @llvm.umul.with.overflow.i64(i64 %count, i64 %item)
  %overflow = extractvalue {i64, i1} %product, 1
  %asked = extractvalue {i64, i1} %product, 0
  %size = call i64 @llvm.umax.i64(i64 %asked, i64 64)
  %word = add i64 %index, $word_of_slot_0
  %byte = shl i64 %word, 3
  %arena = call ptr @arena_past(ptr %call, i64 %byte)
  %no.arena = icmp eq ptr %arena, null
  %hopeless = or i1 %no.arena, %overflow
  br i1 %hopeless, label %none, label %measure
measure:
  %slot = getelementptr i8, ptr %arena, i64 %byte
  %old = load ptr, ptr %slot
  %old.size = call i64 @size_of(ptr %old)
  %fits = icmp ule i64 %size, %old.size
  br i1 %fits, label %reuse, label %replace
reuse:
  ret ptr %old
replace:
  ; Growing by half at least spares a loop whose arrays get longer an allocation at each step.
  %half = lshr i64 %old.size, 1
  %ample = add i64 %old.size, %half
  %new.size = call i64 @llvm.umax.i64(i64 %size, i64 %ample)
  %new = call ptr @allocate(i64 %new.size)
  %refused = icmp eq ptr %new, null
  br i1 %refused, label %none, label %record
record:
  call void @release(ptr %old)
  store ptr %new, ptr %slot
  %added = sub i64 %new.size, %old.size
  atomicrmw add ptr %arena, i64 %added monotonic
  ret ptr %new
none:
  ; Only this tells the size of a routine's workspace. These are the call's first two details.
  %count.at = getelementptr i64, ptr %call, i64 4
  store i64 %count, ptr %count.at
  %item.at = getelementptr i64, ptr %call, i64 5
  store i64 %item, ptr %item.at
  ret ptr null
}
"""

_RESULTS = """
; NumPy's PyDataMem_Handler: a name, a version, a context, then malloc, calloc, realloc and free.
@symcomp_allocator = global { [7 x i8], [120 x i8], i8, ptr, ptr, ptr, ptr, ptr } {
  [7 x i8] c"symcomp", [120 x i8] zeroinitializer, i8 1, ptr null,
  ptr @recycle, ptr @recycle_zeroed, ptr @resize, ptr @shelve }
@freed = internal global [32 x ptr] zeroinitializer
@freed_bytes = internal global i64 0
@freed_count = internal global i64 0

; Put a block or null on a shelf, and return what was there.
define internal ptr @exchange(i64 %position, ptr %block) {
  %i = and i64 %position, 31
  %shelf = getelementptr ptr, ptr @freed, i64 %i
  %size = call i64 @size_of(ptr %block)
  %old = atomicrmw xchg ptr %shelf, ptr %block acq_rel
  %old.size = call i64 @size_of(ptr %old)
  %change = sub i64 %size, %old.size
  atomicrmw add ptr @freed_bytes, i64 %change monotonic
  ret ptr %old
}

; Take the most recently freed block of this size, or a new one.
define internal ptr @recycle(ptr %unused, i64 %size) {
entry:
  %newest = load atomic i64, ptr @freed_count monotonic, align 8
  br label %look
look:
  %age = phi i64 [0, %entry], [%older, %next]
  %position = sub i64 %newest, %age
  %block = call ptr @exchange(i64 %position, ptr null)
  %block.size = call i64 @size_of(ptr %block)
  %same = icmp eq i64 %block.size, %size
  br i1 %same, label %hit, label %miss
hit:
  ; Stepping back keeps a block that is freed and taken in turn from pushing out the others.
  %before = sub i64 %position, 1
  cmpxchg ptr @freed_count, i64 %position, i64 %before monotonic monotonic
  ret ptr %block
miss:
  %empty = icmp eq ptr %block, null
  br i1 %empty, label %next, label %restore
restore:
  %displaced = call ptr @exchange(i64 %position, ptr %block)
  call void @release(ptr %displaced)
  br label %next
next:
  %older = add i64 %age, 1
  %more = icmp ult i64 %older, 32
  br i1 %more, label %look, label %make
make:
  %new = call ptr @allocate(i64 %size)
  ret ptr %new
}

define internal ptr @recycle_zeroed(ptr %unused, i64 %count, i64 %item) {
  %size = mul i64 %count, %item
  %block = call ptr @recycle(ptr null, i64 %size)
  %refused = icmp eq ptr %block, null
  %filled = select i1 %refused, i64 0, i64 %size
  call void @llvm.memset.p0.i64(ptr %block, i8 0, i64 %filled, i1 false)
  ret ptr %block
}

; Keep a freed block, then drop the oldest ones until the total is within the limit.
define internal void @shelve(ptr %unused, ptr %block, i64 %size) {
entry:
  %count = atomicrmw add ptr @freed_count, i64 1 monotonic
  %newest = add i64 %count, 1
  br label %drop
drop:
  %step = phi i64 [0, %entry], [%next, %drop]
  %incoming = phi ptr [%block, %entry], [null, %drop]
  %position = add i64 %newest, %step
  %old = call ptr @exchange(i64 %position, ptr %incoming)
  call void @release(ptr %old)
  %total = load atomic i64, ptr @freed_bytes monotonic, align 8
  %excess = icmp sgt i64 %total, $retained_results
  %next = add i64 %step, 1
  %more = icmp ule i64 %next, 32
  %again = and i1 %excess, %more
  br i1 %again, label %drop, label %done
done:
  ret void
}
"""


@cache
def install() -> None:
    """Load the allocators, and publish the capsule through which NumPy uses the one for results."""
    is_linux = sys.platform == "linux"
    madvise = "declare i32 @madvise(ptr, i64, i32)" * is_linux
    text = Template(madvise + _BLOCKS + _SCRATCH + _RESULTS).substitute(
        ask_for_huge_pages="call i32 @madvise(ptr %page, i64 %size, i32 14)" * is_linux,
        word_of_slot_0=1 + ROUTINE_SLOTS,
        retained_scratch=RETAINED_SCRATCH,
        retained_results=RETAINED_RESULTS,
    )
    name = '@symcomp_allocator_name = constant [12 x i8] c"mem_handler\\00"'
    addresses = native.install(text + name)
    # The capsule comes back as a bare address, so its one reference is never given up.
    new_capsule = ctypes.PYFUNCTYPE(*[ctypes.c_void_p] * 4)(("PyCapsule_New", ctypes.pythonapi))
    capsule = new_capsule(addresses["symcomp_allocator"], addresses["symcomp_allocator_name"], None)
    llvm.add_symbol("symcomp_allocator_capsule", capsule)
