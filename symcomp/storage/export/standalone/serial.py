"""Kernel launches and matrix products for exported code, which starts no threads."""

from typing import Any

from symcomp.backends.cpu.routines.blas import fortran, letter
from symcomp.backends.cpu.routines.products import finish_product
from symcomp.backends.cpu.support import copy, offset, routine
from symcomp.storage.export.standalone.arrays import as_call


@routine
def launch(call: Any, body: Any, chunks: int, count: int, arguments: Any) -> None:
    """Run a kernel on each of `chunks` parts of ``range(count)``, in turn."""
    whole, rest, start = count // chunks, count % chunks, 0
    for chunk in range(chunks):
        stop = whole * (chunk + 1) + rest * (chunk + 1) // chunks
        body(chunk, start, stop, *arguments)
        start = stop


@routine
def shares(most: int, each: int) -> int:
    return 1


@routine
def gemm(
    flip_a: bool, flip_b: bool, m: int, n: int, k: int, alpha: float,
    a: Any, lda: int, b: Any, ldb: int, beta: float, c: Any, ldc: int,
) -> None:  # fmt: skip
    """Set the row-major m-by-n `c` to ``alpha * a @ b + beta * c``; a zero `beta` ignores `c`."""
    if m * n * k:
        # BLAS is column-major, so it computes the transpose.
        first, second = letter("TN", flip_b), letter("TN", flip_a)
        lda, ldb = max(lda, m if flip_a else k), max(ldb, k if flip_b else n)
        call = as_call(c)  # BLAS never looks at it
        fortran(call, "?gemm", first, second, n, m, k, alpha, b, ldb, a, lda, beta, c, ldc)
        return
    for i in range(m):
        for j in range(n):
            c[i * ldc + j] = beta * c[i * ldc + j] if beta else 0.0


@routine
def multiply_alone(
    flip_a: bool, flip_b: bool, m: int, n: int, k: int, alpha: float,
    a: Any, lda: int, b: Any, ldb: int, beta: float, base: Any, c: Any, ldc: int,
) -> int:  # fmt: skip
    """Set ``c = alpha * a @ b + beta * base``, where `base` and `c` have rows `ldc` apart."""
    for i in range(m * (beta != 0)):
        copy(offset(c, i * ldc), offset(base, i * ldc), n)
    gemm(flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
    return 0


@routine
def matrix_product(
    call: Any, flip_a: bool, flip_b: bool, m: int, n: int, k: int, alpha: float,
    a: Any, lda: int, b: Any, ldb: int, beta: float, base: Any, c: Any,
) -> int:  # fmt: skip
    gemm(flip_a, flip_b, m, n, k, 1.0, a, lda, b, ldb, 0.0, c, n)
    return finish_product(m, n, alpha, beta, base, c, n)
