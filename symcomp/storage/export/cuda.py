"""Writes a CUDA function as a Python module that runs without symcomp."""

from __future__ import annotations

from symcomp.backends.cuda.executor import CudaExecutor
from symcomp.backends.cuda.source.module import Module
from symcomp.backends.source.interface import wording
from symcomp.ops.scalar_table import SCALARS
from symcomp.storage.export.embedding import is_own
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
    called = {name for module in modules.values() for name in module.host_calls}
    if called & SCALARS.keys() <= on_host.SCALARS.keys():
        replaced["symcomp.ops.scalar_table", "SCALARS"] = on_host.__name__
    file = ExportedFile(executor, replaced)
    file.use("symcomp.storage.export.standalone.on_device", "DeviceInterface", "DeviceVariant")
    code, variants = [], []
    for variant, module in modules.items():
        code.append(f"_{variant.upper()} = {long_string(_embedded_form(file, module))}")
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


def _embedded_form(file: ExportedFile, module: Module) -> str:
    """Generated source that imports from the embedded modules."""
    for home, name in module.imports:
        if is_own(home):
            file.embedding.add(*file.embedding.target(home, name, None))
    imports = file.embedding.import_lines((name, home, name) for home, name in module.imports)
    return "\n".join([*imports, module.code])
