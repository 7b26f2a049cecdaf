"""Scratch memory and library calls for the routines of exported code, on Numba's own runtime.

A routine's state is a row with a handle for each of its slots. A handle is a block of memory that
Numba counts references to.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import cfunc, njit, types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from symcomp.backends.cpu.status import ROUTINE_SLOTS

WORD, ADDRESS = ir.IntType(64), ir.IntType(8).as_pointer()
WORDS = types.CPointer(types.int64)
HEADER = 64  # a block starts with the number of bytes that it holds
# Numba turns a status that it does not know into a SystemError.
TOO_LARGE_FOR_BLAS = -9
LARGEST = 2.0**62  # bytes


def jit(function: Callable, noalias: bool = False) -> Any:
    return njit(function, error_model="numpy", nogil=True)


shared = jit


@intrinsic
def allocate(typing: Any, size: Any) -> Any:
    """Give the handle of a new block, or 0."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        block = context.nrt.meminfo_alloc_aligned_unchecked(builder, args[0], 64)
        return builder.ptrtoint(block, WORD)

    return types.int64(types.int64), emit


@intrinsic
def release(typing: Any, handle: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        kind = types.MemInfoPointer(types.voidptr)
        context.nrt.decref(builder, kind, builder.inttoptr(args[0], ADDRESS))

    return types.void(types.int64), emit


@intrinsic
def words_in(typing: Any, handle: Any, skipped: Any) -> Any:
    """Point into a block, past some bytes."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        data = context.nrt.meminfo_data(builder, builder.inttoptr(args[0], ADDRESS))
        return builder.bitcast(builder.gep(data, [args[1]]), WORD.as_pointer())

    return WORDS(types.int64, types.int64), emit


@intrinsic
def address(typing: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.ptrtoint(args[0], WORD)

    return types.int64(pointer), emit


def _scratch(call: Any, slot: int, count: int, item_size: int) -> int:
    if float(count) * item_size > LARGEST or count < 0:
        return 0
    place, size = slot + ROUTINE_SLOTS, count * item_size
    old = call[place]
    if old == 0 or words_in(old, 0)[0] < size:
        new = allocate(HEADER + size)
        if new == 0:
            return 0
        words_in(new, 0)[0] = size
        if old != 0:
            release(old)
        call[place] = new
    return address(words_in(call[place], HEADER))


# These concern signals and threads, which exported code leaves alone.
_IGNORED = ("symcomp_poll", "symcomp_hold_blas", "symcomp_release_blas")


@functools.cache
def _compiled_scratch() -> Any:
    return cfunc(types.int64(WORDS, *[types.int64] * 3), error_model="numpy")(_scratch)


def _address_of(name: str) -> int:
    if name == "symcomp_scratch":
        return _compiled_scratch().address
    routine = name.removeprefix("symcomp_fortran_")
    try:
        return get_cython_function_address("scipy.linalg.cython_blas", routine)
    except ValueError:
        return get_cython_function_address("scipy.linalg.cython_lapack", routine)


def call_native(builder: ir.IRBuilder, name: str, returns: ir.Type, args: Sequence) -> ir.Value:
    """Emit a call for scratch memory, or to a routine of SciPy's."""
    if name in _IGNORED:
        return WORD(0)
    # Under such a name, Numba knows not to cache code that holds the address.
    symbol = builder.module.get_unique_name(f"numba.dynamic.globals.{_address_of(name):x}")
    holder = cgutils.add_global_variable(builder.module, ADDRESS, symbol)
    holder.linkage, holder.initializer = "linkonce", WORD(_address_of(name)).inttoptr(ADDRESS)
    prototype = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(builder.bitcast(builder.load(holder), prototype.as_pointer()), args)
