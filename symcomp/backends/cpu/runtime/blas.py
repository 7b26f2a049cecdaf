"""SciPy's BLAS and LAPACK for compiled code, sharing the cores with the pool.

OpenBLAS's own threads spin long after each call and starve the kernels that follow. So a product
is split over the pool while OpenBLAS is held to one thread, and its count is put back at once.
Only large factorizations use its threads, and no more of them than the pool may have. Any other
BLAS is left to thread as it likes.
"""

import ctypes
import os
import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from string import Template
from types import ModuleType

import llvmlite.binding as llvm

from symcomp.backends.cpu.runtime import native, pool

_FORTRAN = "symcomp_fortran_"
_SMALL_PRODUCT = 1 << 18  # multiplications up to which OpenBLAS never threads
_SHARE = 1 << 17  # multiplications that are worth a thread
_LARGE_DIMENSION = 512  # from which a routine is worth OpenBLAS's threads
_THREAD_CONTROLS = [
    f"{prefix}openblas_{{}}_num_threads{suffix}"
    for suffix in ("64_", "")
    for prefix in ("scipy_", "")
]

_THREADS = """
@symcomp_threads = external global i64
declare i32 @symcomp_get_blas_threads()
declare void @symcomp_set_blas_threads(i32)

@guard = internal global i64 0, align 128
@holders = internal global i64 0
@usual_threads = internal global i32 0

; A holder takes OpenBLAS down to a limit on its threads, and the last to leave brings it back.
define internal void @count_holders(i64 %change, i32 %limit) {
entry:
  br label %acquire
acquire:
  %taken = atomicrmw xchg ptr @guard, i64 1 acquire
  %mine = icmp eq i64 %taken, 0
  br i1 %mine, label %count, label %acquire
count:
  %before = load i64, ptr @holders
  %after = add i64 %before, %change
  %entering = icmp sgt i64 %change, 0
  br i1 %entering, label %enter, label %leave
enter:
  %current = call i32 @symcomp_get_blas_threads()
  %first = icmp eq i64 %before, 0
  %noted = load i32, ptr @usual_threads
  %to.note = select i1 %first, i32 %current, i32 %noted
  store i32 %to.note, ptr @usual_threads
  store i64 %after, ptr @holders
  %too.many = icmp sgt i32 %current, %limit
  br i1 %too.many, label %lower, label %release
lower:
  call void @symcomp_set_blas_threads(i32 %limit)
  br label %release
leave:
  %last = icmp eq i64 %after, 0
  br i1 %last, label %restore, label %release
restore:
  %usual = load i32, ptr @usual_threads
  call void @symcomp_set_blas_threads(i32 %usual)
  br label %release
release:
  store i64 %after, ptr @holders
  store atomic i64 0, ptr @guard release, align 8
  ret void
}

; After a fork, the threads that were holders no longer exist.
define void @symcomp_forget_holders() {
  store i64 0, ptr @guard
  %holders = load i64, ptr @holders
  %change = sub i64 0, %holders
  %any = icmp ne i64 %holders, 0
  br i1 %any, label %forget, label %done
forget:
  call void @count_holders(i64 %change, i32 0)
  br label %done
done:
  ret void
}

define i64 @symcomp_blas_enter(i64 %largest) {
  %threads = load atomic i64, ptr @symcomp_threads monotonic, align 8
  %allowed = trunc i64 %threads to i32
  %modest = icmp slt i64 %largest, $large_dimension
  %limit = select i1 %modest, i32 1, i32 %allowed
  br i1 $controllable, label %held, label %free
held:
  call void @count_holders(i64 1, i32 %limit)
  ret i64 1
free:
  ret i64 0
}

define void @symcomp_blas_leave(i64 %held) {
  %was.held = icmp ne i64 %held, 0
  br i1 %was.held, label %release, label %done
release:
  call void @count_holders(i64 -1, i32 0)
  br label %done
done:
  ret void
}

declare void @symcomp_launch(ptr, ptr, i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
"""

