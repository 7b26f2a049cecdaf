"""Splits a kernel's outer loop into chunks for threads, and joins what the chunks accumulate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symcomp.graph import sizes
from symcomp.graph.leaves import constant
from symcomp.graph.node import Node, Shape, Size, intern
from symcomp.loops.elements import Buffer, Place, index, is_small, load, load_at, own_indices
from symcomp.loops.statements import For, Statement, Store
from symcomp.ops.reduction import identity_of

CHUNK = index("chunk")
_CACHE_LINE = 16
_WAKING = 7 << 15  # of the least work that is divided, the part that pays for waking threads
_MOST_SEPARATE = 8  # further scalars are columns of one array, which is quicker to compile


class ChunksFor(sizes.SizeOp):
    """How many chunks to make, by the generated function of this name.

    Its operands are the work, the loop's length, the elements that each chunk has to itself, and
    the number of rows that are summed into those.
    """

    def __call__(self, *inputs: Node) -> Node:
        return intern(self, inputs)


class Room(NamedTuple):
    """Holds a chunk's own array of a `shape`: in all of a buffer, or in the row `chunk` of one."""

    buffer: Buffer
    shape: Shape
    chunk: Size | None = None
    column: Size = 0

    def place(self, position: Place) -> Place:
        if self.chunk is None:
            return position if self.buffer.shape else ()
        address = sizes.add(Buffer("bool", self.shape).address(position), self.column)
        return (self.chunk, address)[: len(self.buffer.shape)]


class Chunks:
    """The chunks of one kernel. If it is not `parallel`, there is one.

    `awake` says that it follows closely on others, so that the threads need no waking.
    """

    def __init__(self, parallel: bool, awake: bool) -> None:
        self.saved_work = _WAKING if awake else 0
        self.variable = Buffer("int64", (), hint="chunks")
        self.count: Size = load(self.variable) if parallel else 1
        self.own: Size = 0
        self.sums_rows = False
        self.arrays: list[Buffer] = []
        self.tables: dict[str, Buffer] = {}  # of scalars, by their dtype

    def counting(self, work: Size, extent: Size) -> list[Statement]:
        """The statement that sets the count, once all the arrays have been asked for."""
        work = sizes.add(work, self.saved_work)
        operands = sizes.size_nodes([work, extent, self.own, extent if self.sums_rows else 0])
        return [Store(self.variable, 0, ChunksFor()(*operands))] if self.count != 1 else []

    def array(self, like: Buffer, shape: Shape, hint: str | None) -> Room:
        """Room for each chunk to have an array of this shape."""
        row: Shape = () if (count := sizes.product(shape)) == 1 else (count,)
        chunk = 0 if self.count == 1 else CHUNK
        if not row and len(self.arrays) >= _MOST_SEPARATE:
            if (table := self.tables.get(like.dtype)) is None:
                table = self.tables[like.dtype] = Buffer(like.dtype, (self.count, 0), hint="parts")
                self.arrays.append(table)
            column = table.shape[1]
            table.shape = self.count, sizes.add(column, 1)
            return Room(table, shape, chunk, column)
        if row and self.count != 1:
            self.own = sizes.add(self.own, count)
            row = (sizes.add(count, _CACHE_LINE),)  # so that two threads never share a line
        self.arrays.append(Buffer(like.dtype, (self.count, *row), like.source, hint))
        return Room(self.arrays[-1], shape, chunk)


class Partial:
    """Each chunk's own copy of a target that all of them combine values into.

    With `short_axes_first`, a copy of n rows of 3 is laid out as 3 rows of n, which a vectorized
    loop over the n can update without scattering.
    """

    def __init__(self, chunks: Chunks, target: Buffer, how: str, short_axes_first: bool) -> None:
        self.chunks, self.target, self.how = chunks, target, how
        shape = target.shape
        self.split = len(shape)
        while short_axes_first and self.split > 1 and is_small(shape[self.split - 1 :]):
            self.split -= 1
        self.room = chunks.array(target, self.rearranged(shape), "partial")

    def rearranged(self, axes: Shape) -> Shape:
        return (*axes[self.split :], *axes[: self.split])

    def place(self, position: Place, is_first: bool = False) -> Place:
        """Where the current chunk's copy of an element is, or the first chunk's."""
        room = self.room._replace(chunk=0) if is_first else self.room
        return room.place(self.rearranged(position) if isinstance(position, tuple) else position)

    def clearing(self) -> Statement:
        identity = constant(identity_of(self.how, self.target.dtype), self.target.dtype)
        fill = Store(self.room.buffer, self.place(index(0)), identity)
        return For(index(0), 0, self.target.count, [fill])

    def passing(self, is_first: bool) -> Statement:
        """Combines the current chunk's copy into the target, or sets that to the first's."""
        shape, position = self.target.shape, own_indices(self.target.shape)
        loops = [(at, n) for at, n in zip(position, shape) if isinstance(at, Node)]
        place: Place = position
        if len(loops) > 1 and self.split == len(shape):  # one long loop is the faster
            place, loops = index(0), [(index(0), self.target.count)]
        part = load_at(self.room.buffer, self.place(place, is_first))
        statement: Statement = Store(self.target, place, part, None if is_first else self.how, True)
        for at, extent in reversed(loops):
            statement = For(at, 0, extent, [statement])
        return statement


def joining(partials: Sequence[Partial], keep: bool) -> list[Statement]:
    """Combines the copies into their targets, in a fixed order; with `keep`, into their values."""
    if not partials:
        return []
    starts = [] if keep else [partial.passing(is_first=True) for partial in partials]
    rest = [partial.passing(is_first=False) for partial in partials]
    first, count = 0 if keep else 1, partials[0].chunks.count
    return starts if count == first else [*starts, For(CHUNK, first, count, rest)]
