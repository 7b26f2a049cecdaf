"""Loads a generated module as functions that are translated for each set of argument types."""

import ast
from importlib import import_module
from typing import Any

from numba import types

from symcomp.backends.cpu.compiler.array_translation import (
    CALL,
    ArrayTranslator,
    Generated,
    Shape,
)
from symcomp.backends.cpu.compiler.short_calls import WORDS
from symcomp.backends.cpu.compiler.target import Compiled, new_function
from symcomp.backends.cpu.compiler.translation import Typed
from symcomp.backends.cpu.runtime.signature import Signature
from symcomp.backends.cpu.source.vocabulary import HOMES, PORTABLE, PREPARE

_MODEL = "run"


def load_model(tree: ast.Module, signature: Signature, namespace: dict[str, Any]) -> Generated:
    """The first function of a module. It takes the call, its pointers, then their unknown sizes.

    What the module has besides functions and imports serves only callers in Python.
    """
    for node in (x for x in tree.body if isinstance(x, ast.ImportFrom)):
        for name in (alias.name for alias in node.names):
            if home := HOMES.get(name) if node.module == PORTABLE else node.module:
                namespace[name] = getattr(import_module(home), name)
    functions = [_read(x, namespace) for x in tree.body if isinstance(x, ast.FunctionDef)]
    namespace.update({function.name: function for function in functions})
    model = functions[0]
    model.name, model.body = _MODEL, model.body[:-1]  # the native entry has the results already
    if PREPARE in namespace:  # in line, so that LLVM knows what the guards have proved
        model.body[:1] = [s for s in namespace[PREPARE].body if not isinstance(s, ast.Return)]
    for name, (_, shape) in zip(model.parameters[1:], signature.inputs, strict=True):
        unknown = {axis: f"{name}.{axis}" for axis, size in enumerate(shape) if size is None}
        model.shapes[name] = [
            ast.Name(unknown[axis]) if axis in unknown else ast.Constant(size)
            for axis, size in enumerate(shape)
        ]
        model.parameters += unknown.values()
    return model


def _read(definition: ast.FunctionDef, namespace: dict[str, Any]) -> Generated:
    """Each size in an annotation such as ``float64[N, 3]`` becomes one more parameter."""
    shapes: dict[str, Shape] = {}
    for parameter in definition.args.args:
        if isinstance(parameter.annotation, ast.Subscript):
            axes = parameter.annotation.slice
            shapes[parameter.arg] = [
                ast.Name(f"{size.id}.") if isinstance(size, ast.Name) else size
                for size in (axes.elts if isinstance(axes, ast.Tuple) else [axes])
            ]
    sizes = {x.id: None for shape in shapes.values() for x in shape if isinstance(x, ast.Name)}
    parameters = [CALL, *(parameter.arg for parameter in definition.args.args), *sizes]
    mark = ast.unparse(definition.decorator_list[0])
    return PlainFunction(definition.name, mark, parameters, shapes, definition.body, namespace)


class PlainFunction(Generated):
    def translate(self, kinds: tuple[types.Type, ...]) -> Compiled:
        spelled = "".join(c if c.isascii() else f".{ord(c)}." for c in self.name)
        name = f"generated.{spelled}.{len(self.compiled)}"
        is_long, is_part = self.mark == "unoptimized", self.name != _MODEL
        # LLVM takes quadratic time over passing thousands of arguments, so these come as words.
        taken = (kinds[0], WORDS) if is_long and not is_part else kinds
        with new_function(name, taken, is_part) as (compiled, builder, values):
            if is_long or (is_part and self.mark == "driver"):  # or LLVM would undo the outlining
                builder.function.attributes.add("noinline")
            if is_long:
                builder.function.attributes.add("optnone")
            translator, given = ArrayTranslator(compiled.context, self, builder), {}
            for k, (parameter, kind) in enumerate(zip(self.parameters, kinds, strict=True)):
                if k and taken != kinds:
                    translator.words[parameter] = values[1], k - 1, kind
                else:
                    given[parameter] = Typed(values[k], kind)
            translator.function(given, self.body)
        return compiled._replace(returned=translator.returned)
