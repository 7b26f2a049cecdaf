"""Functions that give the same elements another shape, or another order of axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.marks import without_marks
from symcomp.graph.node import Node, Size, checked
from symcomp.ops import views
from symcomp.ops.formula import fn
from symcomp.tensor import broadcasting
from symcomp.tensor.axes import (
    Witnesses,
    as_axes,
    as_axis,
    as_length,
    as_sequence,
    as_shape,
    drop_axes,
    flat,
    require_rank,
    result,
)
from symcomp.tensor.broadcasting import as_size, named, require_equal, sized, term
from symcomp.tensor.variable import SymbolicShape, Variable, as_tensor, as_tensor_variable, node_of


def shape(a: Any) -> SymbolicShape:
    """The sizes of `a`, as a tuple of symbolic integers."""
    return as_tensor(a).shape


def ndim(a: Any) -> int:
    """The number of axes."""
    return as_tensor(a).ndim


def size(a: Any, axis: int | None = None) -> Variable:
    """The number of elements, in all or along an axis."""
    x = as_tensor(a)
    return x.size if axis is None else x.shape[as_axis(axis, x._node)]


def specify_shape(x: Any, shape: Any) -> Variable:
    """`x`, checked to have this shape, on which the compiler can then build. None is any size."""
    node, wanted = node_of(x), as_sequence(shape)
    if len(wanted) != node.ndim:
        raise ValueError(f"{x} has {node.ndim} dimensions, but the shape {shape} was specified")
    known = list(node.shape)
    checks: Witnesses = []
    for axis, (own, value) in enumerate(zip(node.shape, wanted)):
        if value is not None:
            length, witnesses = as_length(value)
            message = f"{sized(node, axis, 0)}, was specified to have length {{1}}"
            checks += [*witnesses, require_equal(own, length, message)]
            known[axis] = own if isinstance(own, int) else length
    return result(views.conform(node, tuple(known)), *checks)


def reshape(a: Any, shape: Any, order: str = "C", *, ndim: int | None = None) -> Variable:
    """The same elements in another shape, in which one size may be the number -1, for the rest.

    `ndim` gives the length of a shape that is a symbolic vector of unknown length.
    """
    x = node_of(a)
    if ndim is not None and isinstance(shape, Variable) and shape.ndim:
        shape = specify_shape(shape, [ndim])
    wanted = as_sequence(shape)
    if is_fortran(order):
        return transpose(reshape(transpose(a), wanted[::-1]))
    free = [axis for axis, value in enumerate(wanted) if _at_present(as_size(value)[0]) == -1]
    if len(free) > 1:
        raise ValueError(f"only one size can be -1 in a new shape for {Variable(x)}")
    lengths, checks = as_shape(views.removed(wanted, free))
    count, given = sizes.product(x.shape), sizes.product(lengths)
    start = f"cannot reshape {named(x)}, of {{0}} elements, to"
    if free:
        rest, check = _remaining_size(count, given, f"{start} -1 times {{1}} elements")
        lengths = views.inserted(lengths, free, [rest])
        written, witness = as_size(wanted[free[0]])
        message = f"the -1 in a new shape for {named(x)} cannot be replaced by {{0}}"
        checks += [check, witness, require_equal(written, -1, message)]
    else:
        checks.append(require_equal(count, given, f"{start} a shape of {{1}} elements"))
    return result(views.reshape(x, lengths), *checks)


def _at_present(size: Size) -> Size:
    """The size if no variable in it is replaced. Whatever relies on that must check it."""
    return size if isinstance(size, int) else sizes.as_size(without_marks([size])[0])


def _remaining_size(count: Size, given: Size, message: str) -> tuple[Size, Node]:
    rest = sizes.exact_quotient(count, given)
    rest = sizes.quotient(count, given) if rest is None else rest
    fits = (term(given) > 0) & fn.equal(term(sizes.multiply(rest, given)), term(count))
    return rest, require(fits.node, ValueError, message, count, given)


def is_fortran(order: str) -> bool:
    if order not in ("C", "F"):
        raise ValueError(f"a variable has no memory layout, so order is 'C' or 'F', not {order!r}")
    return order == "F"


def ravel(a: Any, order: str = "C") -> Variable:
    """The elements as one vector."""
    return Variable(flat(node_of(transpose(a) if is_fortran(order) else a)))


def flatten(x: Any, ndim: int | str = 1) -> Variable:
    """`x` with its last axes merged, so that `ndim` remain. NumPy's order may stand for `ndim`."""
    if isinstance(ndim, str):
        return ravel(x, ndim)
    node = node_of(x)
    if not 1 <= ndim <= max(node.ndim, 1):
        raise ValueError(f"cannot flatten {x}, of {node.ndim} dimensions, to {ndim}")
    kept, merged = node.shape[: ndim - 1], node.shape[ndim - 1 :]
    return Variable(views.reshape(node, [*kept, sizes.product(merged)]))


