"""Rules for inverses, determinants, norms and small factorizations."""

from __future__ import annotations

import math

from symcomp.graph.dtypes import COMPLEX, is_float
from symcomp.graph.node import Node, Output
from symcomp.ops import masks
from symcomp.ops.control import producer
from symcomp.ops.elementwise import literal
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg import LU, Cholesky, TriangularSolve
from symcomp.ops.linalg_composites import Inverse, Solve
from symcomp.ops.linalg_determinants import Det, DetSign, LogAbsDet
from symcomp.ops.norms import Norm, RootMeanSquare
from symcomp.ops.views import swap_last
from symcomp.rewrite.cholesky_rules import CHOLESKY_RULES
from symcomp.rewrite.engine import node_rule
from symcomp.rewrite.matching import as_power, peel
from symcomp.rewrite.patterns import formula_rule

LARGEST_INLINED = 6
_DEEPEST_FACTOR = 5
_LOG_OF_BASE = {"log": 1, "log2": math.log(2), "log10": math.log(10)}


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


@node_rule("stabilizing", *_LOG_OF_BASE)
def determinant_among_factors(node: Node) -> Node | None:
    """Written as an exponential, it is one of the factors that a logarithm takes apart."""
    x = _with_exponentials(node.inputs[0], _DEEPEST_FACTOR)
    return None if x is node.inputs[0] else (fn.log(x) / _LOG_OF_BASE[node.op.label]).node


def _with_exponentials(x: Node, depth: int) -> Node:
    core, wrap = peel(x)
    if isinstance(core.op, Det):
        return wrap((fn.exp(LogAbsDet()(*core.inputs)) * DetSign()(*core.inputs)).node)
    is_power = core.op.label == "power" and literal(core.inputs[1]) is not None
    if not depth or not (is_power or core.op.label in ("multiply", "divide", "sqrt", "absolute")):
        return x
    operands = tuple(_with_exponentials(operand, depth - 1) for operand in core.inputs)
    return x if operands == core.inputs else wrap(core.op(*operands))


@node_rule("stabilizing", "sign")
def sign_of_determinant(node: Node) -> Node | None:
    """A determinant that underflows still has a sign."""
    [x] = node.inputs
    return DetSign()(*x.inputs) if isinstance(x.op, Det) else None


@formula_rule("stabilizing", "power", "multiply")
def power_of_norm(x: Term) -> Term | None:
    """A power that undoes a norm's root is smooth at 0, where the norm is not."""
    base, exponent = as_power(x)
    if exponent <= 0:
        return None
    norm, wrap = peel(base.node)
    if norm.dtype != x.node.dtype:
        return None  # the wider dtype may be there to hold the power
    if isinstance(norm.op, RootMeanSquare):
        powers, order = norm.op.mean_square(*norm.inputs), 2.0
    elif isinstance(norm.op, Norm):
        powers, order = norm.op.sum_of_powers(*norm.inputs), norm.op.order
    else:
        return None
    if order < 2 or exponent % order:
        return None
    return Term(wrap((powers if exponent == order else powers ** (exponent / order)).node))


@node_rule("exact", "cholesky", "output")
def factor_before_spoiling(node: Node) -> Node | None:
    """A matrix is made NaN once its factorization has failed, and needs no second one."""
    call = producer(node, LU) or node
    if not isinstance(call.op, Cholesky | LU) or call.inputs[0].op.label != "multiply":
        return None
    a, factor = call.inputs[0].inputs
    flags, repeated = masks.split(factor)
    sides = list(map(literal, flags.inputs[1:])) if flags.op.label == "where" else []
    if set(map(str, sides)) != {"nan", "1.0"} or repeated[-2:] != (a.ndim - 2, a.ndim - 1):
        return None
    result = call.op(a) if node is call else node.op(call.op(a))
    return (Term(result) * factor).node if is_float(result.dtype) else result


@node_rule("exact", "cholesky", "triangular_solve", "output")
def inline_small_factorizations(node: Node) -> Node | None:
    """For a small matrix of known size, a library call costs more than the arithmetic."""
    call = producer(node, LU) or node
    if not isinstance(call.op, Cholesky | TriangularSolve | LU) or call.inputs[0].dtype in COMPLEX:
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


LINALG_RULES = [
    *(inverse_to_solve, log_of_determinant, determinant_among_factors, sign_of_determinant),
    *(power_of_norm, *CHOLESKY_RULES),
]