# Fortran is column-major, so it is asked for the transposed product, with a and b exchanged.
# Sizes are below 2**31, so a library with 32-bit integers finds them in the lower halves.
_GEMM = """
declare void @symcomp_fortran_${p}gemm(ptr,ptr,ptr,ptr,ptr,ptr,ptr,ptr,ptr,ptr,ptr,ptr,ptr)
declare void @symcomp_fortran_${p}gemv(ptr,ptr,ptr,ptr,ptr,ptr,ptr,ptr,ptr,ptr,ptr)

; transpose a, transpose b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc
%${p}product = type { i8, i8, i64, i64, i64, $real, ptr, i64, ptr, i64, $real, ptr, i64 }

; Compute some rows of the product if it is tall, else some columns. Bounds count 16 at a time.
define internal void @${p}part(ptr %product, i64 %chunk, i64 %start, i64 %stop) {
  %rows.at = alloca i64
  %columns.at = alloca i64
  %flip.at = alloca i8
  %x.step.at = alloca i64
  %y.step.at = alloca i64
$addresses
  %all = load %${p}product, ptr %product
  %ta = extractvalue %${p}product %all, 0
  %tb = extractvalue %${p}product %all, 1
  %m = extractvalue %${p}product %all, 2
  %n = extractvalue %${p}product %all, 3
  %k = extractvalue %${p}product %all, 4
  %a = extractvalue %${p}product %all, 6
  %lda = extractvalue %${p}product %all, 7
  %b = extractvalue %${p}product %all, 8
  %ldb = extractvalue %${p}product %all, 9
  %c = extractvalue %${p}product %all, 11
  %ldc = extractvalue %${p}product %all, 12
  %tall = icmp sge i64 %m, %n
  %length = select i1 %tall, i64 %m, i64 %n
  %first = shl i64 %start, 4
  %bound = shl i64 %stop, 4
  %end = call i64 @llvm.smin.i64(i64 %bound, i64 %length)
  %span = sub i64 %end, %first
  %rows = select i1 %tall, i64 %span, i64 %m
  %columns = select i1 %tall, i64 %n, i64 %span
  store i64 %rows, ptr %rows.at
  store i64 %columns, ptr %columns.at
  %row = select i1 %tall, i64 %first, i64 0
  %column = select i1 %tall, i64 0, i64 %first
  %a.plain = icmp eq i8 %ta, 78
  %a.step = select i1 %a.plain, i64 %lda, i64 1
  %a.offset = mul i64 %row, %a.step
  %a.part = getelementptr $real, ptr %a, i64 %a.offset
  %b.plain = icmp eq i8 %tb, 78
  %b.step = select i1 %b.plain, i64 1, i64 %ldb
  %b.offset = mul i64 %column, %b.step
  %b.part = getelementptr $real, ptr %b, i64 %b.offset
  %c.row = mul i64 %row, %ldc
  %c.offset = add i64 %c.row, %column
  %c.part = getelementptr $real, ptr %c, i64 %c.offset
  %shorter = select i1 %tall, i64 %n, i64 %m
  %thin = icmp eq i64 %shorter, 1
  %summed = icmp sgt i64 %k, 0  ; gemv would not apply beta after an empty sum
  %by.vector = and i1 %thin, %summed
  br i1 %by.vector, label %vector, label %matrix
vector:
  %span.at = select i1 %tall, ptr %rows.at, ptr %columns.at
  %w = select i1 %tall, ptr %a.part, ptr %b.part
  %ldw.at = select i1 %tall, ptr %lda.at, ptr %ldb.at
  %b.flipped = xor i1 %b.plain, true
  %sums.along.rows = select i1 %tall, i1 %a.plain, i1 %b.flipped
  %flip = select i1 %sums.along.rows, i8 84, i8 78
  store i8 %flip, ptr %flip.at
  %width.at = select i1 %sums.along.rows, ptr %k.at, ptr %span.at
  %height.at = select i1 %sums.along.rows, ptr %span.at, ptr %k.at
  %x = select i1 %tall, ptr %b, ptr %a
  %along.a = select i1 %a.plain, i64 1, i64 %lda
  %along.b = select i1 %b.plain, i64 %ldb, i64 1
  %x.step = select i1 %tall, i64 %along.b, i64 %along.a
  store i64 %x.step, ptr %x.step.at
  %y.step = select i1 %tall, i64 %ldc, i64 1
  store i64 %y.step, ptr %y.step.at
  call void @symcomp_fortran_${p}gemv(ptr %flip.at, ptr %width.at, ptr %height.at, ptr %alpha.at,
    ptr %w, ptr %ldw.at, ptr %x, ptr %x.step.at, ptr %beta.at, ptr %c.part, ptr %y.step.at)
  ret void
matrix:
  call void @symcomp_fortran_${p}gemm(ptr %tb.at, ptr %ta.at, ptr %columns.at, ptr %rows.at,
    ptr %k.at, ptr %alpha.at, ptr %b.part, ptr %ldb.at, ptr %a.part, ptr %lda.at, ptr %beta.at,
    ptr %c.part, ptr %ldc.at)
  ret void
}

define void @symcomp_${p}gemm(i1 %flip.a, i1 %flip.b, i64 %m, i64 %n, i64 %k, $real %alpha,
    ptr %a, i64 %given.lda, ptr %b, i64 %given.ldb, $real %beta, ptr %c, i64 %given.ldc) {
  %product = alloca %${p}product
  %no.rows = icmp sle i64 %m, 0
  %no.columns = icmp sle i64 %n, 0
  %empty = or i1 %no.rows, %no.columns
  br i1 %empty, label %done, label %describe
describe:
  %ta = select i1 %flip.a, i8 84, i8 78  ; 'T' or 'N'
  %tb = select i1 %flip.b, i8 84, i8 78
  ; BLAS rejects a stride shorter than a row even when there is no second row.
  %some.k = call i64 @llvm.smax.i64(i64 %k, i64 1)
  %a.row = select i1 %flip.a, i64 %m, i64 %some.k
  %b.row = select i1 %flip.b, i64 %some.k, i64 %n
  %lda = call i64 @llvm.smax.i64(i64 %given.lda, i64 %a.row)
  %ldb = call i64 @llvm.smax.i64(i64 %given.ldb, i64 %b.row)
  %ldc = call i64 @llvm.smax.i64(i64 %given.ldc, i64 %n)
$addresses
$stores
  %length = call i64 @llvm.smax.i64(i64 %m, i64 %n)
  %padded = add i64 %length, 15
  %groups = lshr i64 %padded, 4
  %area = mul i64 %m, %n
  %multiplications = mul i64 %area, %k
  %thin = icmp eq i64 %area, %length
  %cost = select i1 %thin, i64 4, i64 1  ; a product with a vector waits for memory
  %work = mul i64 %multiplications, %cost
  %large = icmp ugt i64 %work, $small_product
  %split = and i1 %large, $controllable
  br i1 %split, label %shared, label %whole
whole:
  call void @${p}part(ptr %product, i64 0, i64 0, i64 %groups)
  br label %done
shared:
  %threads = load atomic i64, ptr @symcomp_threads monotonic, align 8
  %shares = udiv i64 %work, $share
  %useful = call i64 @llvm.smin.i64(i64 %shares, i64 %groups)
  %chunks = call i64 @llvm.smin.i64(i64 %useful, i64 %threads)
  call void @count_holders(i64 1, i32 1)
  call void @symcomp_launch(ptr @${p}part, ptr %product, i64 %chunks, i64 %groups)
  call void @count_holders(i64 -1, i32 0)
  br label %done
done:
  ret void
}
"""


