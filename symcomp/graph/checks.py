"""Checks as nodes, so that no rewrite can hide the error that an expression raises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from symcomp.graph.leaves import constant, value_of
from symcomp.graph.node import Node, Op, Size, Type, unchecked
from symcomp.graph.origin import Origin, current_origin
from symcomp.graph.sizes import size_nodes

ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (
        *(ValueError, IndexError, TypeError, FloatingPointError, ZeroDivisionError),
        *(MemoryError, OverflowError, RuntimeError, np.linalg.LinAlgError),
    )
}
MOST_DETAILS = 4

# Later work relies on a check of "sizes" to stay inside its arrays or to come to an end, and so
# waits for it. After a failed check of "values" it only computes numbers that nobody will see.
Kind: TypeAlias = Literal["sizes", "values"]


class Require(Op):
    """Raises unless its first operand is true. The others are integers that fill the message.

    A check starts `attached` to a value through `checked`. Lifting detaches it, after which it is
    a root of the graph, or an operand of the loop or the branch that it belongs to.
    """

    error: str
    message: str
    kind: Kind = "sizes"
    attached: bool = True
    line: Origin | None = None  # keeps apart equal checks, so that each error quotes its own line

    cosmetic: ClassVar[tuple[str, ...]] = ("message", "line")

    def infer(self, condition: Node, *details: Node) -> Type:
        return Type("bool", ())

    def simplify(self, condition: Node, *details: Node) -> Node | None:
        return condition if is_true(condition) else None

    def evaluate(self, condition: Any, *details: Any) -> Any:
        return condition

    def exception(self, details: Sequence[Any], origin: Origin | None) -> Exception:
        text = self.message.format(*map(int, details))
        return ERRORS[self.error](f"{text}\n  {origin.quote()}" if origin else text)


class CheckBits:
    """Sets of checks as bit masks. The bits are in the order in which the checks were first met."""

    def __init__(self) -> None:
        self.checks: list[Node] = []
        self.bits: dict[Node, int] = {}

    def bit(self, check: Node) -> int:
        if check not in self.bits:
            self.bits[check] = len(self.checks)
            self.checks.append(check)
        return 1 << self.bits[check]

    def listed(self, mask: int) -> list[Node]:
        found = []
        while mask:
            found.append(self.checks[mask.bit_length() - 1])
            mask ^= 1 << (mask.bit_length() - 1)
        return found[::-1]


def is_size_check(node: Node) -> bool:
    return isinstance(node.op, Require) and node.op.kind == "sizes"


def is_true(node: Node) -> bool:
    value = value_of(node)
    return value is not None and bool(value.all())


def literal_text(text: str) -> str:
    """Text made safe to stand inside a check's message."""
    return text.replace("{", "{{").replace("}", "}}")


def require(
    condition: Node | bool,
    error: type[Exception],
    message: str,
    *details: Size,
    kind: Kind = "sizes",
) -> Node:
    """A check to attach with `checked`. One that is known to fail raises at once.

    `message` refers to the details as ``{0}`` to ``{3}``.
    """
    assert len(details) <= MOST_DETAILS
    if not isinstance(condition, Node):
        condition = constant(condition, "bool")
    op, operands = (
        Require(error.__name__, message, kind, line=current_origin()),
        size_nodes(details),
    )
    known = [value_of(unchecked(node)) for node in (condition, *operands)]
    if all(value is not None for value in known) and not known[0] and error is not IndexError:
        raise op.exception(known[1:], op.line)
    return op(condition, *operands)
