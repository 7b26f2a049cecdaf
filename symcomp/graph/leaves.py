"""The leaves of a graph: constants, inputs and the sizes of inputs."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph.dtypes import as_dtype
from symcomp.graph.node import Identity, Node, Op, Size, Type


class Data:
    """A read-only array that is compared by its bits, so NaN equals NaN and 0.0 is not -0.0."""

    __slots__ = ("array", "key")

    def __init__(self, array: np.ndarray) -> None:
        array.flags.writeable = False
        bits = array.tobytes() if array.nbytes <= 64 else hashlib.sha256(array.data).digest()
        self.array, self.key = array, (array.dtype.name, array.shape, bits)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self.key == other.key

    def __repr__(self) -> str:
        return repr(self.key)


class Constant(Op):
    data: Data

    def infer(self) -> Type:
        return Type(self.data.key[0], self.data.array.shape)

    def evaluate(self) -> Any:
        return self.data.array

    def as_size(self, node: Node, depth: int) -> Size:
        return int(self.data.array)


def constant(value: Any, dtype: str | None = None) -> Node:
    """A node that holds a copy of `value`."""
    return (_whole_number if type(value) in (int, bool) else _holding)(value, dtype)()


def _holding(value: Any, dtype: str | None) -> Constant:
    array = np.asarray(value)
    with np.errstate(all="ignore"):
        return Constant(Data(array.astype(dtype or as_dtype(array.dtype), order="C")))


_whole_number = functools.lru_cache(256, typed=True)(_holding)  # sizes and masks use a few, often


def value_of(node: Node) -> np.ndarray | None:
    """The array of a constant node; None for any other."""
    return node.op.data.array if isinstance(node.op, Constant) else None


class Input(Op):
    """A value that is given at each call. `declared` has None for each unknown size."""

    identity: Identity
    dtype: str
    declared: tuple[int | None, ...]

    def infer(self) -> Type:
        return Type(self.dtype, ())  # `new_input` fills in the shape, which refers to the node


class AxisSize(Op):
    """The length of one axis of an input."""

    axis: int

    def infer(self, x: Node) -> Type:
        return Type("int64", ())

    def simplify(self, x: Node) -> Node | None:
        if isinstance(x.op, Input) and x.op.declared[self.axis] is None:
            return None
        size = x.shape[self.axis]
        return constant(size, "int64") if isinstance(size, int) else size

    def evaluate(self, x: np.ndarray) -> Any:
        return np.int64(x.shape[self.axis])


def new_input(
    dtype: str,
    declared: Sequence[int | None],
    name: str | None = None,
    identity: Identity | None = None,
) -> Node:
    node = Input(identity or Identity(), dtype, tuple(declared))()
    node.shape = tuple(AxisSize(axis)(node) if n is None else n for axis, n in enumerate(declared))
    node.name = name
    return node


class Extent(Op):
    """An unknown size that several placeholders may share."""

    identity: Identity

    def infer(self) -> Type:
        return Type("int64", ())


class Placeholder(Op):
    """An opaque value whose sizes are its operands: an argument being compiled, or a tangent."""

    identity: Identity
    dtype: str

    def infer(self, *sizes: Node) -> Type:
        return Type(self.dtype, tuple(size.op.as_size(size, 0) for size in sizes))


def placeholder(kind: Type, name: str | None = None) -> Node:
    sizes = (constant(n, "int64") if isinstance(n, int) else n for n in kind.shape)
    node = Placeholder(Identity(), kind.dtype)(*sizes)
    node.name = name
    return node
