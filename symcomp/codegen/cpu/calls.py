"""Writes the call of a library routine for an operation that is not made of loops."""

from __future__ import annotations

from symcomp.codegen.writer import Writer
from symcomp.lowering.late_rules import convolution_as_product
from symcomp.lowering.statements import Call

HOMES: dict[str, tuple[str, ...]] = {}
# Expansions of the operations that have no routine.
TARGET_RULES = [convolution_as_product]


def write_call(writer: Writer, call: Call, spare_slot: int) -> None:
    raise NotImplementedError(f"the cpu target cannot compile {call.op.label}")
