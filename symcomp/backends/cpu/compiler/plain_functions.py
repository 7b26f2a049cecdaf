"""Loads a generated module as functions that are translated for each set of argument types."""

import ast
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, target_extension
from numba.core.compiler_lock import global_compiler_lock

from symcomp.backends.cpu.compiler import target
from symcomp.backends.cpu.compiler.short_calls import WORDS, begin_function
from symcomp.backends.cpu.compiler.translation import (
    Compiled,
    Generated,
    Translator,
    Typed,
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
    """A kernel, a driver or a routine.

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
        is_long, is_part = marks == ["unoptimized"], definition.name != "run"
        # LLVM takes quadratic time over passing thousands of arguments, so these come as words.
        taken = (kinds[0], WORDS) if is_long and not is_part else kinds
        description, builder, values = begin_function(
            context, module, name, taken, is_part and marks != ["routine"]
        )
        if is_long or (is_part and marks == ["driver"]):  # or LLVM would undo the outlining
            builder.function.attributes.add("noinline")
        if is_long:
            builder.function.attributes.add("optnone")
        translator = Translator(context, self.namespace, builder, in_memory=is_long)
        for k, (parameter, kind) in enumerate(zip(definition.args.args, kinds, strict=True)):
            if k and taken != kinds:
                translator.words[parameter.arg] = values[1], k - 1, kind
            else:
                translator.values[parameter.arg] = Typed(values[k], kind)
        with context.push_code_library(library):
            translator.function(definition.body)
        library.add_ir_module(module)
        _discard_instructions(module)
        return Compiled(context, types.int64(*taken), description, library)


def _discard_instructions(module: ir.Module) -> None:
    """Breaks the cycles between blocks and instructions, which the collector is slow to free."""
    for function in module.functions:
        for block in function.blocks:
            block.instructions.clear()
            block.terminator = None
