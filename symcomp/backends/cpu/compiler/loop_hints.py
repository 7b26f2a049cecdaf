"""Tells LLVM's optimizer how to treat one loop."""

import ast

from llvmlite import ir

from symcomp.loops.elements import SMALL

Hint = tuple[str, *tuple[ir.Constant, ...]]

# In statements. Between these lengths, a body waits for its own results and needs a second copy to
# keep the processor busy. LLVM would make none, or four of any length if the body holds a sum.
_LONG, _LONGEST_INTERLEAVED = 32, 64
_LONGEST_UNROLLED = 32  # about as far as LLVM goes of its own accord


def hint_for(
    name: str, bounds: list[ast.expr], body: list[ast.stmt], is_inner: bool, is_joining: bool
) -> Hint | None:
    """`is_inner` says that the loop lies inside another of a kernel."""
    if is_joining and not isinstance(bounds[-1], ast.Constant):
        return ("unroll.disable",)  # it has too little work to pay for compiling copies
    if len(body) <= _LONGEST_INTERLEAVED and is_inner and (how := unrolling_of(name, bounds, body)):
        return (how,)
    if len(body) > _LONG:
        copies = 1 if is_inner or len(body) > _LONGEST_INTERLEAVED else 2
        return "interleave.count", ir.IntType(32)(copies)
    return None


def unrolling_of(name: str, bounds: list[ast.expr], body: list[ast.stmt]) -> str | None:
    """The hint for a loop inside another of a kernel, if it is innermost and of a known length.

    Unrolled, it leaves the loop around it to be vectorized. A small one needs that however costly
    its body is. A longer one along a row is better vectorized itself, since lanes would gather.
    """
    parts = [part for statement in body for part in ast.walk(statement)]
    match bounds:
        case [ast.Constant(int(length))] if not any(isinstance(x, ast.For) for x in parts):
            if length <= SMALL:
                return "unroll.full"
            positions = (x.slice for x in parts if isinstance(x, ast.Subscript))
            tuples = (x.elts for x in positions if isinstance(x, ast.Tuple))
            columns = (ast.unparse(indices[-1]) for indices in tuples if indices)
            if length <= _LONGEST_UNROLLED and name in columns:
                return "unroll.disable"
    return None


def may_unroll(bounds: list[ast.expr], hint: Hint | None) -> bool:
    """Whether LLVM may do away with a loop, and vectorize the one around it."""
    match bounds:
        case [ast.Constant(int(length))]:
            return length <= _LONGEST_UNROLLED and hint != ("unroll.disable",)
    return False


def well_defined(builder: ir.IRBuilder, total: ir.Value) -> ir.Value:
    """The total that a loop leaves, marked as never undefined.

    Else LLVM freezes it if a later loop selects by it. That `freeze` moves to the sum's last step,
    and there hides the sum from the vectorizer.
    """
    fence = builder.module.declare_intrinsic(
        "llvm.arithmetic.fence", [total.type], ir.FunctionType(total.type, [total.type])
    )
    call = builder.call(fence, [total])
    set.add(call.fastmath, "noundef")  # llvmlite writes these where a result's attributes go
    return call


def hint_loop(latch: ir.Instruction, name: str, *values: ir.Constant) -> None:
    """Attach a hint to the loop that the branch `latch` closes."""
    module = latch.module
    content = module.add_metadata([f"llvm.loop.{name}", *values])
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, content)  # LLVM knows a loop's hints by this self-reference
    latch.set_metadata("llvm.loop", identity)
