"""cuBLAS and cuDNN, called directly, and cuSOLVER through CuPy."""

from __future__ import annotations

import ctypes
import functools
import warnings
from typing import Any

import cupy
import cupyx
import numpy as np

from symcomp.backends.cuda.libraries.cudnn import Cudnn
from symcomp.backends.cuda.libraries.interface import Layer, Libraries, Strided
from symcomp.backends.cuda.libraries.loading import load
from symcomp.graph.dtypes import DTYPES

_CUBLAS_NO_MEMORY, _CUBLAS_DEFAULT_MATH, _CUBLAS_TF32_MATH = 3, 0, 3
_CUBLAS_WORKSPACE = 32 << 20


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

    def solve_triangular(self, a: Any, b: Any, lower: bool, unit: bool) -> Any:
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(a, b, lower=lower, unit_diagonal=unit)

    def lu_factor(self, matrix: Any) -> tuple[Any, Any]:
        from cupyx.scipy.linalg import lu_factor

        with warnings.catch_warnings(action="ignore"):
            return lu_factor(matrix, check_finite=False)


@functools.cache
def _cublas_library() -> ctypes.CDLL:
    return load("cublas", "matrix products need cuBLAS")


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
