"""Lets a thread that walks down a column take the next ones too, with 16 bytes in each access."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from itertools import groupby

from symcomp.backends.cuda.schedule import wide
from symcomp.backends.cuda.schedule.statements import Let
from symcomp.backends.cuda.schedule.threads import ThreadBuilder, element
from symcomp.graph import sizes
from symcomp.graph.node import Node, Size
from symcomp.graph.traverse import rebuild, substitute
from symcomp.loops.elements import Buffer, Load
from symcomp.loops.statements import For, Statement, Store, walk

# The most elements of a thread's variables for each column. More would not stay in registers.
_MOST_HELD = 12


def with_wide_columns(
    builder: ThreadBuilder, loop: For, column: Node, count: Size
) -> list[Statement]:
    """A loop that goes over `count` columns once or more, as a wide loop and a plain one.

    The wide one runs if all its rows are aligned. Its variables have an element for each column.
    """
    variables = {b: sizes.static_count(b.shape) or 0 for b in loop.writes if b in builder.private}
    is_simple = all(type(statement) in (For, Store, Let) for statement in walk(loop.body))
    if not is_simple or sum(variables.values()) > _MOST_HELD:
        return [loop]
    lets = [statement for statement in loop.body if isinstance(statement, Let)]
    body = _addressed_by(column, loop, lets)

    def accesses_of(stores: list[Store]) -> list[wide.Access]:
        return wide.accesses_of(builder, For(column, 0, count, [*stores]), loop.writes)

    own = loop.index.free.union(*(let.index.free for let in lets))
    inner = (
        [s for s in each.body if isinstance(s, Store)]
        for each in walk(body)
        if isinstance(each, For)
    )
    found = (access for stores in inner for access in accesses_of(stores))
    walked = next((access for access in found if sizes.size_node(access[1]).free - own), None)
    if walked is None or (isinstance(count, int) and count % wide.width_of(walked)):
        return [loop]
    width, strides = wide.width_of(walked), [sizes.size_node(count)]
    arrays = {buffer: builder.own(buffer, size * width) for buffer, size in variables.items()}

    def widened(stores: list[Store]) -> list[Statement]:
        accesses = [access for access in accesses_of(stores) if wide.width_of(access) == width]
        step = For(column, 0, count, [_in_arrays(store, arrays, width) for store in stores])
        strides.extend(wide.strides_of(builder, step, accesses, width))
        return wide.step(builder, step, accesses, width)

    steps = [*lets, Let(wide.FIRST, column), *_with_runs(body, widened)]
    return wide.and_plain(builder, loop, dataclasses.replace(loop, body=steps), strides, width)


def _addressed_by(column: Node, loop: For, lets: Sequence[Let]) -> list[Statement]:
    """The body after its `lets`, with the loop's index written as a row's start plus the column."""
    place = next((let.dividend for let in lets if let.index is column), column)
    index = {loop.index: sizes.size_node(sizes.add(sizes.subtract(loop.index, place), column))}

    def rewritten(store: Store) -> Store:
        address, value = substitute([sizes.size_node(store.offset), store.value], index)
        return Store(store.target, sizes.as_size(address), value)

    return _with_runs([s for s in loop.body if s not in lets], lambda run: [*map(rewritten, run)])


def _with_runs(
    block: Sequence[Statement], replace: Callable[[list[Store]], list[Statement]]
) -> list[Statement]:
    """The block with each run of stores replaced, inside its loops too."""
    done: list[Statement] = []
    for are_stores, group in groupby(block, lambda statement: isinstance(statement, Store)):
        if are_stores:
            done += replace([statement for statement in group if isinstance(statement, Store)])
            continue
        for s in group:
            done.append(
                dataclasses.replace(s, body=_with_runs(s.body, replace))
                if isinstance(s, For)
                else s
            )
    return done


def _in_arrays(store: Store, arrays: dict[Buffer, Buffer], width: int) -> Store:
    """A store that uses the current column's element of each variable."""

    def place(buffer: Buffer, address: Node) -> tuple[Buffer, Size]:
        if buffer not in arrays:
            return buffer, sizes.as_size(address)
        return arrays[buffer], sizes.add(sizes.multiply(sizes.as_size(address), width), wide.PART)

    def visit(old: Node, new: Node) -> Node:
        if isinstance(new.op, Load) and new.op.buffer in arrays:
            return element(*place(new.op.buffer, new.inputs[0]))
        return new

    address = sizes.size_node(store.offset)
    new = rebuild([address, store.value], visit=visit)
    return Store(*place(store.target, new[address]), new[store.value])
