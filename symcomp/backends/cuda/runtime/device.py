"""The one interface between compiled functions and a device, and the choice of device."""

from __future__ import annotations

import abc
import functools
import importlib.util
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symcomp.backends.cuda import is_simulated
from symcomp.backends.cuda.libraries.interface import Libraries

INSTALL = 'pip install "symcomp[cuda]"'


class Unavailable(RuntimeError):
    """The cuda target cannot run here. The message says what to do about it."""


class Device(abc.ABC):
    """Memory, launches and libraries. Work runs in the order in which it is given.

    An array has `shape`, `dtype` and `get()`. Its memory returns to a pool when it is dropped.
    """

    name: str
    key: str  # covers all that `build` depends on, other than the source
    block_size: int  # the usual number of threads, a power of two
    largest_block: int
    resident_blocks: int  # how many run at once, of a kernel that takes few registers
    libraries: Libraries
    is_simulated = False

    def __init__(self) -> None:
        self.lock = threading.RLock()  # held around each session

    @abc.abstractmethod
    def session(self, arguments: Sequence[Any]) -> AbstractContextManager[Any]:
        """Surrounds a call: its work follows what made the arguments, and precedes later work."""

    @abc.abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        """A C-ordered array, or MemoryError."""

    @abc.abstractmethod
    def part(self, array: Any, dtype: np.dtype, shape: tuple[int, ...], start: int) -> Any:
        """An array in another's memory, from `start` bytes on. It keeps all of that alive."""

    @abc.abstractmethod
    def copy(self, target: Any, to: int, source: Any, start: int, size: int) -> None:
        """Copies `size` bytes from a place in one array to a place in another."""

    @abc.abstractmethod
    def upload(self, array: np.ndarray) -> Any: ...

    @abc.abstractmethod
    def holds(self, value: Any) -> bool:
        """Whether this is already one of this device's arrays."""

    @abc.abstractmethod
    def is_ready(self, value: Any, dtype: np.dtype) -> bool:
        """Whether it is one of this device's arrays, in C order and of this dtype."""

    @abc.abstractmethod
    def adopt(self, value: Any) -> Any:
        """The same memory as an array of this device, or None if the value is on the host."""

    @abc.abstractmethod
    def converted(self, array: Any, dtype: str) -> Any:
        """The array in C order and in this dtype, copied only if need be."""

    @abc.abstractmethod
    def address(self, array: Any) -> int: ...

    @abc.abstractmethod
    def pointer(self, array: Any, start: int, dtype: str) -> Any:
        """A kernel's argument for the elements from `start` bytes into an array."""

    @abc.abstractmethod
    def view(self, array: Any, dtype: str, shape: tuple[int, ...]) -> Any:
        """The beginning of an array's memory, as an array of `xp`."""

    @abc.abstractmethod
    def download(self, view: Any) -> np.ndarray: ...

    @abc.abstractmethod
    def build(self, source: str, kernels: Sequence[str]) -> Any:
        """Compiles the named kernels of a module to something that JSON can hold."""

    @abc.abstractmethod
    def load(self, built: Any) -> Mapping[str, Any]: ...

    @abc.abstractmethod
    def resident_threads(self, kernel: Any, block: int) -> int:
        """How many of a kernel's threads run at once, in blocks of this size; 0 if none can."""

    @abc.abstractmethod
    def ptx(self, source: str, kernels: Sequence[str]) -> dict[str, str]: ...

    @abc.abstractmethod
    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None: ...

    @abc.abstractmethod
    def zero(self, pointer: Any, size: int) -> None:
        """Clears `size` bytes."""

    @abc.abstractmethod
    def capture(self, issue: Callable[[], None]) -> Callable[[], None]:
        """Holds back the launches, clearings and products of `issue`, and returns their replay."""


def current_device() -> Device:
    """The simulator if it is switched on, else CuPy's current GPU."""
    if is_simulated():
        return _simulator()
    return _gpu(_cupy().cuda.runtime.getDevice())


def gpu_names() -> list[str]:
    """The name of each GPU that the cuda target can use, or Unavailable."""
    if is_simulated():
        return [_simulator().name]
    names, refusal = [], Unavailable("the cuda target found no GPU. To see why, run: nvidia-smi")
    for number in range(_cupy().cuda.runtime.getDeviceCount()):
        try:
            names.append(_usable_name(number))
        except Unavailable as error:
            refusal = error
    if not names:
        raise refusal
    return names


def _usable_name(number: int) -> str:
    found = _cupy().cuda.runtime.getDeviceProperties(number)
    name, major, minor = found["name"].decode(), found["major"], found["minor"]
    if (major, minor) < (7, 5):
        raise Unavailable(
            f"{name} has compute capability {major}.{minor}, and CUDA 13 needs 7.5 or more. "
            "To choose another GPU, set CUDA_VISIBLE_DEVICES."
        )
    return name


def has_compiler() -> bool:
    return any(map(importlib.util.find_spec, ("numba_cuda_mlir", "numba_cuda")))


def _cupy() -> Any:
    simulate = "To try the target without a GPU, set NUMBA_ENABLE_CUDASIM=1."
    try:
        import cupy
    except ImportError as error:
        raise Unavailable(f"the cuda target needs CuPy. Run: {INSTALL}\n{simulate}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise Unavailable(
            f"the cuda target found no usable GPU ({error}). It needs an NVIDIA driver for "
            f"CUDA 13, release 580 or later. To see what is installed, run: nvidia-smi\n{simulate}"
        ) from None
    if not has_compiler():
        raise Unavailable(f"the cuda target needs a compiler for its kernels. Run: {INSTALL}")
    return cupy


@functools.cache
def _simulator() -> Device:
    from symcomp.backends.cuda.runtime.simulator import Simulator

    return Simulator()


@functools.cache
def _gpu(number: int) -> Device:
    from symcomp.backends.cuda.runtime.gpu import Gpu

    return Gpu(number, _usable_name(number))
