"""Matrix products and their relatives."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.containers import is_sparse
from symcomp.graph.node import Node, checked
from symcomp.ops import views
from symcomp.ops.elementwise import Cast
from symcomp.ops.joining import Pad
from symcomp.ops.matmul import Matmul
from symcomp.ops.windows import Unfold
from symcomp.tensor import joining, promotion, reductions, shapes
from symcomp.tensor.axes import as_axes, drop_axes, require_rank, result
from symcomp.tensor.broadcasting import broadcast_shape, expand, require_equal, sized, term
from symcomp.tensor.complex_numbers import conjugated
from symcomp.tensor.variable import Variable, as_tensor, node_of


def _as_factor(x: Any) -> Variable:
    """Products mean the same for a np.matrix as for an array, unlike the operators * and **."""
    return as_tensor(np.asarray(x) if isinstance(x, np.matrix) else x)


def in_one_dtype(*arrays: Any) -> list[Node]:
    operands = [_as_factor(x) for x in arrays]
    dtype = promotion.result_type(operands)
    return [promotion.promoted(x, dtype) for x in operands]


def _require_aligned(a: Node, i: int, b: Node, j: int) -> Node | None:
    message = f"cannot take the product of {sized(a, i, 0)}, and {sized(b, j, 1)}"
    return require_equal(a.shape[i], b.shape[j], message)


def _matrix_product(a: Node, b: Node) -> Node:
    if a.dtype == "bool":
        return Cast("bool")(Matmul()(Cast("int64")(a), Cast("int64")(b)))
    return Matmul()(a, b)


def contract(a: Node, b: Node, stacked: int, summed: int) -> Node:
    """One matrix product, of axes (stacked, rows, summed) by (stacked, summed, columns)."""
    stack, rows = a.shape[:stacked], a.shape[stacked : a.ndim - summed]
    inner_a, inner_b = a.shape[a.ndim - summed :], b.shape[stacked : stacked + summed]
    columns = b.shape[stacked + summed :]
    left = views.reshape(a, [*stack, sizes.product(rows), sizes.product(inner_a)])
    right = views.reshape(b, [*b.shape[:stacked], sizes.product(inner_b), sizes.product(columns)])
    return views.reshape(_matrix_product(left, right), [*stack, *rows, *columns])


def matmul(x1: Any, x2: Any, /) -> Variable:
    """The matrix product ``x1 @ x2``, over stacks of matrices that broadcast."""
    if is_sparse(x1) or is_sparse(x2):
        from symcomp.tensor import sparse  # which is built on this module

        return sparse.matmul(x1, x2)
    a, b = in_one_dtype(x1, x2)
    for x in (a, b):
        require_rank(x, 1, "matmul")
    check = _require_aligned(a, a.ndim - 1, b, max(b.ndim - 2, 0))
    if b.ndim <= 2:  # a stack of rows against one matrix is a single product
        return result(contract(a, b, 0, 1), check)
    left = views.spread(a, (1,)) if a.ndim == 1 else a
    stack, checks = broadcast_shape([left, b], "take the product of", "and", core=2)
    product = _matrix_product(*(expand(x, (*stack, *x.shape[-2:])) for x in (left, b)))
    return result(drop_axes(product, [len(stack)] if a.ndim == 1 else []), check, *checks)


def matvec(x1: Any, x2: Any, /) -> Variable:
    """The products of a stack of matrices with a stack of vectors."""
    require_rank(node_of(x2), 1, "a product with a matrix")
    return matmul(as_tensor(x2)[..., None, :], shapes.matrix_transpose(x1))[..., 0, :]


def vecmat(x1: Any, x2: Any, /) -> Variable:
    """The products of a stack of vectors, conjugated, with a stack of matrices."""
    return matvec(shapes.matrix_transpose(x2), conjugated(x1))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    """Sums products over pairs of axes: two lists, or a count of `a`'s last and `b`'s first."""
    x, y = in_one_dtype(a, b)
    if not isinstance(axes, Sequence) and not getattr(axes, "ndim", 0):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    left, right = as_axes(axes[0], x), as_axes(axes[1], y)
    if len(left) != len(right):
        raise ValueError(f"tensordot needs as many axes of each operand, not {left} and {right}")
    if not left:
        return shapes.shape_padright(Variable(x), y.ndim) * Variable(y)
    checks = [_require_aligned(x, i, y, j) for i, j in zip(left, right)]
    x = views.permute(x, views.removed(range(x.ndim), left) + left)
    y = views.permute(y, right + views.removed(range(y.ndim), right))
    return result(contract(x, y, 0, len(left)), *checks)


def dot(a: Any, b: Any) -> Variable:
    """Sums products over the last axis of `a` and the second to last of `b`, as ``numpy.dot``."""
    if is_sparse(a) or is_sparse(b):
        return matmul(a, b)
    x, y = _as_factor(a), _as_factor(b)
    return tensordot(x, y, (-1, max(y.ndim - 2, 0))) if x.ndim and y.ndim else x * y


def inner(a: Any, b: Any, /) -> Variable:
    """Sums products over the last axis of each."""
    x, y = as_tensor(a), as_tensor(b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


def vdot(a: Any, b: Any, /) -> Variable:
    """The dot product of the flattened arrays, of which the first is conjugated."""
    return dot(conjugated(shapes.ravel(a)), shapes.ravel(b))


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Variable:
    """The dot products of vectors along an axis, with `x1` conjugated. Other axes broadcast."""
    a, b = (shapes.moveaxis(x, axis, -1)._node for x in (x1, x2))
    check = _require_aligned(a, a.ndim - 1, b, b.ndim - 1)
    b = checked(views.conform(b, (*b.shape[:-1], a.shape[-1])), check)
    terms = conjugated(Variable(a)) * Variable(b)
    return reductions.sum(terms, -1, terms.dtype)


def outer(a: Any, b: Any) -> Variable:
    """The product of each element of `a` with each of `b`, as a matrix."""
    return tensordot(shapes.ravel(a), shapes.ravel(b), 0)


def kron(a: Any, b: Any) -> Variable:
    """The Kronecker product: a block of ``a[i, j] * b`` for each element of `a`."""
    rank = max(node_of(a).ndim, node_of(b).ndim)
    x, y = as_tensor(a, ndim=rank), as_tensor(b, ndim=rank)
    odd, even = range(1, 2 * rank, 2), range(0, 2 * rank, 2)
    blocks = shapes.expand_dims(x, odd) * shapes.expand_dims(y, even)
    shape = map(sizes.multiply, x._node.shape, y._node.shape)
    return Variable(views.reshape(blocks._node, shape))


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Variable:
    """The cross product of vectors of three components."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = shapes.moveaxis(a, axisa, 0), shapes.moveaxis(b, axisb, 0)
    u, v = (list(shapes.specify_shape(w, [3, *[None] * (w.ndim - 1)])) for w in (x, y))
    return joining.stack([u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2] for k in range(3)], axisc)


