"""LLVM for this processor: optimizing a module, emitting it, and placing it in memory."""

import ctypes
import re
import struct
import sys
from functools import cache
from typing import Any

import llvmlite.binding as llvm

_DECLARATION = re.compile(r'^declare [^@]*@(?!"?llvm\.).*', re.MULTILINE)
_NO_LIBRARY_STUBS = """
!llvm.module.flags = !{!999999}
!999999 = !{i32 7, !"RtLibUseGOT", i32 1}
"""


@cache
def processor() -> tuple[str, str, str]:
    """The triple, name and features of the processor."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the name then implies them
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def is_x86() -> bool:
    """Whether the processor is an x86-64."""
    return processor()[0].startswith("x86_64")


def has_masked_loads() -> bool:
    """Whether a vector load can leave out some of its lanes."""
    return not {"+avx2", "+sve"}.isdisjoint(processor()[2].split(","))


def target_machine(level: int = 3) -> llvm.TargetMachine:
    """Make a code generator for this processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = processor()
    if "+avx512f" in features:
        features += ",-prefer-256-bit"
    # The default model spends a register and an instruction on the address of each constant.
    near = {"reloc": "pic", "codemodel": "small"} if is_x86() and sys.platform == "linux" else {}
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, features, level, jit=True, **near)


def parse(text: str, machine: llvm.TargetMachine, context: llvm.ContextRef) -> llvm.ModuleRef:
    """Read LLVM IR as a module for `machine`."""
    # Calls must go through the table of addresses, not through stubs: LLVM reserves no room for
    # the entries of stubs, and llvmlite's memory manager then aborts.
    text = _DECLARATION.sub(r"\g<0> nonlazybind", text) + _NO_LIBRARY_STUBS
    module = llvm.parse_assembly(text, context)
    module.triple, module.data_layout = processor()[0], str(machine.target_data)
    return module


def optimize(
    module: llvm.ModuleRef, machine: llvm.TargetMachine, lightly: bool = False, long: bool = False
) -> None:
    """Run LLVM's full pipeline on `module`, or a light one on code that is already in vectors.

    In a `long` module, only loops are vectorized: packing straight code takes quadratic time.
    """
    options = llvm.create_pipeline_tuning_options(speed_level=1 if lightly else 3)
    options.loop_vectorization = options.loop_unrolling = not lightly
    options.slp_vectorization = not (lightly or long)
    builder = llvm.create_pass_builder(machine, options)
    _run_once(builder.getModulePassManager(), module, builder)


def drop_unused(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Delete the internal definitions that nothing refers to."""
    manager = llvm.create_new_module_pass_manager()
    manager.add_global_dead_code_eliminate_pass()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    _run_once(manager, module, builder)


def _run_once(manager: llvm.ModulePassManager, module: llvm.ModuleRef, builder: Any) -> None:
    manager.run(module, builder)
    # Closing a manager reaches a base class that frees nothing, and leaks 30 kB.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()


def undefined_symbols(code: bytes) -> tuple[str, ...] | None:
    """List what a 64-bit little-endian ELF object needs; None for another format.

    The IR does not tell all: an instruction that the processor lacks becomes a library call.
    """
    if not code.startswith(b"\x7fELF\x02\x01"):
        return None
    sections = {
        section.name(): (section.data() if section.size() else b"")
        for section in llvm.ObjectFileRef.from_data(code).sections()
        if section.name() in (b".symtab", b".strtab")
    }
    names = sections[b".strtab"]
    found = {
        names[start : names.index(0, start)].decode()
        for start, section in struct.iter_unpack("<I2xH16x", sections[b".symtab"])
        if start and not section
    }
    return tuple(sorted(found - {"_GLOBAL_OFFSET_TABLE_"}))


def emit(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> tuple[bytes, tuple[str, ...]]:
    """Return the object code of `module`, and the symbols that it needs."""
    code = machine.emit_object(module)
    symbols = undefined_symbols(code)
    if symbols is None:
        names = [v.name for v in (*module.functions, *module.global_variables) if v.is_declaration]
        symbols = tuple(name for name in names if not name.startswith("llvm."))
    return code, symbols


def place(code: bytes, symbols: tuple[str, ...]) -> llvm.ExecutionEngine:
    """Make object code executable for as long as the returned engine lives."""
    machine = target_machine()
    # llvmlite's memory manager keeps the sections together, which near addressing relies on.
    engine = llvm.create_mcjit_compiler(empty := llvm.parse_assembly(""), machine, use_lmm=True)
    engine.remove_module(empty)  # or it would set up a whole code generator for that
    if sys.platform == "win32":
        _bind_to_c_runtime(symbols)
    missing = [name for name in symbols if not llvm.address_of_symbol(name)]
    if missing:  # LLVM would load the code, and crash when it runs
        raise LookupError(f"compiled code needs symbols that this process lacks: {missing}")
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _bind_to_c_runtime(symbols: tuple[str, ...]) -> None:
    """Take from Windows's C runtime what it has, for LLVM would try the latest library first."""
    runtime = ctypes.cdll.ucrtbase
    for name in symbols:
        if function := getattr(runtime, name, None):
            llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
