"""Solves and functions of complex matrices, through real ones of twice the size.

With each element as the block ``[[x, -y], [y, x]]``, products stay products and the adjoint becomes
the transpose. So the real routines serve, with their derivatives, for about twice the arithmetic.
"""

from __future__ import annotations

import math

from symcomp.graph import sizes
from symcomp.graph.node import Node, Op
from symcomp.ops import joining, matrices, views
from symcomp.ops.complex_functions import reciprocal
from symcomp.ops.complex_parts import Parts
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg import TriangularSolve
from symcomp.ops.linalg_composites import Solve
from symcomp.ops.linalg_orthogonal import RESOLUTION


def _interleaved(even: Node, odd: Node, back: int) -> Node:
    axis = even.ndim - back
    shape = views.replaced(even.shape, axis, sizes.multiply(2, even.shape[axis]))
    return views.reshape(joining.stack([even, odd], axis + 1), shape)


def _every_other(x: Node, first: int, back: int) -> Node:
    return views.cut(x, x.ndim - back, first, sizes.quotient(x.shape[-back], 2), 2)


def _as_columns(b: Parts) -> Node:
    return _interleaved(b.real.node, b.imag.node, 2)


def _from_columns(x: Node) -> Parts:
    return Parts(_every_other(x, 0, 2), _every_other(x, 1, 2))


def embedded(a: Parts) -> Node:
    return _interleaved(_as_columns(a), _as_columns(a.times_i()), 1)


def with_real_diagonal(a: Parts) -> Parts:
    return Parts(a.real, fn.where(matrices.on_diagonal(a.imag.node.shape), 0, a.imag))


def hermitian(a: Parts) -> Parts:
    """The Hermitian matrices that have the lower triangles of `a`."""
    rows, columns = matrices.coordinates(a.real.node.shape)
    return with_real_diagonal(a.where(columns <= rows, a.H))


def function_of(op: Op, a: Parts, *settings: Node) -> Parts:
    return _from_columns(_every_other(op(embedded(a), *settings), 0, 1))


def square_root(op: Op, a: Parts) -> Parts:
    """Near the negative axis, the real root is ill-conditioned where the complex one is not.

    Its errors then differ between the two columns of a block, and cancel in their mean.
    """
    root = op(embedded(a))
    even, odd = (_from_columns(_every_other(root, k, 1)) for k in (0, 1))
    mean = (even + odd.over_i()) * 0.5
    missed, size = (matrices.over_last("sum", x.size, 2) for x in (mean @ mean - a, mean))
    is_wrong = missed > size * size * RESOLUTION[root.dtype]
    return mean.map(lambda part: matrices.spoiled(part, is_wrong.node))


def cholesky(op: Op, a: Parts) -> Parts:
    factor = op(embedded(with_real_diagonal(a)))
    real, imag = _from_columns(_every_other(factor, 0, 1))
    # Each pivot comes twice, and a failure may show only in the second.
    again = Term(_every_other(_every_other(factor, 1, 1), 1, 2))
    failed = matrices.on_diagonal(real.node.shape) & ~(again > 0)
    return with_real_diagonal(Parts(fn.where(failed, math.nan, real), imag))


def solve(op: Op, a: Parts, b: Parts) -> Parts:
    if isinstance(op, Solve) and op.transposed:  # the real transpose conjugates too
        return _from_columns(op(embedded(a), _as_columns(b.conj()))).conj()
    return _from_columns(op(embedded(a if isinstance(op, Solve) else hermitian(a)), _as_columns(b)))


def solve_triangular(op: TriangularSolve, a: Parts, b: Parts) -> Parts:
    """The blocks on the diagonal are triangular only once their rows are divided by them."""
    if not op.unit:
        factors = reciprocal(a.map(matrices.diagonal))
        a, b = (x * per_row(factors, x) for x in (a, b))
    return _from_columns(op.replace(unit=True)(embedded(with_real_diagonal(a)), _as_columns(b)))


def per_row(v: Parts, like: Parts) -> Parts:
    return v.map(lambda part: matrices.per_row(part, like.real.node.shape))


def per_column(v: Parts, like: Parts) -> Parts:
    return v.map(lambda part: matrices.per_column(part, like.real.node.shape))
