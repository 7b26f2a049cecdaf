"""Smooth functions written with a kink, where the chain rule gives wrong higher derivatives."""

from __future__ import annotations

from symcomp.ops.formula import Term
from symcomp.rewrite.matching import label_of, operands_of, squared
from symcomp.rewrite.patterns import formula_rule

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


RULES = [even_function_of_size]
