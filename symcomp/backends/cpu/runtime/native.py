"""Compile, cache and load the parts of the runtime that are written in LLVM IR.

They are IR, and not Numba source, so that an empty cache costs milliseconds and not a second.
"""

import ctypes
import re

import llvmlite.binding as llvm

from symcomp.backends import cache
from symcomp.backends.cpu.runtime import machine


def install(text: str, optimized: bool = True) -> dict[str, int]:
    """Load IR for the life of the process, and publish what it defines as ``@symcomp_...``."""

    def compile_text() -> tuple[tuple[str, ...], bytes]:
        target = machine.target_machine(level=int(optimized))  # which takes 4 times as long
        module = machine.parse(text, target, llvm.create_context())
        module.verify()
        code, symbols = machine.emit(module, target)
        return symbols, code

    identity = repr((text, optimized, machine.processor(), llvm.llvm_version_info))
    symbols, code = cache.fetch_with_header("native " + identity, compile_text, from_source=False)
    for name in symbols:
        if name.startswith("Py"):
            llvm.add_symbol(name, address_of(ctypes.pythonapi[name]))
    engine = machine.place(code, symbols)
    names = re.findall(r"^(?:define [^@]*)?@(symcomp_\w+)\b(?! = external)", text, re.MULTILINE)
    addresses = {name: engine.get_global_value_address(name) for name in names}
    for name, address in addresses.items():
        llvm.add_symbol(name, address)
    engine.detach()  # never freed: threads and arrays may use it while the interpreter exits
    return addresses


def address_of(function: object) -> int:
    """The address of a ctypes function."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def capsule_pointer(capsule: object) -> int:
    """The address that a capsule holds."""
    api = ctypes.pythonapi
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return prototype(("PyCapsule_GetPointer", api))(capsule, get_name(capsule))
