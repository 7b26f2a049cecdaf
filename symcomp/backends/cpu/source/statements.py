"""Writes what kernels and drivers have in common: arrays, parameters, stores and plain loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from typing import NamedTuple, TypeGuard

from symcomp.backends.cpu.schedule.polling import Poll
from symcomp.backends.cpu.source.vocabulary import COMBINERS
from symcomp.backends.source.layout import as_tuple, wrapped
from symcomp.backends.source.names import Names
from symcomp.backends.source.writer import Text, Writer
from symcomp.graph.dtypes import is_float
from symcomp.graph.node import Node, Shape, Size
from symcomp.loops.elements import Buffer, Load
from symcomp.loops.statements import Statement, Store
from symcomp.ops.notation import ATOM

Parameter = Buffer | Node
Room = Callable[[Buffer], str | None]  # an array's last arguments of `empty`, if it takes one


class Callee(NamedTuple):
    """A function that has been written, with the positions of the parameters that it has."""

    name: str
    takes: list[int]
    returns: Sequence[int] = ()


class StatementWriter(Writer):
    longest_load = 40

    def __init__(self, names: Names, imports: set[str], block: Iterable[Statement]) -> None:
        super().__init__(names, imports, block)
        self.mentioned: set[Parameter] = set()
        self.views: dict[tuple[Buffer, Shape], str] = {}

    def read_sizes_from(self, parameters: Iterable[Parameter]) -> None:
        """Lets each size that is an axis of one of these arrays be written as that."""
        for array in (x for x in parameters if isinstance(x, Buffer)):
            for axis, size in enumerate(array.shape):
                if isinstance(size, Node) and not size.free:
                    text = f"{self.names.buffer(array)}.shape[{axis}]"
                    self.named.setdefault(size, (text, ATOM))

    def needed(self, parameters: Sequence[Parameter]) -> list[int]:
        """The positions of the arrays, and of the scalars that have been written so far."""
        return [k for k, x in enumerate(parameters) if _is_array(x) or x in self.mentioned]

    def annotated(self, parameters: Iterable[Parameter]) -> list[str]:
        """Each array has its dtype and shape, with one letter for sizes that are equal."""
        symbols, letters, texts = Names([]), cycle("NMKLPQ"), []

        def symbol(size: Size) -> str:
            if isinstance(size, int):
                return str(size)
            return symbols.given.get(size) or symbols.of(size, next(letters))

        for x in parameters:
            texts.append(self.names.buffer(x) if isinstance(x, Buffer) else self.leaf(x))
            if _is_array(x):
                texts[-1] += f": {self.type(x.dtype)}[{', '.join(map(symbol, x.shape)) or '()'}]"
        return texts

    def definition(self, mark: str, name: str, parameters: Iterable[str]) -> str:
        self.imports.add(mark)
        header = wrapped(f"def {name}({', '.join(parameters)}):", "")
        is_empty = all(line.lstrip().startswith("#") for line in self.lines)
        return "\n".join([f"@{mark}", *header, *self.lines, *["    pass"] * is_empty])

    def leaf(self, node: Node) -> str:
        self.mentioned.add(node)
        return super().leaf(node)

    def shape(self, sizes: Iterable[Size]) -> str:
        return as_tuple([*map(self.text, sizes)])

    def array(self, buffer: Buffer, shape: Shape | None = None) -> str:
        """A buffer as an array of its own shape, or of one that is the same in another form."""
        self.mentioned.add(buffer.storage)
        name = self.names.buffer(buffer)
        if not buffer.is_reshaped:
            return name
        return self.call("reshaped", name, self.shape(shape or buffer.shape))

    def indexed(self, buffer: Buffer, position: Sequence[str], is_flat: bool) -> str:
        storage = buffer.storage
        name = self.array(storage)
        if storage.is_variable:
            return name
        if not storage.shape:
            return f"{name}[()]"
        if is_flat or len(position) < 2:
            return f"{name}{'.flat' * (len(storage.shape) > 1)}[{position[0] if position else 0}]"
        view = self.views.get((storage, buffer.shape[1:])) if buffer.is_reshaped else name
        return f"{view or self.array(buffer, (-1, *buffer.shape[1:]))}[{', '.join(position)}]"

    def operation(self, node: Node, operands: Sequence[Text]) -> Text:
        if not isinstance(op := node.op, Load):
            return super().operation(node, operands)
        self.loaded.add(op.buffer.storage)
        return self.indexed(op.buffer, [code for code, _ in operands], op.flat), ATOM

    def declare(self, buffers: Iterable[Buffer], room: Room = lambda array: None) -> None:
        """Gives arrays their memory, which is on the stack unless they have other `room`."""
        for array in (buffer for buffer in buffers if not buffer.is_variable):
            name, dtype = self.names.buffer(array), self.type(array.dtype)
            if where := room(array):
                self.line(f"{name} = {self.call('empty', self.shape(array.shape), dtype, where)}")
            else:
                self.line(f"{name} = {self.call('on_stack', dtype, *array.shape)}")

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Poll):
            self.line(self.call("poll", *map(self.text, statement.expressions())))
        elif isinstance(statement, Store):
            self.store(statement)
        else:
            super().statement(statement)

    def store(self, store: Store) -> None:
        target, value = store.target, self.text(store.value)
        is_flat = not isinstance(store.address, tuple)
        position = store.address if isinstance(store.address, tuple) else (store.address,)
        place = self.indexed(target, [*map(self.text, position)], is_flat)
        if store.combine is None:
            self.line(f"{place} = {value}")
        elif store.ordered and store.combine == "sum" and is_float(target.dtype):
            self.line(f"{place} += {value}")
        else:
            self.line(f"{place} = {self.call(COMBINERS[store.combine], place, value)}")
        self.forget([target.storage])


def _is_array(parameter: Parameter) -> TypeGuard[Buffer]:
    return isinstance(parameter, Buffer) and not parameter.is_variable
