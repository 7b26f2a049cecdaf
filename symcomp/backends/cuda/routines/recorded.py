"""Products, solves and sorting, whose steps depend on sizes alone and so can be replayed."""

from __future__ import annotations

import numpy as np

from symcomp.backends.cuda.libraries.interface import Squares, Strided
from symcomp.backends.cuda.runtime.call import Call, Pointer
from symcomp.backends.cuda.runtime.kernels import LoadedKernel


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


def solve_triangular(
    call: Call, a: Pointer, b: Pointer, x: Pointer, lengths: tuple, lower: bool, unit: bool
) -> None:
    depth, n, width = map(int, lengths)
    if depth and n and width:
        stack, room = Squares(a.dtype, depth, n), call.scratch(-1, "int64", 2, depth)
        call.do(call.device.libraries.solve_triangular, stack, width, lower, unit, a, b, x, room)


def lu(
    call: Call, a: Pointer, packed: Pointer, orders: Pointer, lengths: tuple,
    transpose: LoadedKernel, find_orders: LoadedKernel,
) -> None:  # fmt: skip
    stack = _, depth, n = Squares(a.dtype, *map(int, lengths))
    if not (size := depth * n * n):
        return
    if not stack.is_batched:
        call.steps = None  # cuSOLVER does not promise that it can be captured
    room, swaps = call.scratch(-1, "int64", 2, depth), call.scratch(-2, "int32", depth, n)
    columns = call.scratch(-3, a.dtype, size)
    call.launch(transpose, size, a, columns, size, n)
    call.do(call.device.libraries.lu_factor, stack, columns, swaps, room)
    call.launch(transpose, size, columns, packed, size, n)
    call.launch(find_orders, depth * n, swaps, orders, depth * n, n)


def argsort(
    call: Call, keys: Pointer, order: Pointer, count: int, length: int, merge: LoadedKernel
) -> None:
    rounds = max((int(length) - 1).bit_length(), 1)
    spare = call.scratch(-1, "int64", count)
    for done in range(rounds):
        old, new = (spare, order) if (rounds - done) % 2 else (order, spare)
        call.launch(merge, count, keys, old, new, count, length, 1 << done)
