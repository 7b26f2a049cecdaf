"""Turns generated source into machine code, or into PTX to read. Neither needs a GPU."""

from __future__ import annotations

import ast
import importlib.metadata
import json
import linecache
import os
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from symcomp.backends.cuda.axes import AddressArithmetic
from symcomp.backends.cuda.runtime.device import INSTALL, Unavailable, has_compiler

_PACKAGES = ("numba-cuda-mlir", "numba-cuda", "nvidia-nvvm", "nvidia-nvjitlink")
# With one register more than these, a multiprocessor runs a block fewer. A kernel that is only a
# little over is bound to them. Bounding them all makes the assembler take more, or spill.
_REGISTER_BOUNDS, _MOST_SQUEEZE = (64, 80, 128), 1.2
_REPORTING = "-Xptxas=-v", "-no-cache"
_one_at_a_time = threading.Lock()


class LinkError(RuntimeError):
    def __str__(self) -> str:
        found = ", ".join(f"{name} {version}" for name, version in versions().items())
        return (
            f"NVIDIA's linker refused a kernel: {self.args[0]}\nInstalled: {found}\n"
            "If nvJitLink is older than NVVM, run: pip install --upgrade nvidia-nvjitlink"
        )


def versions() -> dict[str, str]:
    """The installed packages that compiled kernels depend on."""
    found = {}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def execute(source: str, given: dict[str, Any] | None = None) -> dict[str, Any]:
    """Runs a generated module, in such a way that tracebacks and compilers can show its lines."""
    digest = sha256(source.encode()).hexdigest()[:12]
    path = f"<symcomp cuda {digest}>"
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    namespace = {"__name__": f"symcomp_cuda_{digest}", **(given or {})}
    code: Any = source
    if "by_axes" in source:  # a driver has none, and so starts without this walk
        code = ast.fix_missing_locations(AddressArithmetic().visit(ast.parse(source)))
    exec(compile(code, path, "exec"), namespace)
    return namespace


def intermediate_codes(
    source: str, kernels: Sequence[str], capability: tuple[int, int]
) -> dict[str, bytes]:
    with _one_at_a_time:
        module = execute(source)
        return {name: module[name].intermediate_code(capability) for name in kernels}


def as_ptx(code: bytes, capability: tuple[int, int]) -> str:
    return _linked(code, "ptx", capability, "-ptx")[0].decode().rstrip("\0")


def as_cubin(code: bytes, capability: tuple[int, int]) -> bytes:
    """Machine code, because a driver refuses PTX that is newer than itself.

    It is not made from the PTX: the linker would assemble that as a part of some larger program,
    which costs a kernel up to half as many registers again.
    """
    cubin, report = _linked(code, "cubin", capability, *_REPORTING)
    used = max(map(int, re.findall(r"Used (\d+) registers", report)), default=0)
    for bound in _REGISTER_BOUNDS:
        if bound < used <= bound * _MOST_SQUEEZE:
            return _linked(code, "cubin", capability, f"-maxrregcount={bound}")[0]
    return cubin


def to_ptx(source: str, kernels: Sequence[str], capability: tuple[int, int]) -> dict[str, str]:
    codes = intermediate_codes(source, kernels, capability)
    return {name: as_ptx(code, capability) for name, code in codes.items()}


def to_ptx_elsewhere(
    source: str, kernels: Sequence[str], capability: tuple[int, int]
) -> dict[str, str]:
    """Compiles in a new process, since one that simulates kernels cannot also compile them."""
    if not has_compiler():
        raise Unavailable(f"PTX needs a compiler, even under the simulator. Run: {INSTALL}")
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"}
    places = [str(Path(__file__).parents[4]), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, places))
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=json.dumps([source, kernels, capability]),
        env=environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"compiling the kernels failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def entry_name(cubin: bytes) -> str:
    """A kernel alone has a section for its parameters."""
    [name] = set(re.findall(rb"\0\.nv\.constant0\.([\w$]+)", cubin))
    return name.decode()


def _linked(code: bytes, into: str, capability: tuple[int, int], *more: str) -> tuple[bytes, str]:
    from cuda.bindings import nvjitlink

    # Neither compiler can turn contraction off, but the linker can. It then gives each operation
    # a rounding mode, which also keeps the assembler from fusing it.
    options = ["-arch=sm_{}{}".format(*capability), "-lto", "-fma=0", *more]
    handle = nvjitlink.create(len(options), options)

    def fetch(what: str) -> bytes:
        contents = bytearray(getattr(nvjitlink, f"get_{what}_size")(handle))
        getattr(nvjitlink, f"get_{what}")(handle, contents)
        return bytes(contents)

    try:
        nvjitlink.add_data(handle, nvjitlink.InputType.LTOIR, code, len(code), "kernel")
        nvjitlink.complete(handle)
        return fetch(f"linked_{into}"), fetch("info_log").decode(errors="replace")
    except nvjitlink.nvJitLinkError as error:
        log = fetch("error_log").decode(errors="replace").strip("\0\n")
        raise LinkError(log or str(error)) from error
    finally:
        nvjitlink.destroy(handle)


if __name__ == "__main__":
    _source, _kernels, _capability = json.load(sys.stdin)
    print(json.dumps(to_ptx(_source, _kernels, tuple(_capability))))
