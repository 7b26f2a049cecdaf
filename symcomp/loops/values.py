"""Keeps track of each graph value while it is lowered: still a formula, or already in a buffer."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from symcomp.graph import sizes
from symcomp.graph.leaves import Extent, constant
from symcomp.graph.node import Identity, Node, Shape, Size
from symcomp.graph.traverse import operands_and_sizes, toposort, with_held
from symcomp.loops.axis_order import in_memory_order
from symcomp.loops.elements import (
    Buffer,
    Load,
    buffer_of,
    cost_of,
    is_approximate,
    is_small,
    loads_in,
    own_indices,
    whole,
)
from symcomp.loops.statements import Stage, Statement
from symcomp.loops.sum_blocks import SumBlocks
from symcomp.ops.control import Cond, Loop, LoopParts
from symcomp.ops.schedule import MOST_IN_SMALL
from symcomp.ops.size_ranges import range_of

# The most that a formula may cost, in additions, and still be computed again at each use.
RECOMPUTED = 6
# The same for a value, such as all pairwise distances, that is larger than all that it is made of.
RECOMPUTED_TO_SAVE_MEMORY = 300
# A costlier formula is stored in any case, so that no loop grows too long to compile quickly.
_COSTLIEST = 1000
_MOST_SIZES_IN_OFFSET = 4


class Allowed(NamedTuple):
    """What the target and the user let lowering do."""

    masked_loads: bool  # a load under a condition costs little more than any other
    fused_formulas: bool  # a multiplication may fuse with an addition outside a sum too
    grouping: bool  # it has the routine that groups increments by their rows
    most_groups: int  # of lanes that may run at the same time
    short_traces: frozenset[Identity]  # the loops that leave long traces to another variant


class Value(NamedTuple):
    """The element at the indices of a value's own axes, and what it costs to compute."""

    element: Node
    cost: int = 0
    stored: bool = False  # whether the value has a buffer that was made for it


def is_expansion(element: Node, rank: int) -> bool:
    """Whether an array of this rank has more axes than each of those that its element reads."""
    return rank > 1 and all(len(load.free) < rank for load in loads_in([element]))


def _reads(node: Node) -> Sequence[Node]:
    """Each separate use that a node makes of others."""
    if isinstance(node.op, Loop):
        parts = LoopParts.of(node)
        return [node.inputs[0], *parts.inits, *parts.body]
    return node.inputs if isinstance(node.op, Cond) else list(dict.fromkeys(node.inputs))


def _lengths(node: Node) -> Sequence[Size]:
    return node.inputs[:1] if isinstance(node.op, Loop) else node.shape


def _long_axes(node: Node) -> int:
    lengths = (n for n in node.shape if isinstance(n, int) or range_of(n).high > MOST_IN_SMALL)
    return sum(not is_small([size]) for size in lengths)


def _sizes_in(size: Size) -> int:
    return sum(isinstance(x.op, Extent | Load) for x in toposort([sizes.size_node(size)]))


def _reads_a_buffer(element: Node) -> bool:
    """Any other expression may also be part of another function, and so must get no name."""
    found = [element]
    seen = set(found)
    for node in found:
        if isinstance(node.op, Load):
            return True
        found += [x for x in node.inputs if x not in seen]
        seen.update(node.inputs)
    return False


