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

from symcomp.runtime.cuda.device import INSTALL, Unavailable, has_compiler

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
        # For the newest GPUs, the text comes with the end mark of a C string.
        texts = {name: module[name].ptx(capability).rstrip("\0") for name in kernels}
    return {name: _without_uncalled(ptx) for name, ptx in texts.items()}


def _without_uncalled(ptx: str) -> str:
    """numba-cuda-mlir also emits, and exports, each function that it has inlined."""
    parts = re.split(r"(?m)^(?=\.(?:visible|weak|func)\b)", re.sub(r"\s*// \.globl.*", "", ptx))
    calls = " ".join(re.findall(r"\bcall\b[^;]*", ptx))

    def is_needed(part: str) -> bool:
        defined = re.match(r"\.visible \.func\s*(?:\(.*?\))?\s*([\w$]+)", part)
        return not defined or defined[1] in calls

    return "".join(filter(is_needed, parts))


def to_ptx_elsewhere(
    source: str, kernels: Sequence[str], capability: tuple[int, int]
) -> dict[str, str]:
    """Compiles in a new process, since one that simulates kernels cannot also compile them."""
    if not has_compiler():
        raise Unavailable(f"PTX needs a compiler, even under the simulator. Run: {INSTALL}")
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"}
    places = [str(Path(__file__).parents[3]), environment.get("PYTHONPATH")]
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
    from cuda.bindings import nvjitlink

    handle = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        text = ptx.encode() + b"\0"
        nvjitlink.add_data(handle, nvjitlink.InputType.PTX, text, len(text), "kernel")
        nvjitlink.complete(handle)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(handle))
        nvjitlink.get_linked_cubin(handle, cubin)
    finally:
        nvjitlink.destroy(handle)
    return bytes(cubin)


if __name__ == "__main__":
    _source, _kernels, _capability = json.load(sys.stdin)
    print(json.dumps(to_ptx(_source, _kernels, tuple(_capability))))
