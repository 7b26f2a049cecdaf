"""Tells which statements do the same to different operands, as the layers of a network do."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable
from typing import Any, NamedTuple

from symcomp.graph.leaves import Extent
from symcomp.graph.node import Node
from symcomp.graph.traverse import toposort
from symcomp.loops.elements import Buffer, Load, operands_and_strides
from symcomp.loops.statements import Check, Kernel, Procedure, Statement, Store
from symcomp.ops.control import Step


class Form(NamedTuple):
    """Code with the same `key` differs only in its `operands`, which pair up in order.

    Those are storages, sizes of arguments, steps of loops, and the procedures that it calls.
    """

    key: int
    operands: list[Any]
    sizes: list[Node]  # the integers in it that no loop index changes

    def axes(self) -> tuple[Hashable, ...]:
        """Which axes of its arrays have the same length, as one another or as one of its sizes."""
        numbers = {size: k for k, size in enumerate(self.sizes)}
        fresh = itertools.count(len(self.sizes))
        return tuple(
            tuple(n if isinstance(n, int) else ~numbers.setdefault(n, next(fresh)) for n in x.shape)
            for x in self.operands
            if isinstance(x, Buffer)
        )


class Forms:
    """The forms of one function's statements. Only keys from the same instance compare."""

    def __init__(self) -> None:
        self.keys: dict[tuple, int] = {}
        self.known: dict[Hashable, Form] = {}

    def of(self, *parts: Any) -> Form:
        """The form of some statements, buffers, expressions and lists of them, taken together."""
        reading = _Reading(self)
        reading.add(parts)
        key = self.keys.setdefault(tuple(reading.tokens), len(self.keys))
        return Form(key, list(reading.operands), reading.sizes)

    def of_statement(self, statement: Statement) -> Form:
        if statement not in self.known:
            self.known[statement] = self.of(statement)
        return self.known[statement]

    def of_definition(self, kernel: Kernel) -> Form:
        """The form of what a kernel does, however it is launched."""
        if ("inside", kernel) not in self.known:
            self.known["inside", kernel] = self.of(kernel.inside())
        return self.known["inside", kernel]


class _Reading:
    """Lists what code is made of, with a number in the place of each operand."""

    def __init__(self, forms: Forms) -> None:
        self.forms = forms
        self.tokens: list[Any] = []
        self.operands: dict[Any, int] = {}
        self.nodes: dict[Node, int] = {}
        self.sizes: list[Node] = []

    def number(self, operand: Any) -> int:
        return self.operands.setdefault(operand, len(self.operands))

    def add(self, part: Any) -> None:
        if isinstance(part, Node):
            self.expression(part)
        elif isinstance(part, Form):
            self.tokens.append(("form", part.key, *map(self.number, part.operands)))
            self.sizes += part.sizes
        elif isinstance(part, list | tuple):
            self.tokens.append(("list", len(part)))
            for item in part:
                self.add(item)
        elif isinstance(part, Buffer):
            self.tokens.append(("buffer", self.number(part.storage)))
            self.add(part.shape)
        elif isinstance(part, Procedure):
            self.tokens.append(("procedure", self.number(part)))
        elif isinstance(part, Statement):
            self.statement(part)
        else:
            self.tokens.append(part)

    def statement(self, statement: Statement) -> None:
        # A failure must tell which check it was, so no two are alike.
        self.tokens.append(statement if isinstance(statement, Check) else type(statement))
        if isinstance(statement, Kernel):
            self.add([self.forms.of_definition(statement), *statement.expressions()])
        elif isinstance(statement, Store):  # which needs no more of its target's shape than this
            target, how = self.number(statement.target.storage), statement.combine
            layout = _layout(statement.target) if isinstance(statement.address, tuple) else None
            self.add([target, how, statement.ordered, layout, *statement.expressions()])
        else:
            fields = dataclasses.fields(statement)  # type: ignore[arg-type]
            self.add([getattr(statement, x.name) for x in fields if x.name != "source"])

    def expression(self, root: Node) -> None:
        nodes = self.nodes
        for node in toposort([root], nodes, operands_and_strides):
            head: Hashable = node.op
            if isinstance(op := node.op, Load):
                head = "load", self.number(op.buffer.storage), op.flat or _layout(op.buffer)
            elif isinstance(op, Extent | Step):
                head = (
                    isinstance(op, Step),
                    self.number(node),
                )  # only an extent can be read from an array
            self.tokens.append((head, *[nodes[x] for x in operands_and_strides(node)]))
            nodes[node] = len(nodes)
            if node.dtype == "int64" and not node.free:
                self.sizes.append(node)
        self.tokens.append(("value", nodes[root]))


def _layout(buffer: Buffer) -> tuple[int | None, ...]:
    strides = (size if isinstance(size, int) else None for size in buffer.shape[1:])
    return buffer.is_reshaped, *strides
