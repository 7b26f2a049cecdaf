"""Builds what one thread does: where its buffers live, its indices, and its own serial loops."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from symcomp.backends.cuda.schedule.statements import THREAD, THREADS, GridKernel, Let, Positions
from symcomp.graph import sizes
from symcomp.graph.leaves import constant
from symcomp.graph.node import Node, Size
from symcomp.graph.traverse import rebuild, toposort
from symcomp.loops.contraction import count_users
from symcomp.loops.elements import Buffer, Load, MultiplyAdd, buffer_of, factors_of, index, loads_in
from symcomp.loops.statements import Check, For, If, Loop, Stage, Statement, Store, walk
from symcomp.ops.elementwise import Cast, Elementwise
from symcomp.ops.formula import fn
from symcomp.ops.reduction import identity_of

# The most elements of an array that a thread has to itself.
MOST_PRIVATE = 256
_STEPS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}

Loops = dict[Node, Size]  # the length of each index's loop, outermost first


class Home(NamedTuple):
    """Where a kernel keeps a storage: the `kept` axes of it, or all if None, from an offset."""

    buffer: Buffer
    kept: tuple[int, ...] | None = None
    offset: Size = 0


class Total(NamedTuple):
    buffer: Buffer
    address: Size
    clearing: list[Statement]


class Placement(NamedTuple):
    """What a kernel must know of the procedure around it."""

    users: Counter[Buffer]  # how many statements touch each storage
    on_host: set[Buffer]  # the scalars that the host holds, and passes by value

    def local_to(self, block: Sequence[Statement]) -> set[Buffer]:
        """The temporaries that nothing outside a block touches."""
        inside = count_users(block)
        return {b for b in inside if b.is_temporary and inside[b] >= self.users[b]}


def element(buffer: Buffer, address: Size = 0) -> Node:
    return Load(buffer, flat=True)(sizes.size_node(address))


def loops_of(stage: Stage, axes: Iterable[int]) -> Loops:
    return {index(axis): stage.extents[axis] for axis in axes}


def identity(how: str, dtype: str) -> Node:
    return constant(identity_of(how, dtype), dtype)


def combined(target: Buffer, address: Size, value: Node, how: str | None) -> Store:
    """A store of a value, or of its combination with what is there."""
    if how is not None:
        value = Elementwise(_STEPS[how])(element(target, address), value)
    return Store(target, address, value)


def reduction_step(total: Buffer, address: Size, term: Node, how: str) -> Store:
    """Like `combined`, but a sum fuses with a term that is a product."""
    if how == "sum" and (factors := factors_of(term)):
        return Store(total, address, MultiplyAdd()(*factors, element(total, address)))
    return combined(total, address, term, how)


class ThreadBuilder:
    """Gathers one kernel. The expressions of its statements go through `flat`."""

    def __init__(self, block: Sequence[Statement], placement: Placement) -> None:
        self.block, self.placement = block, placement
        self.homes: dict[Buffer, Home] = {}
        self.private: list[Buffer] = []
        self.joins: list[dict[Node, Size]] = []  # axes' indices, in terms of joined ones
        self.positions: Positions = {}
        self.opening: list[Statement] = []
        self.written = {buffer for statement in block for buffer in statement.writes}

    def kernel(self, threads: Size, body: list[Statement]) -> GridKernel:
        stages = (s for s in walk(self.block) if isinstance(s, Stage) and s.source is not None)
        sources = {s.source: s.target.storage not in self.homes for s in stages if s.source}
        leaving = [source for source, leaves in sources.items() if leaves] or list(sources)
        kernel = GridKernel(threads, [*self.opening, *body], self.private, leaving)
        kernel.first_thread_writes, kernel.positions = threads == 1, self.positions
        return kernel

    def own(self, like: Buffer, count: int, hint: str | None = None) -> Buffer:
        """A variable or a small array for each thread."""
        shape = () if count == 1 else (max(count, 1),)
        self.private.append(Buffer(like.dtype, shape, like.source, hint or like.hint))
        return self.private[-1]

    def total(self, like: Buffer, held: Loops, how: str, hint: str = "total") -> Total:
        """Private room to combine values in, with an element for each step of some loops."""
        room = self.own(like, sizes.static_count(held.values()) or 0, hint)
        at = Buffer(room.dtype, tuple(held.values())).address(list(held))
        return Total(room, at, self.nested(held, Store(room, at, identity(how, room.dtype))))

    def locate(self, buffer: Buffer, position: Sequence[Size]) -> tuple[Buffer, Size]:
        """The buffer and the address of an element, from a position that is already flat."""
        home = self.homes.get(buffer.storage) or Home(buffer)
        address: Size = 0
        for axis in range(len(position)) if home.kept is None else home.kept:
            before = address and sizes.multiply(address, self.size(buffer.shape[axis]))
            address = sizes.add(before, position[axis])
        if home.buffer is buffer and len(position) > 1 and self.has_fixed_strides(buffer):
            self.positions[buffer, address] = tuple(position)
        return home.buffer, sizes.add(home.offset, self.in_joined_indices(address))

    def has_fixed_strides(self, buffer: Buffer) -> bool:
        """Whether the host knows them, and none is sure to be zero."""
        strides = sizes.size_nodes(buffer.shape[1:])
        read = (buffer_of(load).storage for load in loads_in(strides))
        is_known = self.placement.on_host.issuperset(read) and not any(n.free for n in strides)
        return is_known and 0 not in buffer.shape

    def in_joined_indices(self, address: Size) -> Size:
        """An address that walks memory without a gap is a joined index, and needs no division."""
        for joined in self.joins:
            terms = sizes.terms_of(address)
            other = sizes.total(
                sizes.product([c, *(joined.get(atom, atom) for atom in atoms)])
                for atoms, c in terms.items()
            )
            if len(sizes.terms_of(other)) < len(terms):
                address = other
        return address

    def place(self, stage: Stage) -> tuple[Buffer, Size]:
        return self.locate(stage.target, [self.size(entry) for entry in stage.position])

    def flat(self, expression: Node) -> Node:
        """The expression with each load at its address in its home."""

        def visit(old: Node, new: Node) -> Node:
            if not isinstance(new.op, Load) or new.op.buffer.storage in self.placement.on_host:
                return new
            self.fetch_once(new.op.buffer.storage)
            return element(*self.locate(new.op.buffer, sizes.as_shape(new.inputs)))

        return rebuild([expression], visit=visit)[expression]

    def size(self, size: Size) -> Size:
        return size if isinstance(size, int) else sizes.as_size(self.flat(size))

    def fetch_once(self, storage: Buffer) -> None:
        """Reads a scalar at the start: compilers cannot tell that no store changes it."""
        if not storage.shape and storage not in self.homes and storage not in self.written:
            self.homes[storage] = Home(self.own(storage, 1))
            self.opening.append(Store(self.homes[storage].buffer, 0, element(storage)))

    def join(self, loops: Loops) -> tuple[Node, Size, list[Let]]:
        """Makes several loops one: its index and length, and how the others follow from it."""
        own, lengths = list(loops), [self.size(length) for length in loops.values()]
        names = [str(node.op.parameters[0]) for node in own]
        leading = [own[0], *(index("_".join(names[: k + 1])) for k in range(1, len(own)))]
        lets, rests = [], {}
        for k in reversed(range(1, len(own))):
            rests[own[k]] = sizes.subtract(leading[k], sizes.multiply(leading[k - 1], lengths[k]))
            lets += [Let(leading[k - 1], leading[k], lengths[k]), Let(own[k], rests[own[k]])]
        self.joins.append(rests)
        return leading[-1], sizes.product(lengths), lets

    def across_grid(self, loops: Loops, build: Callable[[], list[Statement]]) -> GridKernel:
        """A kernel whose threads share the steps of some loops."""
        if not loops:
            return self.kernel(1, build())
        joined, length, lets = self.join(loops)
        loop = For(joined, THREAD, length, with_indices(lets, build()), THREADS)
        kernel = self.kernel(sizes.product(loops.values()), [loop])
        return dataclasses.replace(kernel, takes_any_threads=True)

    def nested(self, loops: Mapping[Node, Size], *body: Statement) -> list[Statement]:
        nest = list(body)
        for node, length in reversed(list(loops.items())):
            nest = [For(node, 0, self.size(length), nest)]
        return nest

    def serially(self, stage: Stage, axes: Sequence[int]) -> list[Statement]:
        """A stage's loops over some axes, which include all that it reduces or scans."""
        target, address = self.place(stage)
        if stage.running:
            like = Buffer(stage.running_dtype, ())
            total, _, start = self.total(like, {}, stage.combine or "sum", "running")
            scan = self.nested(loops_of(stage, axes[-1:]), *self.scan_step(stage, total))
            return self.nested(loops_of(stage, axes[:-1]), *start, *scan)
        value = self.flat(stage.value)
        if stage.combine is None or not stage.fresh:
            store = combined(target, address, value, stage.combine)
            return self.nested(loops_of(stage, axes), store)
        reduced = loops_of(stage, filter(stage.reduces, axes))
        total = target if target in self.private else self.own(target, 1, "total")
        inside = address if total is target else 0
        body = [
            Store(total, inside, identity(stage.combine, total.dtype)),
            *self.nested(reduced, reduction_step(total, inside, value, stage.combine)),
            *([] if total is target else [Store(target, address, element(total))]),
        ]
        return self.nested(loops_of(stage, (a for a in axes if not stage.reduces(a))), *body)

    def scan_step(self, stage: Stage, total: Buffer) -> list[Statement]:
        so_far = element(total)
        if stage.factor is not None:
            so_far = fn.scale(so_far, Cast(total.dtype)(self.flat(stage.factor))).node
        step = Elementwise(_STEPS[stage.combine or "sum"])
        return [
            Store(total, 0, step(so_far, Cast(total.dtype)(self.flat(stage.value)))),
            Store(*self.place(stage), Cast(stage.target.dtype)(element(total))),
        ]

    def program(self, block: Sequence[Statement], depth: int = 0) -> list[Statement]:
        """Whole statements for one thread, which has its own place along `depth` leading axes."""
        done: list[Statement] = []
        for s in block:
            if isinstance(s, Stage):
                done += self.serially(s, range(depth, len(s.extents)))
            elif isinstance(s, Check):
                details = [self.flat(detail) for detail in s.details]
                done.append(
                    dataclasses.replace(s, condition=self.flat(s.condition), details=details)
                )
            elif isinstance(s, Loop):
                length, body = self.size(s.length), self.program(s.body, depth)
                stop = s.stop and self.flat(s.stop)
                done.append(dataclasses.replace(s, length=length, body=body, stop=stop))
            else:
                assert isinstance(s, If)
                then, otherwise = (self.program(side, depth) for side in s.blocks())
                done.append(If(self.flat(s.condition), then, otherwise, s.source))
        return done


def with_indices(lets: Sequence[Let], body: list[Statement]) -> list[Statement]:
    """The body, after those of the definitions that it needs."""

    def nodes(block: Iterable[Statement]) -> list[Node]:
        return toposort(x for s in walk(block) for x in s.expressions() if isinstance(x, Node))

    used = set(nodes(body))
    for let in reversed(lets):
        if let.index in used:
            body = [let, *body]
            used.update(nodes([let]))
    return body
