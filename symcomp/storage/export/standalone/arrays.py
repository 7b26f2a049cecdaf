"""Passes NumPy arrays into and out of an exported driver, from compiled code."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload
from numba.np import arrayobj, numpy_support

from symcomp.backends.cpu.compiler.target import Pointer
from symcomp.backends.cpu.support import routine
from symcomp.storage.export.standalone.native import ADDRESS, FIRST_HANDLE, HEADER, WORD, release
from symcomp.tensor.conversion import may_change


def as_input(value: Any, dtype: Any, rank: int) -> Any:
    """In compiled code, give a number or an array as a C-ordered array of this type."""


@overload(as_input, prefer_literal=True, strict=False)
def _as_input(value: Any, dtype: Any, rank: Any) -> Any:
    if not isinstance(rank, types.IntegerLiteral):
        return None
    wanted, is_array = numpy_support.as_dtype(dtype.instance_type), isinstance(value, types.Array)
    given = numpy_support.as_dtype(value.dtype if is_array else types.unliteral(value))
    fits = np.can_cast(given, wanted) or (not is_array and wanted.kind == "f" and given.kind != "c")
    if getattr(value, "ndim", 0) != rank.literal_value or not fits:
        raise TypingError(f"an input has {rank.literal_value} dimensions of {wanted}, not {value}")
    if wanted.kind == "f" and given != wanted and may_change(given, wanted.name):
        return _by_rounding if given.kind == "f" else _exactly
    if not is_array:
        return lambda value, dtype, rank: np.array(value, dtype)
    if given == wanted and value.layout == "C" and value.aligned:
        return lambda value, dtype, rank: value
    return lambda value, dtype, rank: value.copy().astype(dtype)


def _exactly(value: Any, dtype: Any, rank: Any) -> Any:
    integers = np.asarray(value).copy()
    result = integers.astype(dtype)
    for given, held in zip(integers.flat, result.astype(integers.dtype).flat):
        if given != held:
            raise TypeError("casting an integer to a float input would lose information")
    return result


def _by_rounding(value: Any, dtype: Any, rank: Any) -> Any:
    result = np.array(value, dtype)
    if np.isinf(result.item()) != np.isinf(value) or (result.item() == 0) != (value == 0):
        raise TypeError("a number is out of the range of a float32 input")
    return result


@intrinsic
def data_of(typing: Any, array: Any) -> Any:
    """Point to the elements of an array, which the caller keeps alive."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return context.make_array(array)(context, builder, args[0]).data

    return Pointer(array.dtype)(array), emit


@intrinsic
def as_call(typing: Any, state: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.bitcast(args[0], ADDRESS)

    return types.voidptr(state), emit


@intrinsic
def present(typing: Any, results: Any) -> Any:
    """Give results that are known not to be None."""
    kind = results.type if isinstance(results, types.Optional) else results

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        context.nrt.incref(builder, kind, args[0])
        return args[0]

    return kind(kind), emit


@routine
def begin(state: Any, length: int) -> Any:
    """Give the `call` that a driver takes."""
    for k in range(length):
        state[k] = 0
    return as_call(state)


@routine
def finish(state: Any, length: int) -> None:
    """Free the scratch memory, and any result that has not been taken."""
    for k in range(FIRST_HANDLE, length):
        release(state[k])


@intrinsic(prefer_literal=True)
def take(typing: Any, state: Any, index: Any, dtype: Any, rank: Any) -> Any:
    """Give a result as an array, which from now on owns its block."""
    if not isinstance(rank, types.IntegerLiteral):
        return None
    kind = types.Array(dtype.instance_type, rank.literal_value, "C")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        place = builder.gep(
            args[0], [builder.add(builder.mul(args[1], WORD(2)), WORD(FIRST_HANDLE))]
        )
        block = builder.inttoptr(builder.load(place), ADDRESS)
        builder.store(WORD(0), place)
        start = context.nrt.meminfo_data(builder, block)
        sizes = builder.bitcast(start, WORD.as_pointer())
        shape = [builder.load(builder.gep(sizes, [WORD(k)])) for k in range(kind.ndim)]
        strides = [WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
        for size in reversed(shape):
            strides.insert(0, builder.mul(strides[0], size))
        array = context.make_array(kind)(context, builder)
        data = builder.bitcast(builder.gep(start, [WORD(HEADER)]), array.data.type)
        arrayobj.populate_array(array, data, shape, strides[1:], strides[-1], block)
        return array._getvalue()

    return kind(state, types.int64, dtype, rank), emit
