"""What keeps each of the user's variables apart from others that happen to be equal.

Nodes are interned, so a variable is a `Mark` around its value. Lifting takes the marks off, and
only then is equal work shared.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import ClassVar

from symcomp.graph.node import Checked, Identity, Node, Op, Type
from symcomp.graph.traverse import Where, rebuild

# The marks of variables that were read as Python integers, and so cannot be replaced.
built_in: weakref.WeakSet[Node] = weakref.WeakSet()


class Mark(Op):
    """Its operand as a variable of its own, which can be named, replaced or differentiated by."""

    identity: Identity

    marks: ClassVar[bool] = True

    def infer(self, value: Node) -> Type:
        return value.type


class Recipe(Op):
    """The arguments of a transform, in groups of these lengths. None of them is computed."""

    transform: str
    lengths: tuple[int, ...]

    dormant: ClassVar[bool] = True

    def infer(self, *arguments: Node) -> list[Type]:
        return []

    def scopes(self, *inputs: Node) -> frozenset[Identity]:
        return frozenset()

    def groups(self, arguments: Sequence[Node]) -> list[list[Node]]:
        remaining = iter(arguments)
        return [[next(remaining) for _ in range(length)] for length in self.lengths]


class Derived(Op):
    """One result of a transform that saw through marks, and the `Recipe` to make it again."""

    index: int

    marks: ClassVar[bool] = True

    def infer(self, value: Node, recipe: Node) -> Type:
        return value.type


def mark(value: Node) -> Node:
    return Mark(Identity())(value)


def unwrapped(node: Node) -> Node:
    """The node beneath the marks and checks that are attached directly to it.

    A variable may yet be replaced, so this serves to word or to refuse, and not to compute.
    """
    while isinstance(node.op, Mark | Derived | Checked):
        node = node.inputs[0]
    return node


class Labels:
    """Hands the names and lines of variables to their values, once the marks are off."""

    def __init__(self) -> None:
        self.seen: set[Node] = set()

    def pass_on(self, variable: Node, value: Node) -> None:
        if not value.inputs and not (value.shape and value.op.label == "constant"):
            return  # an input keeps its own, and the whole process shares a number
        if value not in self.seen and value.op == unwrapped(variable).op:
            # What it has may come from an equal variable of another graph.
            self.seen.add(value)
            if not isinstance(variable.inputs[0].op, Derived) and value.op.label != "carry":
                value.name, value.origin = None, variable.origin
        value.name = value.name or variable.name


def without_marks(roots: Sequence[Node]) -> list[Node]:
    """The roots with their checks still attached, and with no variables but their inputs."""
    labels = Labels()

    def visit(old: Node, node: Node) -> Node:
        if isinstance(old.op, Mark):
            labels.pass_on(old, unwrapped(node))
        return node.inputs[0] if isinstance(old.op, Mark | Derived) else node

    new = rebuild(roots, visit=visit, stop=Where(lambda node: not node.marked))
    return [new.get(root, root) for root in roots]
