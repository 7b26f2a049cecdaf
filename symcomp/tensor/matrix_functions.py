"""Functions of whole matrices that are written in the language itself."""

from __future__ import annotations

import math
from typing import Any

from symcomp.tensor import arithmetic, control, diagonals, indexing, promotion, rearranging, shapes
from symcomp.tensor.joining import concatenate
from symcomp.tensor.variable import Variable, as_tensor

# The diagonal Padé approximant of this degree is exact to rounding for a norm up to 1.
_DEGREE = 8
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]


def expm(a: Any) -> Variable:
    """The matrix exponential, by scaling and squaring."""
    from symcomp.tensor.linalg import matrix_power, solve

    x = matrix_power(a, 1)  # which checks that it is square
    x = x if x.dtype.startswith("float") else x.astype("float64")
    size = abs(x).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
    is_finite = arithmetic.isfinite(size)
    halvings = arithmetic.ceil(arithmetic.log2(indexing.where(is_finite & (size > 1), size, 1)))
    halvings = halvings.astype("int64")
    small = x * arithmetic.exp2(-halvings).astype(x.dtype)
    powers = [diagonals.eye(x.shape[-1], dtype=x.dtype), small @ small]
    while len(powers) <= _DEGREE // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (sum(c * power for c, power in zip(_PADE[k::2], powers)) for k in (0, 1))
    odd = small @ odd

    def square(carry: Any, _: None) -> tuple[Any, None]:
        root, done = carry
        return (indexing.where(done < halvings, root @ root, root), done + 1), None

    start = solve(even - odd, even + odd, b_ndim=2), as_tensor(0, dtype="int64")
    return control.loop(square, start, length=halvings.max(initial=0))[0][0]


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
