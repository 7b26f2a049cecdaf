"""Scratch memory and library calls for the routines of exported code.

In the place of the call's state, a routine has a row with the address of each slot's memory.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from symcomp.backends.cpu.runtime.pocketfft import POCKETFFT_PREFIX, pocketfft_loop
from symcomp.backends.cpu.status import ROUTINE_SLOTS, SPECIAL_PREFIX

WORD, ADDRESS = ir.IntType(64), ir.IntType(8).as_pointer()
# Numba turns a status that it does not know into a SystemError.
TOO_LARGE_FOR_BLAS = -9
# These concern signals and threads, which exported code leaves alone.
_IGNORED = ("symcomp_poll", "symcomp_hold_blas", "symcomp_release_blas")
free = types.ExternalFunction("free", types.void(types.voidptr))


def jit(function: Callable, noalias: bool = False, inline: bool = False) -> Any:
    return njit(function, error_model="numpy", nogil=True, forceinline=inline)


shared = jit


def _from_libc(builder: ir.IRBuilder, name: str, returns: ir.Type, *args: ir.Value) -> ir.Value:
    prototype = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)


def _scratch(builder: ir.IRBuilder, call: Any, slot: Any, count: Any, item_size: Any) -> ir.Value:
    row = builder.bitcast(call, ADDRESS.as_pointer())
    place = builder.gep(row, [builder.add(slot, WORD(ROUTINE_SLOTS))])
    _from_libc(builder, "free", ir.VoidType(), builder.load(place))
    # It refuses a size that overflows. A count of 0 could give null too.
    memory = _from_libc(builder, "calloc", ADDRESS, builder.or_(count, WORD(1)), item_size)
    builder.store(memory, place)
    return builder.load(place)  # a value of its own, since the caller gives it another type


def _address_of(name: str) -> int:
    if name.startswith(POCKETFFT_PREFIX):
        return pocketfft_loop(name)
    if name.startswith(SPECIAL_PREFIX):
        function = name.removeprefix(SPECIAL_PREFIX)
        return get_cython_function_address("scipy.special.cython_special", function)
    routine = name.removeprefix("symcomp_fortran_")
    try:
        return get_cython_function_address("scipy.linalg.cython_blas", routine)
    except ValueError:
        return get_cython_function_address("scipy.linalg.cython_lapack", routine)


def call_native(builder: ir.IRBuilder, name: str, returns: ir.Type, args: Sequence) -> ir.Value:
    """Emit a call for scratch memory, or to a routine of SciPy's or NumPy's."""
    if name in _IGNORED:
        return WORD(0)
    if name == "symcomp_scratch":
        return _scratch(builder, *args)
    # Under such a name, Numba knows not to cache code that holds the address.
    symbol = builder.module.get_unique_name(f"numba.dynamic.globals.{_address_of(name):x}")
    holder = cgutils.add_global_variable(builder.module, ADDRESS, symbol)
    holder.linkage, holder.initializer = "linkonce", WORD(_address_of(name)).inttoptr(ADDRESS)
    prototype = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(builder.bitcast(builder.load(holder), prototype.as_pointer()), args)
