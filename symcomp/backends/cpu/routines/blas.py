"""Intrinsics through which a generated CPU module calls SciPy's BLAS and LAPACK.

Their integers have 32 or 64 bits, depending on how SciPy was built. Each is passed by reference in
64 bits with a value that fits in 32, which on a little-endian processor suits both.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic

from symcomp.backends.cpu.compiler.short_calls import WORD
from symcomp.backends.cpu.status import TOO_LARGE_FOR_BLAS
from symcomp.backends.cpu.support import CALL, VOID, call_native

__all__ = ["fortran", "gemm", "letter"]

_LARGEST_SIZE = 2**31 - 1
_LETTERS = {types.float32: "s", types.float64: "d"}


def _precision(kinds: Any) -> types.Float:
    found = {kind.dtype for kind in kinds if isinstance(kind, types.CPointer)} & _LETTERS.keys()
    if len(found) != 1:
        raise TypingError("BLAS needs pointers that are all float32 or all float64")
    return found.pop()


def _checked(builder: ir.IRBuilder, size: ir.Value) -> ir.Value:
    """Abandon the call if a size is too large for a Fortran integer."""
    with builder.if_then(builder.icmp_signed(">", size, WORD(_LARGEST_SIZE)), likely=False):
        builder.ret(ir.IntType(32)(TOO_LARGE_FOR_BLAS))  # Numba's callers pass this code up
    return size


@intrinsic
def gemm(
    typing: Any,
    transpose_a: Any,
    transpose_b: Any,
    m: Any,
    n: Any,
    k: Any,
    alpha: Any,
    a: Any,
    lda: Any,
    b: Any,
    ldb: Any,
    beta: Any,
    c: Any,
    ldc: Any,
) -> Any:
    """Set the row-major m-by-n `c` to ``alpha * a @ b + beta * c``; a zero `beta` ignores `c`."""
    real, size, flag = _precision([a, b, c]), types.int64, types.boolean
    if not a == b == c:
        raise TypingError(f"cannot multiply {a} by {b} into {c}")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        values = [
            _checked(builder, value) if kind == size else value
            for value, kind in zip(args, signature.args)
        ]
        call_native(builder, f"symcomp_{_LETTERS[real]}gemm", VOID, values)

    return types.void(flag, flag, *[size] * 3, real, a, size, b, size, real, c, size), emit


@intrinsic(prefer_literal=True)
def letter(typing: Any, pair: Any, condition: Any) -> Any:
    """Choose an option for `fortran`: the first of two letters if `condition`, else the second."""
    if not isinstance(pair, types.StringLiteral):
        return None

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.select(args[1], *(ir.IntType(8)(ord(x)) for x in pair.literal_value))

    return types.uint8(pair, types.boolean), emit


@intrinsic(prefer_literal=True)
def fortran(typing: Any, call: Any, name: Any, *arguments: Any) -> Any:
    """Call a subroutine such as "dpotrf", or "?potrf" for the precision of the pointers.

    Numbers and one-letter strings are passed by reference. Integer arrays, `info` among them, need
    64 bits for each element, and must be zero beforehand if they are to be read.
    """
    if not isinstance(name, types.StringLiteral) or types.unicode_type in arguments:
        return None
    real = _precision(arguments)
    symbol = "symcomp_fortran_" + name.literal_value.replace("?", _LETTERS[real])

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        references, integers = [], []
        for value, kind in zip(cgutils.unpack_tuple(builder, args[2]), arguments):
            if isinstance(kind, types.StringLiteral):
                value = ir.IntType(8)(ord(kind.literal_value))
            elif kind == types.uint8:
                pass  # from `letter`
            elif isinstance(kind, types.Integer):
                integers.append(context.cast(builder, value, kind, types.int64))
                value = _checked(builder, integers[-1])
            elif isinstance(kind, types.Float):
                value = context.cast(builder, value, kind, real)
            elif not isinstance(kind, types.CPointer):
                raise TypingError(f"cannot pass {kind} to {name.literal_value}")
            is_pointer = isinstance(kind, types.CPointer)
            references.append(value if is_pointer else cgutils.alloca_once_value(builder, value))
        m, n = integers[:2]  # the dimensions; later ones may be sizes of workspaces
        largest = builder.select(builder.icmp_signed(">", m, n), m, n)
        serial = call_native(builder, "symcomp_blas_enter", WORD, [largest])
        call_native(builder, symbol, VOID, references)
        call_native(builder, "symcomp_blas_leave", VOID, [serial])

    return types.void(CALL, name, types.StarArgTuple.from_types(arguments)), emit
