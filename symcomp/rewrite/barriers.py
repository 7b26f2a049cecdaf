"""Operations that let a rule keep a form which rules would otherwise rewrite again."""

from __future__ import annotations

from symcomp.graph.node import Node, Tangents
from symcomp.ops.composite import Composite
from symcomp.ops.elementwise import Cast, Pointwise, StopGradient
from symcomp.ops.formula import Term
from symcomp.rewrite.matching import operands_of


class Opaque(Composite, Pointwise):
    """Its operand, where no pattern sees it."""

    def expand(self, x: Node) -> Node:
        return x

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        return tangents[0]


class Refined(Composite, Pointwise):
    """The value of its first operand with the derivative of its second, the same real function."""

    def expand(self, value: Node, model: Node) -> Node:
        return value

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        return tangents[1]


class Logarithm(Composite, Pointwise):
    """Its first operand, which is the logarithm of the second.

    The higher derivatives of ``exp(log(p))`` cancel, so an exponential takes the slope of the
    second. If `of` names a special function, the other operands are its arguments.
    """

    of: str

    def expand(self, value: Node, *others: Node) -> Node:
        return value

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        return tangents[0]


def antilogarithm(node: Node) -> Node | None:
    """What has the slope of `node`, if that is an exponential of a `Logarithm`."""
    if node.op.label not in ("exp", "expm1"):
        return None
    [x] = node.inputs
    x = x.inputs[0] if isinstance(x.op, Cast) else x
    return x.inputs[1] if isinstance(x.op, Logarithm) else None


def opaque(x: Term) -> Term:
    return Term(Opaque()(x.node))


def revealed(x: Term) -> Term:
    """What `x` hides, if it is opaque; else `x`."""
    return next(iter(operands_of(x, "opaque")), x)


def refined(value: Term, *, slope_of: Term) -> Term:
    """`value`, whose guards and corrections are kept out of the derivative."""
    return Term(Refined()(value.node, slope_of.node))


def model_of(x: Term) -> Term | None:
    """The plain formula that `x` refines, by which later rules can still know it."""
    return next(iter(operands_of(x, "refined")[1:]), None)


def frozen(x: Term) -> Term:
    return Term(StopGradient()(x.node))
