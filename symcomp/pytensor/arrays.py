"""The rows of shapes, indexing, ordering, assertions and marks for the gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph import Constant
from pytensor.tensor import get_vector_length
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.subtensor import unflatten_index_variables

import symcomp as sc
import symcomp.tensor as st
from symcomp.pytensor.conversion import ROWS


def _numbers(variables: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """The operands, with Python's numbers for the scalars that are constant."""
    return [
        v.data.item() if x is not None and isinstance(v, Constant) and not v.type.ndim else x
        for v, x in zip(variables, operands)
    ]


def _sizes(vector: Any, operand: Any) -> list[Any]:
    if isinstance(vector, Constant):
        return vector.data.tolist()
    items = [operand[k] for k in range(get_vector_length(vector))]
    is_listed = vector.owner and isinstance(vector.owner.op, MakeVector)
    return _numbers(vector.owner.inputs, items) if is_listed else items


def _reshaped(x: Any, sizes: list[Any]) -> Any:
    if any(isinstance(n, int) and n < 0 for n in sizes):
        return x.reshape(sizes)
    # In PyTensor, a size that turns out to be -1 stands for the rest too.
    rest = x.size // st.maximum(abs(math.prod(sizes)), 1)
    return x.reshape([n if isinstance(n, int) else st.where(n < 0, rest, n) for n in sizes])


def _join_dims(op: Any, node: Any, x: Any) -> Any:
    shape, start, stop = [*x.shape], op.start_axis, op.start_axis + op.n_axes
    return x.reshape([*shape[:start], math.prod(shape[start:stop]), *shape[stop:]])


def _split_dims(op: Any, node: Any, x: Any, sizes: Any) -> Any:
    shape = [*x.shape]
    return _reshaped(x, [*shape[: op.axis], *_sizes(node.inputs[1], sizes), *shape[op.axis + 1 :]])


def _split(op: Any, node: Any, x: Any, lengths: Any) -> Any:
    return st.split(x, splits_size=_sizes(node.inputs[1], lengths), axis=op.axis)


def _index(op: Any, node: Any, indices: Sequence[Any]) -> tuple:
    variables = node.inputs[len(node.inputs) - len(indices) :]
    return tuple(unflatten_index_variables(_numbers(variables, indices), op.idx_list))


def _update(op: Any, node: Any, x: Any, y: Any, *indices: Any) -> Any:
    part = x[_index(op, node, indices)]
    if op.set_instead_of_inc:
        return part.set(y.astype(x.dtype))
    if getattr(op, "ignore_duplicates", False):
        return part.set((part + y).astype(x.dtype))
    return part.inc(y.astype(x.dtype))


def _fill_diagonal(op: Any, node: Any, x: Any, value: Any, offset: Any = 0) -> Any:
    if x.ndim != 2:
        return NotImplemented
    return st.where(st.eye(x.shape[0], x.shape[1], offset, "bool"), value, x)


def _convolve(op: Any, node: Any, a: Any, b: Any, is_full: Any) -> Any:
    [is_full] = _numbers(node.inputs[2:], [is_full])
    if isinstance(is_full, int):
        return st.convolve(a, b, "full" if is_full else "valid")
    return sc.ifelse(is_full, st.convolve(a, b, "full"), st.convolve(a, b, "valid"))


def _unique(op: Any, node: Any, x: Any) -> Any:
    if x.ndim != 1:
        return NotImplemented
    return st.unique(x, op.return_index, op.return_inverse, op.return_counts)


def _check(op: Any, node: Any, x: Any, *conditions: Any) -> Any:
    return sc.check(x, st.stack(conditions), message_of(op)) if conditions else x


def message_of(check: Any) -> str:
    return f"{check.exc_type.__name__}: {check.msg}"


def _with_cotangent(x: Any, change: Callable[[Any], Any]) -> Any:
    inner = x.type()
    return sc.OpFromGraph([inner], [inner], pullback=lambda xs, ys, gs: [change(gs[0])])(x)


def _vector(items: Sequence[Any], dtype: str) -> Any:
    return st.stack([st.as_tensor(x).astype(dtype) for x in items]) if items else st.zeros(0, dtype)


ROWS.update(
    dict.fromkeys(
        ["TypeCastingOp", "DeepCopyOp", "TensorFromScalar", "ScalarFromTensor", "CpuContiguous"],
        lambda op, _, x: x,
    ),
    Shape=lambda op, _, x: _vector([*x.shape], "int64"),
    Shape_i=lambda op, _, x: x.shape[op.i],
    SpecifyShape=lambda op, node, x, *sizes: st.specify_shape(x, _numbers(node.inputs[1:], sizes)),
    Reshape=lambda op, node, x, sizes: _reshaped(x, _sizes(node.inputs[1], sizes)),
    JoinDims=_join_dims,
    SplitDims=_split_dims,
    DimShuffle=lambda op, _, x: x.dimshuffle(*op.new_order) if op.new_order else x.reshape(()),
    MakeVector=lambda op, _, *items: _vector(items, op.dtype),
    Alloc=lambda op, _, x, *sizes: st.broadcast_to(x, sizes),
    AllocEmpty=lambda op, _, *sizes: st.empty(sizes, op.dtype),
    ARange=lambda op, node, *xs: st.arange(*(*_numbers(node.inputs, xs), op.dtype)),
    Eye=lambda op, node, *xs: st.eye(*_numbers(node.inputs, xs)).astype(op.dtype),
    Join=lambda op, _, *xs: st.concatenate(xs, op.axis),
    Split=_split,
    Repeat=lambda op, _, x, counts: st.repeat(x, counts, op.axis),
    Subtensor=lambda op, node, x, *indices: x[_index(op, node, indices)],
    AdvancedSubtensor=lambda op, node, x, *indices: x[_index(op, node, indices)],
    IncSubtensor=_update,
    AdvancedIncSubtensor=_update,
    ExtractDiag=lambda op, _, x: st.diagonal(x, op.offset, op.axis1, op.axis2),
    FillDiagonal=_fill_diagonal,
    FillDiagonalOffset=_fill_diagonal,
    Nonzero=lambda op, _, x: st.nonzero(x),
    Unique=_unique,
    SortOp=lambda op, _, x: st.sort(x, op.axis),
    ArgSortOp=lambda op, _, x: st.argsort(x, op.axis),
    SearchsortedOp=lambda op, _, x, v, sorter=None: st.searchsorted(x, v, op.side, sorter),
    Convolve1d=_convolve,
    CheckAndRaise=_check,
    ZeroGrad=lambda op, _, x: sc.stop_gradient(x),
    DisconnectedGrad=lambda op, _, x: sc.stop_gradient(x),
    UndefinedGrad=lambda op, _, x: _with_cotangent(x, lambda g: g * math.nan),
    GradScale=lambda op, _, x: _with_cotangent(x, lambda g: g * op.multiplier),
    GradClip=lambda op, _, x: _with_cotangent(
        x, lambda g: g.clip(op.clip_lower_bound, op.clip_upper_bound)
    ),
)
