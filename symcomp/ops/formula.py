"""Arithmetic notation on nodes of one shape, so that derivatives and rules read as mathematics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symcomp.graph.node import Node
from symcomp.ops import elementwise


def _operator(name: str, swap: bool = False) -> Callable[[Term, Any], Term]:
    return lambda a, b: apply(name, b, a) if swap else apply(name, a, b)


class Term:
    """A node with operators. Python numbers take the shape and dtype of the terms beside them."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def literal(self) -> Any:
        """The value of all elements, if they are one known number; else None."""
        return elementwise.literal(self.node)

    def like(self, value: float) -> Term:
        return Term(elementwise.full(value, self.node.type))

    def astype(self, dtype: str) -> Term:
        return Term(elementwise.Cast(dtype)(self.node))

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", swap=True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")

    def __neg__(self) -> Term:
        return apply("negative", self)

    def __abs__(self) -> Term:
        return apply("absolute", self)

    def __invert__(self) -> Term:
        return apply("invert", self)

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value; use fn.where")


def apply(name: str, *operands: Any) -> Term:
    """The scalar function of that name on terms, nodes and Python numbers."""
    given = [x.node if isinstance(x, Term) else x for x in operands]
    values = given[1:] if name == "where" else given
    kind = next(x for x in values if isinstance(x, Node)).type
    nodes = (x if isinstance(x, Node) else elementwise.full(x, kind) for x in given)
    return Term(elementwise.Elementwise(name)(*nodes))


class _Functions:
    """Each row of the scalar table as a function on terms: ``fn.exp(x)``."""

    def __getattr__(self, name: str) -> Callable[..., Term]:
        return lambda *operands: apply(name, *operands)


fn = _Functions()
