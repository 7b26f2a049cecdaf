"""Joins arrays into one, and splits one into several."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.dtypes import as_dtype
from symcomp.graph.node import Node, Size, checked
from symcomp.ops import joining, views
from symcomp.tensor import promotion, shapes
from symcomp.tensor.axes import as_axis, as_sequence, as_shape, flat, require_rank, result
from symcomp.tensor.broadcasting import as_size, require_equal, sized
from symcomp.tensor.conversion import in_order
from symcomp.tensor.variable import Variable, as_tensor, node_of


def _parts(arrays: Iterable[Any], dtype: Any, verb: str) -> list[Node]:
    """The arrays in one dtype."""
    parts = [as_tensor(x) for x in in_order(arrays)]
    if not parts:
        raise ValueError(f"there is nothing to {verb}")
    dtype = promotion.result_type(parts) if dtype is None else as_dtype(dtype)
    return [promotion.promoted(x, dtype) for x in parts]


def _matching(parts: Sequence[Node], verb: str, free_axis: int | None = None) -> list[Node | None]:
    """The checks that the parts have one shape, but for one axis."""
    first, checks = parts[0], []
    for part in parts[1:]:
        if part.ndim != first.ndim:
            raise ValueError(
                f"cannot {verb} {Variable(first)}, of {first.ndim} dimensions, "
                f"with {Variable(part)}, of {part.ndim}"
            )
        for axis, (a, b) in enumerate(zip(first.shape, part.shape)):
            if axis != free_axis and a != b:
                message = f"cannot {verb} {sized(first, axis, 0)}, with {sized(part, axis, 1)}"
                checks.append(require_equal(a, b, message))
    return checks


def concatenate(arrays: Iterable[Any], axis: int | None = 0, *, dtype: Any = None) -> Variable:
    """Joins arrays along an axis that they have. With None they are flattened first."""
    parts = _parts(arrays, dtype, "concatenate")
    if axis is None:
        parts, axis = [flat(part) for part in parts], 0
    require_rank(parts[0], 1, "concatenate")
    axis = as_axis(axis, parts[0])
    checks = _matching(parts, "concatenate", axis)
    return result(joining.Concatenate(axis)(*parts), *checks)


def stack(arrays: Iterable[Any], axis: int = 0, *, dtype: Any = None) -> Variable:
    """Joins arrays of one shape along a new axis."""
    parts = _parts(arrays, dtype, "stack")
    checks = _matching(parts, "stack")
    return result(joining.stack(parts, as_axis(axis, parts[0], 1)), *checks)


def join(axis: int, *tensors: Any) -> Variable:
    """Theano's spelling of `concatenate`."""
    return concatenate(tensors, axis)


def append(arr: Any, values: Any, axis: int | None = None) -> Variable:
    """`arr` followed by `values`. Both are flattened unless an axis is given."""
    return concatenate([arr, values], axis)


def _padded(arrays: Iterable[Any], pad: Any, dtype: Any) -> list[Variable]:
    return [pad(Variable(part)) for part in _parts(arrays, dtype, "stack")]


def hstack(tup: Iterable[Any], *, dtype: Any = None) -> Variable:
    """Joins vectors end to end, and other arrays along their second axis."""
    parts = _padded(tup, shapes.atleast_1d, dtype)
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(tup: Iterable[Any], *, dtype: Any = None) -> Variable:
    """Joins arrays along their first axis, with vectors as rows."""
    return concatenate(_padded(tup, shapes.atleast_2d, dtype))


def dstack(tup: Iterable[Any]) -> Variable:
    """Joins arrays along their third axis."""
    return concatenate(_padded(tup, shapes.atleast_3d, None), 2)


def column_stack(tup: Iterable[Any]) -> Variable:
    """Joins arrays along their second axis, with vectors as columns."""
    columns = _padded(tup, lambda x: shapes.atleast_2d(x).T if x.ndim < 2 else x, None)
    return concatenate(columns, 1)


