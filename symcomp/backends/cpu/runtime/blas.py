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
from types import ModuleType

import llvmlite.binding as llvm
from threadpoolctl import threadpool_info

from symcomp.backends.cpu.runtime import native
from symcomp.graph.forking import after_fork

_FORTRAN = "symcomp_fortran_"
_THREAD_CONTROLS = [
    f"{prefix}openblas_{{}}_num_threads{suffix}"
    for suffix in ("64_", "")
    for prefix in ("scipy_", "")
]

_HOLDS = """
declare i32 @symcomp_get_blas_threads()
declare void @symcomp_set_blas_threads(i32)

@guard = internal global i64 0, align 128
@holders = internal global i64 0
@usual_threads = internal global i32 0
@symcomp_blas_is_held = global i64 0  ; whether the functions below have any effect

; Take OpenBLAS down to a limit on its threads. The last holder to leave brings it back.
define void @symcomp_hold_blas(i64 %threads) {
  %before = call i64 @count_holders(i64 1)
  %current = call i32 @symcomp_get_blas_threads()
  %first = icmp eq i64 %before, 0
  %noted = load i32, ptr @usual_threads
  %usual = select i1 %first, i32 %current, i32 %noted
  store i32 %usual, ptr @usual_threads
  %limit = trunc i64 %threads to i32
  %too.many = icmp sgt i32 %current, %limit
  call void @finish(i1 %too.many, i32 %limit)
  ret void
}

define void @symcomp_release_blas() {
  %before = call i64 @count_holders(i64 -1)
  %last = icmp eq i64 %before, 1
  %usual = load i32, ptr @usual_threads
  call void @finish(i1 %last, i32 %usual)
  ret void
}

; After a fork, the threads that were holders no longer exist.
define void @symcomp_forget_holders() {
  %before = atomicrmw xchg ptr @holders, i64 0 monotonic
  %any = icmp ne i64 %before, 0
  %usual = load i32, ptr @usual_threads
  call void @finish(i1 %any, i32 %usual)
  ret void
}

; Take the guard, change the number of holders, and return what it was.
define internal i64 @count_holders(i64 %change) {
entry:
  br label %acquire
acquire:
  %taken = atomicrmw xchg ptr @guard, i64 1 acquire
  %mine = icmp eq i64 %taken, 0
  br i1 %mine, label %count, label %acquire
count:
  %before = atomicrmw add ptr @holders, i64 %change monotonic
  ret i64 %before
}

; Set OpenBLAS's threads if that is due, and give the guard back.
define internal void @finish(i1 %due, i32 %threads) {
  br i1 %due, label %set, label %release
set:
  call void @symcomp_set_blas_threads(i32 %threads)
  br label %release
release:
  store atomic i64 0, ptr @guard release, align 8
  ret void
}
"""
# Stand-ins for the controls that another BLAS lacks.
_NO_CONTROLS = """
define i32 @symcomp_get_blas_threads() { ret i32 1 }
define void @symcomp_set_blas_threads(i32 %threads) { ret void }
"""


def provide(symbols: Iterable[str]) -> None:
    """Define those of `symbols` that come from BLAS or LAPACK."""
    for symbol in symbols:
        if symbol.startswith(_FORTRAN):
            _publish(symbol.removeprefix(_FORTRAN))
        elif symbol in ("symcomp_hold_blas", "symcomp_blas_is_held"):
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
                # Otherwise a later import would not bind it to its parent.
                sys.modules.pop(full_name, None)
            return module
    return import_module(full_name)


def _library() -> ctypes.CDLL:
    """Where to look for the functions of SciPy's BLAS."""
    paths = [_extension("cython_blas").__file__]
    if sys.platform == "win32":  # elsewhere, a search of a library goes on in its dependencies
        loaded = [x["filepath"] for x in threadpool_info() if x["internal_api"] == "openblas"]
        # Wheels bring one OpenBLAS each. Other builds share theirs.
        own = [path for path in loaded if "scipy.libs" in path]
        paths = own or [path for path in loaded if ".libs" not in path] or paths
    return ctypes.CDLL(paths[0])


def _publish_thread_controls() -> bool:
    """Find OpenBLAS's functions for its thread count, if that is the library in use."""
    library = _library()
    for pattern in _THREAD_CONTROLS:
        if hasattr(library, pattern.format("set")):
            for verb in ("get", "set"):
                function = library[pattern.format(verb)]
                llvm.add_symbol(f"symcomp_{verb}_blas_threads", native.address_of(function))
            return True
    return False


@cache
def _install() -> None:
    if not (is_held := _publish_thread_controls()):
        native.install(_NO_CONTROLS, optimized=False)
    addresses = native.install(_HOLDS, optimized=False)
    ctypes.c_int64.from_address(addresses["symcomp_blas_is_held"]).value = is_held
    after_fork(ctypes.PYFUNCTYPE(None)(addresses["symcomp_forget_holders"]))
