"""Takes the weights out of log(w) + lp, whose slope by a weight of zero is 0 * inf."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from symcomp.graph.node import Node
from symcomp.ops.formula import Term, fn
from symcomp.ops.joining import Concatenate
from symcomp.ops.weighted import WeightedLogsumexp, weighted_exp
from symcomp.rewrite.barriers import frozen, model_of, opaque, refined, revealed
from symcomp.rewrite.engine import node_rule
from symcomp.rewrite.matching import core_of, label_of, operands_of, peel
from symcomp.rewrite.patterns import formula_rule
from symcomp.rewrite.stabilizing.forms import MOST_VISITS, Sum, labels_beneath
from symcomp.rewrite.stabilizing.softmax import axes_of

_STEPS = (*Sum.STEPS, "where", "concatenate")
_LOGARITHMS = ("log", "log1p", "refined")
# Above this, the derivatives of the plain logarithm do not cancel.
_SMALL = 1 / 16
# Functions of x, in terms of exp(x).
_OF_ODDS: dict[str, Callable[[Term], Term]] = {
    "exp": lambda odds: odds,
    "sigmoid": lambda odds: odds / (1 + odds),
    "softplus": lambda odds: fn.log1p(odds),
}


def _antilog(x: Term) -> Term | None:
    """w, if `x` is log(w) as it was written or as a rule left it."""
    if operands := operands_of(x, "log", "log1p"):
        return revealed(operands[0]) if label_of(x) == "log" else opaque(operands[0]) + 1
    if (model := model_of(x)) is None or (total := Sum(model)).constant:
        return None
    weight = x.like(1)
    for term, sign in total:
        if abs(sign) != 1 or (factor := _antilog(term)) is None:
            return None
        weight = weight * factor if sign > 0 else weight / factor
    return weight


class _Splitter:
    """Writes exp(x) as b * exp(a), where b is the product of the small weights."""

    def __init__(self, x: Term) -> None:
        count = sum(label in _LOGARITHMS for label in labels_beneath(x, _STEPS))
        # A weight below this stays a logarithm, unless it is 0, so that b cannot underflow.
        self.floor = math.log(np.finfo(x.node.dtype).tiny) / max(count, 1)
        self.visits = 0 if count else MOST_VISITS

    def split(self, x: Term) -> tuple[Term, Term] | None:
        self.visits += 1
        core, wrap = peel(x.node)
        if self.visits > MOST_VISITS:
            return None
        if core.op.label not in ("where", "concatenate"):
            found = self.sum(Sum(Term(core)))
        else:
            found = self.joined(core)
        return found and (Term(wrap(found[0].node)), Term(wrap(found[1].node)))

    def joined(self, node: Node) -> tuple[Term, Term] | None:
        first = 0 if isinstance(node.op, Concatenate) else 1
        sides = list(map(Term, node.inputs[first:]))
        found = list(map(self.split, sides))
        if not any(found):
            return None
        pairs = [pair or (side, side.like(1)) for pair, side in zip(found, sides)]
        a, b = (node.op(*node.inputs[:first], *(pair[k].node for pair in pairs)) for k in (0, 1))
        return Term(a), Term(b)

    def sum(self, total: Sum) -> tuple[Term, Term] | None:
        changes, factors = {}, []
        for leaf, power in total:
            if power == 1 and core_of(leaf.node).op.label in ("where", "concatenate"):
                found = self.split(leaf)
            else:
                found = self.logarithm(leaf, power) if power > 0 and power % 1 == 0 else None
            if found:
                changes[leaf.node] = found[0]
                factors.append(found[1])
        return (
            (total.replaced(changes), functools.reduce(operator.mul, factors)) if factors else None
        )

    def logarithm(self, log: Term, power: float) -> tuple[Term, Term] | None:
        if (weight := _antilog(log)) is None or weight.literal is not None:
            return None
        if power % 2 == 0:
            [weight] = operands_of(weight, "absolute") or [weight]
        small = (log < math.log(_SMALL)) & ((log > self.floor / power) | fn.isinf(log))
        factor = fn.where(small, weight, 1)
        return fn.where(small, 0, opaque(log)), factor if power == 1 else factor**power


def _split(x: Term) -> tuple[Term, Term] | None:
    return _Splitter(x).split(x)


@node_rule("stabilizing", "logsumexp", "softmax", "log_softmax")
def sum_with_log_weights(node: Node) -> Node | None:
    """Through log(w), the slope by a weight of zero is 0 * inf."""
    x = Term(node.inputs[0])
    if (found := _split(x)) is None:
        return None
    op, (a, b) = WeightedLogsumexp(axes_of(node)), (part.node for part in found)
    if node.op.label == "logsumexp":
        return op(a, b)
    peak, _, terms, total = op.lowered(a, b)
    if node.op.label == "softmax":
        return (terms * op.spread(1 / total, a)).node
    return ((x - op.spread(peak, a)) - op.spread(fn.log(opaque(total)), a)).node


@formula_rule("stabilizing", "logaddexp")
def pair_with_log_weights(x: Term) -> Term | None:
    """Through log(w), the slope by a weight of zero is 0 * inf."""
    sides = list(map(Term, x.node.inputs))
    found = list(map(_split, sides))
    if not any(found):
        return None
    pairs = [pair or (side, side.like(1)) for pair, side in zip(found, sides)]
    # The plain value keeps its digits near 0, which the logarithm of a sum would not.
    plain = fn.logaddexp(*map(opaque, sides))
    peak = frozen(fn.where(fn.isfinite(plain), plain, 0))
    first, second = (weighted_exp(a - peak, b) for a, b in pairs)
    # A sum of nothing has no slope by its exponents, and none that is finite by its weights.
    unknown = fn.log(opaque(0 * (pairs[0][1] + pairs[1][1])))
    model = fn.where(fn.equal(plain, -math.inf), unknown, fn.log(opaque(first + second)))
    return refined(plain, slope_of=model)


@formula_rule("stabilizing", *_OF_ODDS)
def curve_of_log_weight(x: Term) -> Term | None:
    """Through log(w), the slope by a weight of zero is 0 * inf."""
    exponent = Term(x.node.inputs[0])
    if (found := _split(exponent)) is None:
        return None
    plain, at_zero = Term(x.node.op(opaque(exponent).node)), _OF_ODDS[x.node.op.label]
    model = fn.where(fn.equal(found[1], 0), at_zero(weighted_exp(*found)), plain)
    return refined(plain, slope_of=model)


RULES = [sum_with_log_weights, pair_with_log_weights, curve_of_log_weight]
