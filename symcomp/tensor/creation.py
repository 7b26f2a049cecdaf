"""Arrays made from data, a shape, a range or a grid."""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.containers import flatten
from symcomp.graph.dtypes import is_float, is_inexact
from symcomp.graph.node import Size
from symcomp.graph.settings import config
from symcomp.ops import views
from symcomp.ops.elementwise import Cast, literal
from symcomp.ops.joining import Iota
from symcomp.tensor import arithmetic, checking, joining, promotion, shapes
from symcomp.tensor.axes import as_length, result
from symcomp.tensor.broadcasting import as_size, broadcast_to
from symcomp.tensor.slicing import step_count
from symcomp.tensor.variable import Variable, as_tensor


def float_by_default(dtype: Any) -> Any:
    return config.floatX if dtype is None else dtype


def array(object: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0) -> Variable:
    """A new variable of an array, or of nested lists of variables and numbers.

    As in NumPy, a Python number has 64 bits here. `copy` makes no difference.
    """
    nested = isinstance(object, list | tuple)
    if nested and any(isinstance(leaf, Variable) for leaf in flatten(list(object))[0]):
        object = joining.stack([array(item, dtype) for item in object])
    x = as_tensor(object, dtype=None if dtype is None else promotion.named_dtype(dtype))
    return Variable(as_tensor(x, ndim=max(x.ndim, ndmin))._node)


