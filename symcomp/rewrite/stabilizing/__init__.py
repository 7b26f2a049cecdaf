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
    *logistic.RULES,
    *softmax.RULES,
    *shares.RULES,
    *logarithms.RULES,
    *kinks.RULES,
    *products.RULES,
    *differences.RULES,
    *near_one.RULES,
]
_WEIGHT_RULES = by_root(log_weights.RULES)


def rewrite_stably(
    roots: Sequence[Node], rules: Iterable[Rule], phase: str, record: list[Firing] | None = None
) -> list[Node]:
    """Applies the rules. Weights are taken out last, since that hides a softmax from the others."""
    roots = rewrite(roots, rules, phase, record)
    if any(r.apply(node) for node in toposort(roots) for r in _WEIGHT_RULES.get(node.op.label, ())):
        return rewrite(roots, log_weights.RULES, phase, record)
    return roots
