"""What generated code does with arrays, for Numba's own front end and NumPy's arrays."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model
from numba.np import arrayobj

from symcomp.backends.cpu.compiler.target import Pointer
from symcomp.backends.cpu.status import ROUTINE_SLOTS
from symcomp.storage.export.standalone.calling import Failure
from symcomp.storage.export.standalone.native import ADDRESS, WORD, free, jit

_NO_ROOM = "cannot allocate {0:,.0f} bytes"


class Direct(types.Array):
    """An array whose indices are never negative, since a test for that keeps loops scalar."""

    def __init__(self, like: types.Array) -> None:
        super().__init__(like.dtype, like.ndim, "C", not like.mutable, f"direct {like.name}")


register_model(Direct)(models.ArrayModel)


def _address(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
    kind, index = signature.args[:2]
    is_tuple = isinstance(index, types.BaseTuple)
    given = zip(cgutils.unpack_tuple(builder, args[1]), index) if is_tuple else [(args[1], index)]
    indices = [context.cast(builder, *each, types.int64) for each in given]
    array = context.make_array(kind)(context, builder, args[0])
    return cgutils.get_item_pointer(context, builder, kind, array, indices)


@lower_builtin(operator.getitem, Direct, types.Integer)
@lower_builtin(operator.getitem, Direct, types.BaseTuple)
def _read(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
    address = _address(context, builder, signature, args)
    return arrayobj.load_item(context, builder, signature.args[0], address)


@lower_builtin(operator.setitem, Direct, types.Integer, types.Any)
@lower_builtin(operator.setitem, Direct, types.BaseTuple, types.Any)
def _write(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
    kind, address = signature.args[0], _address(context, builder, signature, args)
    value = context.cast(builder, args[2], signature.args[2], kind.dtype)
    arrayobj.store_item(context, builder, kind, value, address)


@intrinsic
def _width(typing: Any, dtype: Any) -> Any:
    return types.int64(dtype), lambda *_: WORD(np.dtype(dtype.instance_type.name).itemsize)


@register_jitable
def empty(shape: Any, dtype: Any, slot: int = 0, result: int = 0, error: str = _NO_ROOM) -> Any:
    """Give a new array. Only symcomp's own runtime keeps memory in slots."""
    size = np.float64(_width(dtype))
    for length in (np.int64(1), *shape):
        size *= length
    return _filling(_memory(size, error), shape, dtype)


@jit
def _memory(size: float, error: str) -> Any:
    """Bytes, so that the way to the error is compiled once for all kinds of array."""
    try:
        if size <= 2.0**62:
            return np.empty(int(size), np.uint8)
    except Exception:
        pass
    raise Failure(("MemoryError", error), size)


@intrinsic
def _filling(typing: Any, memory: Any, shape: Any, dtype: Any) -> Any:
    kind = Direct(types.Array(dtype.instance_type, len(shape), "C"))

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        raw = context.make_array(memory)(context, builder, args[0])
        given = zip(cgutils.unpack_tuple(builder, args[1]), shape)
        sizes = [context.cast(builder, *each, types.int64) for each in given]
        data = builder.bitcast(raw.data, context.get_data_type(kind.dtype).as_pointer())
        context.nrt.incref(builder, memory, args[0])
        return _array(context, builder, kind, data, sizes, raw.meminfo)

    return kind(memory, shape, dtype), emit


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
        Direct(types.Array(dtype.instance_type, len(shape), "C")),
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
    kind = Direct(array.copy(ndim=len(shape)))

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


def _for_each_array(retype: Callable, change: Callable = lambda array: array._getvalue()) -> Any:
    """An intrinsic that changes an array, or the arrays of a tuple."""

    def typed(typing: Any, given: Any) -> Any:
        is_tuple = isinstance(given, types.BaseTuple)
        items = given if is_tuple else [given]
        kinds = [retype(x) if isinstance(x, types.Array) else x for x in items]
        changed = types.BaseTuple.from_types(kinds) if is_tuple else kinds[0]

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            values = cgutils.unpack_tuple(builder, args[0]) if is_tuple else list(args)
            for k, kind in enumerate(items):
                if isinstance(kind, types.Array):
                    values[k] = change(context.make_array(kind)(context, builder, values[k]))
            value = context.make_tuple(builder, changed, values) if is_tuple else values[0]
            context.nrt.incref(builder, changed, value)
            return value

        return changed(given), emit

    return intrinsic(typed)


def _without_owner(array: Any) -> ir.Value:
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()


ordinary = _for_each_array(lambda kind: kind.copy())
# The caller keeps these alive.
borrowed = _for_each_array(Direct, _without_owner)
_pointers = _for_each_array(lambda kind: Pointer(kind.dtype), lambda array: array.data)


@intrinsic
def _as_call(typing: Any, address: Any) -> Any:
    return types.voidptr(address), lambda _, builder, __, args: builder.inttoptr(args[0], ADDRESS)


def on_arrays(routine: Any) -> Any:
    """A routine as a model calls it: with arrays, and with an exception for a status."""

    def call(*arguments: Any) -> None:
        state = on_stack(np.uint64, ROUTINE_SLOTS)
        for k in range(ROUTINE_SLOTS):
            state[k] = 0
        status = routine(_as_call(state.ctypes.data), *_pointers(arguments))
        for k in range(ROUTINE_SLOTS):
            free(state[k])
        if status:
            raise MemoryError("cannot allocate the workspace of a routine")

    return jit(call)
