"""Turns generated source into PTX, and PTX into machine code. Neither step needs a GPU."""

from __future__ import annotations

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

from symcomp.backends.cuda.runtime.device import INSTALL, Unavailable, has_compiler

_PACKAGES = ("numba-cuda-mlir", "numba-cuda", "nvidia-nvvm", "nvidia-nvjitlink")
_one_at_a_time = threading.Lock()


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
    exec(compile(source, path, "exec"), namespace)
    return namespace


def to_ptx(source: str, kernels: Sequence[str], capability: tuple[int, int]) -> dict[str, str]:
    with _one_at_a_time:
        module = execute(source)
        codes = {name: module[name].intermediate_code(capability) for name in kernels}
    # Neither compiler can turn contraction off, but the linker can. It then gives each operation
    # a rounding mode, which also keeps the assembler from fusing it.
    options = "-lto", "-ptx", "-fma=0"
    return {
        name: _linked(code, "LTOIR", "ptx", capability, *options).decode().rstrip("\0")
        for name, code in codes.items()
    }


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


def entry_name(ptx: str) -> str:
    [name] = re.findall(r"\.entry\s+([^\s(]+)", ptx)
    return name


def to_cubin(ptx: str, capability: tuple[int, int]) -> bytes:
    """Assembles here, because a driver refuses PTX that is newer than itself."""
    return _linked(ptx.encode() + b"\0", "PTX", "cubin", capability)


def _linked(code: bytes, kind: str, into: str, capability: tuple[int, int], *options: str) -> bytes:
    from cuda.bindings import nvjitlink

    handle = nvjitlink.create(1 + len(options), ["-arch=sm_{}{}".format(*capability), *options])
    try:
        nvjitlink.add_data(handle, getattr(nvjitlink.InputType, kind), code, len(code), "kernel")
        nvjitlink.complete(handle)
        linked = bytearray(getattr(nvjitlink, f"get_linked_{into}_size")(handle))
        getattr(nvjitlink, f"get_linked_{into}")(handle, linked)
    finally:
        nvjitlink.destroy(handle)
    return bytes(linked)


if __name__ == "__main__":
    _source, _kernels, _capability = json.load(sys.stdin)
    print(json.dumps(to_ptx(_source, _kernels, tuple(_capability))))
