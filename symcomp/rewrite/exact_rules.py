"""Scalar simplifications that keep every value, NaN and infinities included."""

from __future__ import annotations

import math

import numpy as np

from symcomp.graph.dtypes import DTYPES, is_float
from symcomp.graph.node import Node
from symcomp.graph.sizes import static_count
from symcomp.ops.elementwise import Cast, Elementwise, full, literal, zeros_like
from symcomp.ops.folding import folded
from symcomp.ops.formula import Term, fn
from symcomp.ops.scalar_table import SCALARS
from symcomp.rewrite.engine import node_rule

LARGEST_UNROLLED_POWER = 8
LARGEST_FOLDED = 64
POINTWISE = (*SCALARS, "cast")
_STRUCTURAL = ("slice", "reshape", "transpose", "gather", "concatenate", "pad", "matmul")


@node_rule("exact", *POINTWISE, *_STRUCTURAL, "sum", "prod", "max", "min")
def fold_constants(node: Node) -> Node | None:
    """An operation on constants is a constant."""
    if node.op.label in POINTWISE:
        fills = [literal(operand) for operand in node.inputs]
        if None not in fills:
            values = (np.asarray(fill, x.dtype) for fill, x in zip(fills, node.inputs))
            with np.errstate(all="ignore"):
                return full(node.op.evaluate(*values), node.type)
    count = static_count(node.shape)
    return None if count is None or count > LARGEST_FOLDED else folded(node, LARGEST_FOLDED)


@node_rule("exact", "add", "subtract", "multiply", "divide")
def drop_identity(node: Node) -> Node | None:
    """Adding 0 and multiplying by 1 change nothing; a factor of -1 is a negation."""
    name, (a, b) = node.op.label, node.inputs
    pairs = [(a, b), (b, a)] if name in ("add", "multiply") else [(a, b)]
    for x, other in pairs:
        value = literal(other)
        if value is None or node.dtype == "bool":
            continue
        if name in ("add", "subtract"):
            # -0.0 + 0.0 is 0.0, and a division can tell.
            keeps_sign = (math.copysign(1, value) < 0) == (name == "add")
            if value == 0 and (keeps_sign or not is_float(node.dtype)):
                return x
        elif abs(value) == 1:
            return x if value == 1 else (-Term(x)).node
    return None


@node_rule("exact", "negative", "add", "subtract")
def absorb_negation(node: Node) -> Node | None:
    """-(-x) is x, and a + (-b) is a - b."""
    *first, last = node.inputs
    name = node.op.label
    if last.op.label == "negative":
        if name == "negative":
            return last.inputs[0]
        return Elementwise("subtract" if name == "add" else "add")(first[0], last.inputs[0])
    if name == "add" and first[0].op.label == "negative":
        return Elementwise("subtract")(last, first[0].inputs[0])
    return None


@node_rule("exact", "divide")
def divide_by_power_of_two(node: Node) -> Node | None:
    """The reciprocal of a power of two is exact, and a product is quicker."""
    x, divisor = node.inputs[0], literal(node.inputs[1])
    if divisor and math.isfinite(divisor):
        fraction, exponent = math.frexp(divisor)
        if abs(fraction) == 0.5 and abs(exponent) < 100:
            return (Term(x) * (1 / divisor)).node
    return None


def unrolls(exponent: float | None) -> bool:
    # Below -3, the rounding error of the reciprocal would be multiplied too often.
    return exponent in range(-3, LARGEST_UNROLLED_POWER + 1)


@node_rule("exact", "power")
def small_power(node: Node) -> Node | None:
    """A small whole power is a few products, and the power 0.5 is a square root, as in NumPy."""
    x, exponent = Term(node.inputs[0]), literal(node.inputs[1])
    if exponent == 0.5:
        return fn.sqrt(x).node
    if not unrolls(exponent) or (exponent < 0 and not is_float(node.dtype)):
        return None
    # The reciprocal comes first, so that nothing overflows unless the result does.
    result, square, left = None, 1 / x if exponent < 0 else x, abs(int(exponent))
    while left:
        if left & 1:
            result = square if result is None else result * square
        square, left = square * square, left >> 1
    return (x.like(1) if result is None else result).node


@node_rule("exact", "scale")
def known_scale(node: Node) -> Node | None:
    """A tangent times a slope is a plain product where either is a known, ordinary number."""
    t, p = map(literal, node.inputs)
    if t == 0:
        return zeros_like(node)
    if t is not None or (p is not None and math.isfinite(p)):
        return Elementwise("multiply")(*node.inputs)
    return None


@node_rule("exact", "where")
def known_selection(node: Node) -> Node | None:
    """A selection with a known condition, or with equal sides, selects nothing."""
    condition, a, b = node.inputs
    if (known := literal(condition)) is not None:
        return a if known else b
    if condition.op.label == "invert":
        return node.op(condition.inputs[0], b, a)
    return a if a is b else None


@node_rule("exact", "cast")
def merge_casts(node: Node) -> Node | None:
    """A cast that loses nothing need not come before another."""
    [middle] = node.inputs
    if isinstance(middle.op, Cast):
        source = middle.inputs[0]
        rounds = DTYPES[source.dtype].digits > DTYPES[middle.dtype].digits
        wraps = is_float(middle.dtype) and not is_float(source.dtype) and not is_float(node.dtype)
        if np.can_cast(source.dtype, middle.dtype) and not rounds and not wraps:
            return node.op(source)
    return None


@node_rule("exact", "not_equal")
def truth_of_cast(node: Node) -> Node | None:
    """A truth value as a number is not zero if it is true."""
    x, other = node.inputs
    is_truth = isinstance(x.op, Cast) and x.inputs[0].dtype == "bool"
    return x.inputs[0] if is_truth and literal(other) == 0 else None


@node_rule("exact", "stop_gradient")
def drop_stop_gradient(node: Node) -> Node:
    """Once all derivatives are taken, it is the identity."""
    return node.inputs[0]


# These also bring the spellings of a formula to the one that the stabilizing rules know.
SIGN_RULES = [drop_identity, absorb_negation]
SCALAR_RULES = [
    *(fold_constants, *SIGN_RULES, divide_by_power_of_two),
    *(small_power, known_scale, known_selection, merge_casts, truth_of_cast),
]
