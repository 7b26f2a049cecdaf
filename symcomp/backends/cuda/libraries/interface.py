"""What routines can ask of a device's libraries."""

from __future__ import annotations

import abc
from contextlib import AbstractContextManager
from typing import Any, NamedTuple


class Strided(NamedTuple):
    """A stack of column-major matrices, as cuBLAS takes them. Distances are in elements."""

    pointer: Any
    transposed: bool
    stride: int
    gap: int


class Squares(NamedTuple):
    """A stack of `depth` square matrices with `n` rows, end to end. Neither number is 0."""

    dtype: str
    depth: int
    n: int

    @property
    def is_batched(self) -> bool:
        """Whether to take them at once. A few large ones each fill the device better alone."""
        return self.n <= 32 * self.depth


class Layer(NamedTuple):
    """A convolution of images `x` with kernels `k` to `y`, or a transpose of it, as in `ops`.

    The channels fall into `groups`, each with kernels of its own. No length is 0.
    """

    dtype: str
    fast: bool  # whether float32 operands may be rounded for tensor cores
    result: str  # "x", "k" or "y"
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    x: tuple[int, ...]
    k: tuple[int, ...]
    y: tuple[int, ...]


class Libraries(abc.ABC):
    """Their work takes its turn with the device's launches."""

    xp: Any  # the NumPy-like module of the device's views

    @abc.abstractmethod
    def gemm(
        self, dtype: str, fast: bool, lengths: tuple[int, ...], a: Strided, b: Strided, c: Strided
    ) -> None:
        """``c = a @ b``. The `lengths` are the stack's, then m, n and k; none is 0.

        If `fast`, float32 operands may be rounded for tensor cores.
        """

    @abc.abstractmethod
    def convolution_workspace(self, layer: Layer) -> int:
        """The bytes that `convolve` needs."""

    @abc.abstractmethod
    def convolve(self, layer: Layer, x: Any, k: Any, y: Any, workspace: Any) -> None:
        """Computes one of these C-ordered arrays from the other two."""

    @abc.abstractmethod
    def strict_linalg(self) -> AbstractContextManager[Any]:
        """Within this, a factorization of `xp.linalg` that fails raises LinAlgError."""

    @abc.abstractmethod
    def cholesky(self, a: Any) -> Any:
        """The lower factors of an array of `xp`, with NaN for a matrix that has none."""

    @abc.abstractmethod
    def solve_triangular(
        self, stack: Squares, width: int, lower: bool, unit: bool, a: Any, b: Any, x: Any, room: Any
    ) -> None:
        """Solves ``a @ x == b``, all row-major. `room` takes two addresses for each matrix."""

    @abc.abstractmethod
    def lu_factor(self, stack: Squares, a: Any, swaps: Any, room: Any) -> None:
        """LAPACK's getrf, in place on column-major matrices, with `room` as above.

        The `swaps` are int32, and count from 1. Only a batched stack can be captured.
        """