def asarray(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Variable:
    """`array`, but a variable that needs no conversion is returned itself, unless `copy`."""
    is_ready = isinstance(a, Variable) and not a._weak and (dtype is None or a.dtype == dtype)
    return a if is_ready and not copy else array(a, dtype)


def copy(a: Any, order: str = "K") -> Variable:
    """A new variable of the same value. It has no memory layout, so `order` makes no difference."""
    return array(a)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Variable:
    """An array of this shape, filled with a value whose dtype it takes by default."""
    value = as_tensor(fill_value)
    if dtype is not None:
        value = Variable(promotion.promoted(value, promotion.named_dtype(dtype)))
    return shapes.broadcast_to(value, shape)


def zeros(shape: Any, dtype: Any = None) -> Variable:
    """An array of zeros, by default of ``config.floatX``."""
    return full(shape, 0, float_by_default(dtype))


def ones(shape: Any, dtype: Any = None) -> Variable:
    """An array of ones, by default of ``config.floatX``."""
    return full(shape, 1, float_by_default(dtype))


def empty(shape: Any, dtype: Any = None) -> Variable:
    """An array to be filled in. It starts as zeros."""
    return zeros(shape, dtype)


def alloc(value: Any, *shape: Any) -> Variable:
    """Theano's spelling of `full`."""
    return full(shape, value)


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Variable:
    """An array filled with a value, by default of the shape and the dtype of `a`."""
    x = as_tensor(a)
    dtype = x.dtype if dtype is None else promotion.named_dtype(dtype)
    if shape is not None:
        return result(full(shape, fill_value, dtype)._node, x._node)
    value = promotion.promoted(as_tensor(fill_value), dtype)
    return result(broadcast_to(value, x._node.shape, f"the shape of {x}"), x._node)


def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Variable:
    """Zeros, by default of the shape and the dtype of `a`."""
    return full_like(a, 0, dtype, shape=shape)


def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Variable:
    """Ones, by default of the shape and the dtype of `a`."""
    return full_like(a, 1, dtype, shape=shape)


def empty_like(prototype: Any, dtype: Any = None, *, shape: Any = None) -> Variable:
    """An array like `prototype` to be filled in. It starts as zeros."""
    return zeros_like(prototype, dtype, shape=shape)


def counting(length: Size) -> Variable:
    """The int64 vector 0, 1, ..., length - 1."""
    return Variable(Iota()(sizes.size_node(length)))


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Variable:
    """The numbers from `start`, `step` apart, that come before `stop`. Any may be symbolic."""
    if stop is None:
        start, stop = 0, start
    given = [as_tensor(x) for x in (start, stop, 1 if step is None else step)]
    if any(x.ndim for x in given):
        raise TypeError(f"arange takes scalars, not {', '.join(map(str, given))}")
    whole = not any(is_float(x.dtype) for x in given)
    exact = Cast("int64" if whole else "float64")
    start, stop, step = (Variable._of(exact(x._node)) for x in given)
    check = require(arithmetic.not_equal(step, 0)._node, ValueError, "arange's step cannot be zero")
    length, witness = (_whole_length if whole else _real_length)(start, stop, step)
    values = counting(length).astype(start.dtype)
    if literal(step._node) != 1:
        values = values * step
    if literal(start._node) != 0:
        values = values + start
    values = values if dtype is None else values.astype(dtype)
    return result(values._node, check, witness, *(x._node for x in given))


def _whole_length(*bounds: Variable) -> tuple[Size, None]:
    start, stop, step = (as_size(x)[0] for x in bounds)
    sign = sizes.minimum(sizes.maximum(step, -1), 1)
    width = sizes.maximum(sizes.multiply(sizes.subtract(stop, start), sign), 0)
    return sizes.maximum(step_count(width, sizes.multiply(step, sign)), 0), None


def _real_length(start: Variable, stop: Variable, step: Variable) -> tuple[Size, Any]:
    count = arithmetic.ceil((stop - start) / step)
    if all(literal(x._node) is not None for x in (start, stop, step)):
        count = as_tensor(count.eval())
        finite: Any = abs(literal(count._node)) < 2.0**62
    else:
        finite = (abs(count) < 2.0**62)._node
    check = require(finite, ValueError, "the length of arange is not a finite number")
    return sizes.maximum(sizes.as_size(Cast("int64")(count._node)), 0), check


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`, and with `retstep` their spacing."""
    ends = [as_tensor(start), as_tensor(stop)]
    exact = promotion.result_type([*ends, as_tensor(0.0)])
    first, last = shapes.broadcast_arrays(*(x.astype(exact) for x in ends))
    length, checks = as_length(num, "the number of samples")
    gaps = Variable(sizes.size_node(sizes.subtract(length, int(endpoint))), weak=True)
    step = (last - first) / arithmetic.maximum(gaps, 1)
    index = shapes.shape_padright(counting(length), first.ndim)
    values = index.astype(exact) * step + first
    if endpoint:
        values = arithmetic.where(arithmetic.equal(index, gaps) & (gaps > 0), last, values)
    if dtype is not None:
        rounded = values if is_inexact(promotion.named_dtype(dtype)) else arithmetic.floor(values)
        values = rounded.astype(dtype)
    values = result(shapes.moveaxis(values, 0, axis)._node, *checks)
    if not retstep:
        return values
    return values, result(arithmetic.where(gaps > 0, step, float("nan"))._node, *checks)


def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Variable:
    """`base` raised to evenly spaced powers."""
    if isinstance(endpoint, Variable) or np.ndim(endpoint) or endpoint not in (True, False):
        raise TypeError(f"logspace's endpoint cannot be {endpoint}; give the base as base=")
    rank = as_tensor(base).ndim  # the samples' axis comes before those of the base
    start = shapes.shape_padleft(start, rank - as_tensor(start).ndim) if rank else start
    values = shapes.moveaxis(arithmetic.power(base, linspace(start, stop, num, endpoint)), 0, axis)
    return values if dtype is None else values.astype(dtype)


def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Variable:
    """`num` numbers from `start` to `stop`, each a fixed multiple of the one before."""
    first, last = shapes.broadcast_arrays(*(array(x) * np.float64(1) for x in (start, stop)))
    sign = checking.check(
        arithmetic.sign(first), (first != 0) & (last != 0), "geomspace cannot reach 0"
    )
    powers = logspace(arithmetic.log10(first / sign), arithmetic.log10(last / sign), num, endpoint)
    index = shapes.shape_padright(arange(num), first.ndim)
    values = arithmetic.where((index == num - 1) & bool(endpoint), last, sign * powers)
    values = shapes.moveaxis(arithmetic.where(index == 0, first, values), 0, axis)
    return values if dtype is None else values.astype(dtype)


def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Variable, ...]:
    """The coordinates of a grid, from one vector for each axis. "xy" swaps the first two axes."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = tuple(
        shapes.expand_dims(shapes.ravel(x), views.removed(range(len(xi)), [axis]))
        for x, axis in zip(xi, axes)
    )
    return lines if sparse else shapes.broadcast_arrays(*lines)