def squeeze(a: Any, axis: Any = None) -> Variable:
    """Removes axes of length 1: those given, or else those known to be 1 before the call."""
    x = node_of(a)
    ones = (k for k, n in enumerate(x.shape) if _at_present(n) == 1)
    axes = list(ones) if axis is None else as_axes(axis, x)
    checks = (require_equal(x.shape[k], 1, f"cannot squeeze {sized(x, k, 0)}") for k in axes)
    return result(drop_axes(x, axes), *checks)


def expand_dims(a: Any, axis: Any) -> Variable:
    """Inserts axes of length 1, at these positions of the result."""
    x, axes = node_of(a), as_sequence(axis)
    return Variable(views.insert_axes(x, dict.fromkeys(as_axes(axes, x, len(axes)), 1)))


def shape_padleft(t: Any, n_ones: int = 1) -> Variable:
    """Inserts leading axes of length 1."""
    return expand_dims(t, range(n_ones))


def shape_padright(t: Any, n_ones: int = 1) -> Variable:
    """Appends axes of length 1."""
    return expand_dims(t, range(-n_ones, 0))


def transpose(a: Any, axes: Sequence[int] | None = None) -> Variable:
    """Permutes the axes; by default it reverses them."""
    x = node_of(a)
    order = as_axes(range(x.ndim)[::-1] if axes is None else axes, x)
    if len(order) != x.ndim:
        raise ValueError(f"{axes} is not an order of the {x.ndim} axes of {Variable(x)}")
    return Variable(views.permute(x, order))


def matrix_transpose(x: Any, /) -> Variable:
    """Swaps the last two axes."""
    require_rank(node_of(x), 2, "matrix_transpose")
    return swapaxes(x, -1, -2)


def swapaxes(a: Any, axis1: int, axis2: int) -> Variable:
    """Swaps two axes."""
    x = node_of(a)
    first, second = as_axis(axis1, x), as_axis(axis2, x)
    swap = {first: second, second: first}
    return Variable(views.permute(x, (swap.get(axis, axis) for axis in range(x.ndim))))


def moveaxis(a: Any, source: Any, destination: Any) -> Variable:
    """Moves axes to new positions. The others keep their order."""
    x = node_of(a)
    sources, destinations = as_axes(source, x), as_axes(destination, x)
    if len(sources) != len(destinations):
        raise ValueError(f"cannot move the axes {source} to the positions {destination}")
    order = list(views.removed(range(x.ndim), sources))
    for position, axis in sorted(zip(destinations, sources)):
        order.insert(position, axis)
    return Variable(views.permute(x, order))


def dimshuffle(x: Any, *pattern: Any) -> Variable:
    """Theano's reordering of axes, where ``"x"`` is a new one. Those left out need length 1."""
    if len(pattern) == 1 and isinstance(pattern[0], list | tuple):
        pattern = tuple(pattern[0])
    node = node_of(x)
    order = as_axes([axis for axis in pattern if axis != "x"], node)
    kept = squeeze(x, views.removed(range(node.ndim), order))
    moved = transpose(kept, [sorted(order).index(axis) for axis in order])
    return expand_dims(moved, [at for at, axis in enumerate(pattern) if axis == "x"])


def broadcast_to(array: Any, shape: Any) -> Variable:
    """`array` repeated along new axes, and those of length 1, to fill a shape."""
    lengths, checks = as_shape(shape)
    return result(broadcasting.broadcast_to(node_of(array), lengths), *checks)


def broadcast_arrays(*args: Any) -> tuple[Variable, ...]:
    """The arrays, each in the shape that they broadcast to."""
    nodes = [node_of(x) for x in args]
    return tuple(Variable(checked(x, *nodes)) for x in nodes and broadcasting.broadcast(nodes))


def _at_least(arrays: Sequence[Any], new_axes: Sequence[Sequence[int]]) -> Any:
    """Each array with the new axes that are listed for its rank."""
    found = tuple(
        expand_dims(x, new_axes[x.ndim]) if x.ndim < len(new_axes) else x
        for x in map(as_tensor_variable, arrays)
    )
    return found[0] if len(found) == 1 else found


def atleast_1d(*arys: Any) -> Any:
    """Each array, with a scalar made a vector."""
    return _at_least(arys, [[0]])


def atleast_2d(*arys: Any) -> Any:
    """Each array, with a scalar or a vector made a matrix of one row."""
    return _at_least(arys, [[0, 1], [0]])


def atleast_3d(*arys: Any) -> Any:
    """Each array with at least three axes, placed as by ``numpy.atleast_3d``."""
    return _at_least(arys, [[0, 1, 2], [0, 2], [2]])


permute_dims = transpose
