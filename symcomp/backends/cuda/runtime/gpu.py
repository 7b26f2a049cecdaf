"""A real device, through CuPy."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np

from symcomp.backends.cuda.libraries.nvidia import NvidiaLibraries
from symcomp.backends.cuda.runtime import compiler
from symcomp.backends.cuda.runtime.device import Device

_DLPACK_GPU_MEMORY = (2, 13)  # kDLCUDA and kDLCUDAManaged


def _is_dlpack_on_gpu(value: Any) -> bool:
    return (
        hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_GPU_MEMORY
    )


def _is_foreign(value: Any) -> bool:
    if isinstance(value, cupy.ndarray | np.ndarray):
        return False
    return _is_dlpack_on_gpu(value) or hasattr(value, "__cuda_array_interface__")


@contextmanager
def _made_current(stream: Any) -> Iterator[None]:
    """CuPy's ``with`` returns to the stream of the block around it, and forgets any `use`."""
    before = cupy.cuda.get_current_stream()
    try:
        with stream:
            yield
    finally:
        before.use()


class Gpu(Device):
    """All work goes to the default stream, so pooled memory is always reused in order."""

    block_size = 256

    def __init__(self, number: int, name: str) -> None:
        super().__init__()
        properties = cupy.cuda.runtime.getDeviceProperties(number)
        self.number, self.name = number, name
        self.capability = properties["major"], properties["minor"]
        self.key = repr((self.capability, compiler.versions()))
        resident = properties["maxThreadsPerMultiProcessor"] * properties["multiProcessorCount"]
        self.resident_blocks = resident // self.block_size
        self.capturing = cupy.cuda.Stream(non_blocking=True)
        self.libraries: NvidiaLibraries = NvidiaLibraries()

    @contextmanager
    def session(self, arguments: Sequence[Any]) -> Iterator[None]:
        with cupy.cuda.Device(self.number):
            theirs, ours = cupy.cuda.get_current_stream(), cupy.cuda.Stream.null
            if theirs.ptr != ours.ptr:
                ours.wait_event(theirs.record())
            try:
                with _made_current(ours):
                    yield
            finally:
                # Another library may reuse an argument's memory as soon as the call returns.
                if any(map(_is_foreign, arguments)):
                    ours.synchronize()
                elif theirs.ptr != ours.ptr:
                    theirs.wait_event(ours.record())

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return cupy.empty(shape, dtype)

    def upload(self, array: np.ndarray) -> Any:
        copy = cupy.empty(array.shape, array.dtype)
        if array.size:
            copy.set(array)
            # From pinned memory the copy is asynchronous, and the owner may write there next.
            cupy.cuda.get_current_stream().synchronize()
        return copy

    def holds(self, value: Any) -> bool:
        return isinstance(value, cupy.ndarray) and (
            not value.size or value.device.id == self.number
        )

    def adopt(self, value: Any) -> Any:
        if _is_foreign(value):
            value = cupy.from_dlpack(value) if _is_dlpack_on_gpu(value) else cupy.asarray(value)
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
        for name, ptx in self.ptx(source, kernels).items():
            cubin = compiler.to_cubin(ptx, self.capability)
            built[name] = compiler.entry_name(ptx), base64.b64encode(cubin).decode()
        return built

    def load(self, built: Any) -> Mapping[str, Any]:
        kernels = {}
        for name, (entry, cubin) in built.items():
            module = cupy.cuda.Module()
            module.load(base64.b64decode(cubin))
            kernels[name] = module.get_function(entry)  # which keeps its module alive
        return kernels

    def ptx(self, source: str, kernels: Sequence[str]) -> dict[str, str]:
        return compiler.to_ptx(source, kernels, self.capability)

    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        kernel((blocks,), (threads,), arguments)

    def zero(self, pointer: Any, size: int) -> None:
        cupy.cuda.runtime.memsetAsync(int(pointer), 0, size, cupy.cuda.get_current_stream().ptr)

    def capture(self, issue: Callable[[], None]) -> Callable[[], None]:
        self.libraries.prepare_capture(self.capturing.ptr)
        with _made_current(self.capturing):
            self.capturing.begin_capture()
            try:
                issue()
            finally:
                graph = self.capturing.end_capture()
        return graph.launch
