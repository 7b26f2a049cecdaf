"""Optimizers. Each takes a cost and shared parameters, and returns `updates` for a function.

The parameters may be in lists, tuples, dicts and dataclasses.
A rate may be a number or a symbolic scalar. Each parameter keeps its dtype.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp import tensor as st
from symcomp.gradient import grad
from symcomp.graph.containers import aligned, flatten, is_container, mapped, stored_values
from symcomp.runtime.jit import jit
from symcomp.tensor.checking import check
from symcomp.tensor.declare import SharedVariable, shared
from symcomp.tensor.variable import Variable

__all__ = ["adam", "adamw", "clip_by_global_norm", "sgd"]

Updates = dict[Variable, Variable]


def sgd(
    cost: Any,
    params: Any,
    learning_rate: Any = 0.01,
    *,
    momentum: Any = 0.0,
    nesterov: bool = False,
    weight_decay: Any = 0.0,
) -> Updates:
    """Gradient descent. With `momentum`, it follows ``v = momentum * v + gradient``.

    `cost` is a scalar, or its gradients, for instance after clipping: a list of them, or a
    container that is arranged like `params`.
    `weight_decay` adds that multiple of each parameter to its gradient.

    Examples
    --------
    >>> w = sc.shared(0.0)
    >>> cost = (w - 3) ** 2
    >>> step = sc.function([], cost, updates=sc.optim.sgd(cost, [w], learning_rate=0.25))
    >>> step(), step(), w.get_value()
    (array(9.), array(2.25), array(2.25))
    """
    _check_range(learning_rate=learning_rate, momentum=momentum, weight_decay=weight_decay)
    updates: Updates = {}
    for p, slope in _gradients(cost, params, weight_decay):
        if not _is_zero(momentum):
            velocity, kept = _zeros_for(p, "velocity"), _like(momentum, p)
            updates[velocity] = kept * velocity + slope
            slope = slope + kept * updates[velocity] if nesterov else updates[velocity]
        updates[p] = p - _like(learning_rate, p) * slope
    return updates


def adam(
    cost: Any,
    params: Any,
    learning_rate: Any = 0.001,
    *,
    betas: tuple[Any, Any] = (0.9, 0.999),
    eps: Any = 1e-8,
    weight_decay: Any = 0.0,
) -> Updates:
    """Adam, by Kingma and Ba. `cost` and `weight_decay` are as in `sgd`."""
    _check_range(weight_decay=weight_decay)
    return _adam(_gradients(cost, params, weight_decay), learning_rate, betas, eps, 0)


def adamw(
    cost: Any,
    params: Any,
    learning_rate: Any = 0.001,
    *,
    betas: tuple[Any, Any] = (0.9, 0.999),
    eps: Any = 1e-8,
    weight_decay: Any = 0.01,
) -> Updates:
    """`adam`, with each parameter shrunk by ``learning_rate * weight_decay`` at each step."""
    _check_range(weight_decay=weight_decay)
    return _adam(_gradients(cost, params, 0), learning_rate, betas, eps, weight_decay)


def clip_by_global_norm(gradients: Any, max_norm: Any) -> Any:
    """The gradients, all scaled by one factor so that their joint 2-norm is at most `max_norm`.

    They keep their containers and their dtypes. Arrays give arrays.

    Examples
    --------
    >>> clipped = sc.optim.clip_by_global_norm({"w": st.constant(3.0), "b": st.constant(4.0)}, 2.5)
    >>> clipped["w"].eval(), clipped["b"].eval()
    (array(1.5), array(2.))
    """
    if not isinstance(max_norm, Variable) and not max_norm >= 0:
        raise ValueError(f"max_norm must be at least 0, not {max_norm}")
    return _clipped(gradients, max_norm)


@jit
def _clipped(gradients: Any, max_norm: Any) -> Any:
    if isinstance(max_norm, Variable):
        max_norm = check(max_norm, max_norm >= 0, "max_norm must be at least 0")
    norms = [st.linalg.norm(st.ravel(g * np.float64(1))) for g in flatten(gradients)[0]]
    norm = st.linalg.norm(st.stack([0.0, *norms]))
    factor = st.where(norm <= max_norm, 1.0, max_norm / norm)
    return mapped(lambda g: _like(factor * g, st.as_tensor(g) * 1.0), gradients)


def _adam(
    gradients: list[tuple[SharedVariable, Variable]], rate: Any, betas: Any, eps: Any, decay: Any
) -> Updates:
    beta1, beta2 = betas
    _check_range(learning_rate=rate, eps=eps)
    _check_range(1, beta1=beta1, beta2=beta2)
    steps = shared(np.int64(0), "adam_steps")
    updates: Updates = {steps: steps + 1}
    # The averages start at zero; these scalars undo that bias.
    stride = rate / (1 - st.float_power(beta1, steps + 1))
    unbias = 1 / st.sqrt(1 - st.float_power(beta2, steps + 1))
    for p, slope in gradients:
        mean, square = _zeros_for(p, "mean"), _zeros_for(p, "square")
        updates[mean] = _like(beta1, p) * mean + _like(1 - beta1, p) * slope
        updates[square] = _like(beta2, p) * square + _like(1 - beta2, p) * slope * slope.conj()
        spread = st.sqrt(updates[square].real) * _like(unbias, p.real) + _like(eps, p.real)
        start = p if _is_zero(decay) else p * _like(1 - rate * decay, p)
        updates[p] = start - _like(stride, p) * updates[mean] / spread
    return updates


def _gradients(cost: Any, params: Any, decay: Any) -> list[tuple[SharedVariable, Variable]]:
    params = params if isinstance(params, Variable) or is_container(params) else list(params)
    cost, params = stored_values((cost, params))
    given, _ = flatten(params)
    for p in given:
        if not isinstance(p, SharedVariable):
            raise TypeError(f"only shared variables can be optimized, and {p!r:.60} is not one")
    if len(set(given)) < len(given):
        raise ValueError("a parameter is listed twice")
    if isinstance(cost, list | tuple) and not any(map(is_container, cost)):
        slopes = [slope for slope in cost if slope is not None]
    elif is_container(cost):
        slopes = aligned(cost, params, "the parameters and their gradients", arrays=True)
    else:
        slopes = grad(cost, given)
    if len(slopes) != len(given):
        raise ValueError(f"there are {len(slopes)} gradients for {len(given)} parameters")
    return [
        (p, _like(slope, p) if _is_zero(decay) else _like(slope, p) + _like(decay, p) * p)
        for p, slope in zip(given, slopes)
    ]


def _zeros_for(p: SharedVariable, role: str) -> SharedVariable:
    name = f"{p.name}_{role}" if p.name else role
    return shared(np.zeros_like(p.get_value()), name, shape=p.type.shape)


def _like(value: Any, p: Variable) -> Variable:
    return st.cast(value, p.dtype)


def _is_zero(value: Any) -> bool:
    return not isinstance(value, Variable) and value == 0


def _check_range(limit: float = np.inf, **settings: Any) -> None:
    for name, value in settings.items():
        if not isinstance(value, Variable) and not 0 <= value < limit:
            raise ValueError(f"{name} must be at least 0 and less than {limit}, not {value}")
