"""What a generated driver can ask for during one call: memory, launches, reads and routines."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from symcomp.backends.cuda.libraries.interface import Strided
from symcomp.backends.cuda.runtime.device import Device
from symcomp.backends.cuda.runtime.kernels import LoadedKernel
from symcomp.backends.cuda.runtime.shares import Shares, ceiling
from symcomp.graph.checks import MOST_DETAILS

# An array of a call, as ("argument", 0), ("result", 0) or ("scratch", 0).
Region = tuple[str, int]

# Blocks beyond those that run at once even out the load, up to this multiple.
_MOST_WAVES = 32
_LONGEST_RECORDING = 1 << 13
RECORD_LENGTH = 1 + MOST_DETAILS


class Pointer(NamedTuple):
    """A place in one of a call's arrays, wherever in memory that array is."""

    region: Region
    dtype: str
    offset: int = 0


class Failure(Exception):
    """A check has failed: its number in the module, and its details."""

    def __init__(self, check: int, details: Sequence[Any]) -> None:
        self.check, self.details = check, details


class NoRoom(MemoryError):
    """The device cannot hold an array of this `shape`, which has `size` bytes."""

    def __init__(self, shape: tuple[int, ...], size: int) -> None:
        super().__init__(f"cannot allocate {size:,} bytes")
        self.shape, self.size = shape, size


def raise_if_failed(record: np.ndarray) -> None:
    if record[0]:
        raise Failure(int(record[0]) - 1, record[1:].tolist())


def allocate(device: Device, lengths: Sequence[int], dtype: str, as_bytes: bool = False) -> Any:
    shape = tuple(map(int, lengths))
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 2**62:  # a larger count would overflow on the way to the allocator
        with contextlib.suppress(MemoryError):
            return device.empty((size,), "uint8") if as_bytes else device.empty(shape, dtype)
    raise NoRoom(shape, size)


def issue(
    device: Device, steps: Iterable[tuple], locate: Callable[[Region], tuple[Any, int]]
) -> None:
    """Runs steps, each a function and its arguments, with each pointer resolved."""

    # Neither calls itself: that cycle would keep the call's memory until a garbage collection.
    def place(pointer: Pointer) -> Any:
        array, start = locate(pointer.region)
        start += pointer.offset * np.dtype(pointer.dtype).itemsize
        return device.pointer(array, start, pointer.dtype)

    def resolved(value: Any) -> Any:
        if type(value) is Strided:
            return value._replace(pointer=place(value.pointer))
        return place(value) if type(value) is Pointer else value

    for function, *arguments in steps:
        function(*map(resolved, arguments))


def any_misaligned(addresses: Iterable[int]) -> bool:
    """Whether an array starts where a 16-byte access cannot, as a slice of another may."""
    return functools.reduce(operator.or_, addresses, 0) % 16 != 0


class Call(Shares):
    """`steps` lists the work given to the device, as long as sizes alone have decided it."""

    def __init__(self, device: Device, arguments: Sequence[Any], fastmath: bool) -> None:
        super().__init__(device)
        self.fastmath = fastmath
        self.arrays: dict[Region, Any] = {("argument", k): x for k, x in enumerate(arguments)}
        self.record: Pointer | None = None
        self.steps: list[tuple] | None = []

    def of_kind(self, kind: str) -> dict[int, Any]:
        return {k: self.arrays[kind, k] for k in sorted(k for s, k in self.arrays if s == kind)}

    def do(self, *step: Any) -> None:
        if self.steps is not None:
            self.steps.append(step)
            if len(self.steps) > _LONGEST_RECORDING:
                self.steps = None
        issue(self.device, [step], lambda region: (self.arrays[region], 0))

    def result(self, position: int, dtype: str, shape: tuple[int, ...]) -> Pointer:
        self.arrays["result", position] = allocate(self.device, shape, dtype)
        return Pointer(("result", position), dtype)

    def scratch(self, slot: int, dtype: str, *shape: int) -> Pointer:
        """Room for a temporary, in place of whatever had this slot before."""
        region, size = ("scratch", slot), math.prod(map(int, shape)) * np.dtype(dtype).itemsize
        if region not in self.arrays or self.arrays[region].shape[0] < size:
            self.arrays.pop(region, None)
            self.arrays[region] = allocate(self.device, shape, dtype, as_bytes=True)
        return Pointer(region, dtype)

    def view(self, pointer: Pointer, shape: Sequence[int]) -> Any:
        return self.device.view(self.arrays[pointer.region], pointer.dtype, tuple(map(int, shape)))

    def read(self, pointer: Pointer, address: int) -> Any:
        """One element, once the device has got that far."""
        self.steps = None
        return self.device.download(self.view(pointer, [address + 1])[int(address) :])[0]

    def error_record(self, slot: int) -> None:
        """Makes the `record`, where kernels note the first check that fails."""
        self.record = self.scratch(slot, "int64", RECORD_LENGTH)
        self.do(self.device.zero, self.record, 8 * RECORD_LENGTH)

    def check_record(self) -> None:
        if self.record is not None:
            raise_if_failed(self.device.download(self.view(self.record, [RECORD_LENGTH])))

    def raise_recorded(self) -> None:
        """Waits for the checks so far, because what follows is not safe without them."""
        self.steps = None
        self.check_record()

    def fail(self, check: int, *details: Any) -> NoReturn:
        raise Failure(check, details)

    def launch(self, kernel: LoadedKernel, threads: int, *arguments: Any, lanes: int = 1) -> None:
        """Kernels loop over their work, so they may get fewer threads than they could use."""
        if threads > 0:
            block = min(int(threads), max(self.device.block_size, lanes))
            blocks = min(ceiling(threads, block), self.most_blocks())
            values = (
                value if kind.endswith("*") else np.dtype(kind).type(value)
                for kind, value in zip(kernel.parameters, arguments)
            )
            self.do(self.device.launch, kernel.loaded, blocks, block, *values)

    def misaligned(self) -> int:
        return int(any_misaligned(map(self.device.address, self.of_kind("argument").values())))

    def most_blocks(self) -> int:
        waves = min(_MOST_WAVES, ceiling(self.device.resident_blocks, 4))
        return self.device.resident_blocks * waves

    def routine(self, function: Callable[..., None], *arguments: Any, **options: Any) -> None:
        function(self, *arguments, **options)
