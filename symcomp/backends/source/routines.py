"""How a target binds external routines to its functions, and how a driver comes to call them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from symcomp.backends.source.layout import as_tuple
from symcomp.backends.source.writer import Writer
from symcomp.graph.node import Node, Shape
from symcomp.loops.elements import Buffer, index
from symcomp.loops.statements import External
from symcomp.ops.routine import Routine


class Binding(NamedTuple):
    """A target's function for a routine, which is imported only by the code that calls it.

    An argument is a buffer, a size, a number, a tuple of these, or a function from the writer to
    source code. The driver repeats the call over the leading axes whose lengths `looped` gives.
    The `helpers`, by module, are the other functions that the arguments' source code may use.
    A call that `suits` the binding `stacked` takes that, so other calls need not compile it.
    """

    home: str
    name: str
    arguments: Callable[[External], Sequence[Any]]
    looped: Callable[[External], Shape] = lambda call: ()
    helpers: Mapping[str, tuple[str, ...]] = {}
    stacked: Binding | None = None
    suits: Callable[[External], bool] = lambda call: True


Bindings = Mapping[type[Routine], Binding]


def homes(bindings: Bindings) -> dict[str, tuple[str, ...]]:
    """The names of the functions in each module."""
    found: dict[str, tuple[str, ...]] = {}
    for binding in (x for each in bindings.values() for x in (each, each.stacked) if x):
        for home, names in [(binding.home, (binding.name,)), *binding.helpers.items()]:
            found[home] = (*found.get(home, ()), *names)
    return found


@contextmanager
def bound(writer: Writer, call: External, bindings: Bindings) -> Iterator[tuple[str, list[str]]]:
    """Opens any loops around a call, and gives the function's name and its arguments."""
    if (binding := bindings.get(type(call.op))) is None:
        raise NotImplementedError(f"this target has no routine for {call.op.label}")
    if binding.stacked and binding.stacked.suits(call):
        binding = binding.stacked
    writer.imports.add(binding.name)
    with ExitStack() as loops:
        for axis, length in enumerate(binding.looped(call)):
            header = f"for {writer.leaf(index(axis))} in range({writer.text(length)}):"
            loops.enter_context(writer.indented(header))
        yield binding.name, [_text(writer, argument) for argument in binding.arguments(call)]


def _text(writer: Writer, argument: Any) -> str:
    if isinstance(argument, Buffer):
        return writer.names.buffer(argument)
    if isinstance(argument, Node):
        return writer.text(argument)
    if isinstance(argument, tuple):
        return as_tuple([_text(writer, x) for x in argument])
    return argument(writer) if callable(argument) else str(argument)
