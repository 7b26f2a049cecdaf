"""Symbolic sizes in a canonical form, so that sizes which must be equal are the same object.

A size is an int or an int64 scalar node. Sums and products are kept as one polynomial over atoms.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import numpy as np

from symcomp.graph.leaves import AxisSize, Extent, constant
from symcomp.graph.node import Node, Op, Shape, Size, Type, intern

Terms: TypeAlias = dict[tuple[Node, ...], int]  # product of atoms -> coefficient

# In elements, with axes of length 0 left out. Only an empty argument could be larger.
LARGEST_ARGUMENT = 2**48
LARGEST_ARRAY = 2**61  # of those that a function makes, allocated or not

# Where this many sizes have met, they count as one. Each layer of a residual network would
# otherwise list the sizes of all the layers before it.
_MOST_MERGED = 16


def as_size(node: Node, depth: int = 0) -> Size:
    """The canonical form of an int64 scalar node."""
    if node.size_form is not None:
        return node.size_form
    size = node.op.as_size(node, depth)
    if size is not node:
        node.size_form = size
    return size


def as_shape(nodes: Iterable[Node]) -> Shape:
    return tuple(map(as_size, nodes))


def size_node(size: Size) -> Node:
    return _whole_number(size)() if isinstance(size, int) else size


@functools.lru_cache(1024)  # the operation and not its node, which can carry a name and a line
def _whole_number(value: int) -> Op:
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{value} is too large for a size or a position, which has 64 bits")
    return constant(value, "int64").op


def size_nodes(shape: Iterable[Size]) -> list[Node]:
    return [size_node(size) for size in shape]


def static_count(shape: Iterable[Size]) -> int | None:
    """The number of elements, if it is known."""
    shape = tuple(shape)
    known = [size for size in shape if isinstance(size, int)]
    return math.prod(known) if len(known) == len(shape) or 0 in known else None


class SizeOp(Op):
    """Integer arithmetic that only canonical sizes use."""

    def infer(self, *operands: Node) -> Type:
        return Type("int64", ())

    def __call__(self, *inputs: Node) -> Node:
        return size_node(self.build(*map(as_size, inputs)))

    def build(self, *sizes: Any) -> Size:
        raise NotImplementedError

    def evaluate(self, *values: Any) -> Any:
        return np.int64(self.compute(*map(int, values)))

    def compute(self, *values: Any) -> int:
        raise NotImplementedError


class Polynomial(SizeOp):
    """A sum of terms, each a coefficient and the positions of the operands that it multiplies."""

    terms: tuple[tuple[int, tuple[int, ...]], ...]

    def build(self, *sizes: Size) -> Size:
        return total(product([c, *(sizes[k] for k in factors)]) for c, factors in self.terms)

    def compute(self, *values: int) -> int:
        exact = sum(c * math.prod(values[k] for k in factors) for c, factors in self.terms)
        return (exact + 2**63) % 2**64 - 2**63


class Larger(SizeOp):
    def build(self, a: Size, b: Size) -> Size:
        return maximum(a, b)

    def compute(self, a: int, b: int) -> int:
        return max(a, b)


class Smaller(SizeOp):
    def build(self, a: Size, b: Size) -> Size:
        return minimum(a, b)

    def compute(self, a: int, b: int) -> int:
        return min(a, b)


class Quotient(SizeOp):
    """Floor division, with 0 for a divisor of 0."""

    def build(self, a: Size, b: Size) -> Size:
        return quotient(a, b)

    def compute(self, a: int, b: int) -> int:
        return a // b if b else 0


class Meet(SizeOp):
    """The size that several sizes broadcast to: the first that is not 1."""

    def build(self, *sizes: Size) -> Size:
        return meet(*sizes)

    def compute(self, *values: int) -> int:
        return next((value for value in values if value != 1), 1)


def terms_of(size: Size) -> Terms:
    if isinstance(size, int):
        return {(): size} if size else {}
    if isinstance(size.op, Polynomial):
        return {tuple(size.inputs[k] for k in factors): c for c, factors in size.op.terms}
    return {(size,): 1}


def _serial(node: Node) -> int:
    return node.serial


_polynomial = functools.lru_cache(maxsize=256)(Polynomial)  # the same few forms keep coming


def _from_terms(terms: Terms) -> Size:
    terms = {atoms: c for atoms, c in terms.items() if c}
    if not any(terms):
        return terms.get((), 0)
    if len(terms) == 1:
        [(atoms, c)] = terms.items()
        if c == 1 and len(atoms) == 1:
            return atoms[0]
    operands = sorted({atom for atoms in terms for atom in atoms}, key=_serial)
    position = {atom: k for k, atom in enumerate(operands)}
    rows = sorted((not atoms, tuple(position[a] for a in atoms), c) for atoms, c in terms.items())
    return intern(_polynomial(tuple((c, factors) for _, factors, c in rows)), tuple(operands))


def total(sizes: Iterable[Size]) -> Size:
    sizes = [size for size in sizes if size != 0]
    if len(sizes) <= 1:
        return sizes[0] if sizes else 0
    terms: Terms = {}
    for size in sizes:
        for atoms, c in terms_of(size).items():
            terms[atoms] = terms.get(atoms, 0) + c
    return _from_terms(terms)


def product(sizes: Iterable[Size]) -> Size:
    sizes = [size for size in sizes if size != 1]
    if len(sizes) <= 1:
        return sizes[0] if sizes else 1
    if 0 in sizes:
        return 0
    terms: Terms = {(): 1}
    for size in sizes:
        expanded: Terms = {}
        for right, d in terms_of(size).items():
            for left, c in terms.items():
                atoms = tuple(sorted(left + right, key=_serial))
                expanded[atoms] = expanded.get(atoms, 0) + c * d
        terms = expanded
    return _from_terms(terms)


def add(*sizes: Size) -> Size:
    return total(sizes)


def multiply(*sizes: Size) -> Size:
    return product(sizes)


def subtract(a: Size, b: Size) -> Size:
    return _from_terms(_difference(a, b))


def _difference(a: Size, b: Size) -> Terms:
    terms = terms_of(a)
    return terms | {atoms: terms.get(atoms, 0) - c for atoms, c in terms_of(b).items()}


def is_nonnegative(size: Size, depth: int = 0) -> bool:
    """Whether the size is provably 0 or more."""
    if isinstance(size, int):
        return size >= 0
    if isinstance(size.op, AxisSize | Extent | Meet) or getattr(size.op, "counts", False):
        return True
    if depth > 8 or not isinstance(size.op, SizeOp):
        return False
    if isinstance(size.op, Polynomial) and any(c < 0 for c, _ in size.op.terms):
        return False
    known = (is_nonnegative(as_size(operand), depth + 1) for operand in size.inputs)
    return any(known) if isinstance(size.op, Larger) else all(known)


def at_least(a: Size, b: Size) -> bool:
    """Whether a >= b is provable."""
    terms = _difference(a, b)
    return min(terms.values(), default=0) >= 0 and is_nonnegative(_from_terms(terms))


def _ordered_pair(op: SizeOp, a: Size, b: Size) -> Node:
    if isinstance(a, int) or (isinstance(b, Node) and b.serial < a.serial):
        a, b = b, a
    return intern(op, (size_node(a), size_node(b)))


def maximum(a: Size, b: Size) -> Size:
    if at_least(a, b):
        return a
    if at_least(b, a):
        return b
    if b == 0:
        # max(max(p, 0) - c, 0) is max(p - c, 0): x[1:][1:] is as long as x[2:].
        shift = terms_of(a).get((), 0)
        inner = subtract(a, shift)
        if shift < 0 and isinstance(inner, Node) and isinstance(inner.op, Larger):
            p, floor = as_shape(inner.inputs)
            if floor == 0:
                a = add(p, shift)
    return _ordered_pair(Larger(), a, b)


def minimum(a: Size, b: Size) -> Size:
    if at_least(a, b):
        return b
    return a if at_least(b, a) else _ordered_pair(Smaller(), a, b)


def quotient(a: Size, b: Size) -> Size:
    if isinstance(b, int):
        if isinstance(a, int) or b == 0:
            return a // b if isinstance(a, int) and b else 0
        terms = terms_of(a)
        if b > 0 and all(c % b == 0 for atoms, c in terms.items() if atoms):
            return _from_terms({atoms: c // b for atoms, c in terms.items()})
    return 0 if a == 0 else intern(Quotient(), (size_node(a), size_node(b)))


def exact_quotient(a: Size, b: Size) -> Size | None:
    """a / b, where b is one term that divides every term of a."""
    divisor = terms_of(b)
    if len(divisor) != 1:
        return None
    [(factors, d)] = divisor.items()
    terms: Terms = {}
    for atoms, c in terms_of(a).items():
        left = list(atoms)
        for factor in factors:
            if factor not in left:
                return None
            left.remove(factor)
        if c % d:
            return None
        terms[tuple(left)] = c // d
    return _from_terms(terms)


def meet(*sizes: Size) -> Size:
    unknown: set[Node] = set()
    for size in sizes:
        if isinstance(size, Node):
            is_merged = isinstance(size.op, Meet) and len(size.inputs) < _MOST_MERGED
            unknown.update(size.inputs if is_merged else (size,))
        elif size != 1:
            return size
    unknown.difference_update(*[size.inputs for size in unknown if isinstance(size.op, Meet)])
    if len(unknown) <= 1:
        return unknown.pop() if unknown else 1
    return intern(Meet(), tuple(sorted(unknown, key=_serial)))


def in_terms_of(size: Node, parts: Collection[Node]) -> Node:
    """An equal size whose operands are those of the parts that its canonical form took apart."""
    alike = [part for part in parts if type(part.op) is type(size.op) and size not in parts]
    if isinstance(size.op, Meet):
        met = [part for part in alike if set(part.inputs) < set(size.inputs)]
        rest = (x for x in size.inputs if not any(x in part.inputs for part in met))
        return intern(size.op, (*rest, *met))
    for part in alike:
        if isinstance(size.op, Larger) and size.inputs[1] is part.inputs[1] is size_node(0):
            shift = subtract(*as_shape([size.inputs[0], part.inputs[0]]))
            if isinstance(shift, int) and shift < 0:
                return intern(size.op, (size_node(add(part, shift)), size_node(0)))
        elif isinstance(size.op, Polynomial) and isinstance(shift := subtract(size, part), int):
            return size_node(_from_terms({(part,): 1, (): shift}))
    return size


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """The best-known form of shapes that are equal whenever the graph's checks pass."""
    first, *rest = shapes
    for shape in rest:
        if shape != first:
            if len(shape) != len(first):
                raise AssertionError(f"operands of {len(first)} and {len(shape)} dimensions")
            first = tuple(
                b if type(b) is int and type(a) is not int else a for a, b in zip(first, shape)
            )
    return first
