"""The passes that take the loop form to what the CPU's source writer prints, in order."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

from symcomp.backends.cpu.schedule.kernels import STACK_BYTES, ChunkKernel, make_kernels
from symcomp.backends.cpu.schedule.lanes import thread_lanes
from symcomp.backends.cpu.schedule.polling import add_polls, unlock_interpreter
from symcomp.backends.cpu.schedule.product_updates import update_in_gemm
from symcomp.backends.cpu.schedule.transposes import transpose_by_tiles
from symcomp.loops.forms import Forms
from symcomp.loops.memory import place_buffers
from symcomp.loops.outlining import as_call, outline_procedures
from symcomp.loops.pipeline import Pass
from symcomp.loops.statements import (
    Check,
    External,
    Matrix,
    Procedure,
    Statement,
    after_checks,
    all_statements,
)
from symcomp.ops.matmul import matmul

_LARGEST_ON_STACK = 256
_MOST_CHECKS_IN_LINE = 3


def set_checks_aside(main: Procedure) -> None:
    """Makes a procedure of each long run of checks that stands between the model's steps."""
    start = after_checks(main.body)
    runs = groupby(main.body[start:], lambda s: isinstance(s, Check) and s.source is not None)
    del main.body[start:]
    for are_checks, statements in runs:
        if len(run := list(statements)) > _MOST_CHECKS_IN_LINE and are_checks:
            run = [replace(as_call(run, (), "checks", Forms()), source=None)]
        main.body += run


def outline(main: Procedure) -> None:
    outline_procedures(main, for_length=True, alone=_product_name)


def _product_name(statement: Statement) -> str | None:
    """Products are procedures, so that their strides stay out of the model's steps."""
    if not isinstance(statement, External) or statement.op != matmul:
        return None
    letters = "".join("nt"[x.transposed] for x in statement.operands if isinstance(x, Matrix))
    return f"matmul_{letters}".removesuffix("_nn") + "_add" * (len(statement.operands) > 2)


def plan_memory(main: Procedure) -> None:
    kernels = [s for s in all_statements(main) if isinstance(s, ChunkKernel)]
    place_buffers(main, {b for k in kernels for b in k.private}, _LARGEST_ON_STACK, STACK_BYTES)
    first = main.memory.spare_slot  # one kernel runs at a time, so all share the slots after these
    for kernel in kernels:
        large = (x for x in kernel.by_chunk if x.count != 1)
        main.memory.slots.update({array: slot for slot, array in enumerate(large, first)})


PASSES: list[Pass] = [
    unlock_interpreter,
    update_in_gemm,
    transpose_by_tiles,
    thread_lanes,
    make_kernels,
    add_polls,
    set_checks_aside,
    outline,
    plan_memory,
]
