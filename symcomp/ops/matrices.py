"""Small building blocks on stacks of matrices: triangles, diagonals, entries and row orders."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from symcomp.graph import sizes
from symcomp.graph.node import Node, Shape, Type
from symcomp.ops import joining, views
from symcomp.ops.elementwise import full
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import Gather
from symcomp.ops.matmul import matmul
from symcomp.ops.reduction import Reduce


def product(*factors: Node) -> Node:
    """The matrix product, from left to right."""
    return functools.reduce(matmul, factors)


def coordinates(shape: Shape) -> tuple[Term, Term]:
    """The row and the column of each element."""
    rows, columns = (Term(joining.positions(shape, len(shape) - back)) for back in (2, 1))
    return rows, columns


def on_diagonal(shape: Shape) -> Term:
    return fn.equal(*coordinates(shape))


def identity(kind: Type) -> Node:
    return on_diagonal(kind.shape).astype(kind.dtype).node


def triangle(a: Node, lower: bool, strict: bool = False) -> Node:
    """One triangle of each matrix, and zeros. A strict one leaves out the diagonal."""
    rows, columns = coordinates(a.shape)
    less, more = (columns, rows) if lower else (rows, columns)
    return fn.where(less < more if strict else less <= more, a, 0).node


def mirrored(a: Node) -> Node:
    """The symmetric matrices that have the lower triangles of `a`."""
    rows, columns = coordinates(a.shape)
    return fn.where(columns <= rows, a, views.swap_last(a)).node


def diagonal(a: Node) -> Node:
    """The diagonal of each square matrix."""
    last = a.ndim - 1
    steps = joining.Iota()(sizes.size_node(a.shape[-1]))
    leading = views.permute(a, [last - 1, last, *range(last - 1)])
    return views.move_axis(Gather(in_range=True)(leading, steps, steps), 0, last - 1)


def per_row(v: Node, shape: Shape) -> Term:
    """Matrices of this shape whose element (i, j) is ``v[i]``."""
    return Term(views.restore_axes(v, [len(shape) - 1], shape))


def per_column(v: Node, shape: Shape) -> Term:
    """Matrices of this shape whose element (i, j) is ``v[j]``."""
    return Term(views.restore_axes(v, [len(shape) - 2], shape))


def per_matrix(x: Node, shape: Shape) -> Term:
    """An array of this shape that repeats `x` along the axes that follow its own."""
    return Term(views.restore_axes(x, range(x.ndim, len(shape)), shape))


def over_last(kind: str, x: Term | Node, count: int = 1) -> Term:
    """A reduction of each vector, or with a `count` of 2, of each matrix."""
    node = x.node if isinstance(x, Term) else x
    return Term(Reduce(kind, tuple(range(node.ndim - count, node.ndim)))(node))


def undefined_where(condition: Term, tangent: Node) -> Node:
    """`tangent`, with NaN in the elements that have no derivative."""
    return fn.scale(tangent, fn.where(condition, math.nan, Term(tangent).like(1))).node


def spoiled(x: Node, failed: Node) -> Node:
    """`x`, with NaN as the value and the derivative of each part whose flag is set."""
    one = Term(full(1, Type(x.dtype, failed.shape)))
    return (Term(x) * per_matrix(fn.where(failed, math.nan, one).node, x.shape)).node


def take_rows(a: Node, order: Node) -> Node:
    """Each matrix with its rows in the order that its own index vector gives."""
    lanes = (joining.positions(order.shape, axis) for axis in range(order.ndim - 1))
    return Gather(in_range=True)(a, *lanes, order)


def entries(a: Node) -> list[list[Term]]:
    """The elements of matrices of a static size, each with the shape of the stack."""
    height, width = a.shape[-2:]
    assert isinstance(height, int) and isinstance(width, int)
    return [
        [Term(_pick(_pick(a, a.ndim - 2, i), a.ndim - 2, j)) for j in range(width)]
        for i in range(height)
    ]


def _pick(x: Node, axis: int, index: int) -> Node:
    return views.reshape(views.cut(x, axis, index, 1), views.removed(x.shape, [axis]))


def from_entries(rows: Sequence[Sequence[Term]]) -> Node:
    axis = rows[0][0].node.ndim
    return joining.stack([joining.stack([x.node for x in row], axis) for row in rows], axis)
