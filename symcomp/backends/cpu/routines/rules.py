"""Operations that only the CPU has routines for, and the rules that put them into a graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.backends.cpu.sparse_checks import ProductByRows
from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import Constant
from symcomp.graph.node import Node, Type, outputs_of
from symcomp.ops import views
from symcomp.ops.elementwise import Cast, Elementwise, literal
from symcomp.ops.linalg import Cholesky, LibraryOp, TriangularSolve
from symcomp.rewrite.engine import node_rule
from symcomp.rewrite.linalg_rules import LARGEST_INLINED

_LARGEST_SQUARED = 127  # so that this power of 2 is a float32
_KEEP_WHOLE = Cast, views.Broadcast, views.Reshape, views.Slice, views.Stretch, views.Transpose


class TransposedSolve(LibraryOp):
    """`TriangularSolve` with the transpose of `a`."""

    lower: bool
    unit: bool

    def infer(self, a: Node, b: Node) -> Type:
        return TriangularSolve(*self.parameters).infer(views.swap_last(a), b)

    def evaluate(self, a: Any, b: Any) -> Any:
        return TriangularSolve(*self.parameters).evaluate(a.swapaxes(-1, -2), b)


class CholeskyInverse(LibraryOp):
    """The inverse of ``factor @ factor.T``, in a third of the arithmetic of two solves."""

    def infer(self, factor: Node) -> Type:
        return factor.type

    def evaluate(self, factor: Any) -> Any:
        identity = np.broadcast_to(np.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
        half = TriangularSolve(lower=True).evaluate(factor, identity)
        return half.swapaxes(-1, -2) @ half


def _is_inlined(a: Node) -> bool:
    return isinstance(a.shape[-1], int) and a.shape[-1] <= LARGEST_INLINED


@node_rule("exact", "triangular_solve")
def solve_without_transposing(node: Node) -> Node | None:
    """The routine reads a matrix by columns as well as by rows."""
    a, b = node.inputs
    by_columns = isinstance(a.op, views.Transpose) and a.op.order[-1] == a.ndim - 2
    if by_columns and not _is_inlined(a):
        return TransposedSolve(*node.op.parameters)(views.swap_last(a), b)
    return None


@node_rule("exact", "positive_inverse")
def inverse_from_factor(node: Node) -> Node | None:
    """The inverse is symmetric and its factor triangular, so most of two solves can be skipped."""
    [a] = node.inputs
    return None if _is_inlined(a) else CholeskyInverse()(Cholesky()(a))


@node_rule("exact", "power")
def whole_power(node: Node) -> Node | None:
    """Squaring is quicker than a logarithm and an exponential, and can be as accurate."""
    if not is_float(node.dtype):
        return None
    if literal(node.inputs[1]) in range(-_LARGEST_SQUARED, _LARGEST_SQUARED + 1):
        return Elementwise("power_by_squaring")(*node.inputs)
    if literal(node.inputs[1]) is None and _is_whole(node.inputs[1]):
        return Elementwise("power_by_integers")(*node.inputs)
    return None


def _is_whole(x: Node) -> bool:
    while isinstance(x.op, _KEEP_WHOLE) and is_float(x.dtype):
        x = x.inputs[0]
    if isinstance(x.op, Constant):
        return bool(np.array_equal(np.trunc(x.op.data.array * 1.0), x.op.data.array))
    return not is_float(x.dtype)


@node_rule("exact", "sparse_product")
def product_by_rows(node: Node) -> Node | None:
    """The expansion would find each value's row first, and could not use threads."""
    routine = ProductByRows(*node.op.parameters)
    return outputs_of(routine(*node.inputs))[0] if is_float(node.dtype) else None


TARGET_RULES = [solve_without_transposing, whole_power]
EARLY_RULES = [inverse_from_factor, product_by_rows]
