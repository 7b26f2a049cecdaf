"""Lets each thread of a loop take adjacent elements, so that it moves 16 bytes in one access."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections import Counter
from collections.abc import Container, Mapping, Sequence

import numpy as np

from symcomp.backends.cuda.schedule.statements import (
    MISALIGNED,
    WIDE_BYTES,
    Let,
    WideLoad,
    WideStore,
)
from symcomp.backends.cuda.schedule.threads import ThreadBuilder, element, with_indices
from symcomp.graph import sizes
from symcomp.graph.dtypes import COMPLEX
from symcomp.graph.node import Node, Size
from symcomp.graph.traverse import substitute
from symcomp.loops.elements import Buffer, buffer_of, cost_of, index, loads_in
from symcomp.loops.statements import For, Statement, Store
from symcomp.ops.formula import Term, fn

FIRST, PART = index("first"), index("part")
# A longer body is bound by its arithmetic, and copies of it would only take time to compile.
_COSTLIEST = 160
_SHORTEST = 16

Access = tuple[Buffer, Size]  # a storage, and an address in it


def widened(builder: ThreadBuilder, loop: For) -> tuple[list[Statement], int]:
    """A loop that threads share, as a wide loop and then a plain one for what that leaves.

    Also returns the elements that a thread takes at a step: 1 where the loop stays as it is.
    """
    accesses = accesses_of(builder, loop, loop.writes)
    if not accesses:
        return [loop], 1
    width = width_of(accesses[0])
    wide = dataclasses.replace(loop, index=FIRST, body=step(builder, loop, accesses, width))
    return and_plain(builder, loop, wide, strides_of(builder, loop, accesses, width), width), width


def are_aligned(strides: Sequence[Node], width: int) -> Node:
    """Whether they are all multiples of a width, and so are the arguments' addresses."""
    terms = map(Term, dict.fromkeys(strides))
    remainders = functools.reduce(operator.or_, terms, Term(element(MISALIGNED)))
    return fn.equal(remainders & (width - 1), 0).node


def and_plain(
    builder: ThreadBuilder, loop: For, wide: For, strides: Sequence[Node], width: int
) -> list[Statement]:
    """Shares a loop's range with its `wide` form, which takes none unless all strides are aligned.

    The first statement sets where the two meet, which is the same for every row.
    """
    fits = are_aligned(strides, width)
    end = builder.own(Buffer("int64", ()), 1, "wide_end")
    start, stride = (sizes.multiply(width, size) for size in (loop.start, loop.step))
    return [
        Store(end, 0, fn.where(fits, Term(sizes.size_node(loop.stop)) & -width, 0).node),
        For(wide.index, start, element(end), wide.body, stride),
        dataclasses.replace(loop, start=sizes.add(element(end), loop.start)),
    ]


def width_of(access: Access) -> int:
    return WIDE_BYTES // itemsize(access[0])


def itemsize(buffer: Buffer) -> int:
    return np.dtype(buffer.dtype).itemsize


def _access_of(load: Node) -> Access:
    return buffer_of(load).storage, sizes.as_size(load.inputs[0]) if load.inputs else 0


def accesses_of(builder: ThreadBuilder, loop: For, varying: Container[Buffer]) -> list[Access]:
    """The accesses to widen, all of one size. None are, unless all stores to memory can be.

    What is read from the `varying` storages may differ from one element to the next.
    """
    stores = [s for s in loop.body if type(s) is Store]
    is_short = isinstance(loop.stop, int) and loop.stop < _SHORTEST
    if is_short or sum(cost_of(store.value) for store in stores) > _COSTLIEST:
        return []
    fit = adjacent_accesses(builder, loop, varying, None)
    chosen = [access for access in fit if itemsize(access[0]) == itemsize(fit[0][0])]
    written = {(s.target.storage, s.offset) for s in stores if s.target not in builder.private}
    return chosen if written.issubset(chosen) else []


