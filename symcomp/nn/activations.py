"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from symcomp import tensor as st
from symcomp.tensor.variable import Variable

# Beyond this, every gate is exactly 0 or 1.
_SATURATED = 1000


def relu(x: Any) -> Variable:
    """``maximum(x, 0)``, with a slope of 0 at 0."""
    x = st.as_tensor(x)
    return st.where(x <= 0, 0, x)


def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Variable:
    """`x` above 0, and ``negative_slope * x`` elsewhere."""
    x = st.as_tensor(x)
    flat = st.eq(negative_slope, 0) & st.isinf(x)  # where the product would be 0 * inf
    return st.where(x > 0, x, negative_slope * st.where(flat, 0, x))


def elu(x: Any, alpha: Any = 1.0) -> Variable:
    """`x` above 0, and ``alpha * (exp(x) - 1)`` elsewhere."""
    x = st.as_tensor(x)
    return st.where(x > 0, x, alpha * st.expm1(x))


def _gated(x: Variable, gate: Variable) -> Variable:
    """``x * gate``, without the inf * 0 that it and its slope meet far from 0."""
    x = x.astype(gate.dtype)
    return st.where(abs(x) > _SATURATED, st.where(x > 0, x, -0.0), x * gate)


def silu(x: Any) -> Variable:
    """``x * sigmoid(x)``."""
    x = st.as_tensor(x)
    return _gated(x, st.sigmoid(x))


def gelu(x: Any, approximate: str = "none") -> Variable:
    """``x * ndtr(x)``. With ``approximate="tanh"``, the usual cubic approximation."""
    x = st.as_tensor(x)
    if approximate == "none":
        return _gated(x, st.special.ndtr(x))
    if approximate != "tanh":
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
    return _gated(x, st.sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x)))


def softmax(x: Any, axis: Any = -1) -> Variable:
    """``exp(x)`` scaled to sum to 1 along `axis`, by default the last."""
    return st.softmax(x, axis)


def log_softmax(x: Any, axis: Any = -1) -> Variable:
    """The logarithm of `softmax`, without underflow."""
    return st.log_softmax(x, axis)
