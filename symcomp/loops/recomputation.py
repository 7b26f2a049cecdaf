"""Keeps the first result of a sum that several branches compute.

Each copy would fuse with other loops, take its terms in another order, and so round differently.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, takewhile

from symcomp.graph.dtypes import is_float
from symcomp.graph.leaves import constant
from symcomp.graph.node import Identity, Node, Shape
from symcomp.loops.elements import Buffer, is_approximate, whole
from symcomp.loops.statements import If
from symcomp.loops.values import Value, Values
from symcomp.ops.formula import fn

# The loops around a place, outermost first. Each has a number, since two can have one scope.
Loops = tuple[tuple[Identity, int], ...]
# A node, and the loops whose steps it depends on.
Instance = tuple[Node, Loops]

_ORDER_MATTERS = ("sum", "prod", "cumsum", "scatter", "fold", "shrink")


def depends_on_order(node: Node) -> bool:
    """Whether two copies of an operation may round differently, given equal operands."""
    return node.op.label in _ORDER_MATTERS and is_float(node.dtype)


class Recomputation:
    """One staging of a program finds the `repeated` values, and the next is `given` them."""

    def __init__(self, given: dict[Loops, list[Instance]]) -> None:
        self.given = given
        self.loops: Loops = ()
        self.groups: set[Identity] = set()  # of lanes, which share no flag with what is outside
        self.numbers = count()
        self.places: dict[Instance, list[tuple[Loops, Shape]]] = {}
        self.flags: dict[Instance, Buffer] = {}
        self.homes: dict[Instance, Buffer] = {}
        self.depths: dict[Buffer, int] = {}  # of the loops around each flag and what it guards

    def repeated(self) -> dict[Loops, list[Instance]]:
        """The values with several copies, by the loops that are around all of those."""
        found: dict[Loops, list[Instance]] = {}
        for instance, places in self.places.items():
            paths, shapes = zip(*places)
            if len(places) > 1 and len(set(shapes)) == 1:
                common = takewhile(lambda loops: len(set(loops)) == 1, zip(*paths))
                found.setdefault(tuple(loops[0] for loops in common), []).append(instance)
        return found

    def begin(self, values: Values) -> None:
        """Starts the program, or a step of the innermost loop."""
        for instance in self.given.get(self.loops, ()):
            self.flags[instance] = flag = Buffer("bool", (), hint="is_known")
            self.depths[flag] = len(self.loops)
            values.assign(flag, constant(False))

    @contextmanager
    def in_loop(self, values: Values, scope: Identity) -> Iterator[None]:
        self.loops += ((scope, next(self.numbers)),)
        self.begin(values)
        yield
        self.loops = self.loops[:-1]

    def lower(self, values: Values, node: Node, lowering: Callable[[Values, Node], None]) -> None:
        scopes = self.groups | node.free
        instance = node, tuple(loop for loop in self.loops if loop[0] in scopes)
        if (flag := self.flags.get(instance)) is None:
            lowering(values, node)
            # On CUDA, one copy of a scalar may run on the host and another on the device.
            if depends_on_order(node) or (is_approximate(node) and not node.shape):
                self.places.setdefault(instance, []).append((self.loops, values.shape(node)))
            return
        home = self.homes.setdefault(instance, Buffer(node.dtype, values.shape(node), node))
        self.depths[home] = self.depths[flag]
        with values.block() as computing:
            lowering(values, node)
            values.assign(home, values[node].element)
            values.assign(flag, constant(True))
        values.statements.append(If(fn.invert(whole(flag)).node, computing, [], node))
        values.known[node] = Value(whole(home), 1, stored=True)
