"""Arguments as float64, and several arrays as one vector."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import symcomp.tensor as st
from symcomp.gradient import stop_gradient
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import Type
from symcomp.tensor.variable import Variable


def joined(arrays: Iterable[Variable]) -> Variable:
    return st.concatenate([x.ravel().astype("float64") for x in arrays])


def parted(vectors: Variable, arrays: Iterable[Variable]) -> list[Variable]:
    """Undoes `joined` along the last axis."""
    start: Any = 0
    parts = []
    for x in arrays:
        shape = (*vectors.shape[:-1], *x.shape)
        parts.append(vectors[..., start : (start := start + x.size)].reshape(shape))
    return parts


def largest(arrays: Iterable[Variable]) -> Variable:
    """What to divide a direction by, so that its length does not bear on an absolute tolerance."""
    size = stop_gradient(st.concatenate([abs(joined(arrays)), [0.0]]).max())
    return st.where(size > 0, size, 1)


def uneven(count: Any) -> Variable:
    """Weights near 1, in whose sums nothing cancels but by chance."""
    return 1 + st.sin(st.arange(count) ** 2.0) / 2


def units(arrays: Iterable[Variable]) -> Variable:
    """The unit of each number's direction. By a large one, `atol` would hide the derivative."""
    return st.fmax(abs(stop_gradient(joined(arrays))), 1)


def like(x: Variable, *leading: int) -> Variable:
    """A new parameter for directions of `x`."""
    return Variable._of(placeholder(Type("float64", (*leading, *x._node.shape))))


def real(value: Any, what: str, rank: int | None = None) -> Variable:
    value = st.as_tensor(value)
    if str(value.dtype).startswith("complex"):
        raise TypeError(f"{what} must be real; stack the real and the imaginary parts")
    if rank not in (None, value.ndim):
        raise ValueError(f"{what} must be a {'vector' if rank else 'scalar'}, not {value.ndim}-d")
    return value.astype("float64")
