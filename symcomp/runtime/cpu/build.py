"""Compile a generated module to object code."""

import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import from_dtype, types
from numpy import dtype

from symcomp.codegen.cpu import status
from symcomp.codegen.cpu.support import ADDRESS, CALL, WORD
from symcomp.codegen.cpu.target import Function, Pointer
from symcomp.runtime.cpu import machine
from symcomp.runtime.cpu.artifact import Artifact
from symcomp.runtime.cpu.signature import Signature


def build(source: str, signature: Signature, digest: str) -> Artifact:
    """Compile the driver called ``run`` in `source`, with all that it calls."""
    name = f"symcomp_start_{digest}"
    with machine.lock:
        target = machine.target_machine()
        code, symbols = machine.emit(_optimized(source, signature, name, target), target)
    return Artifact(code, name, signature, symbols)


def llvm_ir(source: str, signature: Signature) -> str:
    """Return the optimized LLVM IR of a generated module."""
    with machine.lock:
        return str(_optimized(source, signature, "symcomp_start", machine.target_machine()))


def assembly(source: str, signature: Signature) -> str:
    """Return the assembly code of a generated module."""
    with machine.lock:
        target = machine.target_machine()
        return target.emit_assembly(_optimized(source, signature, "symcomp_start", target))


def _optimized(
    source: str, signature: Signature, name: str, target: llvm.TargetMachine
) -> llvm.ModuleRef:
    pointers = [Pointer(from_dtype(dtype(each))) for each, _ in signature.inputs]
    with _imported(source) as driver:
        compiled = driver.specialize((CALL, *pointers, *[types.int64] * signature.unknown_sizes))
    context = llvm.create_context()  # the global one never frees its constants and types
    module = machine.parse(str(_start(compiled, name)), target, context)
    for text in _launched_kept_whole(compiled.library.all_modules()):
        module.link_in(machine.parse(text, target, context))
    _hide_all_but(name, module)
    module.verify()
    machine.optimize(module, target)
    return module


@contextmanager
def _imported(source: str) -> Iterator[Function]:
    """Run `source` as a module that Numba can find, and quote in its errors."""
    module, filename = ModuleType("symcomp_generated"), "<symcomp generated>"
    sys.modules[module.__name__] = module
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    try:
        exec(compile(source, filename, "exec"), vars(module))
        yield module.run
    finally:
        del sys.modules[module.__name__]


def _start(compiled: Any, name: str) -> ir.Module:
    """Define ``name(call, words)``, which calls the driver with one argument from each word."""
    context, signature = compiled.target_context, compiled.signature
    if not isinstance(signature.return_type, types.Integer):
        raise TypeError(f"a driver must return an integer status, not {signature.return_type}")
    module = context.create_module(name)
    start = ir.Function(module, ir.FunctionType(WORD, [ADDRESS, WORD.as_pointer()]), name)
    builder = ir.IRBuilder(start.append_basic_block())
    call, words = start.args
    values = [call]
    for index, kind in enumerate(signature.args[1:]):
        word = builder.gep(words, [WORD(index)])
        values.append(
            builder.load(builder.bitcast(word, context.get_value_type(kind).as_pointer()))
        )
    driver = context.declare_function(module, compiled.fndesc)
    outcome, returned = context.call_conv.call_function(
        builder, driver, signature.return_type, signature.args, values
    )
    with builder.if_then(outcome.is_error, likely=False):
        known = builder.icmp_signed(
            "==", outcome.code, outcome.code.type(status.TOO_LARGE_FOR_BLAS)
        )
        builder.ret(builder.select(known, WORD(status.TOO_LARGE_FOR_BLAS), WORD(status.BROKEN)))
    builder.ret(context.cast(builder, returned, signature.return_type, types.int64))
    return module


def _hide_all_but(name: str, module: llvm.ModuleRef) -> None:
    """Let the optimizer drop or change any other definition."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != name:
            value.linkage = llvm.Linkage.internal


def _launched_kept_whole(texts: list[str]) -> list[str]:
    """Keep one copy of each launched kernel, though it may be called directly too."""
    launched = {name for text in texts for name in re.findall(r'@"task\.([^"]+)"', text)}

    def mark(definition: re.Match) -> str:
        return definition[0] + (" noinline" if definition[1] in launched else "")

    return [re.sub(r'(?m)^define [^@]*@"([^"]+)".*', mark, text) for text in texts]
