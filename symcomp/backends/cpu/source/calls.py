"""Writes the call of a library routine for an operation that is not made of loops."""

from __future__ import annotations

from typing import Any

from symcomp.backends.cpu.routines.rules import (
    CholeskyInverse,
    TransposedSolve,
    inverse_from_factor,
    solve_without_transposing,
)
from symcomp.backends.source.writer import Writer
from symcomp.graph import sizes
from symcomp.graph.node import Node
from symcomp.loops.statements import External
from symcomp.ops.convolution import Convolution
from symcomp.ops.linalg import LU, Cholesky, TriangularSolve
from symcomp.ops.linalg_orthogonal import SVD, Eigh
from symcomp.ops.linalg_qr import QR
from symcomp.ops.ordering import Argsort

_ROUTINES = "symcomp.backends.cpu.routines"
HOMES: dict[str, tuple[str, ...]] = {
    f"{_ROUTINES}.convolutions": ("convolve", "convolve_to_input", "convolve_to_kernels"),
    f"{_ROUTINES}.factorizations": ("eigh", "lu", "qr", "svd"),
    f"{_ROUTINES}.products": ("matrix_product",),
    f"{_ROUTINES}.sorting": ("argsort",),
    f"{_ROUTINES}.triangular": ("cholesky", "cholesky_inverse", "solve_triangular"),
}
TARGET_RULES = [solve_without_transposing]
EARLY_RULES = [inverse_from_factor]


def write_call(writer: Writer, call: External, spare_slot: int) -> None:
    """Write one line. A routine that needs memory takes the slots from `spare_slot` on."""
    name, settings, array_count = _routine(call)
    operands = call.operands[:2]  # any others are sizes
    arrays = [writer.names.buffer(buffer) for buffer in (*operands, *call.targets)]
    arrays += arrays[-1:] * (array_count - len(arrays))  # stand-ins for results not asked for
    arguments = [*(_text(writer, setting) for setting in settings), *arrays]
    writer.imports.add("OUT_OF_MEMORY")
    writer.line(f"if {writer.call(name, 'call', spare_slot, *arguments)}: return OUT_OF_MEMORY")


def _text(writer: Writer, setting: Any) -> str:
    if isinstance(setting, tuple):
        return f"({', '.join(map(writer.text, setting))})"
    return writer.text(setting) if isinstance(setting, Node) else str(setting)


def _routine(call: External) -> tuple[str, list[Any], int]:
    """The routine's name, the arguments that come before its arrays, and how many those are."""
    op, shape, columns = call.op, call.operands[0].shape, call.targets[0].shape[-1]
    matrices = [sizes.product(shape[:-2]), *shape[-2:]]
    squares = matrices[:2]
    match op:
        case Argsort():
            return "argsort", [sizes.product(shape[:-1]), columns], 2
        case Convolution():
            return op.label, _convolution_sizes(op, call), 3
        case Cholesky() | CholeskyInverse():
            return op.label, squares, 2
        case TriangularSolve() | TransposedSolve():
            flip = isinstance(op, TransposedSolve)
            return "solve_triangular", [flip, op.lower, op.unit, *squares, columns], 3
        case LU():
            return "lu", squares, 3
        case Eigh():
            return "eigh", [op.vectors, *squares], 3
        case QR():
            return "qr", [*matrices, columns], 3
        case SVD():
            return "svd", [op.vectors, op.complete, *matrices], 4
    raise NotImplementedError(f"the cpu target cannot compile {op.label}")


def _convolution_sizes(op: Convolution, call: External) -> list[Any]:
    shapes = dict(zip(op.letters, (array.shape for array in (*call.operands[:2], *call.targets))))
    x, k, y = arrays = shapes["nc"], shapes["oc"], shapes["no"]
    areas, widths = [sizes.product(a[2:]) for a in arrays], [a[3] for a in arrays]
    return [x[0], y[1], k[1], (*areas, *widths, *op.stride, *op.dilation)]
