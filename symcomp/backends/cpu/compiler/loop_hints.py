"""Tells LLVM's optimizer how to treat one loop."""

import ast

from llvmlite import ir

from symcomp.loops.elements import SMALL

_LONGEST_UNROLLED = 32  # about as far as LLVM goes of its own accord


def unrolling_of(name: str, bounds: list[ast.expr], body: list[ast.stmt]) -> str | None:
    """The hint for a loop inside another of a kernel, if it is innermost and of a known length.

    Unrolled, it leaves the loop around it to be vectorized. A small one needs that however costly
    its body is. A longer one along a row is better vectorized itself, since lanes would gather.
    """
    parts = [part for statement in body for part in ast.walk(statement)]
    match bounds:
        case [ast.Constant(int(length))] if not any(isinstance(x, ast.For) for x in parts):
            if length <= SMALL:
                return "llvm.loop.unroll.full"
            positions = (x.slice for x in parts if isinstance(x, ast.Subscript))
            tuples = (x.elts for x in positions if isinstance(x, ast.Tuple))
            columns = (ast.unparse(indices[-1]) for indices in tuples if indices)
            if length <= _LONGEST_UNROLLED and name in columns:
                return "llvm.loop.unroll.disable"
    return None


def hint_loop(latch: ir.Instruction, *hint: str | ir.Constant) -> None:
    """Attach a hint to the loop that the branch `latch` closes."""
    module = latch.module
    content = module.add_metadata(list(hint))
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, content)  # LLVM knows a loop's hints by this self-reference
    latch.set_metadata("llvm.loop", identity)
