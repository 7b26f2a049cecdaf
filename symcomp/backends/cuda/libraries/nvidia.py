"""cuBLAS and cuDNN, called directly, and cuSOLVER through CuPy."""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any

import cupy
import cupyx
import numpy as np

from symcomp.backends.cuda.libraries.cudnn import Cudnn
from symcomp.backends.cuda.libraries.interface import Layer, Libraries, Squares, Strided
from symcomp.backends.cuda.libraries.loading import load
from symcomp.backends.cuda.runtime.device import INSTALL, Unavailable
from symcomp.graph.dtypes import DTYPES

_CUBLAS_NO_MEMORY, _CUBLAS_DEFAULT_MATH, _CUBLAS_TF32_MATH = 3, 0, 3
_CUBLAS_WORKSPACE = 32 << 20
_LEFT, _RIGHT, _LOWER, _UPPER = 0, 1, 0, 1
_DEVICE_TO_DEVICE = 3
# Batched routines read the address of each matrix from the device.
_ADDRESSES = """
typedef unsigned long long uint64;
extern "C" __global__ void addresses(uint64* table, uint64 first, uint64 gap, uint64 count) {
    uint64 i = (uint64)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) table[i] = first + i * gap;
}
"""


class NvidiaLibraries(Libraries):
    xp = cupy

    def __init__(self) -> None:
        self.handles: dict[int, _Cublas] = {}  # by stream

    def prepare_capture(self, stream: int) -> None:
        """A handle cannot be made during a capture."""
        if self.handles:
            self.cublas(stream)

    def gemm(
        self, dtype: str, fast: bool, lengths: tuple[int, ...], a: Strided, b: Strided, c: Strided
    ) -> None:
        self.cublas(cupy.cuda.get_current_stream().ptr).gemm(dtype, fast, lengths, a, b, c)

    def cublas(self, stream: int) -> _Cublas:
        if stream not in self.handles:
            self.handles[stream] = _Cublas(stream)
        return self.handles[stream]

    @functools.cached_property
    def cudnn(self) -> Cudnn:
        return Cudnn()

    def convolution_workspace(self, layer: Layer) -> int:
        return self.cudnn.choice(layer)[1]

    def convolve(self, layer: Layer, x: Any, k: Any, y: Any, workspace: Any) -> None:
        self.cudnn.convolve(cupy.cuda.get_current_stream().ptr, layer, x, k, y, workspace)

    def strict_linalg(self) -> Any:
        return cupyx.errstate(linalg="raise")

    @functools.cached_property
    def addresses(self) -> Any:
        return cupy.RawKernel(_ADDRESSES, "addresses")

    def table(self, room: int, starts: range) -> ctypes.c_void_p:
        """Writes these addresses to the device."""
        given = room, starts.start, starts.step, len(starts)
        self.addresses((len(starts) // 256 + 1,), (256,), tuple(map(np.uint64, given)))
        return ctypes.c_void_p(room)

    def cholesky(self, a: Any) -> Any:
        stack = _, depth, n = Squares(a.dtype.name, math.prod(a.shape[:-2]), a.shape[-1])
        factors, failures = a.copy(), cupy.empty((*a.shape[:-2], 1, 1), "int32")
        starts, info = _starts(factors.data.ptr, stack, n), failures.data.ptr
        # Read by columns, the lower triangle is the upper one.
        if depth > 1 and stack.is_batched:
            room = cupy.empty(depth, "uint64")
            self.table(room.data.ptr, starts)
            _cusolver(stack, "potrfBatched")(_UPPER, n, room.data.ptr, n, info, depth)
        else:
            size = _cusolver(stack, "potrf_bufferSize")(_UPPER, n, starts[0], n)
            potrf, room = _cusolver(stack, "potrf"), cupy.empty(size, stack.dtype)
            for i, start in enumerate(starts):
                potrf(_UPPER, n, start, n, room.data.ptr, size, info + 4 * i)
        return cupy.where(failures == 0, cupy.tril(factors), a.dtype.type(np.nan))

    def solve_triangular(
        self, stack: Squares, width: int, lower: bool, unit: bool, a: Any, b: Any, x: Any, room: Any
    ) -> None:
        (dtype, depth, n), stream = stack, cupy.cuda.get_current_stream().ptr
        systems, solutions = _starts(a, stack, n), _starts(x, stack, width)
        cupy.cuda.runtime.memcpyAsync(
            int(x), int(b), depth * solutions.step, _DEVICE_TO_DEVICE, stream
        )
        solve = functools.partial(self.cublas(stream).trsm, dtype, n, width, lower, unit)
        if depth > 1 and stack.is_batched:
            tables = self.table(int(room), systems), self.table(int(room) + 8 * depth, solutions)
            solve(*tables, ctypes.c_int64(depth))
        else:
            for pair in zip(systems, solutions):
                solve(*map(ctypes.c_void_p, pair))

    def lu_factor(self, stack: Squares, a: Any, swaps: Any, room: Any) -> None:
        (dtype, depth, n), starts = stack, _starts(a, stack, stack.n)
        info = int(room) + 8 * depth  # never read, since a zero pivot shows in the factors
        if stack.is_batched:
            cublas = self.cublas(cupy.cuda.get_current_stream().ptr)
            cublas.getrf(dtype, n, self.table(int(room), starts), int(swaps), info, depth)
        else:
            size = _cusolver(stack, "getrf_bufferSize")(n, n, starts[0], n)
            getrf, workspace = _cusolver(stack, "getrf"), cupy.empty(size, dtype)
            for i, start in enumerate(starts):
                getrf(n, n, start, n, workspace.data.ptr, int(swaps) + 4 * n * i, info)


def _starts(pointer: Any, stack: Squares, columns: int) -> range:
    """The address of each matrix, where they have this many columns."""
    gap = stack.n * columns * np.dtype(stack.dtype).itemsize
    return range(int(pointer), int(pointer) + stack.depth * gap, gap)


def _cusolver(stack: Squares, name: str) -> Any:
    """CuPy's binding of a function, on its handle. It takes addresses, and does not wait."""
    try:
        function = getattr(cupy.cuda.cusolver, DTYPES[stack.dtype].blas + name)
    except ImportError as error:
        raise Unavailable(f"factorizations need cuSOLVER. Run: {INSTALL}") from error
    return functools.partial(function, cupy.cuda.Device().cusolver_handle)


@functools.cache
def _cublas_library() -> ctypes.CDLL:
    return load("cublas", "products and solves need cuBLAS")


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
        is_stack = lengths[0] > 1

        def matrices(x: Strided) -> tuple:
            distances = (x.stride, x.gap) if is_stack else (x.stride,)
            return ctypes.c_void_p(int(x.pointer)), *map(ctypes.c_int64, distances)

        self.call("SetMathMode", self.handle, _CUBLAS_TF32_MATH if fast else _CUBLAS_DEFAULT_MATH)
        self.call(
            f"{letter}gemm{'StridedBatched' if is_stack else '_v2'}_64",
            *(self.handle, int(a.transposed), int(b.transposed), m, n, k),
            *(ctypes.byref(real(1)), *matrices(a), *matrices(b)),
            *(ctypes.byref(real(0)), *matrices(c), *[count] * is_stack),
        )

    def trsm(
        self, dtype: str, n: int, width: int, lower: bool, unit: bool, a: Any, x: Any, *depth: Any
    ) -> None:
        """In place on row-major matrices. With a `depth`, `a` and `x` are tables of addresses."""
        letter, real = DTYPES[dtype].blas.upper(), np.ctypeslib.as_ctypes_type(dtype)
        # Read by columns, each matrix is its transpose. One column can be read either way.
        side, flip, shape = (_LEFT, 1, (n, 1)) if width == 1 else (_RIGHT, 0, (width, n))
        rows, columns = map(ctypes.c_int64, shape)
        self.call("SetMathMode", self.handle, _CUBLAS_DEFAULT_MATH)
        self.call(
            f"{letter}trsm{'Batched' if depth else '_v2'}_64",
            *(self.handle, side, _UPPER if lower else _LOWER, flip, int(unit), rows, columns),
            *(ctypes.byref(real(1)), a, ctypes.c_int64(n), x, rows, *depth),
        )

    def getrf(self, dtype: str, n: int, table: Any, swaps: int, info: int, depth: int) -> None:
        if depth >= 2**31:
            raise ValueError(f"cuBLAS factors fewer than 2**31 matrices at a time, not {depth:,}")
        results = map(ctypes.c_void_p, (swaps, info))
        self.call("SetMathMode", self.handle, _CUBLAS_DEFAULT_MATH)
        self.call(
            f"{DTYPES[dtype].blas.upper()}getrfBatched", self.handle, n, table, n, *results, depth
        )
