"""Prints the loop form as its grammar spells it, for people and for the tests of passes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from symcomp.graph.leaves import Constant
from symcomp.graph.node import Node, Size
from symcomp.graph.sizes import Polynomial, Quotient
from symcomp.graph.traverse import toposort
from symcomp.loops import pipeline
from symcomp.loops.elements import INDEX_NAMES, Buffer, Index, Load, indices
from symcomp.loops.statements import (
    Allocate,
    Call,
    Check,
    External,
    For,
    If,
    Kernel,
    Lanes,
    Loop,
    Procedure,
    Stage,
    Statement,
    Store,
    procedures,
)
from symcomp.ops.elementwise import Cast
from symcomp.ops.notation import ATOM, INFIX, Text, polynomial, printable

_COMBINATIONS = {None: "=", "sum": "+=", "prod": "*=", "max": "max=", "min": "min="}
_PHASES = ("first", "in each chunk", "then")  # of a kernel with several blocks
_WORDS = {"smaller": "min", "larger": "max"}


def printed(main: Procedure) -> str:
    """A function's procedures, each before its callers."""
    printer = _Printer(main.memory.slots)
    return "\n".join(line for each in procedures(main) for line in printer.procedure(each))


def printed_line(statement: Statement) -> str:
    return next(_Printer({}).block([statement]))


@contextmanager
def printed_passes() -> Iterator[dict[str, str]]:
    """Gives the form after each pass of what is lowered meanwhile, by the name of the pass."""
    found: dict[str, str] = {}

    def record(main: Procedure, done: Sequence[str]) -> None:
        found[done[-1]] = printed(main)

    pipeline.observers.append(record)
    try:
        yield found
    finally:
        pipeline.observers.remove(record)


def _index_name(name: int | str) -> str:
    """An axis has a letter, and an index that joins several has all of theirs."""
    letters = dict(zip(map(str, range(len(INDEX_NAMES))), INDEX_NAMES))
    return "".join(letters.get(part, f"{part}_") for part in re.split("[ _]", str(name))).strip("_")