def provide(symbols: Iterable[str]) -> None:
    """Define those of `symbols` that come from BLAS or LAPACK."""
    for symbol in symbols:
        if symbol.startswith(_FORTRAN):
            _publish(symbol.removeprefix(_FORTRAN))
        elif symbol in ("symcomp_sgemm", "symcomp_dgemm", "symcomp_blas_enter"):
            _install()


@cache
def _publish(routine: str) -> None:
    for library in ("cython_blas", "cython_lapack"):
        capsule = _extension(library).__pyx_capi__.get(routine)
        if capsule is not None:
            llvm.add_symbol(_FORTRAN + routine, native.capsule_pointer(capsule))
            return
    raise LookupError(f"SciPy has no BLAS or LAPACK routine called {routine!r}")


@cache
def _extension(name: str) -> ModuleType:
    """Load one extension module, since the rest of scipy.linalg takes many times as long."""
    full_name = f"scipy.linalg.{name}"
    package = find_spec("scipy")
    # Elsewhere, importing the package may be what makes its libraries findable.
    if sys.platform == "linux" and "scipy.linalg" not in sys.modules and package and package.origin:
        folder = os.path.join(os.path.dirname(package.origin), "linalg")
        spec = PathFinder.find_spec(full_name, [folder])
        if spec and spec.loader:
            module = module_from_spec(spec)
            spec.loader.exec_module(module)
            if "scipy.linalg" not in sys.modules:
                sys.modules.pop(
                    full_name, None
                )  # or a later import would not bind it to its parent
            return module
    return import_module(full_name)


def _publish_thread_controls() -> bool:
    """Find OpenBLAS's functions for its thread count, if that is the library in use."""
    library = ctypes.CDLL(_extension("cython_blas").__file__)  # searches its dependencies too
    for pattern in _THREAD_CONTROLS:
        if hasattr(library, pattern.format("set")):
            for verb in ("get", "set"):
                function = library[pattern.format(verb)]
                llvm.add_symbol(f"symcomp_{verb}_blas_threads", native.address_of(function))
            return True
    return False


def _gemm(letter: str, real: str) -> str:
    fields = {"ta": "i8", "tb": "i8", "m": "i64", "n": "i64", "k": "i64", "alpha": real}
    fields |= {"a": "ptr", "lda": "i64", "b": "ptr", "ldb": "i64", "beta": real}
    fields |= {"c": "ptr", "ldc": "i64"}
    addresses = "\n".join(
        f"  %{name}.at = getelementptr %{letter}product, ptr %product, i32 0, i32 {position}"
        for position, name in enumerate(fields)
    )
    stores = "\n".join(f"  store {kind} %{name}, ptr %{name}.at" for name, kind in fields.items())
    return Template(_GEMM).safe_substitute(p=letter, real=real, addresses=addresses, stores=stores)


@cache
def _install() -> None:
    pool.install()
    for routine in ("sgemm", "dgemm", "sgemv", "dgemv"):
        _publish(routine)
    controllable = _publish_thread_controls()
    text = Template(_THREADS + _gemm("s", "float") + _gemm("d", "double")).substitute(
        controllable=str(controllable).lower(),
        small_product=_SMALL_PRODUCT,
        share=_SHARE,
        large_dimension=_LARGE_DIMENSION,
    )
    if not controllable:  # never called, but they must link
        for verb in ("get", "set"):
            abort = native.address_of(ctypes.pythonapi.Py_FatalError)
            llvm.add_symbol(f"symcomp_{verb}_blas_threads", abort)
    forget = native.install(text)["symcomp_forget_holders"]
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(forget))
