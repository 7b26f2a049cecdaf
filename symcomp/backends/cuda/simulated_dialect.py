"""Binds generated kernels to Numba's simulator, which runs them as Python on NumPy scalars."""

from __future__ import annotations

import functools
import importlib
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda as running  # during a launch, the simulator puts its state in this name

from symcomp.graph.dtypes import NAMES, is_integer

# Each simulated thread is a real one, so warps are as small as they can be.
WARP_SIZE = 2
_NUMPY_NAMES = {"pow": "power", "fabs": "absolute", "atan2": "arctan2"}
_NUMPY_NAMES |= {f"a{f}": f"arc{f}" for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_SCIPY_NAMES = {"tgamma": "gamma", "normcdf": "ndtr", "normcdfinv": "ndtri"}
_one_launch = threading.Lock()


class _SharedMemory:
    """In the simulator's own, two threads that ask for an array at once may get one each."""

    def __init__(self) -> None:
        self.arrays: dict[tuple[int, int], np.ndarray] = {}  # of one launch, by block and line

    def array(self, length: int, dtype: Any) -> np.ndarray:
        garbage = np.full(length * np.dtype(dtype).itemsize, 0xFF, np.uint8).view(dtype)
        return self.arrays.setdefault((running.blockIdx.x, sys._getframe(1).f_lineno), garbage)


class _Cuda:
    """The simulator's `cuda`, for every module at once, with the warp operation that it lacks."""

    def __init__(self) -> None:
        self.offered: dict[int, Any] = {}
        self.shared = _SharedMemory()

    def __getattr__(self, name: str) -> Any:
        return getattr(running, name)

    def shfl_xor_sync(self, mask: int, value: Any, distance: int) -> Any:
        assert 0 < distance < WARP_SIZE
        self.offered[running.threadIdx.x] = value
        running.syncthreads()
        value = self.offered[running.threadIdx.x ^ distance]
        running.syncthreads()
        return value


class _Integer:
    """Converts by wrapping around, where NumPy's own types would refuse."""

    def __init__(self, name: str) -> None:
        self.dtype = np.dtype(name)

    def __call__(self, value: Any) -> Any:
        if type(value) is int:
            value = np.uint64(value % 2**64)
        return np.asarray(value).astype(self.dtype)[()]


cuda = _Cuda()
TYPES: dict[str, Any] = {
    name: _Integer(name) if is_integer(name) else np.dtype(name).type for name in NAMES
}


class SimulatedKernel(NamedTuple):
    function: Callable[..., None]

    def launch(self, blocks: int, threads: int, arguments: Sequence[Any]) -> None:
        def thread() -> None:
            with np.errstate(all="ignore"):
                self.function(*arguments)

        with _one_launch:
            # The simulator waits at barriers by spinning, which holds the interpreter lock.
            interval = sys.getswitchinterval()
            sys.setswitchinterval(1e-5)
            try:
                running.jit(thread)[blocks, threads]()
            finally:
                sys.setswitchinterval(interval)
                cuda.shared.arrays.clear()


def kernel(parameters: str) -> Callable[[Callable[..., None]], SimulatedKernel]:
    return SimulatedKernel


def device(function: Callable[..., Any]) -> Callable[..., Any]:
    """Results become NumPy scalars, since Python's own numbers raise where hardware does not."""

    @functools.wraps(function)
    def wrapper(*operands: Any) -> Any:
        result = function(*operands)
        return np.float64(result) if type(result) is float else result

    return wrapper


def specialized(make: Callable[[str], Any], arity: int) -> Any:
    choose: Any = functools.cache(lambda kind: make(np.dtype(kind).name))
    return lambda *operands: choose(type(operands[0]))(*operands)


def library(name: str, dtype: str) -> Any:
    if name == "fma":  # NumPy has none
        return lambda x, y, z: x * y + z
    return getattr(np, _NUMPY_NAMES.get(name, name), None) or getattr(
        importlib.import_module("scipy.special"), _SCIPY_NAMES.get(name, name)
    )


def as_array(pointer: Any, length: int) -> Any:
    return pointer


def _wide(pointer: Any, address: int, count: int) -> Any:
    elements = pointer[address : address + count]
    if len(elements) != count or elements.ctypes.data % elements.nbytes:
        raise RuntimeError("a GPU would refuse this wide access")
    return elements


def load_wide(pointer: Any, address: int, part: Any) -> None:
    part[:] = _wide(pointer, address, 16 // pointer.itemsize)


def store_wide(pointer: Any, address: int, part: Any) -> None:
    _wide(pointer, address, 16 // pointer.itemsize)[:] = part


def load_pair(pointer: Any, address: int, part: Any, slot: int) -> None:
    part[slot : slot + 2] = _wide(pointer, address, 2)


def store_pair(pointer: Any, address: int, part: Any, slot: int) -> None:
    _wide(pointer, address, 2)[:] = part[slot : slot + 2]
