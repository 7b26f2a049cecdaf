"""Diagonals and triangles."""

from __future__ import annotations

from typing import Any

from symcomp.graph import sizes
from symcomp.graph.node import Node, Shape, Size
from symcomp.ops import views
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import Gather
from symcomp.ops.joining import Pad, positions
from symcomp.ops.size_ranges import near
from symcomp.tensor import reductions
from symcomp.tensor.axes import as_axes, as_shape, require_rank, result
from symcomp.tensor.broadcasting import as_size
from symcomp.tensor.creation import float_by_default
from symcomp.tensor.slicing import Span
from symcomp.tensor.variable import Variable, node_of

_COMPARISONS = {"on": fn.equal, "below": fn.less_equal, "above": lambda a, b: fn.less_equal(b, a)}


def _mask(shape: Shape, comparison: str, k: Size) -> Node:
    """Compares each element's column with that of diagonal `k` in its row."""
    rows, columns = (positions(shape, len(shape) - back) for back in (2, 1))
    if k != 0:
        rows = (Term(rows) + views.spread(sizes.size_node(near(k)), shape)).node
    return _COMPARISONS[comparison](columns, rows).node


def _pattern(comparison: str, rows: Any, columns: Any, k: Any, dtype: Any) -> Variable:
    shape, checks = as_shape([rows, rows if columns is None else columns])
    offset, witness = as_size(k, "k")
    mask = result(_mask(shape, comparison, offset), *checks, witness)
    return mask.astype(float_by_default(dtype))


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """An `N` by `M` matrix with ones on diagonal `k`, which is above the main one if positive."""
    return _pattern("on", N, M, k, dtype)


def identity(n: Any, dtype: Any = None) -> Variable:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    """An `N` by `M` matrix with ones on and below diagonal `k`."""
    return _pattern("below", N, M, k, dtype)


def _triangle(comparison: str, x: Node, k: Any) -> Variable:
    require_rank(x, 1, "a triangle")
    x = views.spread(x, x.shape) if x.ndim == 1 else x
    offset, witness = as_size(k, "k")
    return result(fn.where(_mask(x.shape, comparison, offset), x, 0).node, witness)


def tril(m: Any, k: Any = 0) -> Variable:
    """Each matrix with zeros above diagonal `k`."""
    return _triangle("below", node_of(m), k)


def triu(m: Any, k: Any = 0) -> Variable:
    """Each matrix with zeros below diagonal `k`."""
    return _triangle("above", node_of(m), k)


def _corner(offset: Size) -> tuple[Size, Size]:
    """The row and the column at which a diagonal begins."""
    offset = near(offset)
    return sizes.maximum(sizes.multiply(-1, offset), 0), sizes.maximum(offset, 0)


def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """A diagonal of the matrices that two axes span, as the last axis of the result."""
    x = node_of(a)
    require_rank(x, 2, "diagonal")
    pair, (k, witness) = as_axes((axis1, axis2), x), as_size(offset, "the offset")
    room = (sizes.subtract(x.shape[axis], start) for axis, start in zip(pair, _corner(k)))
    length = sizes.maximum(sizes.minimum(*room), 0)
    indices = (Span(start, length).positions() for start in _corner(k))
    line = Gather(in_range=True)(
        views.permute(x, pair + views.removed(range(x.ndim), pair)), *indices
    )
    return result(views.move_axis(line, 0, line.ndim - 1), witness)


def diag(v: Any, k: Any = 0) -> Variable:
    """Diagonal `k` of a matrix; or for a vector, the square matrix that has it there."""
    x = node_of(v)
    if x.ndim == 2:
        return diagonal(v, k)
    if x.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, but {v} has {x.ndim} dimensions")
    offset, witness = as_size(k, "k")
    n = sizes.add(x.shape[0], *_corner(offset))
    by_row = views.insert_axes(Pad(0)(x, *sizes.size_nodes([_corner(offset)[0], n])), {1: n})
    return result(fn.where(_mask((n, n), "on", offset), by_row, 0).node, witness)


def diagflat(v: Any, k: Any = 0) -> Variable:
    """The square matrix that has the flattened array on diagonal `k`."""
    return diag(Variable(node_of(v)).ravel(), k)


def trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Variable:
    """The sum of a diagonal."""
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)
