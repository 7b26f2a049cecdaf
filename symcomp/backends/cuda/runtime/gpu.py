"""A real device, through CuPy."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike

from symcomp.backends.cuda.libraries.nvidia import NvidiaLibraries
from symcomp.backends.cuda.runtime import compiler
from symcomp.backends.cuda.runtime.device import Device
from symcomp.graph.gpu_arrays import as_cupy, is_on_gpu, made_current

_OWN, _NOTHING_TO_DO = {cupy.ndarray, np.ndarray}, nullcontext()
_DEVICE_TO_DEVICE = 3


def _is_foreign(value: Any) -> bool:
    return not isinstance(value, cupy.ndarray | np.ndarray) and is_on_gpu(value)


class Gpu(Device):
    """All work goes to the default stream, so pooled memory is always reused in order."""

    block_size, largest_block = 256, 1024

    def __init__(self, number: int, name: str) -> None:
        super().__init__()
        properties = cupy.cuda.runtime.getDeviceProperties(number)
        self.number, self.name = number, name
        self.capability = properties["major"], properties["minor"]
        self.key = repr((self.capability, compiler.versions()))
        self.multiprocessors = properties["multiProcessorCount"]
        per_multiprocessor = properties["maxThreadsPerMultiProcessor"] // self.block_size
        self.resident_blocks = self.multiprocessors * per_multiprocessor
        self.capturing = cupy.cuda.Stream(non_blocking=True)
        self.libraries: NvidiaLibraries = NvidiaLibraries()

    def session(self, arguments: Sequence[Any]) -> AbstractContextManager[Any]:
        is_current = cupy.cuda.runtime.getDevice() == self.number
        if (
            is_current
            and not cupy.cuda.get_current_stream().ptr
            and _OWN.issuperset(map(type, arguments))
        ):
            return _NOTHING_TO_DO
        return self.in_order(arguments)

    @contextmanager
    def in_order(self, arguments: Sequence[Any]) -> Iterator[None]:
        with cupy.cuda.Device(self.number):
            theirs, ours = cupy.cuda.get_current_stream(), cupy.cuda.Stream.null
            if theirs.ptr != ours.ptr:
                ours.wait_event(theirs.record())
            try:
                with made_current(ours):
                    yield
            finally:
                # Another library may reuse an argument's memory as soon as the call returns.
                if any(map(_is_foreign, arguments)):
                    ours.synchronize()
                elif theirs.ptr != ours.ptr:
                    theirs.wait_event(ours.record())

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        return cupy.ndarray(shape, dtype)

    def part(self, array: Any, dtype: np.dtype, shape: tuple[int, ...], start: int) -> Any:
        return cupy.ndarray(shape, dtype, array.data + start)

    def copy(self, target: Any, to: int, source: Any, start: int, size: int) -> None:
        addresses = target.data.ptr + to, source.data.ptr + start
        cupy.cuda.runtime.memcpyAsync(*addresses, size, _DEVICE_TO_DEVICE, 0)

    def upload(self, array: np.ndarray) -> Any:
        copy = cupy.empty(array.shape, array.dtype)
        if array.size:
            copy.set(array)
            # From pinned memory the copy is asynchronous, and the owner may write there next.
            cupy.cuda.get_current_stream().synchronize()
        return copy

    def holds(self, value: Any) -> bool:
        return isinstance(value, cupy.ndarray) and (
            value.data.device_id == self.number or not value.size
        )

    def is_ready(self, value: Any, dtype: np.dtype) -> bool:
        return self.holds(value) and value.dtype == dtype and value.flags.c_contiguous

    def adopt(self, value: Any) -> Any:
        if _is_foreign(value):
            value = as_cupy(value)
        if not isinstance(value, cupy.ndarray):
            return None
        if not self.holds(value):
            raise ValueError(f"it is on GPU {value.device.id}, and the function on {self.number}")
        return value

    def converted(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype, order="C", copy=False)

    def address(self, array: Any) -> int:
        return array.data.ptr

    def pointer(self, array: Any, start: int, dtype: str) -> Any:
        return np.uint64(array.data.ptr + start)

    def view(self, array: Any, dtype: str, shape: tuple[int, ...]) -> Any:
        return cupy.ndarray(shape, dtype, array.data)

    def download(self, view: Any) -> np.ndarray:
        return view.get()

    def build(self, source: str, kernels: Sequence[str]) -> Any:
        built = {}
        for name, code in compiler.intermediate_codes(source, kernels, self.capability).items():
            cubin = compiler.as_cubin(code, self.capability)
            built[name] = compiler.entry_name(cubin), base64.b64encode(cubin).decode()
        return built

    def load(self, built: Any) -> Mapping[str, Any]:
        kernels = {}
        for name, (entry, cubin) in built.items():
            module = cupy.cuda.Module()
            module.load(base64.b64decode(cubin))
            kernels[name] = module.get_function(entry)  # which keeps its module alive
        return kernels

    def resident_threads(self, kernel: Any, block: int) -> int:
        cupy.cuda.runtime.setDevice(self.number)  # which gives a new thread its context
        fitting = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        return self.multiprocessors * block * fitting(kernel.ptr, block, 0)

    def ptx(self, source: str, kernels: Sequence[str]) -> dict[str, str]:
        return compiler.to_ptx(source, kernels, self.capability)

    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        kernel((blocks,), (threads,), arguments)

    def zero(self, pointer: Any, size: int) -> None:
        cupy.cuda.runtime.memsetAsync(int(pointer), 0, size, cupy.cuda.get_current_stream().ptr)

    def capture(self, issue: Callable[[], None]) -> Callable[[], None]:
        self.libraries.prepare_capture(self.capturing.ptr)
        with made_current(self.capturing):
            self.capturing.begin_capture()
            try:
                issue()
            finally:
                graph = self.capturing.end_capture()
        return graph.launch
