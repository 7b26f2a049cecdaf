"""Keeps compile time linear in a function that makes hundreds of calls to long scalar functions.

LLVM takes more than linear time over a long block. So only the first calls are inlined, and the
rest call one shared copy, which has vector variants for the loops around it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from llvmlite import ir
from numba.core import cgutils

from symcomp.backends.cpu.compiler.loop_hints import hint_loop

_inlined_left: ContextVar[float] = ContextVar("inlined_left", default=float("inf"))
_VECTOR_BITS = (128, 256, 512)


@contextmanager
def inlining_at_most(calls: int) -> Iterator[None]:
    token = _inlined_left.set(calls)
    try:
        yield
    finally:
        _inlined_left.reset(token)


def callee_for(function: ir.Function) -> ir.Function:
    """`function`, which is always inlined, or else its shared copy."""
    _inlined_left.set(_inlined_left.get() - 1)
    is_whole = isinstance(function.ftype.return_type, ir.IntType)
    return function if _inlined_left.get() >= 0 or is_whole else shared_copy(function, "N")


def shared_copy(function: ir.Function, masking: str) -> ir.Function:
    """With the masking "M", a vector loop that calls it under a condition skips it where it can."""
    dtype, module = function.ftype.return_type, function.module
    name = f"symcomp_shared_{masking}_" + function.name.partition(".")[2].replace(".", "_")
    if name not in module.globals:
        shared = ir.Function(module, function.ftype, name)
        builder = define_pure(shared, "noinline")
        builder.ret(builder.call(function, shared.args))
        width = 32 if isinstance(dtype, ir.FloatType) else 64
        counts = [bits // width for bits in _VECTOR_BITS]
        variants = {n: _wide(function, f"{name}_x{n}", n, masking == "M") for n in counts}
        offer_variants(shared, masking, variants)
    return module.globals[name]


def _wide(scalar: ir.Function, name: str, lanes: int, masked: bool) -> str:
    """Defines the function on vectors, as a loop over lanes that LLVM makes one vector step."""
    module, dtype, word = scalar.module, scalar.ftype.return_type, ir.IntType(64)
    vector, masks = ir.VectorType(dtype, lanes), [ir.VectorType(ir.IntType(1), lanes)] * masked
    wide = ir.Function(module, ir.FunctionType(vector, [vector] * len(scalar.args) + masks), name)
    builder = define_pure(wide, "noinline")
    rooms = [builder.alloca(vector) for _ in range(len(scalar.args) + 1)]
    if masked:
        active = builder.bitcast(wide.args[-1], ir.IntType(lanes))
        with builder.if_then(cgutils.is_null(builder, active), likely=True):
            builder.ret(vector(None))
    for value, room in zip(wide.args, rooms[:-1]):
        builder.store(value, room)
    with cgutils.for_range(builder, word(lanes)) as loop:
        *sources, result = (
            builder.gep(builder.bitcast(room, dtype.as_pointer()), [loop.index]) for room in rooms
        )
        builder.store(builder.call(scalar, [builder.load(source) for source in sources]), result)
        latch = builder.block
    hint_loop(latch.terminator, "unroll.disable")  # or the vectorizer sees no loop
    builder.ret(builder.load(rooms[-1]))
    return name


def define_pure(function: ir.Function, inlining: str) -> ir.IRBuilder:
    # Weak linkage keeps a variant alive until the vectorizer looks for it.
    function.linkage = "weak_odr"
    # Nothing reads errno, so the functions count as pure.
    _add_attributes(function, inlining, "readnone", "nounwind", "willreturn")
    return ir.IRBuilder(function.append_basic_block())


def offer_variants(scalar: ir.Function, masking: str, variants: dict[int, str]) -> None:
    """Tells the vectorizer the variant for each number of lanes: masked ("M") or not ("N")."""
    names = ",".join(
        f"_ZGV_LLVM_{masking}{lanes}{'v' * len(scalar.args)}_{scalar.name}({variant})"
        for lanes, variant in variants.items()
    )
    _add_attributes(scalar, f'"vector-function-abi-variant"="{names}"')


def _add_attributes(function: ir.Function, *attributes: str) -> None:
    # llvmlite's own `add` knows only some of LLVM's attributes.
    set.update(function.attributes, attributes)
