"""Norms of vectors and matrices. Each has a slope of 0 at 0."""

from __future__ import annotations

import math
from typing import Any

from symcomp.graph.checks import require
from symcomp.graph.dtypes import COMPLEX, inexact
from symcomp.graph.node import Node, checked, outputs_of
from symcomp.ops import views
from symcomp.ops.complex_parts import Parts
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import Term, fn
from symcomp.ops.linalg_orthogonal import SVD
from symcomp.ops.norms import Norm
from symcomp.ops.reduction import Reduce
from symcomp.tensor.axes import as_axes, kept
from symcomp.tensor.broadcasting import named, term
from symcomp.tensor.complex_numbers import with_axis_of_parts
from symcomp.tensor.variable import Variable, as_tensor


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Variable:
    """A vector norm over one axis or a matrix norm over two, as ``numpy.linalg.norm``."""
    node = _floats(x)
    axes = as_axes(axis, node)
    if ord is None and (axis is None or len(axes) in (1, 2)):
        return kept(_of_vectors(node, 2, axes), axes, keepdims)
    if len(axes) not in (1, 2):
        raise ValueError(f"a norm of order {ord!r} is over one axis or two, not {len(axes)}")
    compute = _of_vectors if len(axes) == 1 else _of_matrices
    return kept(compute(node, ord, axes), axes, keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Variable:
    """The vector norm over any axes, as ``numpy.linalg.vector_norm``."""
    node = _floats(x)
    axes = as_axes(axis, node)
    return kept(_of_vectors(node, ord, axes), axes, keepdims)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Variable:
    """The matrix norm over the last two axes, as ``numpy.linalg.matrix_norm``."""
    return norm(x, ord, (-2, -1), keepdims)


def _floats(x: Any) -> Node:
    node = as_tensor(x)._node
    return Cast(inexact(node.dtype))(node)


def _of_vectors(x: Node, order: Any, axes: tuple[int, ...]) -> Node:
    if isinstance(order, str | Variable) or math.isnan(order):
        raise ValueError(f"the order of a vector norm must be a Python number, not {order!r}")
    axes, size = tuple(sorted(axes)), Parts.of(x).size if x.dtype in COMPLEX else abs(Term(x))
    total = Reduce("sum", axes)
    if order == math.inf:
        largest = Term(Reduce("max", axes)(size.node))
        return fn.where(largest < 0, 0, largest).node  # no elements have the norm 0
    if order == -math.inf:
        message = f"{named(x)} has no elements to take the smallest of"
        checks = (require((term(x.shape[axis]) > 0).node, ValueError, message) for axis in axes)
        return checked(Reduce("min", axes)(size.node), *checks)
    if order in (0, 1):
        return total((size if order else fn.not_equal(x, 0).astype(size.node.dtype)).node)
    if order == 2:
        x, axes = with_axis_of_parts(x, axes)
    return Norm(axes, float(order))(size.node if x.dtype in COMPLEX else x)


def _of_matrices(x: Node, order: Any, axes: tuple[int, ...]) -> Node:
    if order in ("fro", "f"):
        return _of_vectors(x, 2, axes)
    if order not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"there is no matrix norm of order {order!r}")
    stack = views.permute(x, (*views.removed(range(x.ndim), axes), *axes))
    if order in ("nuc", 2, -2):
        [lengths] = outputs_of(SVD(vectors=False)(stack))
    else:
        lengths = _of_vectors(stack, 1, (x.ndim - 2 if abs(order) == 1 else x.ndim - 1,))
    outer = 1 if order == "nuc" else math.copysign(math.inf, order)
    return _of_vectors(lengths, outer, (x.ndim - 2,))
