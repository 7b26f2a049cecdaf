"""The logistic function and its relatives, from their spellings with `exp`."""

from __future__ import annotations

import itertools
import math

from symcomp.graph.node import Node
from symcomp.ops.formula import Term, fn
from symcomp.ops.views import replaced
from symcomp.rewrite.barriers import opaque, refined
from symcomp.rewrite.engine import node_rule
from symcomp.rewrite.matching import label_of, operands_of, peel
from symcomp.rewrite.patterns import beneath_views, formula_rule
from symcomp.rewrite.stabilizing.forms import (
    FACTORS,
    Product,
    Sum,
    are_opposite,
    curve_of,
    exponent_of,
    labels_beneath,
    scaled,
    unsigned_zero,
)


@node_rule("stabilizing", "matmul")
def negate_after_product(node: Node) -> Node | None:
    """(-a) @ b hides a sign that a sigmoid absorbs, and makes a copy of a."""
    for k, operand in enumerate(node.inputs):
        core, wrap = peel(operand)
        if core.op.label == "negative":
            return core.op(node.op(*replaced(node.inputs, k, wrap(core.inputs[0]))))
    return None


@node_rule("stabilizing", "reshape")
def negate_after_reshape(node: Node) -> Node | None:
    """The sign of a product with a vector belongs where a sigmoid can absorb it."""
    x, *sizes = node.inputs
    if x.op.label == "negative" and x.inputs[0].op.label == "matmul":
        return x.op(node.op(x.inputs[0], *sizes))
    return None


def _raised(x: Term, power: float) -> Term:
    return x.like(1) if power == 0 else x if power == 1 else x**power


@beneath_views
@formula_rule("stabilizing", "divide", "power")
def logistic_curve(x: Term) -> Term | None:
    """The slope of c / (1 + exp(x)) is inf / inf for large x."""
    labels = labels_beneath(x, FACTORS)
    if "constant" not in labels or {"exp", "exp2", "power"}.isdisjoint(labels[1:]):
        return None
    product = Product(x)
    for leaf, power in product:
        curve = curve_of(leaf) if power < 0 else None
        if curve is None or curve.shift <= 0 or curve.power != 1:
            continue
        if (exponent := exponent_of(curve.base)) is not None:
            [negated] = operands_of(exponent, "negative") or [-exponent]
            logit = negated if curve.shift == 1 else math.log(curve.shift) - exponent
            if len(product.leaves) == 1 and product.constant == curve.scale * curve.shift == 1:
                return _raised(fn.sigmoid(logit), -power)
            rest = product.replaced({leaf.node: x.like(curve.scale * curve.shift)})
            return rest * _raised(fn.sigmoid(logit), -power)
    return None


def stable_tanh(x: Term, twice: Term) -> Term:
    """The usual slope of tanh, 1 - tanh(x)**2, would round to 0 where the user's did not."""
    return refined(fn.tanh(x), slope_of=2 * fn.sigmoid(twice))


@formula_rule("stabilizing", "multiply")
def odds_to_probability(x: Term) -> Term | None:
    """exp(x) / (1 + exp(x)) is inf / inf for large x."""
    if "sigmoid" not in (labels := labels_beneath(x, FACTORS)):
        return None
    if {"exp", "expm1"}.isdisjoint(labels):
        return None
    product = Product(x)
    for (odds, count), (other, power) in itertools.permutations(product, 2):
        growing, falling = operands_of(odds, "exp", "expm1"), operands_of(other, "sigmoid")
        if growing and falling and 0 < count <= power and are_opposite(*growing, *falling):
            [z] = growing
            value = fn.sigmoid(z) if label_of(odds) == "exp" else stable_tanh(0.5 * z, z)
            rest = product.replaced({odds.node: value, other.node: x.like(1)})
            return rest * _raised(other, power - count)
    return None


@formula_rule("stabilizing", "add", "subtract")
def softplus_minus_operand(x: Term) -> Term | None:
    """log(1 + exp(x)) - x cancels for large x."""
    if "softplus" not in labels_beneath(x, Sum.STEPS):
        return None
    total = Sum(x)
    for leaf, weight in total:
        if not weight or not (operands := operands_of(leaf, "softplus")):
            continue
        [z] = operands
        inner = Sum(z)
        if inner.constant * weight != -total.constant and inner.constant:
            continue
        if not inner.leaves or any(total.leaves.get(t.node) != -weight * w for t, w in inner):
            continue
        if (
            len(total.leaves) == len(inner.leaves) + 1
            and total.constant == -weight * inner.constant
        ):
            value = scaled(weight, fn.softplus(-z))
            return value if weight > 0 else unsigned_zero(value)
        if not inner.constant:
            changes = {term.node: fn.where(z > 0, 0, term) for term, _ in inner}
            return total.replaced(
                changes | {leaf.node: opaque(fn.softplus(fn.where(z > 0, -z, z)))}
            )
    return None
