"""Sorting, searching in sorted vectors, and counting by value."""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.dtypes import is_float
from symcomp.graph.node import Identity, Node, Size, Type
from symcomp.ops import views
from symcomp.ops.control import LoopParts, new_carry
from symcomp.ops.elementwise import Cast, full
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.joining import positions
from symcomp.ops.ordering import Argsort
from symcomp.ops.reduction import reduce_all
from symcomp.tensor import arithmetic, checking, control, indexing, joining, shapes
from symcomp.tensor.axes import along, as_length, require_rank, result
from symcomp.tensor.broadcasting import named, require_equal, sized, term
from symcomp.tensor.complex_numbers import iscomplexobj
from symcomp.tensor.variable import Variable, as_tensor, node_of


def argsort(
    a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Variable:
    """The indices that sort along an axis. The sort is stable whatever `kind`, with NaN last."""
    x, axis = along(node_of(a), axis)
    return Variable(
        views.move_axis(Argsort()(views.move_axis(x, axis, x.ndim - 1)), x.ndim - 1, axis)
    )


def sort(
    a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Variable:
    """The elements in rising order along an axis, or of the flattened array, with NaN last."""
    if axis is not None:
        require_rank(node_of(a), 1, "sort")
    x, axis = along(node_of(a), axis)
    leading = [positions(x.shape, k) for k in range(x.ndim)]
    leading[axis] = argsort(Variable(x), axis)._node
    return Variable(Gather(in_range=True)(x, *leading))


def lexsort(keys: Any, axis: int = -1) -> Variable:
    """The indices that sort by several keys. The last decides, and those before it break ties."""

    def refined(order: Variable, key: Any) -> tuple[Variable, None]:
        ranked = indexing.take_along_axis(shapes.specify_shape(key, order.shape), order, axis)
        return indexing.take_along_axis(order, argsort(ranked, axis), axis), None

    if isinstance(keys, list | tuple):  # each keeps its own dtype
        order = argsort(keys[0], axis)
        for key in keys[1:]:
            order, _ = refined(order, key)
        return order
    return control.loop(refined, argsort(keys[0], axis), keys[1:])[0]


def _as_vector(value: Any, what: str, dtype: str | None = None) -> Node:
    x = as_tensor(value, dtype=dtype)
    if x.ndim != 1:
        raise ValueError(f"{what} must be a vector, but {x} has {x.ndim} dimensions")
    return x._node


def _require_same_length(a: Node, b: Node) -> Node | None:
    message = f"{sized(a, 0, 0)}, must be as long as {sized(b, 0, 1)}"
    return require_equal(a.shape[0], b.shape[0], message)


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Variable:
    """Where each of `v` would go in the sorted vector `a`, "left" or "right" of its equals."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    table, values, check = _as_vector(a, "the array to search"), node_of(v), None
    if sorter is not None:
        order = _as_vector(sorter, "the sorter")
        check, table = _require_same_length(order, table), Variable(table)[Variable(order)]._node
    common = Cast(np.result_type(table.dtype, values.dtype).name)
    return result(_bisect(common(table), common(values), side), check, table, values)


def digitize(x: Any, bins: Any, right: bool = False) -> Variable:
    """The bin of each element, among edges that rise or fall. `right` closes them above."""
    edges = Variable(_as_vector(bins, "bins"))
    rises, falls = ((e[1:] >= e[:-1]).all() for e in (edges, edges[::-1]))
    rises = checking.check(rises, rises | falls, "the bins of digitize must rise or fall")
    rising = arithmetic.where(rises, edges, edges[::-1])
    found = searchsorted(rising, x, "left" if right else "right")
    return arithmetic.where(rises, found, edges.size - found)


def _bisect(table: Node, values: Node, side: str) -> Node:
    """Finds the number of entries that come before each value, one bit in each step."""
    n, kind = table.shape[0], Type("int64", values.shape)
    loop = LoopParts(Identity(), _bit_length(n))
    passed = new_carry(loop.scope, kind, "passed")
    bit = fn.left_shift(1, term(loop.length) - 1 - loop.step)
    candidate = Term(passed) + views.spread(bit.node, kind.shape)
    entry = Gather()(table, (candidate - 1).node)
    before = _sorts_before(entry, values) if side == "left" else ~_sorts_before(values, entry)
    inside = candidate <= views.spread(sizes.size_node(n), kind.shape)
    loop.carries, loop.inits = [passed], [full(0, kind)]
    loop.nexts = [fn.where(inside & before, candidate, passed).node]
    return loop.build().finals[0]


def _bit_length(n: Size) -> Size:
    """At least the number of bits in `n`, but none for 0: an empty table must not be read."""
    if isinstance(n, int):
        return n.bit_length()
    bits = fn.ceil(fn.log2(term(n).astype("float64") + 1.5)).astype("int64")
    return sizes.minimum(sizes.maximum(sizes.as_size(bits.node), 0), n)


def _sorts_before(a: Node, b: Node) -> Term:
    less = Term(a) < b
    return less | (fn.isnan(b) & ~fn.isnan(a)) if is_float(a.dtype) else less


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Variable:
    """The piecewise linear function through the points (`xp`, `fp`), at `x`, in float64.

    `xp` must rise. Outside it the value is `left` or `right`, by default that of the nearest
    point, unless the function has a `period`.
    """
    dtype = "complex128" if iscomplexobj(fp) else "float64"
    knots, heights = _as_vector(xp, "xp", "float64"), _as_vector(fp, "fp", dtype)
    some = (term(knots.shape[0]) > 0).node
    checks = [
        require(some, ValueError, f"cannot interpolate: {named(knots)} is empty"),
        _require_same_length(knots, heights),
    ]
    x, xp = as_tensor(x, dtype="float64"), result(knots, *checks)
    fp = result(views.conform(heights, knots.shape), *checks)
    if period is not None:
        period, left, right = abs(as_tensor(period, dtype="float64")), None, None
        check = require((period != 0)._node, ValueError, "the period of interp cannot be zero")
        period = result(period._node, check)
        x, (xp, fp) = x % period, _one_period(xp % period, fp, period)
    after = arithmetic.clip(searchsorted(xp, x, "right"), 1, xp.shape[0] - 1)
    x0, x1, f0, f1 = (
        Variable(Gather()(v._node, k._node)) for v in (xp, fp) for k in (after - 1, after)
    )
    slope, where = (f1 - f0) / (x1 - x0), arithmetic.where
    line = slope * (x - x0) + f0
    # Beside an infinity, the line is drawn from its other end.
    level = arithmetic.equal(x, x0) | (f0 == f1) & (x == x)
    line = where(arithmetic.isnan(line), where(level, f0, slope * (x - x1) + f1), line)
    at_end = (x >= xp[-1]) | (xp.shape[0] == 1)  # one point gives its height even to NaN
    line = where(at_end, fp[-1] if right is None else where(x > xp[-1], right, fp[-1]), line)
    return where(x < xp[0], fp[0] if left is None else left, line)


def _one_period(xp: Variable, fp: Variable, period: Variable) -> tuple[Variable, Variable]:
    """The points in order, with their neighbours from the periods before and after."""
    order = argsort(xp)
    xp, fp = xp[order], fp[order]
    return joining.hstack([xp[-1] - period, xp, xp[0] + period]), joining.hstack(
        [fp[-1], fp, fp[0]]
    )


def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Variable:
    """For 0, 1, 2 and so on, how often it occurs in `x`, or the float64 sum of its weights."""
    given = _as_vector(x, "the array to count")
    if is_float(given.dtype):
        raise TypeError(f"bincount counts integers, but {Variable(given)} is {given.dtype}")
    bins = Cast("int64")(given)
    least, checks = as_length(minlength, "minlength")
    lowest, highest = reduce_all("min", bins), reduce_all("max", bins)
    message = f"bincount cannot count the negative number {{0}} in {named(given)}"
    checks.append(require((Term(lowest) >= 0).node, ValueError, message, lowest))
    amounts = full(1, bins.type)
    if weights is not None:
        amounts = _as_vector(weights, "the weights", "float64")
        checks.append(_require_same_length(amounts, given))
    length = sizes.maximum(sizes.add(sizes.as_size(highest), 1), least)
    return result(Scatter("add")(full(0, Type(amounts.dtype, (length,))), amounts, bins), *checks)
