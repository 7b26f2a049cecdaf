"""Several arrays as one vector, and back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import symcomp.tensor as st
from symcomp.gradient import stop_gradient
from symcomp.tensor.variable import Variable


def joined(arrays: Iterable[Variable]) -> Variable:
    return st.concatenate([x.ravel().astype("float64") for x in arrays])


def parted(vectors: Variable, like: Iterable[Variable]) -> list[Variable]:
    """Undoes `joined` along the last axis."""
    start: Any = 0
    parts = []
    for x in like:
        shape = (*vectors.shape[:-1], *x.shape)
        parts.append(vectors[..., start : (start := start + x.size)].reshape(shape))
    return parts


def largest(arrays: Iterable[Variable]) -> Variable:
    """What to divide a direction by, so that its length does not bear on an absolute tolerance."""
    size = stop_gradient(st.concatenate([abs(joined(arrays)), [0.0]]).max())
    return st.where(size > 0, size, 1)


def real(value: Any, what: str) -> Variable:
    value = st.as_tensor(value)
    if str(value.dtype).startswith("complex"):
        raise TypeError(f"{what} must be real; stack the real and the imaginary parts")
    return value.astype("float64")
