"""Decides where generated code looks for Ctrl-C: in each loop that memory does not keep short.

The pool looks between chunks. That is enough for a kernel which takes one step for each element of
some array. An innermost loop of a kernel never looks, since it would then not be vectorized.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from symcomp.codegen.cpu.status import WORK_BETWEEN_POLLS
from symcomp.graph import sizes
from symcomp.graph.node import Node, Size
from symcomp.lowering.elements import cost_of, index, is_small, loads_in
from symcomp.lowering.kernels import START, STOP, Kernel, work_of
from symcomp.lowering.statements import Call, For, Product, Repeat, Stage, Statement, Store, walk

# What counts for work that is not known beforehand. Where it is long, it polls by itself.
_UNKNOWN = WORK_BETWEEN_POLLS // 16
_MOST_WORK = 1 << 40  # that is told apart, so that estimates fit in int64
_STRIP = index("strip of steps")


@dataclass(eq=False)
class Poll(Statement):
    """Looks at some steps of a loop, whose index grows by `step`, and does `work` for each unit."""

    index: Node
    work: Size
    step: Size = 1

    def expressions(self) -> Iterable[Size]:
        return (self.index, self.work, *[self.step] * (self.step != 1))


def add_polls(body: Sequence[Statement]) -> None:
    """Changes the loops of a driver and of its kernels, in place."""
    for statement in list(walk(body)):
        if isinstance(statement, Repeat):
            work = estimated_work(statement.body, _UNKNOWN)
            if not _is_brief(sizes.multiply(statement.length, work)):
                statement.body.insert(0, Poll(statement.step, work))
        elif isinstance(statement, Kernel):
            arrays = [*statement.reads, *statement.writes]
            held = {size for array in arrays for size in (array.count, *array.shape)}
            steps = (sizes.product(stage.extents) for stage in statement.stages)
            if not all(count in held or _is_brief(count) for count in steps):
                _poll_in_kernel(statement.body, statement.extent, held)


def _poll_in_kernel(block: list[Statement], extent: Size, held: set[Size]) -> None:
    for position, loop in enumerate(block):
        if not isinstance(loop, For):
            continue
        length, work = (
            extent if loop.stop is STOP else loop.stop,
            estimated_work(loop.body, _UNKNOWN),
        )
        if _is_brief(sizes.multiply(length, work)):
            continue
        if any(isinstance(s, For) and not is_small([s.stop]) for s in walk(loop.body)):
            _poll_in_kernel(loop.body, extent, held)
            loop.body.insert(0, Poll(loop.index, work, loop.step))
        elif loop.start in (0, START) and length not in held and _may_be_endless(length):
            left = sizes.minimum(sizes.subtract(loop.stop, _STRIP), WORK_BETWEEN_POLLS)
            strip = For(loop.index, _STRIP, sizes.add(_STRIP, left), loop.body, loop.step)
            poll = Poll(_STRIP, work, WORK_BETWEEN_POLLS)
            block[position] = For(_STRIP, loop.start, loop.stop, [poll, strip], WORK_BETWEEN_POLLS)


def _is_brief(work: Size) -> bool:
    return isinstance(work, int) and work <= 8 * WORK_BETWEEN_POLLS


def _may_be_endless(length: Size) -> bool:
    """False for a sum of arguments' sizes."""
    is_product = any(len(atoms) > 1 for atoms in sizes.terms_of(length))
    return isinstance(length, int) or is_product or bool(loads_in([length]))


def estimated_work(block: Sequence[Statement], unknown: int) -> Size:
    """A rough count of operations, from what is known on entry. The rest count as `unknown`."""
    parts: list[Size] = []
    for statement in block:
        if isinstance(statement, Stage | Kernel):
            work = work_of(statement.stages if isinstance(statement, Kernel) else [statement])
        elif isinstance(statement, Store):
            work = cost_of(statement.value) + 1
        elif isinstance(statement, Product):
            work = sizes.multiply(statement.target.count, statement.inner)
        elif isinstance(statement, Call):
            work = sizes.multiply(32, statement.operands[0].count)
        else:
            inside = sizes.total(estimated_work(inner, unknown) for inner in statement.blocks())
            work = sizes.multiply(_steps(statement), inside)
        ends_early = isinstance(statement, Repeat) and statement.stop is not None
        is_known = isinstance(work, int) or not (work.free or loads_in([work]))
        if is_known and max(sizes.terms_of(work).values(), default=0) > _MOST_WORK:
            work = _MOST_WORK
        parts.append(work if is_known and (_is_brief(work) or not ends_early) else unknown)
    return sizes.total(parts)


def _steps(statement: Statement) -> Size:
    if isinstance(statement, For):  # a part of a range is counted by the loop over the parts
        return 1 if isinstance(statement.stop, Node) and statement.stop.free else statement.stop
    return statement.length if isinstance(statement, Repeat) else 1
