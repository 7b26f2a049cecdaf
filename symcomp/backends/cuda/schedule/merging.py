"""Gives light kernels one launch between them, since a launch may cost more than their work."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from symcomp.backends.cuda.schedule.statements import THREAD, GridKernel, Section
from symcomp.graph import sizes
from symcomp.loops.elements import buffer_of, loads_in
from symcomp.loops.statements import Procedure, Statement, procedures, with_blocks
from symcomp.ops.formula import fn

# Each that waits keeps its operands alive.
_MOST_SECTIONS = 8


def merge_kernels(main: Procedure) -> None:
    for procedure in procedures(main):
        procedure.body = _merged(procedure.body)


def _merged(block: list[Statement]) -> list[Statement]:
    """Light kernels wait for one another, until some statement has to come after one."""
    done: list[Statement] = []
    waiting: list[GridKernel] = []

    def launch() -> None:
        done.extend([_in_one_launch(waiting)] if len(waiting) > 1 else waiting)
        waiting.clear()

    for statement in block:
        if any(_needs_later_launch(statement, earlier) for earlier in waiting):
            launch()
        if isinstance(statement, GridKernel) and statement.is_light:
            waiting.append(statement)
            if statement.checks or len(waiting) == _MOST_SECTIONS:
                launch()
        else:
            done.append(with_blocks(statement, _merged))
    launch()
    return done


def _needs_later_launch(statement: Statement, earlier: GridKernel) -> bool:
    written = earlier.writes.keys()
    shapes = loads_in(size for buffer in statement.writes for size in buffer.shape)
    if written & {buffer_of(load).storage for load in (*shapes, *statement.loads)}:
        return True
    is_for_one = isinstance(statement, GridKernel) and statement.is_light and statement.threads == 1
    if is_for_one and earlier.first_thread_writes:
        return False  # one thread's own reads and writes are in order
    touched = statement.reads.keys() | statement.writes.keys()
    return bool(written & touched or earlier.reads.keys() & statement.writes.keys())


def _in_one_launch(kernels: Sequence[GridKernel]) -> GridKernel:
    """A kernel that loops over its work takes any number of threads. The others take their own."""
    sections: list[Statement] = []
    for kernel in kernels:
        last = sizes.size_node(kernel.threads)
        takes_part = fn.less(0 if kernel.takes_any_threads else THREAD, last).node
        source = kernel.sources[-1] if kernel.sources else None
        sections.append(Section(takes_part, kernel.body, [], source))
    return GridKernel(
        functools.reduce(sizes.maximum, (kernel.threads for kernel in kernels)),
        sections,
        [buffer for kernel in kernels for buffer in kernel.private],
        [source for kernel in kernels for source in kernel.sources],
        is_spare=kernels[0].is_spare,
    )
