"""Products and sorting, whose steps depend on sizes alone and so can be recorded and replayed."""

from __future__ import annotations

import numpy as np

from symcomp.backends.cuda.libraries.interface import Strided
from symcomp.backends.cuda.runtime.call import Call, LoadedKernel, Pointer


def matrix_product(call: Call, a: tuple, b: tuple, c: tuple, *lengths: int) -> None:
    """``c = a @ b`` for row-major stacks, each (pointer, offset, gap, stride, transposed)."""
    count, rows, columns, inner = map(int, lengths)
    left, right, output = (
        Strided(pointer._replace(offset=int(offset)), transposed, int(stride), int(gap))
        for pointer, offset, gap, stride, transposed in (a, b, c)
    )
    dtype = output.pointer.dtype
    size = count * rows * columns * np.dtype(dtype).itemsize
    if size and not inner:
        call.do(call.device.zero, output.pointer, size)
    elif size:
        # Read by columns, each matrix is its transpose, and c.T is b.T @ a.T.
        shape = count, columns, rows, inner
        call.do(call.device.libraries.gemm, dtype, call.fastmath, shape, right, left, output)


def argsort(
    call: Call, keys: Pointer, order: Pointer, count: int, length: int, merge: LoadedKernel
) -> None:
    rounds = max((int(length) - 1).bit_length(), 1)
    spare = call.scratch(-1, "int64", count)
    for done in range(rounds):
        old, new = (spare, order) if (rounds - done) % 2 else (order, spare)
        call.launch(merge, count, keys, old, new, count, length, 1 << done)
