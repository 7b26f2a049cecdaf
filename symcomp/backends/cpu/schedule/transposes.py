"""Has register tiles transpose the dense operand and the result of a sparse product.

In ``X @ A`` those two copies can outweigh the product. A kernel stores one element at a time, which
for a tall array takes several times as long.
"""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.backends.cpu.sparse_checks import ProductByRows
from symcomp.loops.elements import Buffer, Load, load, own_indices
from symcomp.loops.statements import External, Procedure, Stage, Statement, procedures, with_blocks
from symcomp.ops.routine import Routine


class Transposed(Routine):
    """A copy of a matrix, transposed."""


def transpose_by_tiles(main: Procedure) -> None:
    for procedure in procedures(main):
        procedure.body = _in_block(procedure.body)


def _in_block(block: Sequence[Statement]) -> list[Statement]:
    products = (s for s in block if isinstance(s, External) and isinstance(s.op, ProductByRows))
    dense = {x for product in products for x in (product.operands[3], product.targets[0])}
    done: list[Statement] = []
    for statement in block:
        match statement:
            case Stage(target) if (x := _transposed(statement)) and dense & {x, target}:
                statement = External(Transposed(), [x], [target], statement.source)
        done.append(with_blocks(statement, _in_block))
    return done


def _transposed(stage: Stage) -> Buffer | None:
    """The matrix of which a stage is the transpose, and nothing more."""
    shape, op = stage.target.shape, stage.value.op
    if len(shape) != 2 or 1 in shape or stage.combine or not isinstance(op, Load):
        return None
    is_whole = stage.position == own_indices(shape) and stage.extents == shape
    is_other = op.buffer.shape == shape[::-1] and op.buffer.storage is not stage.target.storage
    if is_whole and is_other and stage.value is load(op.buffer, stage.position[::-1]):
        return op.buffer
    return None
