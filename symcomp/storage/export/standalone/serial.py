"""Kernel launches and matrix products for exported code, which starts no threads."""

from typing import Any

from numba.extending import register_jitable

from symcomp.backends.cpu.routines.blas import gemm
from symcomp.backends.cpu.routines.products import finish_product, multiply_by_blas
from symcomp.backends.cpu.support import offset, routine

multiply_alone = multiply_by_blas


@register_jitable
def bounds(chunk: int, chunks: int, count: int) -> tuple[int, int]:
    """Give where one of `chunks` parts of ``range(count)`` starts and stops."""
    whole, rest = count // chunks, count % chunks
    start = whole * chunk + rest * chunk // chunks
    return start, whole * (chunk + 1) + rest * (chunk + 1) // chunks


@register_jitable
def unlock(work: int) -> None:
    """Numba has released the interpreter lock already."""


@routine
def launch(call: Any, body: Any, chunks: int, count: int, arguments: Any) -> None:
    """Run a kernel on each of `chunks` parts of ``range(count)``, in turn."""
    for chunk in range(chunks):
        start, stop = bounds(chunk, chunks, count)
        body(chunk, start, stop, *arguments)


@routine
def shares(most: int, each: int) -> int:
    return 1


@routine
def matrix_product(
    call: Any, a: Any, b: Any, c: Any, m: int, n: int, k: int,
    flip_a: bool, lda: int, flip_b: bool, ldb: int, alpha: float, beta: float, base: Any,
) -> int:  # fmt: skip
    gemm(flip_a, flip_b, m, n, k, 1.0, a, lda, b, ldb, 0.0, c, n)
    finish_product(m, n, alpha, beta, base, c, n)
    return 0


@routine
def matrix_products(
    call: Any, a: Any, b: Any, c: Any, m: int, n: int, k: int,
    flip_a: bool, lda: int, flip_b: bool, ldb: int, alpha: float, beta: float, base: Any,
    count: int, a_step: int, b_step: int,
) -> int:  # fmt: skip
    for which in range(count):
        left, right = offset(a, which * a_step), offset(b, which * b_step)
        old, new = offset(base, which * m * n), offset(c, which * m * n)
        matrix_product(call, left, right, new, m, n, k, flip_a, lda, flip_b, ldb, alpha, beta, old)
    return 0
