"""What the libraries compute, in NumPy and SciPy, for the simulator."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symcomp.backends.cuda.libraries.interface import Layer, Libraries, Squares, Strided
from symcomp.ops.convolution import Convolve, ConvolveToInput, ConvolveToKernels
from symcomp.ops.linalg import Cholesky, TriangularSolve


def _array(pointer: Any, *shape: int) -> np.ndarray:
    return pointer[: math.prod(shape)].reshape(shape)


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
            return np.split(_array(pointer, *shape), layer.groups, axis)

        def compute(x: np.ndarray, k: np.ndarray, y: np.ndarray) -> None:
            steps: Any = layer.stride, layer.dilation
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

    def cholesky(self, a: Any) -> Any:
        return Cholesky().evaluate(a)

    def solve_triangular(
        self, stack: Squares, width: int, lower: bool, unit: bool, a: Any, b: Any, x: Any, room: Any
    ) -> None:
        (_, depth, n), solve = stack, TriangularSolve(lower, unit).evaluate
        a, b, x = _array(a, depth, n, n), _array(b, depth, n, width), _array(x, depth, n, width)
        self.enqueue(lambda: np.copyto(x, solve(a, b)))

    def lu_factor(self, stack: Squares, a: Any, swaps: Any, room: Any) -> None:
        from scipy.linalg import get_lapack_funcs

        (_, depth, n), getrf = stack, get_lapack_funcs("getrf", dtype=stack.dtype)

        def factor() -> None:
            for matrix, own in zip(_array(a, depth, n, n), _array(swaps, depth, n)):
                packed, rows, _ = getrf(matrix.T)
                matrix[...], own[...] = packed.T, rows + 1

        self.enqueue(factor)
