"""The logistic function and its relatives, from their spellings with `exp`."""

from __future__ import annotations

from symcomp.graph.node import Node
from symcomp.ops.formula import Term, fn
from symcomp.ops.views import replaced
from symcomp.rewrite.barriers import refined
from symcomp.rewrite.engine import node_rule
from symcomp.rewrite.matching import peel
from symcomp.rewrite.patterns import stabilizing

Pair = tuple[Term, Term]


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


@stabilizing
def odds_to_probability(x: Term) -> Pair:
    """exp(x) / (1 + exp(x)) is inf / inf for large x."""
    return fn.exp(x) / (1 + fn.exp(x)), fn.sigmoid(x)


@stabilizing
def scaled_odds_to_probability(c: Term, x: Term) -> Pair:
    """c exp(x) / (1 + exp(x)) is inf / inf for large x."""
    return c * fn.exp(x) / (1 + fn.exp(x)), c * fn.sigmoid(x)


@stabilizing
def centered_logistic(x: Term) -> Pair:
    """(exp(x) - 1) / (exp(x) + 1) is inf / inf for large x."""
    stable = refined(fn.tanh(0.5 * x), slope_of=2 * fn.sigmoid(x))
    return fn.expm1(x) / (1 + fn.exp(x)), stable


@stabilizing
def logistic_curve(c: Term, x: Term) -> Pair:
    """The slope of c / (1 + exp(x)) is inf / inf for large x."""
    return c / (1 + fn.exp(x)), c * fn.sigmoid(-x)


@stabilizing
def logistic_as_power(x: Term) -> Pair:
    """The slope of (1 + exp(x))**-1 is 0 * inf for large x."""
    return (1 + fn.exp(x)) ** -1, fn.sigmoid(-x)


@stabilizing
def logistic_density(x: Term) -> Pair:
    """exp(x) / (1 + exp(x))**2 is inf / inf for large x."""
    return fn.exp(x) / (1 + fn.exp(x)) ** 2, fn.sigmoid(x) * fn.sigmoid(-x)


@stabilizing
def share_of_two(x: Term, y: Term) -> Pair:
    """exp(x) / (exp(x) + exp(y)) is inf / inf or 0 / 0 when both are large."""
    return fn.exp(x) / (fn.exp(x) + fn.exp(y)), fn.sigmoid(x - y)


@stabilizing
def one_minus_sigmoid(x: Term) -> Pair:
    """1 - sigmoid(x) rounds to 0 for large x."""
    return 1 - fn.sigmoid(x), fn.sigmoid(-x)


@stabilizing
def sigmoid_minus_one(x: Term) -> Pair:
    """sigmoid(x) - 1 rounds to 0 for large x."""
    return fn.sigmoid(x) - 1, -fn.sigmoid(-x)


@stabilizing
def log_of_sigmoid(x: Term) -> Pair:
    """sigmoid(x) rounds to 0 or to 1 for large x."""
    return fn.log(fn.sigmoid(x)), -fn.softplus(-x)


@stabilizing
def log_of_one_minus_sigmoid(x: Term) -> Pair:
    """sigmoid(x) rounds to 1 for large x."""
    return fn.log1p(-fn.sigmoid(x)), -fn.softplus(x)


@stabilizing
def log_of_one_plus_exp(x: Term) -> Pair:
    """exp(x) overflows long before log(1 + exp(x)) does."""
    return fn.log1p(fn.exp(x)), fn.softplus(x)


@stabilizing
def softplus_minus_operand(x: Term) -> Pair:
    """log(1 + exp(x)) - x cancels for large x."""
    return fn.softplus(x) - x, fn.softplus(-x)


@stabilizing
def operand_minus_softplus(x: Term) -> Pair:
    """x - log(1 + exp(x)) cancels for large x."""
    return x - fn.softplus(x), -fn.softplus(-x)


@stabilizing
def tanh_by_exponentials(x: Term) -> Pair:
    """(exp(x) - exp(-x)) / (exp(x) + exp(-x)) is inf / inf for large x."""
    stable = refined(fn.tanh(x), slope_of=2 * fn.sigmoid(2 * x))
    return (fn.exp(x) - fn.exp(-x)) / (fn.exp(x) + fn.exp(-x)), stable


RULES = [
    *(negate_after_product, negate_after_reshape),
    *(odds_to_probability, scaled_odds_to_probability, centered_logistic, logistic_curve),
    *(logistic_as_power, logistic_density, share_of_two, one_minus_sigmoid, sigmoid_minus_one),
    *(log_of_sigmoid, log_of_one_minus_sigmoid, log_of_one_plus_exp),
    *(softplus_minus_operand, operand_minus_softplus, tanh_by_exponentials),
]
