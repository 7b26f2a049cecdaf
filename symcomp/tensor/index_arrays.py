"""Arrays of indices: of grids, diagonals and triangles, and between flat and full form."""

from __future__ import annotations

import math
from typing import Any

from symcomp.graph.dtypes import is_float
from symcomp.tensor import creation, diagonals, indexing, joining, shapes
from symcomp.tensor.axes import as_sequence, as_shape, require_rank, result
from symcomp.tensor.checking import check
from symcomp.tensor.selection import read_items
from symcomp.tensor.variable import Variable, as_tensor, node_of


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    """For each axis of a shape, every element's index: stacked, or if `sparse` an open grid."""
    shape, checks = as_shape(dimensions)
    lines = (result(creation.counting(n)._node, *checks).astype(dtype) for n in shape)
    grid = creation.meshgrid(*lines, sparse=sparse, indexing="ij")
    return grid if sparse else joining.stack(grid)


def ix_(*args: Any) -> tuple[Variable, ...]:
    """The index that takes every combination of some vectors of indices, or masks."""
    given = (shapes.specify_shape(Variable(x), [None]) for x in read_items(args))
    lines = (indexing.flatnonzero(x) if x.dtype == "bool" else x for x in given)
    return creation.meshgrid(*lines, sparse=True, indexing="ij")


def argwhere(a: Any) -> Variable:
    """A row of indices for each element that is not zero."""
    return joining.stack(indexing.nonzero(shapes.atleast_1d(a)), 1)[:, : shapes.ndim(a)]


def diag_indices(n: Any, ndim: int = 2) -> tuple[Variable, ...]:
    """The indices of the main diagonal of an array with `ndim` axes of length `n`."""
    return (creation.arange(n),) * ndim


def diag_indices_from(arr: Any) -> tuple[Variable, ...]:
    """`diag_indices` for the shape of an array."""
    require_rank(node_of(arr), 2, "diag_indices_from")
    cube = shapes.specify_shape(arr, [shapes.size(arr, 0)] * shapes.ndim(arr))
    return diag_indices(cube.shape[0], cube.ndim)


def tril_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Variable, ...]:
    """The rows and columns of what lies on and below diagonal `k` of an `n` by `m` matrix."""
    return indexing.nonzero(diagonals.tri(n, m, k, "bool"))


def triu_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Variable, ...]:
    """The rows and columns of what lies on and above diagonal `k` of an `n` by `m` matrix."""
    return indexing.nonzero(diagonals.triu(creation.ones([n, n if m is None else m], "bool"), k))


def tril_indices_from(arr: Any, k: Any = 0) -> tuple[Variable, ...]:
    """`tril_indices` for the shape of a matrix."""
    n, m = shapes.specify_shape(arr, [None, None]).shape
    return tril_indices(n, k, m)


def triu_indices_from(arr: Any, k: Any = 0) -> tuple[Variable, ...]:
    """`triu_indices` for the shape of a matrix."""
    n, m = shapes.specify_shape(arr, [None, None]).shape
    return triu_indices(n, k, m)


def _within(index: Any, n: Any, mode: str = "raise") -> Variable:
    if is_float((x := as_tensor(index)).dtype):
        raise TypeError(f"an index must hold integers, but {x} is {x.dtype}")
    inside = indexing.confined(x.astype("int64"), n, mode)
    return check(inside, (inside >= 0) & (inside < n), f"the index {x} is outside the shape")


def _strides(shape: Any, order: str) -> tuple[list[Variable], list[Any], Any]:
    """The lengths of a shape, the step in flat position along each, and the number of elements."""
    lengths = list(creation.empty(shape, "bool").shape)
    is_fortran = shapes.is_fortran(order)
    faster = (lengths[:k] if is_fortran else lengths[k + 1 :] for k in range(len(lengths)))
    return lengths, [math.prod(part) for part in faster], math.prod(lengths)


def ravel_multi_index(
    multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C"
) -> Variable:
    """Flat positions in a shape, from the indices on each axis. `mode` is `take`'s, or one each."""
    lengths, strides, _ = _strides(dims, order)
    parts = as_sequence(multi_index)
    modes = [mode] * len(lengths) if isinstance(mode, str) else mode
    if not len(parts) == len(modes) == len(lengths):
        raise ValueError(f"the shape {dims} needs an index and a mode for each axis")
    return as_tensor(sum(x * step for x, step in zip(map(_within, parts, lengths, modes), strides)))


def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Variable, ...]:
    """The indices on each axis of a shape, from flat positions in it."""
    lengths, strides, size = _strides(shape, order)
    return tuple(_within(indices, size) // step % n for n, step in zip(lengths, strides))
