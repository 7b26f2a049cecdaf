"""Writes a CPU function as a Python module that runs without symcomp."""

from __future__ import annotations

from typing import Any

from symcomp.backends.cpu.executor import CpuExecutor
from symcomp.backends.cpu.source.drivers import DriverWriter
from symcomp.backends.cpu.source.vocabulary import FOREIGN, HOMES, MARKS, ROUTINES
from symcomp.backends.source.layout import as_tuple, wrapped
from symcomp.backends.source.names import Names
from symcomp.backends.source.writer import type_name
from symcomp.graph.checks import literal_text
from symcomp.loops.assumptions import Assumptions
from symcomp.loops.elements import Buffer
from symcomp.loops.variants import argument_names
from symcomp.ops.allocation import array_and_line
from symcomp.storage.export.file import CALLING, ExportedFile

_CPU, _STANDALONE = "symcomp.backends.cpu", "symcomp.storage.export.standalone"
# The definitions that rely on symcomp's runtime, and where their plain forms are.
REPLACED = {
    (f"{_CPU}.{module}", name): f"{_STANDALONE}.{home}"
    for module, name, home in (
        ("compiler.routine_translation", "jit", "native"),
        ("routines.shared", "shared", "native"),
        ("support", "call_native", "native"),
        ("status", "TOO_LARGE_FOR_BLAS", "native"),
        ("support", "launch", "serial"),
        ("routines.shared", "shares", "serial"),
        ("routines.products", "matrix_product", "serial"),
        ("routines.products", "matrix_products", "serial"),
        ("routines.products", "multiply_alone", "serial"),
    )
}
# Where each name of the generated source is, in the form that Numba's own front end takes.
PORTABLE_HOMES = {
    **HOMES,
    **dict.fromkeys(("Failure", "OtherSizes"), CALLING),
    **dict.fromkeys(("bounds", "unlock"), f"{_STANDALONE}.serial"),
    **dict.fromkeys(
        ("empty", "offset", "on_arrays", "on_stack", "reshaped"), f"{_STANDALONE}.arrays"
    ),
    **dict.fromkeys(("as_input", "detached", "entry", "variant"), f"{_STANDALONE}.entering"),
}

_DOCSTRING = """The function `{entry}`, exported by symcomp. It needs Numba, NumPy and SciPy.

`{entry}` checks its arguments, and keeps the shared values in the dict `{state}`.
`{entry}_njit` is for calls from compiled code. It keeps nothing: it takes the shared values after
the inputs, and returns their updates after the outputs. Both compile when they are first called.
"""


def module_text(executor: CpuExecutor) -> str:
    """The function's source and its support, and then the variant for all other sizes."""
    if executor.row_updates:  # its user holds the arrays of its state, and may keep the old ones
        executor = type(executor)(executor.specification, in_place=False)
    file = ExportedFile(executor, REPLACED)
    reserved = [*file.imports, *PORTABLE_HOMES, "njit", "partial", "arrays"]
    modules = {"_usual": _generated(executor, executor.USUAL, reserved)}
    if any(check.source is None for check in modules["_usual"].checks):
        modules["_general"] = _generated(executor, executor.GENERAL, reserved)
    used = {"as_input", "detached", "variant", *(type_name(x.dtype) for x in executor.leaves)}
    used = used.union(*(module.imports for module in modules.values()))
    routines = sorted(used.intersection(ROUTINES))
    for name in sorted(used & PORTABLE_HOMES.keys()) + ["on_arrays"] * bool(routines):
        file.use(PORTABLE_HOMES[name], name)
    for home, offered in FOREIGN.items():
        file.use(home, *used.intersection(offered))
    file.use("numba", "njit")
    file.use("functools", "partial")
    rest = ["\n".join(f"{name} = on_arrays({name})" for name in routines)] if routines else []
    for name, module in modules.items():
        rest += [*(module.code if name == "_general" else ()), f"{name} = variant({module.model})"]
    constants = ", ".join(file.constants)
    variants = [f"partial({name}, {constants})" if constants else name for name in modules]
    rest += [
        _compiled_entry(file, Names(reserved), list(modules)),
        file.data(variants, njit=True),
    ]
    marks = " = ".join([*MARKS, 'njit(error_model="numpy", nogil=True)'])
    return file.text(_DOCSTRING, [marks, *modules["_usual"].code], rest)


def _generated(executor: CpuExecutor, assumed: Assumptions, reserved: list[str]) -> Any:
    """A variant whose allocations carry their errors, since no graph will be there to word them."""
    errors: dict[Buffer, str] = {}

    class Writer(DriverWriter):
        def room(self, array: Buffer) -> str | None:
            if where := super().room(array):
                errors[array] = self.names.of(("error", array), f"NO_ROOM_{len(errors)}")
            return where and f"{where}, error={errors[array]}"

    lowered, module = executor.generate(assumed, writer_class=Writer, reserved=reserved)
    messages = []
    for array, name in errors.items():
        what, line = map(literal_text, array_and_line(executor.held_by(lowered, array), array.hint))
        message = f"cannot allocate {{0:,.0f}} bytes for {what}{line}"
        messages.append(f"{name} = {message!r}")
    return module._replace(code=[*module.code, "\n".join(messages)])


def _compiled_entry(file: ExportedFile, scope: Names, variants: list[str]) -> str:
    """Compiled code cannot tell errors apart, so after any it tries the general variant."""
    count = len(file.constants)
    parameters = [*map(scope.fresh, argument_names(file.executor.leaves)[count:])]
    inputs = [*zip(parameters, file.executor.leaves[count:])]
    typed = [f"as_input({name}, {type_name(x.dtype)}, {x.ndim})" for name, x in inputs]
    lines = ["@driver", *wrapped(f"def _compiled({', '.join(parameters)}):", "")]
    lines += wrapped(f"arrays = {as_tuple([*file.constants, *typed])}", "    ")
    for k, (name, leaf) in enumerate(inputs, count):
        for axis, size in enumerate(leaf.shape):
            if isinstance(size, int):
                lines.append(f"    if arrays[{k}].shape[{axis}] != {size}:")
                lines.append(
                    f'        raise ValueError("axis {axis} of {name} must have length {size}")'
                )
    *first, last = (f"return {name}(*arrays)" for name in variants)
    for call in first:
        lines += ["    try:", f"        {call}", "    except Exception:", "        pass"]
    return "\n".join([*lines, f"    {last}"])
