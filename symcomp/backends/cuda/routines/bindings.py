"""CUDA's function for each external routine, and its arguments.

Each runs on the host, takes the call first, and ends it by raising an exception. For memory of its
own it has the scratch slots below zero.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symcomp.backends.source.routines import Binding, Bindings
from symcomp.graph import sizes
from symcomp.graph.dtypes import sums_wider
from symcomp.graph.node import Shape, Size
from symcomp.loops.elements import Buffer, index, indices, reindex, uses
from symcomp.loops.statements import Matrix
from symcomp.ops.complex_factorizations import Eig
from symcomp.ops.convolution import Convolve, ConvolveToInput, ConvolveToKernels
from symcomp.ops.fourier import Fourier
from symcomp.ops.linalg import LU, Cholesky, TriangularSolve
from symcomp.ops.linalg_orthogonal import SVD, Eigh
from symcomp.ops.linalg_qr import QR
from symcomp.ops.matmul import Matmul
from symcomp.ops.ordering import Argsort
from symcomp.ops.user_functions import UserCall

# Expansions of the routines that have no binding.
TARGET_RULES: list[Any] = []


def _arrays(call: Any) -> tuple:
    """Each array with its shape, and the operation's parameters by name."""
    options = (f"{name}={value}" for name, value in zip(call.op.fields, call.op.parameters))
    return *_shaped(call), *options


def _fourier(call: Any) -> tuple:
    x, *_, y = _shaped(call)  # the other operand is a size
    return x, y, f'kind="{call.op.kind}"', f"axis={call.op.axis}"


def _shaped(call: Any) -> list:
    return [(array, array.shape) for array in (*call.operands, *call.targets)]


def _kernel(function: str, arrays: dict[str, str], integers: str) -> Callable[[Any], str]:
    """An argument that is a kernel, with the dtypes of its arrays and the names of its integers."""
    return lambda writer: writer.supporting(function, arrays, *integers.split())


def _sort(call: Any) -> tuple:
    [keys], [order] = call.operands, call.targets
    arrays = {"keys": keys.dtype, "order": "int64", "merged": "int64"}
    merge = _kernel("merge_runs", arrays, "count length width")
    return keys, order, keys.count, keys.shape[-1], merge


_COPY_TILES = _kernel(
    "copy_tiles",
    {"planes": "float32", "tiles": "float32"},
    "count across depth height width down_step across_step plane_step row_step",
)
_ADD_PARTS = _kernel(
    "add_parts", {"parts": "float32", "totals": "float64", "rounded": "float32"}, "size count done"
)


def _convolution(call: Any) -> tuple:
    op, names = call.op, {"nc": "x", "oc": "k", "no": "y"}
    given = dict(zip(op.letters, (*call.operands[:2], *call.targets)))  # the others are sizes
    arrays = tuple((given[letters], given[letters].shape) for letters in names)
    result = names[op.letters[2]]
    kernels = (_COPY_TILES, _ADD_PARTS) if result == "k" and sums_wider(given["oc"].dtype) else ()
    return f'"{result}"', arrays, op.stride, op.dilation, *kernels


def _solve(call: Any) -> tuple:
    [x] = call.targets
    lengths = sizes.product(x.shape[:-2]), *x.shape[-2:]
    return *call.operands, x, lengths, call.op.lower, call.op.unit


def _lu(call: Any) -> tuple:
    [a] = call.operands
    kernels = (
        _kernel("transpose_squares", {"matrices": a.dtype, "transposed": a.dtype}, "count n"),
        _kernel("orders_from_swaps", {"swaps": "int32", "orders": "int64"}, "count n"),
    )
    return a, *call.targets, (sizes.product(a.shape[:-2]), a.shape[-1]), *kernels


def _product(call: Any) -> tuple:
    shape, (looped, matrices) = call.targets[0].shape, _batches(call)
    return *matrices, sizes.product(shape[len(looped) : -2]), *shape[-2:], *call.scalars


def _batches(call: Any) -> tuple[Shape, list[tuple]]:
    """The axes to loop over until the rest of a stack is evenly spaced, and the matrices there."""
    [c] = call.targets
    *stack, _, columns = c.shape
    matrices = *call.operands, Matrix(c, c.address([*indices(len(stack)), 0, 0]), columns, False)
    axis = 0
    while None in (spacings := [_spacing(x.offset, stack, axis) for x in matrices]):
        axis += 1
    spaced = zip(matrices, filter(None, spacings))
    return c.shape[:axis], [(x.buffer, *spacing, x.stride, x.transposed) for x, spacing in spaced]


def _spacing(offset: Size, stack: list[Size], start: int) -> tuple[Size, Size] | None:
    """Along the axes from `start` on: the first offset, and the gap to each next if it is even."""
    if not (axes := range(start, len(stack))):
        return offset, 0

    def at(last: int) -> Size:
        position: dict[int, Size] = {**dict.fromkeys(axes, 0), axes[-1]: last}
        return sizes.as_size(reindex([sizes.size_node(offset)], position)[0])

    gap = sizes.subtract(at(1), at(0))
    number = Buffer("int64", tuple(stack[start:])).address([index(axis) for axis in axes])
    rest = sizes.subtract(offset, sizes.multiply(gap, number))
    return None if any(uses(rest, axis) for axis in axes) else (at(0), gap)


_RECORDED, _SOLVER = f"{__package__}.recorded", f"{__package__}.factorizations"
_KERNELS = {
    f"{__package__}.kernels": ("add_parts", "copy_tiles", "orders_from_swaps", "transpose_squares")
}
BINDINGS: Bindings = {
    **dict.fromkeys(
        (Convolve, ConvolveToInput, ConvolveToKernels),
        Binding(f"{__package__}.convolutions", "convolution", _convolution, helpers=_KERNELS),
    ),
    Matmul: Binding(_RECORDED, "matrix_product", _product, lambda call: _batches(call)[0]),
    Argsort: Binding(_RECORDED, "argsort", _sort),
    Cholesky: Binding(_SOLVER, "cholesky", _arrays),
    TriangularSolve: Binding(_RECORDED, "solve_triangular", _solve),
    LU: Binding(_RECORDED, "lu", _lu, helpers=_KERNELS),
    QR: Binding(_SOLVER, "qr", _arrays),
    Eigh: Binding(_SOLVER, "eigh", _arrays),
    Eig: Binding(_SOLVER, "eig", _arrays),
    Fourier: Binding(_SOLVER, "fourier", _fourier),
    SVD: Binding(_SOLVER, "svd", _arrays),
    UserCall: Binding(f"{__package__}.user_functions", "call_on_host", _shaped),
}
