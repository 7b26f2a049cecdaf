"""Writes a CPU function as a Python module that runs without symcomp."""

from __future__ import annotations

import re
from collections.abc import Sequence

from symcomp.backends.cpu.executor import CpuExecutor
from symcomp.backends.cpu.source.module import Module
from symcomp.backends.source.layout import wrapped
from symcomp.backends.source.names import Names
from symcomp.backends.source.writer import type_name
from symcomp.graph.node import Node
from symcomp.loops.variants import argument_names
from symcomp.storage.export.file import CALLING, ExportedFile, renamed

_CPU, _STANDALONE = "symcomp.backends.cpu", "symcomp.storage.export.standalone"
# The definitions that rely on symcomp's runtime, and where their plain forms are.
_REPLACED = {
    (f"{_CPU}.{module}", name): f"{_STANDALONE}.{home}"
    for module, name, home in (
        ("compiler.target", "jit", "native"),
        ("routines.shared", "shared", "native"),
        ("support", "call_native", "native"),
        ("status", "TOO_LARGE_FOR_BLAS", "native"),
        ("support", "launch", "serial"),
        ("routines.shared", "shares", "serial"),
        ("routines.products", "matrix_product", "serial"),
        ("routines.products", "multiply_alone", "serial"),
    )
}
_HELPERS = {
    f"{_STANDALONE}.arrays": ("as_input", "begin", "data_of", "finish", "present", "take"),
    f"{_CPU}.support": ("stack",),
    f"{_CPU}.status": ("CHECK_FAILED",),
    CALLING: ("Failure",),
}
_DECORATORS = ("kernel", "routine", "driver", "unoptimized")
_LOCALS = ("words", "status", "results", "arrays", "check", "details", "np", "njit")
_SPARE_SLOTS = 8  # for the routines
_STATE_WORDS = 5  # the check that failed, and its details

_DOCSTRING = """The function `{entry}`, exported by symcomp. It needs Numba, NumPy and SciPy.

`{entry}` checks its arguments, and keeps the shared values in the dict `{state}`.
`{entry}_njit` is for calls from compiled code. It keeps nothing: it takes the shared values after
the inputs, and returns their updates after the outputs. Both compile when they are first called.
"""


def module_text(executor: CpuExecutor) -> str:
    file = ExportedFile(executor, _REPLACED)
    for module, names in _HELPERS.items():
        file.use(module, *names)
    file.use("numba", "njit", "int64", *{type_name(x.dtype) for x in _arrays(executor)})
    reserved = [*file.imports, *_LOCALS, "Interface", "run_usual", "run_general"]
    modules = {"usual": executor.generate(executor.USUAL, reserved=reserved)[1]}
    if _guards(modules["usual"]):
        reserved += re.findall(r"(?m)^def (\w+)", modules["usual"].source)
        modules["general"] = executor.generate(executor.GENERAL, reserved=reserved)[1]
    scope = Names(reserved)
    parameters = [scope.fresh(x) for x in argument_names(executor.leaves)[len(file.constants) :]]
    code = [
        " = ".join([*_DECORATORS, 'njit(error_model="numpy", nogil=True)']),
        file.python_entry(),
        _compiled_entry(file, parameters, list(modules)),
    ]
    errors = []
    for variant, module in modules.items():
        code.append(renamed(file.without_imports(module.source), {"run": f"run_{variant}"}))
        code.append(_wrapper(file, parameters, variant, module))
        errors.append(f"_{variant.upper()}_ERRORS = {file.wordings(module.checks)}")
    for name in _DECORATORS:
        file.imports.pop(name, None)
    data = file.data([f"_{variant}" for variant in modules])
    return file.text(_DOCSTRING, code, "\n".join([*errors, data]))


def _arrays(executor: CpuExecutor) -> list[Node]:
    return [*executor.leaves, *executor.specification.program.values]


def _guards(module: Module) -> tuple[int, ...]:
    return tuple(k for k, check in enumerate(module.checks) if check.source is None)


def _definition(name: str, parameters: Sequence[str], body: Sequence[str]) -> str:
    lines = ["@driver", *wrapped(f"def {name}({', '.join(parameters)}):", "")]
    for line in body:
        text = line.lstrip()
        indent = " " * (4 + len(line) - len(text))
        lines += [indent + text] if text.startswith("raise ValueError") else wrapped(text, indent)
    return "\n".join(lines)


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _compiled_entry(file: ExportedFile, parameters: list[str], variants: list[str]) -> str:
    leaves = file.executor.leaves[len(file.constants) :]
    typed = [f"as_input({x}, {type_name(n.dtype)}, {n.ndim})" for x, n in zip(parameters, leaves)]
    body = [f"arrays = {_tuple(typed)}"]
    for k, (name, leaf) in enumerate(zip(parameters, leaves)):
        for axis, size in enumerate(leaf.shape):
            if isinstance(size, int):
                body.append(f"if arrays[{k}].shape[{axis}] != {size}:")
                body.append(
                    f'    raise ValueError("axis {axis} of {name} must have length {size}")'
                )
    count = len(file.specification.program.values)
    is_single = file.specification.layout == 0 and count == 1
    body.append(f"results = _{variants[0]}(*arrays)")
    if len(variants) > 1:
        body += ["if results is None:", f"    return _{variants[1]}(*arrays)" + "[0]" * is_single]
    body.append("return present(results)" + "[0]" * is_single)
    return _definition("_ENTRY_njit", parameters, body)


def _wrapper(file: ExportedFile, parameters: list[str], variant: str, module: Module) -> str:
    """Calls a driver with arrays. It gives the results, or None if a guard refuses the sizes."""
    results, arrays = file.specification.program.values, [*file.constants, *parameters]
    slots = max(module.plan.slots.values(), default=0) + _SPARE_SLOTS
    length = _STATE_WORDS + 2 * max(slots, len(results))
    sizes = [
        f"{name}.shape[{axis}]"
        for name, leaf in zip(arrays, file.executor.leaves)
        for axis, size in enumerate(leaf.shape)
        if isinstance(size, Node)
    ]
    arguments = [f"begin(words, {length})", *(f"data_of({name})" for name in arrays), *sizes]
    taken = [f"take(words, {k}, {type_name(x.dtype)}, {x.ndim})" for k, x in enumerate(results)]
    body = [
        f"words = stack(int64, {length})",
        f"status = run_{variant}({', '.join(arguments)})",
        "if status == 0:",
        f"    results = {_tuple(taken)}",
        f"    finish(words, {length})",
        "    return results",
        f"finish(words, {length})",
    ]
    if guards := _guards(module):
        body += [f"if status == CHECK_FAILED and words[0] in {guards}:", "    return None"]
    if len(module.checks) > len(guards):
        details = ", ".join(f"words[{k}]" for k in range(_STATE_WORDS))
        body.append("if status == CHECK_FAILED:")
        body.append(f"    raise Failure(_{variant.upper()}_ERRORS, {details})")
    body.append('raise MemoryError("could not allocate an array")')
    return _definition(f"_{variant}", parameters, body)
