"""Sums, extremes, moments and running totals along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.dtypes import COMPLEX, DTYPES, as_dtype, inexact, is_inexact, real_type
from symcomp.graph.node import Node, checked, complex_refusal
from symcomp.ops import views
from symcomp.ops.composite import LogSoftmax, Logsumexp, Softmax
from symcomp.ops.elementwise import Cast, full
from symcomp.ops.formula import fn
from symcomp.ops.norms import RootMeanSquare
from symcomp.ops.reduction import ArgReduce, Cumulative, Reduce, identity_of
from symcomp.ops.weighted import WeightedLogsumexp
from symcomp.tensor import arithmetic, promotion
from symcomp.tensor.axes import along, as_axes, as_axis, flat, kept, result
from symcomp.tensor.broadcasting import broadcast, broadcast_to, named, require_equal, term
from symcomp.tensor.complex_numbers import squared_size, with_axis_of_parts
from symcomp.tensor.variable import Variable, as_tensor, node_of

_ON_BOOL = {"sum": "max", "prod": "min"}
_PAIRWISE = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def _sorted_axes(axis: Any, x: Node) -> tuple[int, ...]:
    if not x.ndim and isinstance(axis, int) and axis in (0, -1):
        return ()  # NumPy lets a scalar pass for a vector here
    return tuple(sorted(as_axes(axis, x)))


def _mask(where: Any, x: Node) -> Node:
    return broadcast_to(Cast("bool")(node_of(where)), x.shape, f"the shape of {Variable(x)}")


def _reduce(
    kind: str, x: Node, axis: Any, keepdims: bool, initial: Any = None, where: Any = True
) -> Variable:
    axes = _sorted_axes(axis, x)
    kind = _ON_BOOL.get(kind, kind) if x.dtype == "bool" else kind
    if x.dtype in COMPLEX and kind in ("max", "min"):
        raise complex_refusal(kind)
    if where is not True:
        x = fn.where(_mask(where, x), x, full(identity_of(kind, x.dtype), x.type)).node
    reduced = kept(Reduce(kind, axes)(x), axes, keepdims)
    if initial is None:
        return reduced
    return arithmetic.apply_scalar(_PAIRWISE[kind], reduced, as_tensor(initial, dtype=x.dtype))


def _widened(a: Any, dtype: Any) -> Node:
    """`a` in the dtype of its sum, which has 64 bits for all integers."""
    x = node_of(a)
    if dtype is None and not is_inexact(x.dtype):
        dtype = "uint64" if DTYPES[x.dtype].kind == "unsigned" else "int64"
    return x if dtype is None else Cast(as_dtype(dtype))(x)


def _nonempty(x: Node, axis: Any, function: str) -> Node:
    checks = []
    for k in _sorted_axes(axis, x):
        message = f"cannot take the {function} of {named(x)}, which is empty along axis {k}"
        checks.append(require((term(x.shape[k]) > 0).node, ValueError, message))
    return checked(x, *checks)


def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Variable:
    """The sum over some axes, or all. Integers and booleans are summed in 64 bits."""
    return _reduce("sum", _widened(a, dtype), axis, keepdims, initial, where)


def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Variable:
    """The product over some axes, or all. Its derivatives are right where factors are zero."""
    return _reduce("prod", _widened(a, dtype), axis, keepdims, initial, where)


def _extreme(kind: str, a: Any, axis: Any, keepdims: bool, initial: Any, where: Any) -> Variable:
    if initial is None and where is not True:
        raise ValueError(f"{kind} needs `initial` to go with `where`, which may select nothing")
    x = node_of(a) if initial is not None else _nonempty(node_of(a), axis, kind)
    return _reduce(kind, x, axis, keepdims, initial, where)


def max(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Variable:
    """The largest element, or NaN if there is one. Tied elements share the gradient equally."""
    return _extreme("max", a, axis, keepdims, initial, where)


def min(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Variable:
    """The smallest element, or NaN if there is one. Tied elements share the gradient equally."""
    return _extreme("min", a, axis, keepdims, initial, where)


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    """The largest element less the smallest."""
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


def any(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Variable:
    """Whether some element is not zero."""
    return _reduce("max", Cast("bool")(node_of(a)), axis, keepdims, where=where)


def all(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Variable:
    """Whether no element is zero."""
    return _reduce("min", Cast("bool")(node_of(a)), axis, keepdims, where=where)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Variable:
    """The number of elements that are not zero."""
    return sum(arithmetic.cast(a, "bool"), axis, keepdims=keepdims)


def allclose(
    a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Variable:
    """Whether `isclose` holds everywhere, as a symbolic boolean."""
    return all(arithmetic.isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Variable:
    """Whether the shapes and all elements are equal, as a symbolic boolean."""
    x, y = as_tensor(a1), as_tensor(a2)
    if x.ndim != y.ndim:
        return result(node_of(False), x._node, y._node)
    alike = all([True, *map(arithmetic.equal, x.shape, y.shape)])
    x, y = (z.ravel()[: arithmetic.minimum(x.size, y.size)] for z in (x, y))
    return alike & all((x == y) | ((x != x) & (y != y) & equal_nan))


def _position(kind: str, a: Any, axis: Any, keepdims: bool) -> Variable:
    x = _nonempty(node_of(a), axis, "arg" + kind)
    if axis is None or not x.ndim:
        return kept(ArgReduce(kind, 0)(flat(x)), range(x.ndim), keepdims)
    axis = as_axis(axis, x)
    return kept(ArgReduce(kind, axis)(x), [axis], keepdims)


def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Variable:
    """The position of the first largest element, or of the first NaN."""
    return _position("max", a, axis, keepdims)


def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Variable:
    """The position of the first smallest element, or of the first NaN."""
    return _position("min", a, axis, keepdims)


def _count(x: Variable, axis: Any, keepdims: bool, where: Any) -> Variable:
    """The number of elements that each result of a reduction combines."""
    if where is not True:
        return sum(Variable(_mask(where, x._node)), axis, keepdims=keepdims)
    count = sizes.product(x._node.shape[k] for k in _sorted_axes(axis, x._node))
    return Variable(sizes.size_node(count), weak=True)


def _divided(total: Variable, count: Variable) -> Variable:
    return (total / count.astype(inexact(total.dtype))).astype(total.dtype)


def _for_averaging(a: Any, dtype: Any, given_mean: Any = None) -> Variable:
    x = as_tensor(a)
    if given_mean is not None:
        x = x.astype(promotion.result_type([x, as_tensor(given_mean)]))
    return x.astype(inexact(x.dtype) if dtype is None else dtype)


def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Variable:
    """The arithmetic mean: float64 for integers, and NaN for no elements."""
    x = _for_averaging(a, dtype)
    total = sum(x, axis, x.dtype, keepdims=keepdims, where=where)
    return _divided(total, _count(x, axis, keepdims, where))


def _deviation(x: Variable, axis: Any, where: Any, given_mean: Any) -> Variable:
    if given_mean is not None:
        return (x - given_mean).astype(x.dtype)
    centre = mean(x, axis, x.dtype, where=where)._node
    return x - Variable(views.restore_axes(centre, _sorted_axes(axis, x._node), x._node.shape))


def _freedom(
    x: Variable, axis: Any, keepdims: bool, where: Any, ddof: Any, correction: Any
) -> Variable:
    lost = ddof if correction is None else correction
    return arithmetic.maximum(_count(x, axis, keepdims, where) - lost, 0)


def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Variable:
    """The sum of squared deviations from the mean, over the count less `ddof` (or `correction`)."""
    x = _for_averaging(a, dtype, mean)
    deviation = _deviation(x, axis, where, mean)
    squares = squared_size(deviation)
    total = sum(squares, axis, squares.dtype, keepdims=keepdims, where=where)
    return _divided(total, _freedom(x, axis, keepdims, where, ddof, correction))


def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Variable:
    """The square root of `var`, even where that leaves the range. Its slope at 0 is 0."""
    x = _for_averaging(a, dtype, mean)
    if not is_inexact(x.dtype):
        raise TypeError(f"a standard deviation needs a float dtype, not {x.dtype}")
    axes, deviation = _sorted_axes(axis, x._node), _deviation(x, axis, where, mean)._node
    if where is not True:
        deviation = fn.where(_mask(where, deviation), deviation, 0).node
    freedom = _freedom(x, axis, False, where, ddof, correction).astype(real_type(x.dtype))
    count = broadcast_to(freedom._node, views.removed(deviation.shape, axes))
    parts, summed = with_axis_of_parts(deviation, axes)
    return kept(RootMeanSquare(summed)(parts, count), axes, keepdims)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """The weighted mean, and with `returned` the sum of the weights too.

    `weights` has the shape of `a`, or that of the axes given.
    """
    x = as_tensor(a)
    if weights is None:
        value = mean(x, axis, keepdims=keepdims)
        total = _count(x, axis, keepdims, True).astype(value.dtype)
    else:
        spread = _spread_weights(node_of(weights), x._node, axis)
        at_least = x if is_inexact(x.dtype) else x.astype("float64")
        spread = spread.astype(promotion.result_type([at_least, spread]))
        total = sum(spread, axis, keepdims=keepdims)
        message = f"the weights {named(node_of(weights))} sum to zero"
        check = require(all(total)._node, ZeroDivisionError, message, kind="values")
        value = result((sum(x * spread, axis, keepdims=keepdims) / total)._node, check)
    if not returned:
        return value
    return value, result(broadcast_to(total._node, value._node.shape), value._node)


def _spread_weights(weights: Node, x: Node, axis: Any) -> Variable:
    axes = as_axes(None if weights.ndim == x.ndim else axis, x)
    if weights.ndim != len(axes):
        raise TypeError(f"the weights of {Variable(x)} need its shape, or that of the axes given")
    message = f"there are {{0}} weights for {{1}} elements of {named(x)}"
    checks = [require_equal(n, x.shape[k], message) for n, k in zip(weights.shape, axes)]
    weights = views.conform(weights, tuple(x.shape[k] for k in axes))
    ordered = views.permute(weights, map(axes.index, sorted(axes)))
    return result(views.restore_axes(ordered, views.removed(range(x.ndim), axes), x.shape), *checks)


def _running(kind: str, a: Any, axis: Any, dtype: Any) -> Variable:
    x, axis = along(_widened(a, dtype), axis)
    counted = Cast("int64")(x) if x.dtype == "bool" else x
    return Variable(Cast(x.dtype)(Cumulative(kind, axis)(counted)))


def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Variable:
    """The running sum along an axis, or of the flattened array."""
    return _running("sum", a, axis, dtype)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Variable:
    """The running product along an axis, or of the flattened array."""
    return _running("prod", a, axis, dtype)


def _as_float(x: Any) -> Node:
    x = as_tensor(x)
    return Cast(promotion.float_type(x))(x._node)


def logsumexp(x: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Variable:
    """``log(sum(b * exp(x), axis))``, without overflow, and with the right slope by a `b` of 0.

    A bool in the place of the weights `b` is `keepdims`, as in PyTensor.
    """
    if isinstance(b, bool | np.bool_):
        b, keepdims = None, keepdims or bool(b)
    if isinstance(b, int) and b in (0, 1):
        raise TypeError(f"logsumexp's {b} is ambiguous; write b={b}.0 or keepdims={bool(b)}")
    if b is None:
        node = _as_float(x)
        axes = _sorted_axes(axis, node)
        return kept(Logsumexp(axes)(node), axes, keepdims)
    x, b = as_tensor(x), as_tensor(b)
    # As in SciPy, a weight of 0 drops its term even if that is inf or NaN.
    counted = arithmetic.where(arithmetic.equal(b, 0) & ~(x < np.inf), -np.inf, 1.0 * x)
    dtype = promotion.float_type(x * b)
    node, weights = broadcast([Cast(dtype)(v._node) for v in (counted, b)], "weight", "by")
    axes = _sorted_axes(axis, node)
    return kept(WeightedLogsumexp(axes)(node, weights), axes, keepdims)


def softmax(x: Any, axis: Any = None) -> Variable:
    """``exp(x)`` scaled to sum to 1 along `axis`; by default over the whole array, as in SciPy."""
    node = _as_float(x)
    return Variable(Softmax(_sorted_axes(axis, node))(node))


def log_softmax(x: Any, axis: Any = None) -> Variable:
    """The logarithm of `softmax`, without underflow."""
    node = _as_float(x)
    return Variable(LogSoftmax(_sorted_axes(axis, node))(node))


amax, amin = max, min
