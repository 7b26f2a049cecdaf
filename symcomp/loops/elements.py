"""Expressions for one element: scalar nodes over loop indices and loads from buffers.

They reuse the graph's interned nodes, which gives common subexpressions and index algebra.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, TypeAlias

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import COMPLEX, is_float
from symcomp.graph.leaves import constant, value_of
from symcomp.graph.node import Identity, Node, Op, Shape, Size, Type
from symcomp.graph.traverse import Where, substitute, toposort
from symcomp.ops.elementwise import Elementwise
from symcomp.ops.formula import Term, fn
from symcomp.ops.scalar_table import ELEMENTARY

# An axis of a known length up to this is left for the compiler to unroll.
SMALL = 8
INDEX_NAMES = "ijklpqrs"

Place: TypeAlias = "tuple[Size, ...] | Size"  # an index for each axis, or a flat address


@dataclass(eq=False)
class Buffer:
    """A C-ordered array in memory, or a scalar variable.

    Each value has its own buffer, so equal loads are equal values. One that reshapes another, or
    updates it in place, has that one as its `base`.
    """

    dtype: str
    shape: Shape
    source: Node | None = None  # the value of the graph that it holds
    hint: str | None = None  # for its name, where the source has none
    base: Buffer | None = None
    argument: int | None = None
    result: int | None = None
    data: np.ndarray | None = field(default=None, repr=False)
    outcome: Node | None = None  # the result of a loop, a branch or a routine that it ends up as
    addressed: bool = False  # a scalar that is kept in memory, so that a callee can write it

    @property
    def storage(self) -> Buffer:
        return self.base or self

    @property
    def count(self) -> Size:
        return sizes.product(self.shape)

    @property
    def is_temporary(self) -> bool:
        return self.argument is None and self.result is None

    @property
    def is_variable(self) -> bool:
        in_memory = self.addressed or self.dtype in COMPLEX  # a variable is passed as one word
        return not self.shape and self.base is None and self.is_temporary and not in_memory

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @property
    def is_reshaped(self) -> bool:
        return self.shape != self.storage.shape

    def alias(self, shape: Shape) -> Buffer:
        return Buffer(self.dtype, shape, self.source, self.hint, self.storage)

    def address(self, index: Sequence[Size] | Size) -> Size:
        if isinstance(index, int | Node):
            return index
        address: Size = 0
        for size, position in zip(self.shape, index):
            address = sizes.add(sizes.multiply(address, size), position)
        return address


@functools.cache
def _scope(name: int | str) -> Identity:
    return Identity()


class Index(Op):
    """A loop index. A number is the position of an axis; a word is a role, such as "chunk"."""

    name: int | str

    counts: ClassVar[bool] = True

    def infer(self) -> Type:
        return Type("int64", ())

    def scopes(self, *inputs: Node) -> frozenset[Identity]:
        return frozenset([_scope(self.name)])


@functools.cache
def index(name: int | str) -> Node:
    return Index(name)()


def indices(count: int, first: int = 0) -> tuple[Node, ...]:
    return tuple(index(position) for position in range(first, first + count))


def uses(expression: Size, name: int | str) -> bool:
    return isinstance(expression, Node) and _scope(name) in expression.free


class Load(Op):
    """An element of a buffer: by one index for each axis or, once `flat`, by its address."""

    buffer: Buffer
    flat: bool = False

    def infer(self, *position: Node) -> Type:
        return Type(self.buffer.dtype, ())

    def __call__(self, *position: Node) -> Node:
        data = self.buffer.data
        if data is not None and data.size:
            known = [int(x) for x in map(value_of, position) if x is not None]
            if len(known) == len(position):
                where = known[0] if self.flat else self.buffer.address(known)
                assert isinstance(where, int)
                return constant(data.take(where, mode="clip"))
        return super().__call__(*sizes.size_nodes(sizes.as_shape(position)))


class LoadIf(Op):
    """A load that is made only where a condition holds, and is zero elsewhere."""

    def infer(self, condition: Node, element: Node) -> Type:
        return element.type

    def __call__(self, *inputs: Node) -> Node:
        condition, element = inputs
        if isinstance(element.op, LoadIf):
            return self((Term(condition) & element.inputs[0]).node, element.inputs[1])
        if isinstance(element.op, Load) and element.inputs:
            return super().__call__(condition, element)
        return fn.where(condition, element, constant(0, element.dtype)).node


class MultiplyAdd(Op):
    """``x * y + z``, which may round only once. No other product is ever fused with a sum.

    With `reorders`, `z` is the total of a sum whose terms may be taken in any order.
    """

    reorders: bool = False

    def infer(self, x: Node, y: Node, z: Node) -> Type:
        return z.type


def factors_of(element: Node) -> tuple[Node, Node] | None:
    """The operands of a product of floats. A minus sign before it goes to the first."""
    is_negated = element.op.label == "negative"
    product = element.inputs[0] if is_negated else element
    if product.op.label != "multiply" or not is_float(product.dtype):
        return None
    x, y = product.inputs
    return fn.negative(x).node if is_negated else x, y


def is_approximate(node: Node) -> bool:
    """Whether a host and its device may round this scalar operation differently."""
    is_elementary = isinstance(node.op, Elementwise) and node.op.row.cost >= ELEMENTARY
    return isinstance(node.op, MultiplyAdd) or (is_elementary and is_float(node.dtype))


def load(buffer: Buffer, position: Iterable[Size] = ()) -> Node:
    return Load(buffer)(*sizes.size_nodes(position))


def flat_load(buffer: Buffer, address: Size) -> Node:
    return load(buffer) if buffer.is_variable else Load(buffer, flat=True)(sizes.size_node(address))


def load_at(buffer: Buffer, place: Place) -> Node:
    return load(buffer, place) if isinstance(place, tuple) else flat_load(buffer, place)


def whole(buffer: Buffer) -> Node:
    """The element of a buffer at the indices of its own axes."""
    return load(buffer, own_indices(buffer.shape))


def own_indices(shape: Shape) -> tuple[Size, ...]:
    return tuple(0 if size == 1 else index(axis) for axis, size in enumerate(shape))


def reindex(expressions: Sequence[Node], new: Mapping[int, Size]) -> list[Node]:
    """The expressions with the indices of some axes replaced, all at once."""
    changes = {
        index(axis): sizes.size_node(to) for axis, to in new.items() if to is not index(axis)
    }
    scopes = frozenset().union(*(node.free for node in changes))
    return substitute(expressions, changes, Where(lambda node: scopes.isdisjoint(node.free)))


def loads_in(expressions: Iterable[Size | None]) -> list[Node]:
    """All that the expressions read, with the sizes that their addresses will be made of."""
    nodes = toposort((x for x in expressions if isinstance(x, Node)), edges=operands_and_strides)
    return [node for node in nodes if isinstance(node.op, Load)]


def operands_and_strides(node: Node) -> Sequence[Node]:
    if not isinstance(node.op, Load) or node.op.flat:
        return node.inputs
    return [*node.inputs, *(size for size in node.op.buffer.shape[1:] if isinstance(size, Node))]


def buffer_of(node: Node) -> Buffer:
    assert isinstance(node.op, Load)
    return node.op.buffer


def cost_of(expression: Node) -> int:
    """The work of one evaluation, in additions."""
    return sum(
        node.op.row.cost
        if isinstance(node.op, Elementwise)
        else isinstance(node.op, Load | MultiplyAdd)
        for node in toposort([expression])
    )


def is_small(extents: Iterable[Size], most: int = SMALL * SMALL) -> bool:
    """Whether loops of these lengths unroll completely."""
    count = 1
    for extent in extents:
        if not isinstance(extent, int) or extent > SMALL:
            return False
        count *= extent
    return count <= most
