"""The two parts of a complex array, and arithmetic on such pairs of real arrays.

Rules and derivatives never compute on complex values: `rewrite/splitting.py` has made them pairs by
then. So a transpose is that of a real linear map, and conjugates with no rule for it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import complex_type, real_type
from symcomp.graph.node import Node, Tangents, Type
from symcomp.ops import views
from symcomp.ops.elementwise import Pointwise, or_zeros, zeros_like
from symcomp.ops.formula import Term, fn
from symcomp.ops.matmul import matmul


class Part(Pointwise):
    """The "real" or the "imag" part of a complex array."""

    name: str

    @property
    def label(self) -> str:
        return self.name

    def infer(self, z: Node) -> Type:
        return Type(real_type(z.dtype), z.shape)

    def simplify(self, z: Node) -> Node | None:
        return z.inputs[self == IMAG] if isinstance(z.op, Pair) else None

    def evaluate(self, z: Any) -> Any:
        return getattr(z, self.name)

    def forward(self, node: Node, tangents: Any) -> Node:
        return self(tangents[0])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        zero = zeros_like(cotangent)
        return [Pair()(cotangent, zero) if self == REAL else Pair()(zero, cotangent)]


REAL, IMAG = Part("real"), Part("imag")


class Pair(Pointwise):
    """The complex array of two parts."""

    @property
    def label(self) -> str:
        return "complex"

    def infer(self, x: Node, y: Node) -> Type:
        assert x.dtype == y.dtype
        return Type(complex_type(x.dtype), sizes.common_shape([x.shape, y.shape]))

    def simplify(self, x: Node, y: Node) -> Node | None:
        return x.inputs[0] if (x.op, y.op) == (REAL, IMAG) and x.inputs == y.inputs else None

    def evaluate(self, x: Any, y: Any) -> Any:
        z = np.empty(np.shape(x), complex_type(x.dtype.name))
        z.real, z.imag = x, y
        return z

    def forward(self, node: Node, tangents: Tangents) -> Node:
        return self(*or_zeros(tangents, node.inputs))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Tangents:
        return [REAL(cotangent), IMAG(cotangent)]


class Parts:
    """Two real terms with the operators of a complex one. A real operand scales both."""

    def __init__(self, real: Term | Node, imag: Term | Node) -> None:
        self.real, self.imag = (x if isinstance(x, Term) else Term(x) for x in (real, imag))

    @staticmethod
    def of(z: Node) -> Parts:
        return Parts(REAL(z), IMAG(z))

    @property
    def node(self) -> Node:
        return Pair()(self.real.node, self.imag.node)

    def __iter__(self) -> Iterator[Term]:
        return iter((self.real, self.imag))

    def map(self, function: Callable[[Node], Term | Node]) -> Parts:
        return Parts(function(self.real.node), function(self.imag.node))

    def like(self, value: float) -> Parts:
        return Parts(self.real.like(value), self.real.like(0))

    def where(self, condition: Term, otherwise: Parts) -> Parts:
        return Parts(*(fn.where(condition, a, b) for a, b in zip(self, otherwise)))

    def conj(self) -> Parts:
        return Parts(self.real, -self.imag)

    def times_i(self) -> Parts:
        """Unlike a product, this and its inverse keep infinities and the signs of zeros."""
        return Parts(-self.imag, self.real)

    def over_i(self) -> Parts:
        return Parts(self.imag, -self.real)

    @property
    def is_zero(self) -> Term:
        return fn.equal(self.real, 0) & fn.equal(self.imag, 0)

    @property
    def H(self) -> Parts:
        return self.map(views.swap_last).conj()

    def product(self, times: Callable[[Node, Node], Any], other: Parts) -> Parts:
        """What a real function that is linear in each of its operands makes of complex ones."""
        ac, ad, bc, bd = (times(p.node, q.node) for p in self for q in other)
        return Parts(fn.subtract(ac, bd), fn.add(ad, bc))

    @property
    def size(self) -> Term:
        return fn.hypot(self.real, self.imag)

    def __neg__(self) -> Parts:
        return Parts(-self.real, -self.imag)

    def __add__(self, other: Parts | float) -> Parts:
        if isinstance(other, Parts):
            return Parts(self.real + other.real, self.imag + other.imag)
        return Parts(self.real + other, self.imag)

    def __sub__(self, other: Parts) -> Parts:
        return Parts(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Parts | Term | float) -> Parts:
        if isinstance(other, Parts):
            return self.product(fn.multiply, other)
        return Parts(self.real * other, self.imag * other)

    def __matmul__(self, other: Parts) -> Parts:
        return self.product(matmul, other)
