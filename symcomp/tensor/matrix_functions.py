"""Functions of whole matrices that are written in the language itself."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symcomp.graph.dtypes import is_inexact
from symcomp.tensor import (
    arithmetic,
    control,
    creation,
    diagonals,
    indexing,
    promotion,
    rearranging,
    shapes,
)
from symcomp.tensor.factorizations import matrix_power, solve
from symcomp.tensor.joining import concatenate
from symcomp.tensor.variable import Variable

# The diagonal Padé approximant of this degree is exact to rounding for a norm up to 1.
_DEGREE = 8
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]


def expm(a: Any) -> Variable:
    """The matrix exponential, by scaling and squaring."""
    x = matrix_power(a, 1)  # which checks that it is square
    x = x if is_inexact(x.dtype) else x.astype("float64")
    size = abs(x).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
    is_finite = arithmetic.isfinite(size)
    halvings = arithmetic.ceil(arithmetic.log2(indexing.where(is_finite & (size > 1), size, 1)))
    halvings = arithmetic.minimum(halvings.astype("int64"), np.finfo(x.dtype).maxexp - 1)
    shrinking = arithmetic.exp2(-halvings).astype(x.dtype)
    small = x * shrinking
    powers = [diagonals.eye(x.shape[-1], dtype=x.dtype), small @ small]
    while len(powers) <= _DEGREE // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (sum(c * power for c, power in zip(_PADE[k::2], powers)) for k in (0, 1))
    odd = x @ odd
    return _squared(solve(even - odd * shrinking, 2 * odd, b_ndim=2), halvings)


def _squared(growth: Variable, times: Variable) -> Variable:
    """``I + growth / 2**times``, squared that many times.

    The entries of a badly scaled matrix would vanish beside the identity, or in the division. So
    both are kept apart, and a 1 of the identity joins its entry only when that has decayed.
    """
    where, diagonal = indexing.where, diagonals.eye(growth.shape[-1], dtype="bool")

    def square(carry: Any, _: None) -> tuple[Any, None]:
        old, apart, left = carry
        unit = arithmetic.exp2(left).astype(old.real.dtype)
        joins = apart & (diagonals.diagonal(old, 0, -2, -1).real[..., None] < -unit / 2)
        rest, apart = where(diagonal & joins, old + unit, old), apart & ~joins
        share = apart.astype(old.dtype) / 2
        new = (share + share.mT) * rest + (rest * (0.5 / unit)) @ rest
        return (where(left > 0, new, rest), apart, arithmetic.maximum(left - 1, 0)), None

    start = growth, creation.ones([*growth.shape[:-1], 1], "bool"), times
    (rest, apart, _), _ = control.loop(square, start, length=times.max(initial=0))
    return where(diagonal & apart, rest + 1, rest)


def block_diag(*arrays: Any) -> Variable:
    """A matrix with these along its diagonal. A vector counts as one row."""
    blocks = [shapes.atleast_2d(x) for x in arrays]
    dtype = promotion.result_type(blocks)
    widths = [block.shape[-1] for block in blocks]
    rows = [
        rearranging.pad(
            block.astype(dtype),
            [*[(0, 0)] * (block.ndim - 1), (sum(widths[:k]), sum(widths[k + 1 :]))],
        )
        for k, block in enumerate(blocks)
    ]
    return concatenate(rows, -2)
