"""Polynomials as vectors of coefficients, with the highest power first."""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.tensor import (
    arithmetic,
    control,
    creation,
    index_arrays,
    joining,
    linalg,
    promotion,
    rearranging,
    shapes,
)
from symcomp.tensor.checking import check
from symcomp.tensor.creation import asarray
from symcomp.tensor.variable import Variable, as_tensor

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
    terms = shapes.specify_shape(p, [None])
    constants = shapes.broadcast_to(0 if k is None else k, [m])
    for order in range(m):
        terms = joining.append(terms / creation.arange(terms.size, 0, -1), constants[order])
    return terms


def vander(x: Any, N: Any = None, increasing: bool = False) -> Variable:
    """A row with the first `N` powers of each element, the highest first unless `increasing`."""
    column = shapes.specify_shape(x, [None])[:, None]
    [exponents] = index_arrays.indices([column.size if N is None else N], sparse=True)
    powers = arithmetic.where(exponents > 0, column, asarray(1)).cumprod(1)
    return powers if increasing else rearranging.fliplr(powers)


def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    """The least-squares fit to `y`, or to each column of it. `w` multiplies the residuals.

    `full` adds the other results of `lstsq` and `rcond`. Otherwise `cov` adds the covariance of the
    coefficients, for noise that is estimated from the residuals or, if "unscaled", is ``1 / w``.
    """
    at = asarray(x) * 1.0
    at = check(at, (at.size > 0) & (deg >= 0), "polyfit needs points, and a degree of 0 or more")
    weights = creation.ones_like(at) if w is None else shapes.specify_shape(w, [at.size])
    values = shapes.specify_shape(asarray(y).T, [*[None] * (shapes.ndim(y) - 1), at.size]) * weights
    design = vander(at, deg + 1) * weights[:, None]
    scale = linalg.norm(design, axis=0)
    rcond = at.size * as_tensor(np.finfo(at.dtype).eps) if rcond is None else as_tensor(rcond)
    scaled, squares, rank, s = linalg.lstsq(design / scale, values.T, rcond)
    terms = (scaled.T / scale).T
    if full or not cov:
        return (terms, squares, rank, s, rcond) if full else terms
    spread = linalg.inv(linalg.qr(design / scale, "r")) / scale[:, None]
    covariance = shapes.shape_padright(spread @ spread.T, values.ndim - 1)
    if cov == "unscaled":
        return terms, covariance
    fit = terms, covariance * squares / (at.size - deg - 1)
    return check(fit, (rank > deg) & (rank < at.size), "too few distinct points for a covariance")
