"""Decides where generated code looks for Ctrl-C: in each loop that memory does not keep short.

The pool looks between chunks. That is enough for loops which take one step for each element of some
array. A kernel's innermost loop would not be vectorized if it looked, so it goes in strips.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from symcomp.backends.cpu.schedule.kernels import INLINE_WORK, STOP, ChunkKernel, work_of
from symcomp.backends.cpu.status import WORK_BETWEEN_POLLS
from symcomp.graph import sizes
from symcomp.graph.node import Node, Size
from symcomp.loops.elements import Buffer, buffer_of, cost_of, index, is_small, loads_in
from symcomp.loops.statements import (
    Allocate,
    Call,
    External,
    For,
    If,
    Loop,
    Procedure,
    Stage,
    Statement,
    Store,
    after_checks,
    procedures,
    walk,
)
from symcomp.ops.matmul import matmul
from symcomp.ops.user_functions import UserCall

# What counts for work that is not known beforehand. Where it is long, it polls by itself.
_UNKNOWN = WORK_BETWEEN_POLLS // 64
_MOST_WORK = 1 << 40  # that is told apart, so that estimates fit in int64
_TIGHT = 512  # work in one step, beside which a test and a branch can be measured
_STRIP = index("strip of steps")


@dataclass(eq=False)
class Poll(Statement):
    """Looks at some steps of a loop, whose index grows by `step`, and does `work` for each unit.

    It comes first in its loop. With a `step` in a `Loop`, that runs in strips of this length.
    """

    index: Node
    work: Size
    step: Size = 1

    def expressions(self) -> Iterable[Size]:
        return (self.index, self.work, *[self.step] * (self.step != 1))


@dataclass(eq=False)
class Unlock(Statement):
    """Lets other Python threads run for the rest of the call, if its `work` is much."""

    work: Size

    def expressions(self) -> Iterable[Size]:
        return (self.work,)


def unlock_interpreter(main: Procedure) -> None:
    """Making a result takes the interpreter lock, so that comes before giving it up."""
    early = [result for result in main.results if not loads_in(result.shape)]
    opening: list[Statement] = [Allocate(early)] if early else []
    work = estimated_work(main.body, unknown=1 << 20)
    if isinstance(work, Node) or work > INLINE_WORK:
        opening.append(Unlock(work))
    start = after_checks(main.body)
    main.body[start:start] = opening


def add_polls(main: Procedure) -> None:
    for procedure in procedures(main):
        _poll_in_block(procedure.body)


def _poll_in_block(block: list[Statement]) -> None:
    for statement in block:
        if isinstance(statement, Loop):
            _poll_in_steps(statement)
        elif isinstance(statement, If):
            _poll_in_block(statement.then)
            _poll_in_block(statement.otherwise)
        elif isinstance(statement, ChunkKernel):
            shapes = [array.shape for array in (*statement.reads, *statement.writes)]
            rows = (sizes.product(shape[k:]) for shape in shapes for k in range(len(shape)))
            held = {*rows, *chain(*shapes)}
            _poll_in_kernel(statement.body, statement.extent, held)
            if {stage.ragged_steps for stage in statement.stages} - {None, *held}:
                _poll_in_ragged(statement.body)


def _poll_in_steps(loop: Loop) -> None:
    work = estimated_work(loop.body, _UNKNOWN, lambda x: not (x.shape or x in loop.writes))
    _poll_in_block(loop.body)
    if _is_brief(sizes.multiply(loop.length, work)):
        return
    if isinstance(work, int) and work <= _TIGHT and loop.stop is None:
        # Every other strip polls, so the first does not.
        length = WORK_BETWEEN_POLLS >> (work | 1).bit_length()
        loop.body.insert(0, Poll(loop.step, work, length))
    else:
        loop.body.insert(0, Poll(loop.step, work))


def _poll_in_kernel(block: list[Statement], extent: Size, held: set[Size]) -> None:
    """`held` has the sizes that memory limits: the lengths of arrays and of their rows."""
    for position, loop in enumerate(block):
        if not isinstance(loop, For):
            continue
        if all(count in held or _is_brief(count) for count in _counts(loop, extent)):
            continue
        work = estimated_work(loop.body, _UNKNOWN)
        if any(isinstance(s, For) and not is_small([s.stop]) for s in walk(loop.body)):
            _poll_in_kernel(loop.body, extent, held)
            loop.body.insert(0, Poll(loop.index, work, loop.step))
        elif _may_be_endless(extent if loop.stop is STOP else _steps(loop), held):
            left = sizes.minimum(sizes.subtract(loop.stop, _STRIP), WORK_BETWEEN_POLLS)
            strip = For(loop.index, _STRIP, sizes.add(_STRIP, left), loop.body, loop.step)
            poll = Poll(_STRIP, work, WORK_BETWEEN_POLLS)
            block[position] = For(_STRIP, loop.start, loop.stop, [poll, strip], WORK_BETWEEN_POLLS)


def _poll_in_ragged(block: list[Statement]) -> None:
    """A loop whose length differs from row to row counts as one step, but may take them all."""
    for loop in [statement for statement in walk(block) if isinstance(statement, For)]:
        if any(x.free for x in loads_in([loop.stop])) and not isinstance(loop.body[0], Poll):
            loop.body.insert(0, Poll(loop.index, estimated_work(loop.body, _UNKNOWN)))


def _counts(loop: For, extent: Size) -> list[Size]:
    """How often each of the innermost bodies runs, if one chunk has the whole `extent`."""
    inner = [count for s in loop.body if isinstance(s, For) for count in _counts(s, extent)]
    length = extent if loop.stop is STOP else _steps(loop)
    return [sizes.multiply(length, count) for count in inner or [1]]


def _is_brief(work: Size) -> bool:
    return isinstance(work, int) and work <= 8 * WORK_BETWEEN_POLLS


def _may_be_endless(length: Size, held: set[Size]) -> bool:
    """False for a sum of arguments' sizes."""
    if length in held or _is_brief(length):
        return False
    is_product = any(len(atoms) > 1 for atoms in sizes.terms_of(length))
    return isinstance(length, int) or is_product or bool(loads_in([length]))


