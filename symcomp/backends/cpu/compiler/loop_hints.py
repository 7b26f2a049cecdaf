"""Tells LLVM's optimizer how to treat one loop."""

from llvmlite import ir


def hint_loop(latch: ir.Instruction, *hint: str | ir.Constant) -> None:
    """Attach a hint to the loop that the branch `latch` closes."""
    module = latch.module
    content = module.add_metadata(list(hint))
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, content)  # LLVM knows a loop's hints by this self-reference
    latch.set_metadata("llvm.loop", identity)
