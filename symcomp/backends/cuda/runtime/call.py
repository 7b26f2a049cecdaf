"""What a generated driver can ask for during one call: memory, launches, reads and routines."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from symcomp.backends.cuda.libraries.interface import Strided
from symcomp.backends.cuda.runtime.device import Device
from symcomp.graph.checks import MOST_DETAILS

# An array of a call, as ("argument", 0), ("result", 0) or ("scratch", 0).
Region = tuple[str, int]

# A thread gets about this many elements before work is spread over more threads.
_ELEMENTS_PER_THREAD = 4
_MOST_SPLITS = 1 << 15
# A team that reduces columns writes a row of totals, which must be little beside what it reads.
_ROWS_PER_TEAM = 16
# Blocks beyond those that run at once even out the load, up to this multiple.
_MOST_WAVES = 32
_LONGEST_RECORDING = 1 << 13
RECORD_LENGTH = 1 + MOST_DETAILS


class Pointer(NamedTuple):
    """A place in one of a call's arrays, wherever in memory that array is."""

    region: Region
    dtype: str
    offset: int = 0


class LoadedKernel(NamedTuple):
    loaded: Any
    parameters: list[str]


class Failure(Exception):
    """A check has failed: its number in the module, and its details."""

    def __init__(self, check: int, details: Sequence[Any]) -> None:
        self.check, self.details = check, details


def raise_if_failed(record: np.ndarray) -> None:
    if record[0]:
        raise Failure(int(record[0]) - 1, record[1:].tolist())


def allocate(device: Device, shape: tuple[int, ...], dtype: str) -> Any:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size >= 2**62:  # such a count would overflow on the way to the allocator
        raise MemoryError(f"cannot allocate {size:,} bytes")
    return device.empty(shape, dtype)


def issue(device: Device, step: tuple, locate: Callable[[Region], tuple[Any, int]]) -> None:
    """Runs a step, which is a function and its arguments, with each pointer resolved."""

    # Neither calls itself: that cycle would keep the call's memory until a garbage collection.
    def place(pointer: Pointer) -> Any:
        array, start = locate(pointer.region)
        start += pointer.offset * np.dtype(pointer.dtype).itemsize
        return device.pointer(array, start, pointer.dtype)

    def resolved(value: Any) -> Any:
        if type(value) is Strided:
            return value._replace(pointer=place(value.pointer))
        return place(value) if type(value) is Pointer else value

    step[0](*map(resolved, step[1:]))


def any_misaligned(device: Device, arrays: Sequence[Any]) -> bool:
    """Whether one starts where a 16-byte access cannot, as a slice of another array may."""
    return any(device.address(array) % 16 for array in arrays)


def _ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


class Call:
    """`steps` lists the work given to the device, as long as sizes alone have decided it."""

    def __init__(self, device: Device, arguments: Sequence[Any], fastmath: bool) -> None:
        self.device, self.fastmath = device, fastmath
        self.arrays: dict[Region, Any] = {("argument", k): x for k, x in enumerate(arguments)}
        self.record: Pointer | None = None
        self.steps: list[tuple] | None = []
        self.resident = device.resident_blocks * device.block_size

    def of_kind(self, kind: str) -> dict[int, Any]:
        return {k: self.arrays[kind, k] for k in sorted(k for s, k in self.arrays if s == kind)}

    def do(self, *step: Any) -> None:
        if self.steps is not None:
            self.steps.append(step)
            if len(self.steps) > _LONGEST_RECORDING:
                self.steps = None
        issue(self.device, step, lambda region: (self.arrays[region], 0))

    def result(self, position: int, dtype: str, shape: tuple[int, ...]) -> Pointer:
        self.arrays["result", position] = allocate(self.device, tuple(map(int, shape)), dtype)
        return Pointer(("result", position), dtype)

    def scratch(self, slot: int, dtype: str, *shape: int) -> Pointer:
        """Room for a temporary, in place of whatever had this slot before."""
        region, size = ("scratch", slot), math.prod(map(int, shape)) * np.dtype(dtype).itemsize
        if region not in self.arrays or self.arrays[region].shape[0] < size:
            self.arrays.pop(region, None)
            self.arrays[region] = allocate(self.device, (size,), "uint8")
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

    def launch(self, kernel: LoadedKernel, threads: int, *arguments: Any) -> None:
        """Kernels loop over their work, so they may get fewer threads than they could use."""
        if threads > 0:
            block = min(int(threads), self.device.block_size)
            blocks = min(_ceiling(int(threads), block), self.most_blocks())
            values = (
                value if kind.endswith("*") else np.dtype(kind).type(value)
                for kind, value in zip(kernel.parameters, arguments)
            )
            self.do(self.device.launch, kernel.loaded, blocks, block, *values)

    def misaligned(self) -> int:
        return int(any_misaligned(self.device, list(self.of_kind("argument").values())))

    def most_blocks(self) -> int:
        waves = min(_MOST_WAVES, _ceiling(self.device.resident_blocks, 4))
        return self.device.resident_blocks * waves

    def lanes(self, rows: int, length: int) -> int:
        """The threads for each row: more for long rows, and where some would otherwise idle."""
        lanes = 1
        while lanes < min(length, self.device.block_size) and (
            2 * lanes * _ELEMENTS_PER_THREAD <= length or rows * lanes < self.resident
        ):
            lanes *= 2
        return lanes

    def whole_blocks(self, tasks: int, lanes: int) -> int:
        per_block = self.device.block_size // lanes
        return min(_ceiling(tasks, per_block), self.device.resident_blocks) * per_block

    def teams(self, rows: int, length: int) -> tuple[int, int]:
        """How many teams take rows of this length, and the lanes of each."""
        lanes = self.lanes(int(rows), int(length))
        return self.whole_blocks(int(rows), lanes), lanes

    def split_teams(self, rows: int, length: int) -> tuple[int, int, int]:
        """The same, and how many teams share each row."""
        rows, length = int(rows), int(length)
        lanes = self.lanes(rows, length)
        splits = self.splits(rows * lanes, length // lanes)
        return self.whole_blocks(rows * splits, lanes), lanes, splits

    def column_teams(self, rows: int, length: int, most: int) -> tuple[int, int]:
        """Teams whose lanes each take up to `most` elements of a row; none if it is too long."""
        lanes = 1 << max(_ceiling(int(length), most) - 1, 0).bit_length()
        if lanes > self.device.block_size:
            return 0, 0
        return self.whole_blocks(_ceiling(int(rows), _ROWS_PER_TEAM), lanes), lanes

    def splits(self, columns: int, length: int) -> int:
        """How many threads share each column, so that few columns still fill the device."""
        wanted = self.resident // max(int(columns), 1)
        return max(min(wanted, int(length) // _ELEMENTS_PER_THREAD, _MOST_SPLITS), 1)

    def piece_length(self, rows: int, length: int) -> int:
        """For a running sum, whose pieces and the sums of which are each walked by one thread."""
        pieces = min(self.resident // max(int(rows), 1), math.isqrt(int(length)))
        return max(_ceiling(int(length), max(pieces, 1)), 1)

    def routine(self, function: Callable[..., None], *arguments: Any, **options: Any) -> None:
        function(self, *arguments, **options)
