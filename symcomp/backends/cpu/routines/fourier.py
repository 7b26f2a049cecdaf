"""The Fourier transforms, by the pocketfft that NumPy brings."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from symcomp.backends.cpu.compiler.short_calls import WORD, in_words, members
from symcomp.backends.cpu.routines.shared import Array, shared
from symcomp.backends.cpu.runtime.pocketfft import POCKETFFT_PREFIX
from symcomp.backends.cpu.support import VOID, call_native, offset


@shared
def fourier(
    call: Any, x: Array, y: Array, outer: int, n: int, m: int, inner: int, forward: bool
) -> int:
    """From (outer, n, inner) to (outer, m, inner). The dtypes tell the kind of transform."""
    # Each call makes a plan, so it gets the longer of the other two axes.
    if outer * inner and outer < inner:
        for k in range(outer):
            given, found = offset(x, k * n * inner), offset(y, k * m * inner)
            _lines(given, found, (inner, n, m), (1, 1, inner), forward)
    elif outer * inner:
        for k in range(inner):
            _lines(
                offset(x, k), offset(y, k), (outer, n, m), (n * inner, m * inner, inner), forward
            )
    return 0


@intrinsic
def _lines(typing: Any, x: Any, y: Any, lengths: Any, strides: Any, forward: Any) -> Any:
    """The strides, in elements, are those between the lines of `x` and of `y`, and along both."""
    real = getattr(x.dtype, "underlying_float", x.dtype)
    triple = types.UniTuple(types.int64, 3)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        def stride(count: ir.Value, array: Any) -> ir.Value:
            return builder.mul(count, WORD(array.dtype.bitwidth // 8))

        def call(ufunc: str) -> None:
            symbol = f"{POCKETFFT_PREFIX}{ufunc}.{'f' if real == types.float32 else 'd'}"
            call_native(builder, symbol, VOID, [*(in_words(builder, v) for v in lists), direction])

        one = cgutils.alloca_once_value(builder, context.get_constant(real, 1))
        direction = cgutils.alloca_once_value(builder, builder.zext(args[4], ir.IntType(8)))
        counts, (in_x, in_y, along) = members(builder, args[2]), members(builder, args[3])
        steps = stride(in_x, x), WORD(0), stride(in_y, y), stride(along, x), stride(along, y)
        lists = [args[0], one, args[1]], counts, steps
        if x.dtype != real:
            call("irfft" if y.dtype == real else "fft")
            return
        with builder.if_else(builder.trunc(counts[1], ir.IntType(1))) as sides:
            for side, ufunc in zip(sides, ("rfft_n_odd", "rfft_n_even")):
                with side:
                    call(ufunc)

    return types.void(x, y, triple, triple, types.boolean), emit