def adjacent_accesses(
    builder: ThreadBuilder, loop: For, varying: Container[Buffer], width: int | None
) -> list[Access]:
    """Those that can move `width` elements at once, or else `WIDE_BYTES`, if they are aligned."""
    if not all(type(s) in (Store, Let) for s in loop.body):
        return []
    written = [(s.target.storage, s.offset) for s in loop.body if isinstance(s, Store)]
    read = [_access_of(load) for statement in loop.body for load in statement.loads]
    touched = [a for a in dict.fromkeys([*written, *read]) if a[0] not in builder.private]
    # What is written waits in the thread for a while, so no other address may reach it.
    uses = Counter(storage for storage, _ in touched)
    return [
        access
        for access in touched
        if itemsize(access[0]) in (4, 8)
        and access[0].dtype not in COMPLEX
        and (uses[access[0]] == 1 or access[0] not in loop.writes)
        and _strides(builder, access, loop, varying, width or width_of(access)) is not None
    ]


def strides_of(
    builder: ThreadBuilder, loop: For, accesses: Sequence[Access], width: int
) -> list[Node]:
    return [s for access in accesses for s in _strides(builder, access, loop, (), width) or ()]


def _strides(
    builder: ThreadBuilder, access: Access, loop: For, varying: Container[Buffer], width: int
) -> list[Node] | None:
    """The sizes that must be multiples of the width for an address to be aligned in every row.

    None if the address does not follow the loop's index one for one, or is never aligned.
    """
    terms = sizes.terms_of(access[1])
    own = [loop.index, *(let.index for let in loop.body if isinstance(let, Let))]
    moving = frozenset().union(*(node.free for node in own))
    if terms.pop((loop.index,), 0) != 1:
        return None
    by_row = {builder.homes[b].buffer if b in builder.homes else b for b in builder.written}
    strides = []
    for atoms, factor in terms.items():
        if any(atom.free & moving or _reads(atom, varying) for atom in atoms):
            return None
        fixed = (atom for atom in atoms if not atom.free and not _reads(atom, by_row))
        stride = sizes.product([factor, *fixed])
        if factor % width:
            if isinstance(stride, int):
                return None
            strides.append(stride)
    return strides


def _reads(size: Node, storages: Container[Buffer]) -> bool:
    return any(buffer_of(load).storage in storages for load in loads_in([size]))


def through_parts(
    block: Sequence[Statement], parts: Mapping[Access, Buffer], at: Node
) -> tuple[list[Statement], list[Access], list[Access]]:
    """Statements that use an element of a part for each access; the parts to load, and to store."""
    fetched, stored = dict[Access, None](), dict[Access, None]()
    body: list[Statement] = []
    for statement in block:
        body.append(statement)
        if isinstance(statement, Store):
            loads = {x: _access_of(x) for x in statement.loads if _access_of(x) in parts}
            fetched |= {access: None for access in loads.values() if access not in stored}
            held = {load: element(parts[access], at) for load, access in loads.items()}
            value, address = substitute([statement.value, sizes.size_node(statement.offset)], held)
            body[-1] = Store(statement.target, sizes.as_size(address), value)
            if (access := (statement.target.storage, statement.offset)) in parts:
                body[-1], stored[access] = Store(parts[access], at, value), None
    return body, [*fetched], [*stored]


def step(
    builder: ThreadBuilder, loop: For, accesses: Sequence[Access], width: int
) -> list[Statement]:
    parts = {access: builder.own(access[0], width, "part") for access in accesses}
    body, fetched, stored = through_parts(loop.body, parts, PART)

    def move(access: Access) -> tuple[Buffer, Size, Buffer]:
        return access[0], sizes.add(sizes.subtract(access[1], loop.index), FIRST), parts[access]

    lets = [Let(loop.index, sizes.add(FIRST, PART)), *(s for s in body if isinstance(s, Let))]
    return [
        *(WideLoad(*move(access)) for access in fetched),
        For(PART, 0, width, with_indices(lets, [s for s in body if not isinstance(s, Let)])),
        *(WideStore(*move(access)) for access in stored),
    ]
