"""Loads a generated module as functions that are translated for each set of argument types."""

import ast
import keyword
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, target_extension
from numba.core.compiler_lock import global_compiler_lock

from symcomp.backends.cpu.compiler import target
from symcomp.backends.cpu.compiler.pieces import in_pieces, is_long
from symcomp.backends.cpu.compiler.repeated_loops import with_loops_shared
from symcomp.backends.cpu.compiler.short_calls import WORD, WORDS, begin_function
from symcomp.backends.cpu.compiler.translation import (
    Compiled,
    Generated,
    Translator,
    Typed,
    Whole,
    is_plain,
)


def load_module(source: str, filename: str, namespace: dict[str, Any]) -> None:
    """Runs a generated module. If any function in it is not plain, Numba reads them all itself."""
    tree = ast.parse(source, filename)
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    if all(map(is_plain, functions)):
        tree.body = [node for node in tree.body if not isinstance(node, ast.FunctionDef)]
        namespace.update({node.name: PlainFunction(node, namespace) for node in functions})
    exec(compile(tree, filename, "exec"), namespace)


class PlainFunction(Generated):
    """A kernel, a driver, a routine or, with no decorator, a loop that a driver repeats.

    Unlike Numba's dispatchers, it leaves nothing in global registries.
    """

    def __init__(self, definition: ast.FunctionDef, namespace: dict[str, Any]) -> None:
        self.definition, self.namespace = definition, namespace
        self.compiled: dict[tuple, Compiled] = {}

    @property
    def dispatcher(self) -> "PlainFunction":
        """It stands for its own type when it is passed to `launch`."""
        return self

    def specialize(self, kinds: tuple[types.Type, ...]) -> Compiled:
        if kinds not in self.compiled:
            with global_compiler_lock, target_extension.target_override(target.NAME):
                self.compiled[kinds] = self.translate(kinds)
        return self.compiled[kinds]

    def translate(self, kinds: tuple[types.Type, ...]) -> Compiled:
        shared, definition = target.Function.targetdescr.target_context, self.definition
        shared.refresh()
        context = shared.subtarget(error_model=callconv.create_error_model("numpy", shared))
        spelled = "".join(c if c.isascii() else f".{ord(c)}." for c in definition.name)
        name = f"generated.{spelled}.{len(self.compiled)}"
        library, module = context.codegen().create_library(name), context.create_module(name)
        marks = [ast.unparse(decorator) for decorator in definition.decorator_list]
        is_cut = marks == ["driver"] and is_long(definition.body)
        taken = (kinds[0], WORDS) if is_cut else kinds
        description, builder, values = begin_function(
            context, module, name, taken, marks == ["kernel"]
        )
        if not marks:  # a shared loop, which LLVM would copy back to each of its places
            builder.function.attributes.add("noinline")
        given = dict(zip((x.arg for x in definition.args.args), kinds, strict=True))
        with context.push_code_library(library):
            (self.write_cut if is_cut else self.write_whole)(context, builder, given, values)
        library.add_ir_module(module)
        _discard_instructions(module)
        return Compiled(context, types.int64(*taken), description, library)

    def write_whole(
        self, context: Any, builder: ir.IRBuilder, given: dict[str, types.Type], values: list
    ) -> None:
        translator = Translator(Whole(context, self.namespace), builder, None)
        for (parameter, kind), value in zip(given.items(), values):
            translator.bind(parameter, Typed(value, kind))
        translator.function(self.definition.body, WORD(0))

    def write_cut(
        self, context: Any, builder: ir.IRBuilder, given: dict[str, types.Type], values: list
    ) -> None:
        """Writes a long driver, whose arguments after the call come as an array of words."""
        (call, *packed), fixed = given, {*self.namespace, *keyword.kwlist, "range"}
        body, loops = with_loops_shared(self.definition.body, fixed)
        body, shared = in_pieces(body, [*packed, call])
        frame = cgutils.alloca_once(builder, WORD, len(shared))
        cgutils.raw_memcpy(builder, frame, values[1], WORD(len(packed)), WORD(8))
        namespace = self.namespace | {x.name: PlainFunction(x, self.namespace) for x in loops}
        slots = {name: k for k, name in enumerate(shared)}
        translator = Translator(Whole(context, namespace, slots, dict(given)), builder, frame)
        translator.bind(call, Typed(values[0], given[call]))
        translator.function(body, WORD(0))


def _discard_instructions(module: ir.Module) -> None:
    """Breaks the cycles between blocks and instructions, which the collector is slow to free."""
    for function in module.functions:
        for block in function.blocks:
            block.instructions.clear()
            block.terminator = None
