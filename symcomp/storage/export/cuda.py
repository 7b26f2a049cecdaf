"""Writes a CUDA function as a Python module that runs without symcomp."""

from __future__ import annotations

import ast
import re
from typing import Any

from symcomp.backends.cuda.executor import CudaExecutor
from symcomp.backends.source.interface import wording
from symcomp.ops.scalar_table import SCALARS
from symcomp.storage.export.embedding import imported_by, is_own
from symcomp.storage.export.file import ExportedFile, listed, long_string
from symcomp.storage.export.standalone import on_host

_DOCSTRING = """The function `{entry}`, exported by symcomp for CUDA.

It needs Numba, NumPy, SciPy, CuPy and numba-cuda-mlir; with NUMBA_ENABLE_CUDASIM=1, only the first
three. `{entry}` checks its arguments, and keeps the shared values in the dict `{state}`.
Its kernels compile when it is first called.
"""


def module_text(executor: CudaExecutor) -> str:
    modules = {"usual": executor.generate(executor.USUAL)[1]}
    if any(check.source is None for check in modules["usual"].checks):
        modules["general"] = executor.generate(executor.GENERAL)[1]
    replaced = {}
    called = {x for module in modules.values() for x in re.findall(r"host\.(\w+)", module.driver)}
    if called & SCALARS.keys() <= on_host.SCALARS.keys():
        replaced["symcomp.ops.scalar_table", "SCALARS"] = on_host.__name__
    file = ExportedFile(executor, replaced)
    file.use("symcomp.storage.export.standalone.on_device", "DeviceInterface", "DeviceVariant")
    code, variants = [], []
    for variant, module in modules.items():
        code.append(f"_{variant.upper()} = {long_string(_embedded_form(file, module.source))}")
        settings = {
            "source": f"_{variant.upper()}",
            "kernels": listed((f"{k!r}: {v}" for k, v in module.kernels.items()), "{}"),
            "errors": listed((repr(wording(executor, check)) for check in module.checks), "[]"),
            "constants": f"[{', '.join(file.constants)}]",
            "unknown_sizes": executor.unknown_sizes,
            "fastmath": executor.specification.options.fastmath,
        }
        variants.append("DeviceVariant" + listed((f"{k}={v}" for k, v in settings.items()), "()"))
    return file.text(_DOCSTRING, code, [file.data(variants, "DeviceInterface")])


def _embedded_form(file: ExportedFile, source: str) -> str:
    """Generated source that imports from the embedded modules."""
    imports: list[Any] = []
    end = 0
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom):
            imports += [(local, *place) for local, place in imported_by(node).items()]
            end = node.end_lineno or end
    for _, module, name in imports:
        if is_own(module):
            file.embedding.add(*file.embedding.target(module, name, None))
    return "\n".join([*file.embedding.import_lines(imports), *source.split("\n")[end:]])