class Values:
    """The values of the block being lowered and of those around it, and the statements so far."""

    def __init__(
        self,
        roots: Sequence[Node],
        costly_shapes: Container[Shape],
        allowed: Allowed,
        sums: SumBlocks,
    ) -> None:
        self.costly_shapes, self.allowed, self.sums = costly_shapes, allowed, sums
        order = toposort(roots, edges=operands_and_sizes)
        self.roots = set(roots)
        self.lengths = {size for node in order for size in _lengths(node)}
        # A loop with `until` may rely on any check to come to an end.
        loops = (x for x in toposort(roots, edges=with_held) if isinstance(x.op, Loop))
        self.waits_for_checks = any(LoopParts.of(x).until for x in loops)
        self.use_counts = Counter(roots)
        self.consumers: dict[Node, list[Node]] = {}
        for node in order:
            read = _reads(node)
            self.use_counts.update(read)
            for operand in dict.fromkeys(read):
                self.consumers.setdefault(operand, []).append(node)
        self.known: ChainMap[Node, Any] = ChainMap()  # a Value, or a list of them for a bundle
        # How to get each value that branches share: what makes the statement, and its Value(s).
        self.shared: dict[Node, tuple[Callable[[], Statement], Any]] = {}
        self.inlined: set[Node] = set()  # values that were stored after a user took their formula
        self.statements: list[Statement] = []
        self.owned: dict[Buffer, Node | None] = {}  # this block's storages, and the value in each
        self.due: set[Node] = set()  # the members of the blocks that are being lowered
        self.still_read: dict[Node, Sequence[Node]] = {}  # by a loop or a branch that has begun
        self.running: dict[Identity, Node] = {}  # the loops that have begun, by their scopes
        self.last_offset: tuple[Size, Size] = 0, 0  # a long one, and the variable that holds it

    @contextmanager
    def block(self) -> Iterator[list[Statement]]:
        outer = self.known, self.statements, self.owned, self.last_offset, self.shared
        self.known, self.statements, self.owned = self.known.new_child(), [], {}
        self.shared = dict(self.shared)
        yield self.statements
        self.known, self.statements, self.owned, self.last_offset, self.shared = outer

    def __getitem__(self, node: Node) -> Value:
        return self.known[node]

    def define(self, node: Node, element: Node, cost: int) -> None:
        """Leaves a value as a formula, unless it would be costly to compute it at each use."""
        if node.name and element.inputs and not element.name and not isinstance(element.op, Load):
            element.name = node.name if _reads_a_buffer(element) else None
        is_shared = self.use_counts[node] > 1 and cost > (RECOMPUTED if node.shape else 1)
        if is_shared and node.shape in self.costly_shapes and is_expansion(element, node.ndim):
            cost = cost_of(element)  # without counting shared parts twice
            is_shared = cost > RECOMPUTED_TO_SAVE_MEMORY
        self.known[node] = Value(element, cost)
        if is_shared or cost > _COSTLIEST:
            self.materialize(node)

    def bind(self, node: Node, buffer: Buffer) -> None:
        self.known[node] = Value(whole(buffer), 1, stored=True)
        if buffer.storage in self.owned:
            self.owned[buffer.storage] = node

    def size(self, size: Size) -> Size:
        """A size or an integer scalar, in terms of extents and scalar variables."""
        if isinstance(size, int):
            return size
        element = self[size].element
        is_formula = not isinstance(size.op, sizes.SizeOp) and self[size].cost > 1
        if is_formula and (loads_in([element]) or any(map(is_approximate, toposort([element])))):
            element = whole(self.materialize(size))
        return sizes.as_size(element)

    def offset(self, start: Size) -> Size:
        """Where a part of an array begins. A long sum gets a variable, built on the one before.

        Otherwise each of n joined arrays would have a kernel of its own, with n sizes to add.
        """
        if (count := _sizes_in(start)) <= _MOST_SIZES_IN_OFFSET:
            return start
        last, held = self.last_offset
        if start is last:
            return held
        onwards = sizes.add(held, sizes.subtract(start, last))
        variable = self.own(Buffer("int64", (), hint="begins"))
        shorter = onwards if _sizes_in(onwards) < count else start
        self.assign(variable, sizes.size_node(shorter))
        if not loads_in([start]):  # what it loads may be overwritten by the time of the next
            self.last_offset = start, whole(variable)
        return whole(variable)

    def shape(self, node: Node) -> Shape:
        return tuple(map(self.size, node.shape))

    def new_buffer(self, node: Node, dtype: str | None = None) -> Buffer:
        return self.own(Buffer(dtype or node.dtype, self.shape(node), node))

    def own(self, buffer: Buffer) -> Buffer:
        self.owned[buffer] = None
        return buffer

    def stage(self, target: Buffer, position: Any, extents: Shape, value: Node, **how: Any) -> None:
        if 0 in target.shape:  # its strides are 0, and would hide which axes the stage moves along
            position, extents, value = [0] * len(target.shape), (0,), constant(0, target.dtype)
            how = {}
        how.setdefault("source", target.source)
        self.statements.append(
            in_memory_order(Stage(target, tuple(position), extents, value, **how))
        )

    def assign(self, target: Buffer, element: Node, source: Node | None = None) -> None:
        shape = target.shape
        self.stage(target, own_indices(shape), shape, element, source=source or target.source)

    def buffer_holding(self, node: Node) -> Buffer | None:
        """The buffer that is exactly this value, if there is one."""
        element = self[node].element
        if isinstance(element.op, Load):
            buffer = element.op.buffer
            if buffer.shape == self.shape(node) and element is whole(buffer):
                return buffer
        return None

    def materialize(self, node: Node) -> Buffer:
        """A buffer that holds the value, made now if need be."""
        return self.buffer_holding(node) or self.materialize_anew(node)

    def materialize_anew(self, node: Node) -> Buffer:
        if any(user in self.known for user in self.consumers.get(node, ())):
            self.inlined.add(node)
        buffer = self.copy(node)
        self.bind(node, buffer)
        return buffer

    def copy(self, node: Node) -> Buffer:
        buffer = self.new_buffer(node)
        self.assign(buffer, self[node].element)
        return buffer

    def cheap(self, node: Node, most: int) -> Value:
        """The value, stored first if it costs more than `most`, since it will be read often."""
        if self[node].cost > most:
            self.materialize(node)
        return self[node]

    def writable(self, node: Node, writer: Node) -> Buffer:
        """A buffer that starts as this value: its own, if `writer` is the last to need it."""
        others = list(writer.inputs)
        others.remove(node)
        is_alone = node not in others
        return (is_alone and self.reclaimed(node, writer, others)) or self.copy(node)

    def reclaimed(self, node: Node, user: Node, reads: Sequence[Node]) -> Buffer | None:
        """The buffer of a value, if all may be overwritten but what a user of it still `reads`."""
        buffer = self.buffer_holding(node)
        if buffer is None or (holder := self.owned.get(buffer.storage)) is None:
            return None
        with self.reading(user, reads):
            readers = (x for x in self._formulas_on(holder) if self._is_needed(x))
            waiting = [reader for reader in readers if self._loads(reader, buffer)]
        # A length lives on in the shapes of buffers, where storing it would not reach.
        if any(x in self.lengths or _long_axes(x) >= max(_long_axes(node), 1) for x in waiting):
            return None
        for reader in waiting:
            self.materialize_anew(reader)
        return buffer.alias(buffer.shape)

    @contextmanager
    def reading(self, user: Node, reads: Sequence[Node]) -> Iterator[None]:
        """Meanwhile, a node that is being lowered needs only these of its operands."""
        outer, self.still_read = self.still_read, self.still_read | {user: reads}
        yield
        self.still_read = outer

    def _is_needed(self, node: Node) -> bool:
        """Whether work that is yet to come reads a value. A branch that is done with is no such."""

        def users(x: Node) -> list[Node]:
            found = (user for user in self.consumers.get(x, ()) if user not in self.known)
            return [u for u in found if x in self.still_read.get(u, [x]) and not is_twin(u)]

        def is_twin(x: Node) -> bool:  # it shares nodes with a running loop, but not their values
            return isinstance(x.op, Loop) and self.running.get(x.op.scope, x) is not x

        def is_certain(x: Node) -> bool:
            return x in self.roots or x in self.lengths or (x in self.due and x is not node)

        return any(
            map(is_certain, toposort([node], edges=lambda x: users(x) * (not is_certain(x))))
        )

    def _loads(self, node: Node, buffer: Buffer) -> bool:
        return any(buffer_of(x).storage is buffer.storage for x in loads_in([self[node].element]))

    def _formulas_on(self, holder: Node) -> list[Node]:
        """A stored value, and the values whose formulas may read it."""

        def is_open(node: Node) -> bool:
            value = self.known.get(node)
            return isinstance(value, Value) and (not value.stored or node in self.inlined)

        return toposort([holder], edges=lambda n: list(filter(is_open, self.consumers.get(n, ()))))
