"""A device made of host memory and Numba's simulator, which needs no GPU and no extra package."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from symcomp.backends.cuda.libraries.simulated import SimulatedLibraries
from symcomp.backends.cuda.runtime import compiler
from symcomp.backends.cuda.runtime.device import Device

# Fresh memory reads as NaN and as -1, so that a kernel which relies on it gives wrong answers.
_GARBAGE = 0xFF
_LARGEST_POOLED = 1 << 16
_CAPABILITY = (9, 0)


class SimulatedArray:
    """Like a GPU's arrays, it gives its values only through `get`."""

    def __init__(
        self, memory: np.ndarray, shape: tuple[int, ...], dtype: DTypeLike, owner: object = None
    ) -> None:
        self.memory, self.shape, self.dtype, self.owner = memory, shape, np.dtype(dtype), owner

    def get(self) -> np.ndarray:
        return self.memory.view(self.dtype).reshape(self.shape).copy()


class Simulator(Device):
    name = key = "simulator"
    # Each simulated thread is a real one. Two blocks of two warps take every path of a kernel.
    block_size, largest_block, resident_blocks = 4, 4, 2
    is_simulated = True

    def __init__(self) -> None:
        super().__init__()
        self.libraries = SimulatedLibraries(self.enqueue)
        self.pool: dict[int, list[np.ndarray]] = defaultdict(list)
        self.held_back: list[Callable[[], None]] | None = None

    def session(self, arguments: Sequence[Any]) -> Any:
        return contextlib.nullcontext()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> SimulatedArray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = self.pool[size].pop() if self.pool.get(size) else np.empty(size, np.uint8)
        memory.fill(_GARBAGE)
        array = SimulatedArray(memory, shape, dtype)
        if size <= _LARGEST_POOLED:
            weakref.finalize(array, self.pool[size].append, memory)
        return array

    def part(self, array: Any, dtype: np.dtype, shape: tuple[int, ...], start: int) -> Any:
        memory = array.memory[start:][: math.prod(shape) * dtype.itemsize]
        return SimulatedArray(memory, shape, dtype, array)

    def copy(self, target: Any, to: int, source: Any, start: int, size: int) -> None:
        target.memory[to : to + size] = source.memory[start : start + size]

    def upload(self, array: np.ndarray) -> SimulatedArray:
        copy = self.empty(array.shape, array.dtype.name)
        self.view(copy, array.dtype.name, array.shape)[...] = array
        return copy

    def holds(self, value: Any) -> bool:
        return isinstance(value, SimulatedArray)

    def is_ready(self, value: Any, dtype: np.dtype) -> bool:
        return self.holds(value) and value.dtype == dtype

    def adopt(self, value: Any) -> Any:
        return value if self.holds(value) else None

    def converted(self, array: Any, dtype: str) -> Any:
        return array if array.dtype == dtype else self.upload(array.get().astype(dtype))

    def address(self, array: Any) -> int:
        return array.memory.ctypes.data

    def pointer(self, array: Any, start: int, dtype: str) -> Any:
        size = np.dtype(dtype).itemsize
        whole = array.memory[start:]
        return whole[: len(whole) // size * size].view("uint8" if dtype == "bool" else dtype)

    def view(self, array: Any, dtype: str, shape: tuple[int, ...]) -> Any:
        return self.pointer(array, 0, dtype)[: math.prod(shape)].view(dtype).reshape(shape)

    def download(self, view: Any) -> np.ndarray:
        return np.array(view)

    def build(self, source: str, kernels: Sequence[str]) -> Any:
        return source

    def load(self, built: Any) -> Mapping[str, Any]:
        return compiler.execute(built)

    def resident_threads(self, kernel: Any, block: int) -> int:
        return self.resident_blocks * self.block_size // block * block

    def ptx(self, source: str, kernels: Sequence[str]) -> dict[str, str]:
        return compiler.to_ptx_elsewhere(source, kernels, _CAPABILITY)

    def enqueue(self, work: Callable[[], Any]) -> None:
        if self.held_back is None:
            work()
        else:
            self.held_back.append(work)

    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        def run() -> None:
            try:
                kernel.launch(blocks, threads, arguments)
            except BaseException:
                # After Ctrl-C the kernel's threads run on, so their memory must not be used again.
                self.pool = defaultdict(list)
                raise

        self.enqueue(run)

    def zero(self, pointer: Any, size: int) -> None:
        self.enqueue(lambda: pointer.view("uint8")[:size].fill(0))

    def capture(self, issue: Callable[[], None]) -> Callable[[], None]:
        held: list[Callable[[], None]] = []
        try:
            self.held_back = held
            issue()
        finally:
            self.held_back = None

        def replay() -> None:
            for work in held:
                work()

        return replay
