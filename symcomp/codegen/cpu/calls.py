"""Writes the call of a library routine for an operation that is not made of loops."""

from __future__ import annotations

from typing import Any

from symcomp.codegen.writer import Writer
from symcomp.graph import sizes
from symcomp.graph.node import Node
from symcomp.lowering.late_rules import convolution_as_product
from symcomp.lowering.statements import Call
from symcomp.ops.linalg import LU, Cholesky, TriangularSolve
from symcomp.ops.linalg_orthogonal import QR, SVD, Eigh
from symcomp.ops.ordering import Argsort

HOMES: dict[str, tuple[str, ...]] = {
    "symcomp.codegen.cpu.factorizations": (
        *("cholesky", "eigh", "lu", "qr", "solve_triangular", "svd"),
    ),
    "symcomp.codegen.cpu.sorting": ("argsort",),
}
# Expansions of the operations that have no routine.
TARGET_RULES = [convolution_as_product]


def write_call(writer: Writer, call: Call, spare_slot: int) -> None:
    """Write one line. A routine that needs memory takes the slots from `spare_slot` on."""
    name, settings, array_count = _routine(writer, call)
    arrays = [writer.names.buffer(buffer) for buffer in (*call.operands, *call.targets)]
    arrays += arrays[-1:] * (array_count - len(arrays))  # stand-ins for results not asked for
    arguments = [*(writer.text(x) if isinstance(x, Node) else x for x in settings), *arrays]
    if isinstance(call.op, Cholesky | TriangularSolve):
        writer.line(writer.call(name, "call", *arguments))
    else:
        writer.imports.add("OUT_OF_MEMORY")
        writer.line(f"if {writer.call(name, 'call', spare_slot, *arguments)}: return OUT_OF_MEMORY")


def _routine(writer: Writer, call: Call) -> tuple[str, list[Any], int]:
    """The routine's name, the arguments that come before its arrays, and how many those are."""
    op, first = call.op, call.operands[0]
    if isinstance(op, Argsort):
        *rows, n = first.shape
        return "argsort", [writer.type(first.dtype), sizes.product(rows), n], 2
    count, (m, n) = sizes.product(first.shape[:-2]), first.shape[-2:]
    match op:
        case Cholesky():
            return "cholesky", [count, n], 2
        case TriangularSolve():
            return "solve_triangular", [op.lower, op.unit, count, n, call.targets[0].shape[-1]], 3
        case LU():
            return "lu", [count, n], 3
        case Eigh():
            return "eigh", [writer.type(first.dtype), op.vectors, count, n], 3
        case QR():
            return "qr", [writer.type(first.dtype), count, m, n, call.targets[0].shape[-1]], 3
        case SVD():
            return "svd", [writer.type(first.dtype), op.vectors, op.complete, count, m, n], 4
    raise NotImplementedError(f"the cpu target cannot compile {op.label}")
