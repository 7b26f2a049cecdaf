"""Finds the loops of pocketfft in NumPy, whose ufuncs hold them in the table of its C interface."""

import ctypes
from importlib import import_module

POCKETFFT_PREFIX = "symcomp_pocketfft."  # and then a ufunc, a dot, and the letter of a precision


def pocketfft_loop(symbol: str) -> int:
    """The address of a ``void loop(char **arrays, intp *lengths, intp *strides, void *data)``."""
    name, letter = symbol.removeprefix(POCKETFFT_PREFIX).split(".")
    ufunc = getattr(import_module("numpy.fft._pocketfft_umath"), name)
    # In a PyUFuncObject, the table follows the object's header and four ints.
    table_at = id(ufunc) + object.__basicsize__ + 4 * ctypes.sizeof(ctypes.c_int)
    table = ctypes.POINTER(ctypes.c_void_p).from_address(table_at)
    precisions = [types[1] for types in ufunc.types]  # of the second operand, which is a factor
    if not table or letter not in precisions:
        raise LookupError(f"this version of NumPy has no loop for {name} that symcomp can call")
    return table[precisions.index(letter)]