def estimated_work(
    block: Sequence[Statement], unknown: int, is_ready: Callable[[Buffer], bool] = lambda _: False
) -> Size:
    """A rough count of operations, from sizes and the scalars that are ready; else `unknown`."""
    parts: list[Size] = []
    for statement in block:
        if isinstance(statement, Stage | ChunkKernel):
            work = work_of(statement.stages if isinstance(statement, ChunkKernel) else [statement])
        elif isinstance(statement, Store):
            work = cost_of(statement.value) + 1
        elif isinstance(statement, External) and statement.op == matmul:
            work = sizes.multiply(statement.targets[0].count, statement.scalars[0])
        elif isinstance(statement, External) and not isinstance(statement.op, UserCall):
            work = sizes.multiply(32, statement.inputs()[0].count)
        elif isinstance(statement, Call | External):
            work = unknown
        else:
            inside = sizes.total(
                estimated_work(inner, unknown, is_ready) for inner in statement.blocks()
            )
            work = sizes.multiply(_steps(statement), inside)
        ends_early = isinstance(statement, Loop) and statement.stop is not None
        is_known = isinstance(work, int) or (
            not work.free and all(is_ready(buffer_of(load).storage) for load in loads_in([work]))
        )
        if is_known and max(sizes.terms_of(work).values(), default=0) > _MOST_WORK:
            work = _MOST_WORK
        parts.append(work if is_known and (_is_brief(work) or not ends_early) else unknown)
    return sizes.total(parts)


def _steps(statement: Statement) -> Size:
    if isinstance(statement, For):  # a part of a range is counted by the loop over the parts
        return 1 if isinstance(statement.stop, Node) and statement.stop.free else statement.stop
    return statement.length if isinstance(statement, Loop) else 1