def convolve(a: Any, v: Any, mode: str = "full") -> Variable:
    """The convolution of two vectors, where they overlap at all, or "same" or "valid"."""
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    x, y = in_one_dtype(shapes.atleast_1d(a), shapes.atleast_1d(v))
    if x.ndim + y.ndim != 2:
        raise ValueError(f"convolve takes vectors, not {x.ndim} and {y.ndim} dimensions")
    n, m = x.shape[0], y.shape[0]
    shorter, longer = sizes.minimum(n, m), sizes.maximum(n, m)
    check = require((term(shorter) > 0).node, ValueError, "cannot convolve an empty vector")
    overhang = sizes.maximum(sizes.add(shorter, -1), 0)
    first, count = {
        "full": (0, sizes.add(longer, overhang)),
        "same": (sizes.quotient(overhang, 2), longer),
        "valid": (overhang, sizes.subtract(longer, overhang)),
    }[mode]
    padded = Pad(0)(x, *sizes.size_nodes([m, sizes.add(n, m, m)]))
    span = views.cut(padded, 0, sizes.add(first, 1), sizes.add(count, m, -1))
    windows = Unfold(0)(span, *sizes.size_nodes([count, m]))
    return result(contract(windows, Variable(y)[::-1]._node, 0, 1), check)
