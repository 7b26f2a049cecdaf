"""How routines call SciPy's BLAS and LAPACK.

Their integers have 32 or 64 bits, depending on how SciPy was built. Each is passed by reference in
64 bits with a value that fits in 32, which on a little-endian processor suits both.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic

from symcomp.backends.cpu.compiler.short_calls import WORD, members
from symcomp.backends.cpu.routines.shared import Array
from symcomp.backends.cpu.scalars import maximum, select
from symcomp.backends.cpu.status import TOO_LARGE_FOR_BLAS
from symcomp.backends.cpu.support import VOID, call_native, routine
from symcomp.graph.dtypes import DTYPES

_LARGEST_SIZE = 2**31 - 1
_SMALL_PRODUCT = 1 << 16  # multiplications up to which OpenBLAS never threads
_COMPLEX_NAMES = {"?syevd": "?heevd", "?orglq": "?unglq"}
_LETTERS = {getattr(types, row.numba): row.blas for row in DTYPES.values() if row.blas}


@routine
def gemm(
    flip_a: bool, flip_b: bool, m: int, n: int, k: int, alpha: float,
    a: Array, lda: int, b: Array, ldb: int, beta: float, c: Array, ldc: int,
) -> None:  # fmt: skip
    """Set the row-major m-by-n `c` to ``alpha * a @ b + beta * c``; a zero `beta` ignores `c`."""
    if m * n == 0:
        return
    # BLAS rejects a stride shorter than a row even when there is no second row.
    lda = maximum(lda, select(flip_a, m, maximum(k, 1)))
    ldb = maximum(ldb, select(flip_b, maximum(k, 1), n))
    threads = select(m * n * k > _SMALL_PRODUCT, 1, 0)
    if (k == 0) | (m > 1) & (n > 1):  # gemv would not apply beta after an empty sum
        # Fortran is column-major, so it is asked for the transposed product.
        first, second = letter("TN", flip_b), letter("TN", flip_a)
        fortran(threads, "?gemm", first, second, n, m, k, alpha, b, ldb, a, lda, beta, c, ldc)
        return
    if n == 1:
        matrix, stride, along_rows, x, step = a, lda, not flip_a, b, select(flip_b, 1, ldb)
    else:
        matrix, stride, along_rows, x, step = b, ldb, flip_b, a, select(flip_a, lda, 1)
    width, height = select(along_rows, k, m * n), select(along_rows, m * n, k)
    fortran(
        threads, "?gemv", letter("TN", along_rows), width, height, alpha, matrix, stride,
        x, step, beta, c, select(n == 1, ldc, 1),
    )  # fmt: skip


def _precision(kinds: Any) -> types.Number:
    """The type that a routine is named for, which is complex if any array is."""
    found = {kind.dtype for kind in kinds if isinstance(kind, types.CPointer)} & _LETTERS.keys()
    if len({getattr(kind, "underlying_float", kind) for kind in found}) != 1:
        raise TypingError("BLAS needs pointers that are all of one precision")
    return max(found, key=lambda kind: kind.bitwidth)


def _checked(builder: ir.IRBuilder, size: ir.Value) -> ir.Value:
    """Abandon the call if a size is too large for a Fortran integer."""
    with builder.if_then(builder.icmp_signed(">", size, WORD(_LARGEST_SIZE)), likely=False):
        builder.ret(ir.IntType(32)(TOO_LARGE_FOR_BLAS))  # Numba's callers pass this code up
    return size


@intrinsic(prefer_literal=True)
def letter(typing: Any, pair: Any, condition: Any) -> Any:
    """Choose an option for `fortran`: the first of two letters if `condition`, else the second."""
    if not isinstance(pair, types.StringLiteral):
        return None

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.select(args[1], *(ir.IntType(8)(ord(x)) for x in pair.literal_value))

    return types.uint8(pair, types.boolean), emit


@intrinsic(prefer_literal=True)
def fortran(typing: Any, threads: Any, name: Any, *arguments: Any) -> Any:
    """Call a subroutine such as "dpotrf", or "?potrf" for the precision of the pointers.

    OpenBLAS is held to `threads` meanwhile; 0 spares that for a call that it would not thread.
    Numbers and one-letter strings are passed by reference. Integer arrays, `info` among them, need
    64 bits for each element, and must be zero beforehand if they are to be read. A pair of
    tuples holds arguments that the real routine takes, and those that the complex one takes.
    """
    if not isinstance(name, types.StringLiteral) or types.unicode_type in arguments:
        return None
    real = _precision(arguments)
    is_complex, named = isinstance(real, types.Complex), name.literal_value
    named = _COMPLEX_NAMES.get(named, named) if is_complex else named
    symbol = "symcomp_fortran_" + named.replace("?", _LETTERS[real])

    def taken(builder: ir.IRBuilder, values: ir.Value) -> Iterator[tuple[ir.Value, Any]]:
        for value, kind in zip(members(builder, values), arguments):
            if isinstance(kind, types.BaseTuple):
                own = builder.extract_value(value, int(is_complex))
                yield from zip(cgutils.unpack_tuple(builder, own), kind[int(is_complex)])
            else:
                yield value, kind

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        references = []
        for value, kind in taken(builder, args[2]):
            if isinstance(kind, types.StringLiteral):
                value = ir.IntType(8)(ord(kind.literal_value))
            elif kind == types.uint8:
                pass  # from `letter`
            elif isinstance(kind, types.Integer):
                value = _checked(builder, context.cast(builder, value, kind, types.int64))
            elif isinstance(kind, types.Float):
                value = context.cast(builder, value, kind, real)
            elif not isinstance(kind, types.CPointer):
                raise TypingError(f"cannot pass {kind} to {name.literal_value}")
            is_pointer = isinstance(kind, types.CPointer)
            references.append(value if is_pointer else cgutils.alloca_once_value(builder, value))
        is_held = builder.icmp_signed(">", args[0], WORD(0))
        with builder.if_then(is_held):
            call_native(builder, "symcomp_hold_blas", VOID, args[:1])
        call_native(builder, symbol, VOID, references)
        with builder.if_then(is_held):
            call_native(builder, "symcomp_release_blas", VOID, [])

    return types.void(types.int64, name, types.StarArgTuple.from_types(arguments)), emit
