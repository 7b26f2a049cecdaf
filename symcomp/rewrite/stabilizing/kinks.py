"""Smooth functions written with a kink, where the chain rule gives wrong higher derivatives."""

from __future__ import annotations

import itertools

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.barriers import opaque
from symcomp.rewrite.matching import label_of, operands_of, squared
from symcomp.rewrite.patterns import formula_rule
from symcomp.rewrite.stabilizing.forms import Sum, are_opposite, curve_of, labels_beneath

_EVEN = ("cos", "cosh", "i0")


@formula_rule("stabilizing", "multiply", "power", *_EVEN)
def even_function_of_size(x: Term) -> Term | None:
    """abs(x) and hypot(x, y) have no slope at 0, but their squares have."""
    size, name = Term(x.node.inputs[0]), x.node.op.label
    if label_of(size) not in ("absolute", "hypot"):
        return None
    power = Term(x.node.inputs[1]).literal if name == "power" else None
    if squared(x) is not None:
        power = 2
    elif name not in _EVEN and (power is None or power <= 0 or power % 2):
        return None
    if sides := operands_of(size, "absolute"):
        operands = (sides[0].node if y is size.node else y for y in x.node.inputs)
        return Term(x.node.op(*operands))
    if power is None:
        return None
    a, b = operands_of(size, "hypot")
    return a * a + b * b if power == 2 else (a * a + b * b) ** (power / 2)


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


RULES = [even_function_of_size, logaddexp_by_maximum]
