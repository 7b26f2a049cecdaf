"""Compile a generated module to object code."""

import ast
import linecache
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import from_dtype, types
from numpy import dtype

from symcomp.backends.cpu import status
from symcomp.backends.cpu.compiler.array_translation import ARRAYS
from symcomp.backends.cpu.compiler.plain_functions import load_model
from symcomp.backends.cpu.compiler.short_calls import WORD, WORDS, word_at
from symcomp.backends.cpu.compiler.target import Compiled, Pointer
from symcomp.backends.cpu.routines.shared import specialization
from symcomp.backends.cpu.runtime import machine
from symcomp.backends.cpu.runtime.artifact import Artifact
from symcomp.backends.cpu.runtime.signature import Signature
from symcomp.backends.cpu.source.vocabulary import PORTABLE
from symcomp.backends.cpu.support import ADDRESS, CALL
from symcomp.backends.cpu.vector_math.shared_copies import inlining_at_most
from symcomp.graph import forking

# Calls of long scalar functions, such as `exp`, beyond this many share one copy of each.
_MOST_INLINED = 40
_MOST_ARGUMENTS = 128
_LINES_OF_LONG_MODULE = 16_000  # of IR


def build(source: str, signature: Signature, digest: str, arrays: Iterable[str] = ()) -> Artifact:
    """Compile the model in `source`, with all that it calls. Errors number its `arrays`."""
    name = f"symcomp_start_{digest}"
    with forking.lock:
        target = machine.target_machine()
        code, symbols = machine.emit(_optimized(source, signature, arrays, name, target), target)
    return Artifact(code, name, signature, symbols)


def build_routine(symbol: str) -> tuple[bytes, tuple[str, ...]]:
    """Compile a shared routine. Return its object code, and the symbols that it needs."""
    with forking.lock:
        target, compiled = machine.target_machine(), specialization(symbol)
        own = f'@"{compiled.description.mangled_name}"'
        texts = [text.replace(own, f'@"{symbol}"') for text in compiled.library.all_modules()]
        return machine.emit(_linked(texts, symbol, target, lightly=True), target)


def llvm_ir(source: str, signature: Signature, arrays: Iterable[str] = ()) -> str:
    """Return the optimized LLVM IR of a generated module."""
    with forking.lock:
        return str(_optimized(source, signature, arrays, "symcomp_start", machine.target_machine()))


def assembly(source: str, signature: Signature, arrays: Iterable[str] = ()) -> str:
    """Return the assembly code of a generated module."""
    with forking.lock:
        target = machine.target_machine()
        return target.emit_assembly(_optimized(source, signature, arrays, "symcomp_start", target))


def _optimized(
    source: str, signature: Signature, arrays: Iterable[str], name: str, target: llvm.TargetMachine
) -> llvm.ModuleRef:
    pointers = [Pointer(from_dtype(dtype(each))) for each, _ in signature.inputs]
    with _imported(source, signature, arrays) as driver, inlining_at_most(_MOST_INLINED):
        compiled = driver.specialize((CALL, *pointers, *[types.int64] * signature.unknown_sizes))
    return _linked([str(_start(compiled, name)), *compiled.library.all_modules()], name, target)


def _linked(
    texts: list[str], name: str, target: llvm.TargetMachine, lightly: bool = False
) -> llvm.ModuleRef:
    """Join and optimize modules, of which only the function `name` is called from outside."""
    context = llvm.create_context()  # the global one never frees its constants and types
    module, *others = (machine.parse(text, target, context) for text in _launched_kept_whole(texts))
    for other in others:
        module.link_in(other)
    # The vectorizer looks for the vector variants of functions late, so they stay until then.
    # LLVM takes quadratic time to simplify the arguments of a hidden function.
    wide = (f.name for f in module.functions if len([*f.arguments]) > _MOST_ARGUMENTS)
    _hide_all_but((name, "symcomp_", *wide), module)
    module.verify()
    lines = sum(text.count("\n") for text in texts)
    machine.optimize(module, target, lightly, long=lines > _LINES_OF_LONG_MODULE)
    _hide_all_but((name,), module)
    machine.drop_unused(module, target)
    return module


@contextmanager
def _imported(source: str, signature: Signature, arrays: Iterable[str]) -> Iterator[Any]:
    """The model of a generated module, or the function ``run`` of one that is written by hand."""
    tree, namespace = ast.parse(source), dict[str, Any](complex=complex)
    namespace[ARRAYS] = {name: number for number, name in enumerate(arrays)}
    try:
        if any(isinstance(x, ast.ImportFrom) and x.module == PORTABLE for x in tree.body):
            yield load_model(tree, signature, namespace)
        else:
            path = f"<module {hash(source)}>"
            linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
            exec(compile(source, path, "exec"), namespace)
            yield namespace["run"]
    finally:
        namespace.clear()  # frees the syntax tree, without a wait for the collector


def _start(compiled: Compiled, name: str) -> ir.Module:
    """Define ``name(call, words)``, which calls the driver with one argument from each word.

    A long driver takes the words as they are.
    """
    context, signature = compiled.context, types.int64(*compiled.description.argtypes)
    if not all(isinstance(kind, types.Integer) for kind in compiled.returned):
        raise TypeError(f"a driver must return an integer status, not {compiled.returned[0]}")
    module = context.create_module(name)
    start = ir.Function(module, ir.FunctionType(WORD, [ADDRESS, WORD.as_pointer()]), name)
    builder = ir.IRBuilder(start.append_basic_block())
    call, words = start.args
    values = [call]
    for index, kind in enumerate(signature.args[1:]):
        held = word_at(builder, words, index, context.get_value_type(kind))
        values.append(words if kind == WORDS else builder.load(held))
    driver = context.declare_function(module, compiled.description)
    outcome, returned = context.call_conv.call_function(
        builder, driver, signature.return_type, signature.args, values
    )
    with builder.if_then(outcome.is_error, likely=False):
        code = builder.sext(outcome.code, WORD)
        builder.ret(builder.select(outcome.is_user_exc, code, WORD(status.BROKEN)))
    builder.ret(context.cast(builder, returned, signature.return_type, types.int64))
    return module


def _hide_all_but(prefixes: tuple[str, ...], module: llvm.ModuleRef) -> None:
    """Let the optimizer drop or change any other definition."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and not value.name.startswith(prefixes):
            value.linkage = llvm.Linkage.internal


def _launched_kept_whole(texts: list[str]) -> list[str]:
    """Keep one copy of each launched kernel, though it may be called directly too."""
    launched = {name for text in texts for name in re.findall(r'@"task\.([^"]+)"', text)}

    def mark(definition: re.Match) -> str:
        return definition[0] + (" noinline" if definition[1] in launched else "")

    return [re.sub(r'(?m)^define [^@]*@"([^"]+)".*', mark, text) for text in texts]
