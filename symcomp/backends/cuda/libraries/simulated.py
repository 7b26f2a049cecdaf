"""What the libraries compute, in NumPy and SciPy, for the simulator."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from symcomp.backends.cuda.libraries.interface import Layer, Libraries, Strided
from symcomp.ops.convolution import Convolve, ConvolveToInput, ConvolveToKernels


class SimulatedLibraries(Libraries):
    xp = np

    def __init__(self, enqueue: Callable[[Callable[[], Any]], None]) -> None:
        self.enqueue = enqueue

    def gemm(
        self, dtype: str, fast: bool, lengths: tuple[int, ...], a: Strided, b: Strided, c: Strided
    ) -> None:
        count, m, n, k = lengths

        def places(x: Strided, rows: int, columns: int) -> np.ndarray:
            assert x.stride >= (columns if x.transposed else rows), "cuBLAS refuses this stride"
            steps = (x.stride, 1) if x.transposed else (1, x.stride)
            return np.tensordot((x.gap, *steps), np.indices((count, rows, columns)), 1)

        def multiply() -> None:
            c.pointer[places(c, m, n)] = a.pointer[places(a, m, k)] @ b.pointer[places(b, k, n)]

        self.enqueue(multiply)

    def convolution_workspace(self, layer: Layer) -> int:
        return 0

    def convolve(self, layer: Layer, x: Any, k: Any, y: Any, workspace: Any) -> None:
        def in_groups(pointer: Any, shape: tuple[int, ...], axis: int) -> list[np.ndarray]:
            return np.split(pointer[: math.prod(shape)].reshape(shape), layer.groups, axis)

        def compute(x: np.ndarray, k: np.ndarray, y: np.ndarray) -> None:
            steps = layer.stride, layer.dilation
            if layer.result == "x":
                x[...] = ConvolveToInput(*steps).evaluate(y, k, *x.shape[2:])
            elif layer.result == "k":
                k[...] = ConvolveToKernels(*steps).evaluate(x, y, *k.shape[2:])
            else:
                y[...] = Convolve(*steps).evaluate(x, k)

        groups = in_groups(x, layer.x, 1), in_groups(k, layer.k, 0), in_groups(y, layer.y, 1)
        self.enqueue(lambda: [*map(compute, *groups)])

    def strict_linalg(self) -> Any:
        return contextlib.nullcontext()

    def solve_triangular(self, a: Any, b: Any, lower: bool, unit: bool) -> Any:
        x, n = np.array(b), a.shape[-1]
        for i in range(n) if lower else reversed(range(n)):
            known = slice(0, i) if lower else slice(i + 1, n)
            x[..., i, :] -= (a[..., i, known, None] * x[..., known, :]).sum(-2)
            if not unit:
                x[..., i, :] /= a[..., i, i, None]
        return x

    def lu_factor(self, matrix: Any) -> tuple[Any, Any]:
        import scipy.linalg

        with warnings.catch_warnings(action="ignore"):
            return scipy.linalg.lu_factor(matrix, check_finite=False)
