"""Binds generated kernels to a compiler: numba-cuda-mlir, or else the older numba-cuda."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph.dtypes import NAMES

USES_MLIR = importlib.util.find_spec("numba_cuda_mlir") is not None

if USES_MLIR:
    from numba_cuda_mlir import cuda, extending, tools, types
    from numba_cuda_mlir.cuda import libdevice

    as_array = cuda.carray
    _OVERLOAD_OPTIONS = {"typing_registry": extending.typing_registry}
else:
    if not hasattr(np, "row_stack"):  # numba-cuda refers to it while loading; NumPy 2.5 has none
        np.row_stack = np.vstack  # type: ignore[assignment]
    from numba import cuda
    from numba.cuda import dispatcher, extending, libdevice, types
    from numba.cuda.np.numpy_support import carray

    as_array = carray
    _OVERLOAD_OPTIONS = {}

WARP_SIZE = 32
TYPES = {name: getattr(types, "boolean" if name == "bool" else name) for name in NAMES}
device = cuda.jit(device=True)


class Kernel(NamedTuple):
    function: Callable[..., None]
    parameters: list[str]

    def ptx(self, capability: tuple[int, int]) -> str:
        signature = tuple(
            types.CPointer(TYPES[name[:-1]]) if name.endswith("*") else TYPES[name]
            for name in self.parameters
        )
        with _compiling_for(capability):
            return cuda.compile(
                self.function, signature, device=False, abi="numba", cc=capability, output="ptx"
            )[0]


def kernel(parameters: str) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, parameters.replace(",", " ").split())


@contextmanager
def _compiling_for(capability: tuple[int, int]) -> Iterator[None]:
    """Both compilers ask for the current device even when told one, and there may be none."""
    if USES_MLIR:
        extending.refresh_registries()
        owner, name, text = tools, "get_gpu_compute_capability", "sm_{}{}".format(*capability)
    else:
        owner, name = dispatcher, "get_current_device"

    def answer(as_type: type = str) -> Any:
        if USES_MLIR:
            return capability if as_type is tuple else text
        return SimpleNamespace(compute_capability=capability)

    original = getattr(owner, name)
    setattr(owner, name, answer)
    try:
        yield
    finally:
        setattr(owner, name, original)


def specialized(make: Callable[[str], Any], arity: int) -> Any:
    def choose(x: Any) -> Any:
        return make(str(getattr(x, "literal_type", x)))

    def unary(x: Any) -> Any:
        chosen = choose(x)
        return lambda x: chosen(x)

    def binary(x: Any, y: Any) -> Any:
        chosen = choose(x)
        return lambda x, y: chosen(x, y)

    def function(*operands: Any) -> Any:
        raise TypeError("only a kernel can call a device function")

    extending.overload(function, strict=False, **_OVERLOAD_OPTIONS)((unary, binary)[arity - 1])
    return function


def library(name: str, dtype: str) -> Any:
    return getattr(libdevice, name + "f" * (dtype == "float32"))
