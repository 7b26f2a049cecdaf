"""Softmax, its logarithm and logsumexp, from their spellings with `exp`, `sum` and `max`."""

from __future__ import annotations

from symcomp.graph.node import Node
from symcomp.ops.composite import LogSoftmax, Logsumexp, Softmax
from symcomp.ops.formula import Term
from symcomp.ops.views import Broadcast, Transpose, permute
from symcomp.rewrite.engine import node_rule
from symcomp.rewrite.matching import label_of, operands_of, peel
from symcomp.rewrite.patterns import operand_rule
from symcomp.rewrite.structure_rules import merge_views


def axes_of(node: Node) -> tuple[int, ...]:
    return vars(node.op)["axes"]


def restored(x: Term, label: str) -> Node | None:
    """The reduction of that name, if `x` repeats its result along the axes that it removed."""
    node = x.node
    if isinstance(node.op, Broadcast):
        reduced = node.inputs[0]
        if reduced.op.label == label and axes_of(reduced) == node.op.axes:
            return reduced
    return None


def _before_peak_shift(node: Node) -> Node | None:
    """x, if the operand of a function over some axes is x less its maximum over those axes."""
    if parts := operands_of(Term(node.inputs[0]), "subtract"):
        peak = restored(parts[1], "max")
        if peak and peak.inputs[0] is parts[0].node and axes_of(peak) == axes_of(node):
            return parts[0].node
    return None


def normalized_exp(weights: Term, totals: Term) -> Term | None:
    """softmax(x), if these are exp(x) and its sum."""
    if label_of(weights) != "exp":
        return None
    order = tuple(range(weights.node.ndim))
    total = restored(totals, "sum")
    sums_weights = total is not None and total.inputs[0] is weights.node
    if isinstance(weights.node.op, Transpose) and not sums_weights:  # as in (e.T / e.sum(1)).T
        order = weights.node.op.order
        undone = permute(totals.node, map(order.index, range(len(order))))
        weights, totals = Term(weights.node.inputs[0]), Term(merge_views.apply(undone) or undone)
        total = restored(totals, "sum")
    if total is None or total.inputs[0] is not weights.node:
        return None
    [exponent] = operands_of(weights, "exp")
    return Term(permute(Softmax(axes_of(total))(exponent.node), order))


@operand_rule("stabilizing", "log")
def log_of_softmax(x: Term) -> Term | None:
    """A small probability underflows long before its logarithm does."""
    core, wrap = peel(x.node)
    if isinstance(core.op, Softmax):
        return Term(wrap(LogSoftmax(core.op.axes)(*core.inputs)))
    return None


@operand_rule("stabilizing", "exp")
def exp_of_log_softmax(x: Term) -> Term | None:
    """The slope of a probability of zero is 0 * inf by way of its logarithm."""
    core, wrap = peel(x.node)
    if isinstance(core.op, LogSoftmax):
        return Term(wrap(Softmax(core.op.axes)(*core.inputs)))
    return None


@operand_rule("stabilizing", "subtract")
def minus_logsumexp(x: Term, normalizer: Term) -> Term | None:
    """x - logsumexp(x) cancels for large x."""
    total = restored(normalizer, "logsumexp")
    if total and total.inputs[0] is x.node:
        return Term(LogSoftmax(axes_of(total))(x.node))
    return None


@node_rule("stabilizing", "softmax", "log_softmax")
def softmax_of_shifted(node: Node) -> Node | None:
    """Softmax subtracts the maximum itself, and keeps it out of the derivative."""
    x = _before_peak_shift(node)
    return x and node.op(x)


@operand_rule("stabilizing", "add")
def logsumexp_of_shifted(a: Term, b: Term) -> Term | None:
    """logsumexp subtracts the maximum itself, and keeps it out of the derivative."""
    for peak, other in ((a.node, b.node), (b.node, a.node)):
        if peak.op.label == "max" and isinstance(other.op, Logsumexp):
            x = _before_peak_shift(other)
            if x is peak.inputs[0] and axes_of(peak) == other.op.axes:
                return Term(other.op(x))
    return None
