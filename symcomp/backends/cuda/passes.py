"""The passes that take the loop form to what the CUDA source writer prints, in order."""

from __future__ import annotations

import itertools

from symcomp.backends.cuda.schedule.axes import index_by_axes
from symcomp.backends.cuda.schedule.merging import merge_kernels
from symcomp.backends.cuda.schedule.narrowing import narrow_totals
from symcomp.backends.cuda.schedule.planning import make_kernels
from symcomp.backends.cuda.schedule.statements import GridKernel, host_variables
from symcomp.loops.memory import place_buffers
from symcomp.loops.outlining import outline_procedures
from symcomp.loops.pipeline import Pass
from symcomp.loops.statements import (
    Allocate,
    Procedure,
    after_checks,
    all_statements,
    procedures,
)


def outline(main: Procedure) -> None:
    """The host's code is plain Python, whose length does no harm."""
    outline_procedures(main, for_length=False, by_value=host_variables(main))


def plan_memory(main: Procedure) -> None:
    """Scalars on the device get a slot each, once, so that no loop allocates them again."""
    placed = {b for s in all_statements(main) if isinstance(s, GridKernel) for b in s.private}
    placed |= host_variables(main)
    place_buffers(main, placed, -1, -1)
    spare = itertools.count(main.memory.spare_slot)
    for procedure in procedures(main):
        written = dict.fromkeys(b for statement in procedure.body for b in statement.writes)
        if scalars := [b for b in written if b.is_variable and b not in placed]:
            main.memory.slots.update(zip(scalars, spare))
            procedure.body.insert(after_checks(procedure.body), Allocate(scalars))


PASSES: list[Pass] = [
    narrow_totals,
    make_kernels,
    index_by_axes,
    merge_kernels,
    outline,
    plan_memory,
]
