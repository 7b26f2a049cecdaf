"""Splits a kernel's outer loop into chunks for threads, and joins what the chunks accumulate."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph import sizes
from symcomp.graph.leaves import constant
from symcomp.graph.node import Node, Size, intern
from symcomp.graph.traverse import substitute
from symcomp.loops.elements import Buffer, flat_load, index, is_small, load
from symcomp.loops.statements import For, Statement, Store
from symcomp.ops.reduction import identity_of

CHUNK = index("chunk")
_CACHE_LINE = 16


class ChunksFor(sizes.SizeOp):
    """How many chunks to make, by the generated function of this name.

    Its operands are the work, the loop's length, the elements that each chunk has to itself, and
    the number of rows that are summed into those.
    """

    def __call__(self, *inputs: Node) -> Node:
        return intern(self, inputs)


class Chunks:
    """The chunks of one kernel. If it is not `parallel`, there is one."""

    def __init__(self, parallel: bool) -> None:
        self.variable = Buffer("int64", (), hint="chunks")
        self.count: Size = load(self.variable) if parallel else 1
        self.own: Size = 0
        self.sums_rows = False

    def counting(self, work: Size, extent: Size) -> list[Statement]:
        """The statement that sets the count, once all the arrays have been asked for."""
        operands = sizes.size_nodes([work, extent, self.own, extent if self.sums_rows else 0])
        return [Store(self.variable, 0, ChunksFor()(*operands))] if self.count != 1 else []

    def array(self, like: Buffer, count: Size, hint: str | None) -> tuple[Buffer, Size]:
        """Room for each chunk to have `count` elements: a buffer, and the chunk's offset in it."""
        if self.count == 1:
            return Buffer(like.dtype, (1, count), like.source, hint), 0
        if count != 1:
            self.own = sizes.add(self.own, count)
            count = sizes.add(count, _CACHE_LINE)  # so that two threads never share a line
        return Buffer(like.dtype, (self.count, count), like.source, hint), sizes.multiply(
            CHUNK, count
        )


class Partial:
    """Each chunk's own copy of a target that all of them combine values into.

    With `short_axes_first`, a copy of n rows of 3 is laid out as 3 rows of n, which a vectorized
    loop over the n can update without scattering.
    """

    def __init__(self, chunks: Chunks, target: Buffer, how: str, short_axes_first: bool) -> None:
        self.chunks, self.target, self.how = chunks, target, how
        self.buffer, self.offset = chunks.array(target, target.count, "partial")
        shape = target.shape
        self.split = len(shape)
        while short_axes_first and self.split > 1 and is_small(shape[self.split - 1 :]):
            self.split -= 1
        self.rows, self.width = map(sizes.product, (shape[: self.split], shape[self.split :]))
        self.identity = constant(identity_of(how, target.dtype), target.dtype)

    def address(self, position: tuple[Size, ...]) -> Size:
        shape, k = self.target.shape, self.split
        row = Buffer("bool", shape[:k]).address(position[:k])
        return self.place(row, Buffer("bool", shape[k:]).address(position[k:]))

    def place(self, row: Size, column: Size) -> Size:
        return sizes.add(self.offset, sizes.multiply(column, self.rows), row)

    def clearing(self) -> Statement:
        fill = Store(self.buffer, sizes.add(self.offset, index(0)), self.identity)
        return For(index(0), 0, self.target.count, [fill])

    def passing(self, is_first: bool) -> Statement:
        """Combines the current chunk's copy into the target, or sets that to the first's."""
        target = self.target
        row, column = (0 if n == 1 else index(k) for k, n in enumerate([self.rows, self.width]))
        address = sizes.add(sizes.multiply(row, self.width), column)
        part = flat_load(self.buffer, self.place(row, column))
        if is_first:
            [part] = substitute([part], {CHUNK: sizes.size_node(0)})
        how = None if is_first else self.how
        statement: Statement = Store(target, address, part, how, ordered=True)
        for position, extent in ((column, self.width), (row, self.rows)):
            if isinstance(position, Node):
                statement = For(position, 0, extent, [statement])
        return statement


def joining(partials: Sequence[Partial], keep: bool) -> list[Statement]:
    """Combines the copies into their targets, in a fixed order; with `keep`, into their values."""
    if not partials:
        return []
    starts = [] if keep else [partial.passing(is_first=True) for partial in partials]
    rest = [partial.passing(is_first=False) for partial in partials]
    return [*starts, For(CHUNK, 0 if keep else 1, partials[0].chunks.count, rest)]
