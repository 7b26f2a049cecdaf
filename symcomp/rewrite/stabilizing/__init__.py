"""Rules that keep the real function, with less overflow or cancellation."""

from collections.abc import Iterable, Sequence

from symcomp.graph.node import Node
from symcomp.graph.traverse import toposort
from symcomp.rewrite.engine import Firing, Rule, by_root, rewrite
from symcomp.rewrite.stabilizing import (
    differences,
    kinks,
    log_weights,
    logarithms,
    logistic,
    near_one,
    products,
    shares,
    softmax,
)

# The first rule that fits is taken, so particular forms come before general ones.
STABILIZING_RULES = [
    kinks.even_function_of_size,
    *(logistic.negate_after_product, logistic.negate_after_reshape, logistic.logistic_curve),
    *(logistic.odds_to_probability, logistic.softplus_minus_operand),
    *(softmax.exp_of_log_softmax, softmax.minus_logsumexp),
    *(softmax.softmax_of_shifted, softmax.logsumexp_of_shifted),
    shares.share_of_exponentials,
    *(*logarithms.NATURAL_RULES, logarithms.log_in_another_base),
    *(kinks.logaddexp_by_maximum, kinks.distance_to_itself),
    products.root_of_squares,
    *(differences.difference_of_neighbors, differences.root_minus_side),
    near_one.function_minus_constant,
]
_WEIGHT_RULES = by_root(log_weights.RULES)


def rewrite_stably(
    roots: Sequence[Node], rules: Iterable[Rule], record: list[Firing] | None = None
) -> list[Node]:
    """Applies the rules. Weights are taken out last, since that hides a softmax from the others."""
    roots = rewrite(roots, rules, record)
    if any(r.apply(node) for node in toposort(roots) for r in _WEIGHT_RULES.get(node.op.label, ())):
        return rewrite(roots, log_weights.RULES, record)
    return roots
