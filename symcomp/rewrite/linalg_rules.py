"""Rules for inverses, determinants and small factorizations."""

from __future__ import annotations

from symcomp.graph.node import Node, Output
from symcomp.ops.control import producer
from symcomp.ops.formula import fn
from symcomp.ops.linalg import LU, Cholesky, TriangularSolve
from symcomp.ops.linalg_composites import Det, DetSign, Inverse, LogAbsDet, Solve
from symcomp.ops.views import swap_last
from symcomp.rewrite.cholesky_rules import CHOLESKY_RULES
from symcomp.rewrite.engine import node_rule

LARGEST_INLINED = 6


def _inverted(x: Node) -> tuple[Node, bool] | None:
    """The matrix whose inverse is `x` or its transpose, and whether it is the transpose."""
    if isinstance(x.op, Inverse):
        return x.inputs[0], False
    if x.inputs and isinstance(x.inputs[0].op, Inverse) and x is swap_last(x.inputs[0]):
        return x.inputs[0].inputs[0], True
    return None


@node_rule("stabilizing", "matmul")
def inverse_to_solve(node: Node) -> Node | None:
    """A product with an inverse is a solve, which is more accurate and needs no inverse."""
    left, right = node.inputs
    if found := _inverted(left):
        return Solve(found[1])(found[0], right)
    if found := _inverted(right):
        return swap_last(Solve(not found[1])(found[0], swap_last(left)))
    return None


@node_rule("stabilizing", "log")
def log_of_determinant(node: Node) -> Node | None:
    """A determinant soon overflows; the sum of the logarithms of its pivots does not."""
    [x] = node.inputs
    if x.op.label == "absolute" and isinstance(x.inputs[0].op, Det):
        return LogAbsDet()(*x.inputs[0].inputs)
    if isinstance(x.op, Det):
        return (LogAbsDet()(*x.inputs) + fn.log(DetSign()(*x.inputs))).node
    return None


@node_rule("exact", "cholesky", "triangular_solve", "output")
def inline_small_factorizations(node: Node) -> Node | None:
    """For a small matrix of known size, a library call costs more than the arithmetic."""
    call = producer(node, LU) or node
    if not isinstance(call.op, Cholesky | TriangularSolve | LU):
        return None
    size = call.inputs[0].shape[-1]
    if not (isinstance(size, int) and 0 < size <= LARGEST_INLINED):
        return None
    if call.inputs[0].shape[-2] != size:
        return None
    if isinstance(call.op, LU):
        assert isinstance(node.op, Output)
        return call.op.unrolled(*call.inputs)[node.op.index]
    return call.op.unrolled(*call.inputs)


LINALG_RULES = [inverse_to_solve, log_of_determinant, *CHOLESKY_RULES]
