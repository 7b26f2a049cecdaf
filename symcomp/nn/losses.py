"""Loss functions. `reduction` is "mean", "sum", or "none" for the loss of each example."""

from __future__ import annotations

from typing import Any

from symcomp import tensor as st
from symcomp.graph.checks import require
from symcomp.graph.dtypes import is_float
from symcomp.tensor.axes import result
from symcomp.tensor.broadcasting import named, require_equal
from symcomp.tensor.variable import Variable


def cross_entropy(
    logits: Any, targets: Any, *, ignore_index: int = -100, reduction: str = "mean"
) -> Variable:
    """The negative log-likelihood under ``softmax(logits)``, whose last axis is the classes.

    `targets` holds class numbers, or probabilities in the shape of `logits`. An example whose
    number is `ignore_index` has no loss and no gradient, and does not count in the mean.
    """
    logits, targets = st.as_tensor(logits), st.as_tensor(targets)
    scores = st.log_softmax(logits, -1)
    if is_float(targets.dtype):
        if ignore_index >= 0:
            raise TypeError(f"ignore_index needs class numbers, but {targets} is {targets.dtype}")
        weights = _matched(targets, logits).astype(scores.dtype)
        return _reduced(-_weighted(weights, scores).sum(-1), reduction)
    labels = _matched(targets, logits, ignored=1)
    message = f"the class numbers {named(labels._node)} cannot be negative"
    counted = st.neq(labels, ignore_index)
    classes = st.where(counted, labels, 0)
    natural = require((classes >= 0).all()._node, IndexError, message, kind="values")
    picked = st.take_along_axis(scores, classes[..., None], -1)[..., 0]
    losses = st.where(counted, -result(picked._node, natural), 0)
    return losses.mean(where=counted) if reduction == "mean" else _reduced(losses, reduction)


def binary_cross_entropy_with_logits(
    logits: Any, targets: Any, *, reduction: str = "mean"
) -> Variable:
    """The negative log-likelihood of `targets`, from 0 to 1, under ``sigmoid(logits)``."""
    z = 1.0 * st.as_tensor(logits)
    y = _matched(targets, z).astype(z.dtype)
    return _reduced(_weighted(y, st.softplus(-z)) + _weighted(1 - y, st.softplus(z)), reduction)


def _weighted(probability: Variable, score: Variable) -> Variable:
    """An outcome that never happens costs nothing, even if its score is infinite."""
    return probability * st.where(st.eq(probability, 0) & st.isinf(score), 0, score)


def mse_loss(predictions: Any, targets: Any, *, reduction: str = "mean") -> Variable:
    """The squared error."""
    return _reduced(st.square(_error(predictions, targets)), reduction)


def huber_loss(
    predictions: Any, targets: Any, delta: Any = 1.0, *, reduction: str = "mean"
) -> Variable:
    """Half the squared error up to `delta`, and linear beyond it."""
    error = _error(predictions, targets)
    size = abs(error)
    losses = st.where(size <= delta, 0.5 * error * error, delta * (size - 0.5 * delta))
    return _reduced(losses, reduction)


def _error(predictions: Any, targets: Any) -> Variable:
    predictions = 1.0 * st.as_tensor(predictions)
    return predictions - _matched(targets, predictions).astype(predictions.dtype)


def _matched(targets: Any, outputs: Variable, ignored: int = 0) -> Variable:
    """Targets never broadcast: a column against a row would compare every pair, unnoticed."""
    given, rank = st.as_tensor(targets)._node, outputs.ndim - ignored
    if given.ndim != rank:
        raise ValueError(
            f"the targets of {outputs} need {rank} dimensions, "
            f"but {Variable(given)} ({given.dtype}) has {given.ndim}"
        )
    message = f"{named(outputs._node)} has length {{0}}, but its targets {named(given)} have {{1}}"
    shape = outputs._node.shape[:rank]
    checks = [require_equal(*pair, message) for pair in zip(shape, given.shape)]
    return result(given, *checks)


def _reduced(losses: Variable, reduction: str) -> Variable:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return losses if reduction == "none" else getattr(losses, reduction)()