class _Printer:
    def __init__(self, slots: Mapping[Buffer, int]) -> None:
        self.slots = slots
        self.names: dict[Any, str] = {}
        self.namesakes: Counter[str] = Counter()
        self.shared: list[str] = []  # the parts that the current line uses more than once

    def name(self, thing: Any, wish: str) -> str:
        if thing not in self.names:
            self.namesakes[wish] += 1
            self.names[thing] = printable(wish) + f"#{self.namesakes[wish]}".removesuffix("#1")
        return self.names[thing]

    def text(self, part: Any) -> str:
        if isinstance(part, Buffer):
            source, result = part.storage.source, part.storage.result
            plain = "t" if result is None else f"out{result}"
            return self.name(part.storage, part.storage.hint or (source and source.name) or plain)
        if isinstance(part, Node):
            return self.expression(part)
        return ", ".join(map(self.text, part)) if isinstance(part, Iterable) else str(part)

    def typed(self, buffers: Iterable[Buffer]) -> str:
        return ", ".join(f"{self.text(b)}: {b.dtype}{self.at(b.shape)}" for b in buffers)

    def at(self, position: Sequence[Size]) -> str:
        return f"[{self.text(position)}]" if position else ""

    def expression(self, root: Node) -> str:
        order, texts = toposort([root]), dict[Node, Text]()
        uses = Counter(x for node in order for x in node.inputs)
        for node in order:
            texts[node] = self.operation(node, [texts[x] for x in node.inputs])
            if uses[node] > 1 and node.inputs and not isinstance(node.op, Load):
                self.shared.append(f"%{len(self.shared) + 1} = {texts[node][0]}")
                texts[node] = f"%{len(self.shared)}", ATOM
        return texts[root][0]

    def operation(self, node: Node, operands: list[Text]) -> Text:
        op, listed = node.op, ", ".join(text for text, _ in operands)
        if isinstance(op, Constant):
            return str(op.data.array[()]), ATOM
        if isinstance(op, Index):
            return _index_name(op.name), ATOM
        if isinstance(op, Load):
            return self.text(op.buffer) + f"[{listed}]" * bool(
                operands and not op.buffer.is_variable
            ), ATOM
        if isinstance(op, Polynomial):
            return polynomial(op.terms, operands, "*")
        if infix := INFIX.get("floor_divide" if isinstance(op, Quotient) else op.label):
            sign, own = infix
            sides = (f"({x})" if binds < own + k else x for k, (x, binds) in enumerate(operands))
            return sign.join(sides), own
        if not operands:
            return self.name(node, node.name or op.label), ATOM
        return (
            f"{op.dtype if isinstance(op, Cast) else _WORDS.get(op.label, op.label)}({listed})",
            ATOM,
        )

    def procedure(self, procedure: Procedure) -> Iterator[str]:
        if getattr(procedure, "definition", procedure) is procedure:
            given = f"{self.text(procedure.arguments)}; {self.text(procedure.extents)}"
            name = self.name(procedure, procedure.name)
            yield f"{name}({given}) -> {self.text(procedure.results)}".removesuffix(" -> ") + ":"
            if procedure.memory.on_stack:
                yield f"  on the stack {self.typed(procedure.memory.on_stack)}"
            yield from self.block(procedure.body)

    def block(self, block: Sequence[Statement]) -> Iterator[str]:
        for statement in block:
            self.shared, blocks = [], statement.blocks()
            head = self.head(statement)
            head += f" where {'; '.join(self.shared)}" * bool(self.shared)
            if getattr(statement, "definition", statement) is not statement:
                blocks = ()
            yield f"  {head}{':' * bool(blocks)}"
            for k, inner in enumerate(blocks):
                if k and inner:
                    yield f"  {'else' if isinstance(statement, If) else _PHASES[k]}:"
                yield from (f"  {line}" for line in self.block(inner))

    def head(self, s: Statement) -> str:
        text = self.text
        match s:
            case Check():
                return f"{'check' if s.source else 'assume'} {text(s.condition)}"
            case If():
                return f"if {text(s.condition)}"
            case Lanes():
                return f"lanes {text(s.step)} < {text(s.length)}"
            case Loop():
                until = f" until {text(s.stop)}" if s.stop else ""
                return f"loop {text(s.step)} < {text(s.length)}{' backwards' * s.reverse}{until}"
            case Call():
                name = self.name(getattr(s.procedure, "definition", s.procedure), s.procedure.name)
                given = f"{text(s.arguments)}; {text(s.extents)}"
                return f"{text(s.results)} = {name}({given})".removeprefix(" = ")
            case External():
                return f"{text(s.targets)} = {s.op.label}({text([*s.inputs(), *s.scalars])})"
            case Stage():
                nest = f"for {text(indices(len(s.extents)))} < {text(s.extents)}: "
                how = "running " * s.running + _COMBINATIONS[s.combine]
                place = text(s.target) + self.at(s.position)
                factor = f" after scaling by {text(s.factor)}" if s.factor else ""
                return f"{nest * bool(s.extents)}{place} {how} {text(s.value)}{factor}"
            case For():
                bounds = [s.start, s.stop, *[s.step] * (s.step != 1)]
                return f"for {text(s.index)} in range({text(bounds)})"
            case Store():
                position = s.address if isinstance(s.address, tuple) else (s.address,)
                place = text(s.target) + self.at(position) * (not s.target.is_variable)
                kind = "" if type(s) is Store else f"{type(s).__name__.lower()} "
                return f"{kind}{place} {_COMBINATIONS[s.combine]} {text(s.value)}"
            case Allocate():
                slots = (f" in slot {self.slots[b]}" if b in self.slots else "" for b in s.buffers)
                return "allocate " + ", ".join(
                    self.typed([b]) + x for b, x in zip(s.buffers, slots)
                )
        given = text([*s.inputs(), *(x for x in s.expressions() if x is not None)])
        if isinstance(s, Kernel):
            name = self.name(getattr(s, "definition", s), "kernel")
            parameters = f"({text(s.parameters)})" if hasattr(s, "parameters") else ""
            return f"{name}{parameters} over {text(next(iter(s.expressions())))}"
        made = text([*s.outputs(), *s.defines()])
        word = f"{type(s).__name__.lower()} {getattr(s, 'question', '')}".rstrip()
        return f"{made}{' = ' * bool(made)}{word}({given})"
