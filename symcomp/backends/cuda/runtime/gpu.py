"""A real device, through CuPy and cuBLAS. This is all of the code that only hardware can run."""

from __future__ import annotations

import base64
import ctypes
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import cupy
import cupyx
import numpy as np

from symcomp.backends.cuda.runtime import compiler
from symcomp.backends.cuda.runtime.device import INSTALL, Device, Strided, Unavailable
from symcomp.graph.dtypes import DTYPES

_DLPACK_GPU_MEMORY = (2, 13)  # kDLCUDA and kDLCUDAManaged
_CUBLAS_NO_MEMORY, _CUBLAS_DEFAULT_MATH, _CUBLAS_TF32_MATH = 3, 0, 3
_CUBLAS_WORKSPACE = 32 << 20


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
    xp = cupy

    def __init__(self, number: int, name: str) -> None:
        super().__init__()
        properties = cupy.cuda.runtime.getDeviceProperties(number)
        self.number, self.name = number, name
        self.capability = properties["major"], properties["minor"]
        self.key = repr((self.capability, compiler.versions()))
        resident = properties["maxThreadsPerMultiProcessor"] * properties["multiProcessorCount"]
        self.resident_blocks = resident // self.block_size
        self.capturing = cupy.cuda.Stream(non_blocking=True)
        self.libraries: dict[int, _Cublas] = {}  # by stream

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

    def gemm(
        self, dtype: str, fast: bool, lengths: tuple[int, ...], a: Strided, b: Strided, c: Strided
    ) -> None:
        self.cublas(cupy.cuda.get_current_stream().ptr).gemm(dtype, fast, lengths, a, b, c)

    def cublas(self, stream: int) -> _Cublas:
        if stream not in self.libraries:
            self.libraries[stream] = _Cublas(stream)
        return self.libraries[stream]

    def capture(self, issue: Callable[[], None]) -> Callable[[], None]:
        if self.libraries:  # a handle cannot be made during a capture
            self.cublas(self.capturing.ptr)
        with _made_current(self.capturing):
            self.capturing.begin_capture()
            try:
                issue()
            finally:
                graph = self.capturing.end_capture()
        return graph.launch

    def strict_linalg(self) -> Any:
        return cupyx.errstate(linalg="raise")

    def solve_triangular(self, a: Any, b: Any, lower: bool, unit: bool) -> Any:
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(a, b, lower=lower, unit_diagonal=unit)

    def lu_factor(self, matrix: Any) -> tuple[Any, Any]:
        from cupyx.scipy.linalg import lu_factor

        with warnings.catch_warnings(action="ignore"):
            return lu_factor(matrix, check_finite=False)


@functools.cache
def _cublas_library() -> ctypes.CDLL:
    from cuda import pathfinder

    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        raise Unavailable(f"matrix products need cuBLAS. Run: {INSTALL}") from error


class _Cublas:
    """A handle on one stream. It is called directly, since CuPy refuses to during a capture."""

    def __init__(self, stream: int) -> None:
        self.handle, self.workspace = ctypes.c_void_p(), cupy.empty(_CUBLAS_WORKSPACE, "uint8")
        self.call("Create_v2", ctypes.byref(self.handle))
        self.call("SetStream_v2", self.handle, ctypes.c_void_p(stream))
        room = ctypes.c_void_p(self.workspace.data.ptr), ctypes.c_size_t(_CUBLAS_WORKSPACE)
        self.call("SetWorkspace_v2", self.handle, *room)

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(_cublas_library(), f"cublas{name}")(*arguments):
            kind = MemoryError if status == _CUBLAS_NO_MEMORY else RuntimeError
            raise kind(f"cublas{name} failed with status {status}")

    def gemm(
        self, dtype: str, fast: bool, lengths: tuple[int, ...], a: Strided, b: Strided, c: Strided
    ) -> None:
        letter, real = DTYPES[dtype].blas.upper(), np.ctypeslib.as_ctypes_type(dtype)
        count, m, n, k = map(ctypes.c_int64, lengths)
        left, right, output = (
            (ctypes.c_void_p(int(x.pointer)), ctypes.c_int64(x.stride), ctypes.c_int64(x.gap))
            for x in (a, b, c)
        )
        self.call("SetMathMode", self.handle, _CUBLAS_TF32_MATH if fast else _CUBLAS_DEFAULT_MATH)
        self.call(
            f"{letter}gemmStridedBatched_64",
            *(self.handle, int(a.transposed), int(b.transposed), m, n, k),
            *(ctypes.byref(real(1)), *left, *right, ctypes.byref(real(0)), *output, count),
        )
