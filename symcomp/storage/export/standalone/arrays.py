"""What generated code does with arrays, for Numba's own front end and NumPy's arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numba.np import arrayobj

from symcomp.backends.cpu.compiler.target import Pointer
from symcomp.backends.cpu.status import ROUTINE_SLOTS
from symcomp.storage.export.standalone.native import ADDRESS, LARGEST, WORD, jit, release


@register_jitable
def empty(shape: Any, dtype: Any, slot: int = 0, result: int = 0) -> Any:
    """Give a new array. Only symcomp's own runtime keeps memory in slots."""
    size = 8.0
    for length in (np.int64(1), *shape):
        size *= length
    if size > LARGEST:
        raise MemoryError("could not allocate an array")
    return np.empty(shape, dtype)


def _array(
    context: Any, builder: ir.IRBuilder, kind: Any, data: Any, shape: Sequence, owner: Any
) -> ir.Value:
    strides = [WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for size in reversed(shape):
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(kind)(context, builder)
    arrayobj.populate_array(array, data, shape, strides[1:], strides[-1], owner)
    return array._getvalue()


@intrinsic(prefer_literal=True)
def on_stack(typing: Any, dtype: Any, *shape: Any) -> Any:
    """Give an array of a constant shape in this function's frame."""
    if not all(isinstance(size, types.IntegerLiteral) for size in shape):
        return None
    kind, sizes = (
        types.Array(dtype.instance_type, len(shape), "C"),
        [n.literal_value for n in shape],
    )

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        data = cgutils.alloca_once(
            builder, context.get_data_type(kind.dtype), int(np.prod(sizes)) + 1
        )
        return _array(context, builder, kind, data, [*map(WORD, sizes)], None)

    return kind(dtype, types.StarArgTuple.from_types(shape)), emit


@intrinsic
def reshaped(typing: Any, array: Any, shape: Any) -> Any:
    """Like NumPy's, but it checks nothing, and a first size of -1 suits an empty array too."""
    kind = array.copy(ndim=len(shape))

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        old = context.make_array(array)(context, builder, args[0])
        if sizes := cgutils.unpack_tuple(builder, args[1]):
            row = functools.reduce(builder.mul, sizes[1:], WORD(1))
            rows = builder.sdiv(
                old.nitems, builder.select(cgutils.is_null(builder, row), WORD(1), row)
            )
            sizes[0] = builder.select(cgutils.is_neg_int(builder, sizes[0]), rows, sizes[0])
        context.nrt.incref(builder, array, args[0])
        return _array(context, builder, kind, old.data, sizes, old.meminfo)

    return kind(array, shape), emit


@register_jitable
def offset(array: Any, count: int) -> Any:
    """Give the elements from `count` on, for a routine."""
    return reshaped(array, (-1,))[count:]


def _for_each_array(retype: Callable, change: Callable) -> Any:
    """An intrinsic that changes the arrays of a tuple, which the caller keeps alive."""

    def typed(typing: Any, items: Any) -> Any:
        kinds = [retype(x) if isinstance(x, types.Array) else x for x in items]
        changed = types.BaseTuple.from_types(kinds)

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            values = cgutils.unpack_tuple(builder, args[0])
            for k, kind in enumerate(items):
                if isinstance(kind, types.Array):
                    values[k] = change(context.make_array(kind)(context, builder, values[k]))
            return context.make_tuple(builder, changed, values)

        return changed(items), emit

    return intrinsic(typed)


def _without_owner(array: Any) -> ir.Value:
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()


borrowed = _for_each_array(lambda kind: kind, _without_owner)
_pointers = _for_each_array(lambda kind: Pointer(kind.dtype), lambda array: array.data)


@intrinsic
def _as_call(typing: Any, state: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.bitcast(context.make_array(state)(context, builder, args[0]).data, ADDRESS)

    return types.voidptr(state), emit


def on_arrays(routine: Any) -> Any:
    """A routine as a model calls it: with arrays, and with an exception for a status."""

    def call(*arguments: Any) -> None:
        state = on_stack(np.int64, ROUTINE_SLOTS)
        for k in range(ROUTINE_SLOTS):
            state[k] = 0
        status = routine(_as_call(state), *_pointers(arguments))
        for k in range(ROUTINE_SLOTS):
            release(state[k])
        if status:
            raise MemoryError("could not allocate an array")

    return jit(call)
