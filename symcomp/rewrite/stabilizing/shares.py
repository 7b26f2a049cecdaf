"""Quotients of exponentials, which are inf / inf or 0 / 0 where they are large."""

from __future__ import annotations

import itertools

from symcomp.ops.formula import Term, fn
from symcomp.rewrite.matching import label_of, operands_of
from symcomp.rewrite.patterns import formula_rule
from symcomp.rewrite.stabilizing import factoring, shifting, softmax
from symcomp.rewrite.stabilizing.forms import FACTORS, Product, Sum, are_opposite, labels_beneath
from symcomp.rewrite.stabilizing.logistic import stable_tanh


def _exponents(total: Term) -> list[Term]:
    """x and y, if the total is exp(x) + exp(y)."""
    found = [x for side in operands_of(total, "add") for x in operands_of(side, "exp")]
    return found if len(found) == 2 else []


def _tanh(top: Term, bottom: Term) -> Term | None:
    if not (operands := operands_of(top, "sinh")):
        return None
    [x] = operands
    if any(y.node is x.node for y in operands_of(bottom, "cosh")):
        return stable_tanh(x, 2 * x)
    pair = _exponents(bottom)
    if any(y.node is x.node for y in pair) and are_opposite(*pair):
        return 0.5 * stable_tanh(x, 2 * x)
    return None


def _share_of_terms(top: Term, bottom: Term) -> Term | None:
    if label_of(bottom) != "add" or not (operands := operands_of(top, "exp")):
        return None
    [x] = operands
    for own, other in itertools.permutations(_exponents(bottom), 2):
        if own.node is x.node:
            return fn.sigmoid(x - other)
    # Parts are compared before they are split, since splitting moves constants into exponents.
    if not any(top.node in Product(term).leaves for term, _ in Sum(bottom)):
        return None
    if not (parts := factoring.exponential_terms(bottom)):
        return None
    peak, total = shifting.shifted_total(parts)
    return shifting.lowered(shifting.Factored(x, None), peak) / total


def _share_of_weighted_sum(product: Product, bottom: Term) -> Term | None:
    """w * exp(x) / sum(w * exp(x))."""
    if (total := softmax.restored(bottom, "sum")) is None:
        return None
    terms = Term(total.inputs[0])
    others = {node: power for node, power in product.leaves.items() if node is not bottom.node}
    own, part = Product(terms), factoring.factored(terms)
    if own.leaves != others or own.constant != product.constant or not part.can_overflow:
        return None
    return shifting.shares(part, softmax.axes_of(total))


@formula_rule("stabilizing", "divide", "multiply")
def share_of_exponentials(x: Term) -> Term | None:
    """exp(x) over a sum of exponentials is inf / inf or 0 / 0 when they are large."""
    labels = set(labels_beneath(x, FACTORS))
    if labels.isdisjoint(("divide", "power")) or labels.isdisjoint(("exp", "sinh")):
        return None
    product = Product(x)
    for bottom, power in product:
        if power >= 0:
            continue
        for top in (leaf for leaf, count in product if count == -power):
            for ratio in (softmax.normalized_exp, _share_of_terms, _tanh):
                if (value := ratio(top, bottom)) is not None:
                    return product.replaced({top.node: value, bottom.node: x.like(1)})
        if power == -1 and (value := _share_of_weighted_sum(product, bottom)) is not None:
            return value
    return None