def block(arrays: Any) -> Variable:
    """One array from nested lists of blocks. The innermost lists run along the last axis."""
    return Variable(_assembled(arrays)[0]._node)


def _assembled(blocks: Any) -> tuple[Variable, int]:
    """The array, and how deep its lists go."""
    if isinstance(blocks, tuple):
        raise TypeError("blocks are arranged by lists, not by tuples")
    if not isinstance(blocks, list):
        return as_tensor(blocks), 0
    parts = [_assembled(item) for item in blocks]
    if len({depth for _, depth in parts}) != 1:
        raise ValueError("the lists of blocks must all be equally deep, and none can be empty")
    depth = parts[0][1] + 1
    rank = max(depth, *(x.ndim for x, _ in parts))
    return concatenate([as_tensor(x, ndim=rank) for x, _ in parts], -depth), depth


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Variable, ...]:
    """The slices along an axis whose length is known."""
    return tuple(shapes.moveaxis(x, axis, 0))


def _pieces(x: Node, axis: int, lengths: Sequence[Size]) -> list[Variable]:
    starts = itertools.accumulate([0, *lengths], sizes.add)
    return [Variable(views.cut(x, axis, start, n)) for start, n in zip(starts, lengths)]


def _as_sections(value: Any) -> int | None:
    """The number of sections, if that is what the argument of a split gives."""
    if isinstance(value, list | tuple | range) or as_tensor(value).ndim:
        return None
    count = as_size(value, "the number of sections")[0]
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"the number of sections must be known and positive, not {value}")
    return count


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    """Like `split`, but sections may differ in length by one, the longer first."""
    x = node_of(ary)
    axis, count = as_axis(axis, x), _as_sections(indices_or_sections)
    if count is None:
        bounds = itertools.pairwise([None, *as_sequence(indices_or_sections), None])
        return [Variable(x)[(*[slice(None)] * axis, slice(*pair))] for pair in bounds]
    padded = (sizes.add(x.shape[axis], count - 1 - k) for k in range(count))
    return _pieces(x, axis, [sizes.quotient(n, count) for n in padded])


def split(
    ary: Any,
    indices_or_sections: Any = None,
    axis: int = 0,
    *,
    splits_size: Any = None,
    n_splits: int | None = None,
) -> list[Variable]:
    """Cuts an array into equal sections, or before each of some indices, as ``numpy.split``.

    Theano's form gives the length of each piece, and here it needs the keyword `splits_size`.
    `n_splits` is the length of that vector, if it is unknown.
    """
    x = node_of(ary)
    axis = as_axis(axis, x)
    length, start = x.shape[axis], f"cannot split {sized(x, axis, 0)}, into"
    if splits_size is not None:
        if n_splits is not None:
            splits_size = shapes.specify_shape(splits_size, [n_splits])
        lengths, checks = as_shape(splits_size)
        check = require_equal(length, sizes.total(lengths), f"{start} pieces that add up to {{1}}")
        return _pieces(checked(x, *checks, check), axis, lengths)
    if n_splits is not None:
        raise TypeError("split takes indices, as in NumPy; give lengths as splits_size=")
    count = _as_sections(indices_or_sections)
    if count is None:
        return array_split(ary, indices_or_sections, axis)
    each = sizes.quotient(length, count)
    check = require_equal(length, sizes.multiply(each, count), f"{start} {count} equal sections")
    return _pieces(checked(x, check), axis, [each] * count)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Variable]:
    """`split` along the second axis, or the only one."""
    return split(ary, indices_or_sections, min(shapes.ndim(ary) - 1, 1))


def vsplit(ary: Any, indices_or_sections: Any) -> list[Variable]:
    """`split` along the first of two or more axes."""
    require_rank(node_of(ary), 2, "vsplit")
    return split(ary, indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Variable]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)


concat = concatenate
