"""Keeps the first result of a sum that several branches compute.

Each copy would fuse with other loops, take its terms in another order, and so round differently.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import takewhile

from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import constant
from symcomp.graph.node import Identity, Node, Shape
from symcomp.lowering.elements import Buffer, is_approximate, whole
from symcomp.lowering.statements import Choice
from symcomp.lowering.values import Value, Values

Loops = tuple[Identity, ...]  # the scopes of the loops around a place, outermost first

_ORDER_MATTERS = ("sum", "prod", "cumsum", "scatter", "fold", "shrink")


def depends_on_order(node: Node) -> bool:
    """Whether two copies of an operation may round differently, given equal operands."""
    return node.op.label in _ORDER_MATTERS and is_float(node.dtype)


class Recomputation:
    """One staging of a program finds the `repeated` values, and the next is `given` them."""

    def __init__(self, given: dict[Loops, list[Node]]) -> None:
        self.given = given
        self.loops: Loops = ()
        self.places: dict[Node, list[tuple[Loops, Shape]]] = {}
        self.flags: dict[Node, Buffer] = {}
        self.homes: dict[Node, Buffer] = {}

    def repeated(self) -> dict[Loops, list[Node]]:
        """The values with several copies, by the loops that are around all of those."""
        found: dict[Loops, list[Node]] = {}
        for node, places in self.places.items():
            paths, shapes = zip(*places)
            if len(places) > 1 and len(set(shapes)) == 1:
                common = takewhile(lambda scopes: len(set(scopes)) == 1, zip(*paths))
                found.setdefault(tuple(scopes[0] for scopes in common), []).append(node)
        return found

    def begin(self, values: Values) -> None:
        """Starts the program, or a step of the innermost of `loops`."""
        for node in self.given.get(self.loops, ()):
            self.flags[node] = Buffer("bool", (), hint="is_known")
            self.homes.pop(node, None)
            values.assign(self.flags[node], constant(False))

    def lower(self, values: Values, node: Node, lowering: Callable[[Values, Node], None]) -> None:
        if node not in self.flags:
            lowering(values, node)
            # On CUDA, one copy of a scalar may run on the host and another on the device.
            if depends_on_order(node) or (is_approximate(node) and not node.shape):
                self.places.setdefault(node, []).append((self.loops, values.shape(node)))
            return
        flag = self.flags[node]
        home = self.homes.setdefault(node, Buffer(node.dtype, values.shape(node), node))
        with values.block() as computing:
            lowering(values, node)
            values.assign(home, values[node].element)
            values.assign(flag, constant(True))
        values.statements.append(Choice(whole(flag), [], computing, node))
        values.known[node] = Value(whole(home), 1, stored=True)
