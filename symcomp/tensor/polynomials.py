"""Polynomials as vectors of coefficients, with the highest power first."""

from __future__ import annotations

from typing import Any

from symcomp.tensor import (
    arithmetic,
    control,
    creation,
    index_arrays,
    joining,
    promotion,
    rearranging,
    shapes,
)
from symcomp.tensor.creation import asarray
from symcomp.tensor.variable import Variable

_MOST_UNROLLED = 32  # so few terms fuse with the work around them, and more would compile slowly


def polyval(p: Any, x: Any) -> Variable:
    """The value at `x`, by Horner's rule."""
    terms, at = asarray(p), asarray(x)
    value = creation.zeros_like(at + terms.sum(0, terms.dtype))
    if (count := terms.type.shape[0]) is None or count > _MOST_UNROLLED:
        return control.loop(lambda value, term: (value * at + term, None), value, terms)[0]
    for k in range(count):
        value = value * at + terms[k]
    return value


def _aligned(*polynomials: Any) -> list[Variable]:
    a, b = (shapes.specify_shape(shapes.atleast_1d(p), [None]) for p in polynomials)
    length, dtype = arithmetic.maximum(a.size, b.size), promotion.result_type([a, b])
    return [joining.append(creation.zeros(length - p.size, dtype), p) for p in (a, b)]


def polyadd(a1: Any, a2: Any) -> Variable:
    """The sum of two polynomials."""
    return arithmetic.add(*_aligned(a1, a2))


def polysub(a1: Any, a2: Any) -> Variable:
    """The difference of two polynomials."""
    return arithmetic.subtract(*_aligned(a1, a2))


def polyder(p: Any, m: int = 1) -> Variable:
    """The derivative of order `m`."""
    if m < 0:
        raise ValueError(f"the order of a derivative cannot be negative, as {m} is")
    terms = shapes.specify_shape(p, [None])
    return polyder(terms[:-1] * creation.arange(terms.size - 1, 0, -1), m - 1) if m else terms


def polyint(p: Any, m: int = 1, k: Any = None) -> Variable:
    """The integral of order `m`. `k` has the constant of each integration, or one for all."""
    terms, constants = (
        shapes.specify_shape(p, [None]),
        shapes.broadcast_to(0 if k is None else k, [m]),
    )
    for order in range(m):
        terms = joining.append(terms / creation.arange(terms.size, 0, -1), constants[order])
    return terms


def vander(x: Any, N: Any = None, increasing: bool = False) -> Variable:
    """A row with the first `N` powers of each element, the highest first unless `increasing`."""
    column = shapes.specify_shape(x, [None])[:, None]
    [exponents] = index_arrays.indices([column.size if N is None else N], sparse=True)
    powers = arithmetic.where(exponents > 0, column, asarray(1)).cumprod(1)
    return powers if increasing else rearranging.fliplr(powers)
