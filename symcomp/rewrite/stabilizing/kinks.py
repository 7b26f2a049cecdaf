"""Smooth functions written with a kink, where the chain rule gives wrong derivatives or none."""

from __future__ import annotations

import itertools

from symcomp.graph.dtypes import is_float
from symcomp.graph.node import Node
from symcomp.ops import masks
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import Gather
from symcomp.ops.joining import positions
from symcomp.ops.masks import Mask
from symcomp.ops.views import View
from symcomp.rewrite.barriers import frozen, opaque
from symcomp.rewrite.matching import as_power, core_of, operands_of, peel
from symcomp.rewrite.patterns import formula_rule
from symcomp.rewrite.stabilizing.forms import DEEPEST, Sum, are_opposite, curve_of, labels_beneath
from symcomp.rewrite.stabilizing.products import root_of_squares

_EVEN = ("cos", "cosh", "i0")


@formula_rule("stabilizing", "multiply", "power", *_EVEN)
def even_function_of_size(x: Term) -> Term | None:
    """abs(x) and hypot(x, y) have no slope at 0, but their squares have."""
    (size, power), is_power = as_power(x), x.node.op.label not in _EVEN
    if power % 2 or (is_power and not power):
        return None
    if (signed := _without_abs(size.node)) is not size.node:
        return Term(x.node.op(*(signed if y is size.node else y for y in x.node.inputs)))
    if power <= 0 or not (sides := operands_of(size, "hypot")):
        return None
    a, b = sides
    return a * a + b * b if power == 2 else (a * a + b * b) ** (power / 2)


def _without_abs(x: Node, depth: int = 1) -> Node:
    """`x` up to its sign."""
    core, wrap = peel(x)
    if core.op.label == "absolute" and is_float(core.dtype):
        return wrap(core.inputs[0])
    if depth == DEEPEST or core.op.label not in ("multiply", "divide", "negative"):
        return x
    operands = tuple(_without_abs(operand, depth + 1) for operand in core.inputs)
    return x if operands == core.inputs else wrap(core.op(*operands))


@formula_rule("stabilizing", "add", "subtract")
def logaddexp_by_maximum(x: Term) -> Term | None:
    """The kinks of maximum(a, b) and log1p(exp(-abs(a - b))) cancel, but their slopes do not."""
    if not {"maximum", "softplus"} <= set(labels_beneath(x, Sum.STEPS)):
        return None
    total = Sum(x)
    for (larger, weight), (excess, other) in itertools.permutations(total, 2):
        sides, below = operands_of(larger, "maximum"), operands_of(excess, "softplus")
        if not sides or not below or weight != other or not (curve := curve_of(below[0])):
            continue
        a, b = sides
        if curve.key != ("absolute", 1, 0) or curve.scale != -1:
            continue
        if are_opposite(curve.argument, a - b) or are_opposite(curve.argument, b - a):
            tie = fn.equal(a - b, 0)
            smooth = fn.where(tie, fn.logaddexp(a, b), opaque(larger))
            return total.replaced(
                {larger.node: smooth, excess.node: fn.where(tie, 0, opaque(excess))}
            )
    return None


def _off_diagonal(x: Node, depth: int = 0) -> Mask:
    """The mask outside which `x` is made of differences of an element and itself."""
    if depth > DEEPEST or not x.shape:
        return None
    if isinstance(x.op, View | Gather):
        return masks.rearranged(x, _off_diagonal(x.inputs[0], depth + 1))
    label, inner = x.op.label, (_off_diagonal(y, depth + 1) for y in x.inputs)
    if label == "subtract" and core_of(x.inputs[0]) is core_of(x.inputs[1]):
        (core, first), (_, second) = map(peel, x.inputs)
        places = (positions(core.shape, axis) for axis in range(core.ndim))
        moved = [masks.pointwise("not_equal", first(k), second(k)) for k in places]
        return masks.either(*moved) if moved else None
    if label in ("add", "multiply"):
        return masks.either(*inner) if label == "add" else masks.both(*inner)
    if label == "sum":
        return masks.any_over(next(inner), x.op.parameters[1])
    is_rising = label == "power" and (Term(x.inputs[1]).literal or 0) > 0
    return next(inner) if is_rising or label in ("divide", "absolute") else None


@formula_rule("stabilizing", "sqrt", "power")
def distance_to_itself(x: Term) -> Term | None:
    """The diagonal of pairwise distances is always 0, but the chain rule gives it 0 * inf."""
    square, *power = map(Term, x.node.inputs)
    if power and not 0 < (power[0].literal or 0) < 1:
        return None
    if (apart := _off_diagonal(square.node)) is None:
        return None
    root = root_of_squares.apply(x.node) or x.node.op(opaque(square).node, *x.node.inputs[1:])
    return fn.where(apart, root, frozen(Term(root)))
