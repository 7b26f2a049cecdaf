"""Emits the call of a compiled function inside the user's own Numba code."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.np import arrayobj
from numba.np.numpy_support import as_dtype

from symcomp.backends.cpu.compiler.short_calls import CODE, WORD, in_words, word_at
from symcomp.backends.cpu.runtime.arguments import exact_integers
from symcomp.backends.cpu.runtime.foreign import FIRST_CONSTANT, FailedCall
from symcomp.graph.dtypes import COMPLEX, DTYPES
from symcomp.graph.sizes import LARGEST_ARGUMENT

_ADDRESS, _WORDS = cgutils.voidptr_t, WORD.as_pointer()
_MAKE = ir.FunctionType(_ADDRESS, [_WORDS, WORD, WORD, WORD, _WORDS])
_RUN = ir.FunctionType(CODE, [_WORDS, _WORDS, WORD, _WORDS, _MAKE.as_pointer()])
_OWNER = types.MemInfoPointer(types.voidptr)
_FLOATS = ir.FloatType, ir.DoubleType
_ALIGNMENT = 64


class Input(NamedTuple):
    label: str
    dtype: str
    shape: tuple[int | None, ...]
    downcast: bool  # whether a cast may lose information

    def accepts(self, kind: types.Type) -> bool:
        """As in a call from Python, where a number has no width of its own."""
        is_array = isinstance(kind, types.Array)
        element = kind.dtype if is_array else kind
        if not isinstance(element, types.Boolean | types.Number):
            return False
        casting = "unsafe" if self.downcast else "safe" if is_array else "same_kind"
        is_whole = isinstance(kind, types.Integer) and self.dtype != "bool"
        if isinstance(element, types.Complex) or self.dtype in COMPLEX:
            casting, is_whole = "same_kind" if self.downcast else "safe", False
        fits = is_whole or np.can_cast(as_dtype(element), self.dtype, casting)  # type: ignore[arg-type]
        return fits and getattr(kind, "ndim", 0) == len(self.shape)


class Interface(NamedTuple):
    """All that the code of a call depends on."""

    constants: int
    inputs: tuple[Input, ...]
    returns: types.Type
    version: str  # since a caller from Numba's cache relies on the layout of a record

    def check(self, kinds: Sequence[types.Type]) -> None:
        if len(kinds) != len(self.inputs):
            labels = ", ".join(x.label for x in self.inputs) or "nothing"
            raise TypingError(f"the function takes {labels}, but {len(kinds)} values were given")
        for x, kind in zip(self.inputs, kinds):
            if not x.accepts(kind):
                raise TypingError(
                    f"{x.label} has {len(x.shape)} dimensions of {x.dtype}, not {kind}"
                )


def leaves_of(kind: types.Type) -> Iterator[types.Type]:
    if isinstance(kind, types.BaseTuple):
        for member in kind:
            yield from leaves_of(member)
    elif kind != types.none:
        yield kind


class CallEmitter:
    """Each result has `stride` words: its owner, or the value of a scalar, and then its shape."""

    def __init__(self, context: Any, builder: ir.IRBuilder, interface: Interface) -> None:
        self.context, self.builder, self.interface = context, builder, interface
        self.results = [*leaves_of(interface.returns)]
        self.stride = 1 + max((getattr(kind, "ndim", 0) for kind in self.results), default=0)
        self.copies: list[tuple[types.Type, ir.Value]] = []

    def call(self, record: ir.Value, kinds: Any, values: Any) -> ir.Value:
        builder, (constants, inputs, returns, _) = self.builder, self.interface
        # After an error, a `cfunc` returns what it finds here, which would otherwise be zero.
        if isinstance(returned := builder.function.args[0].type.pointee, _FLOATS):
            builder.store(returned(math.nan), builder.function.args[0])
        record = builder.bitcast(record, _WORDS)
        given = [*zip(inputs, self.flattened(kinds, values), strict=True)]
        sizes = [size for wanted, argument in given for size in self.sizes(wanted, *argument)]
        pointers = [self.word(record, FIRST_CONSTANT + k) for k in range(constants)]
        pointers += [self.pointer(wanted, *argument) for wanted, argument in given]
        are_one = (builder.zext(builder.icmp_signed("==", n, WORD(1)), WORD) for n in sizes)
        bits = (builder.shl(bit, WORD(k % 64)) for k, bit in enumerate(are_one))
        room = in_words(builder, [WORD(0)] * (self.stride * len(self.results)))
        words, ones = in_words(builder, pointers + sizes), reduce(builder.or_, bits, WORD(0))
        run = self.word(record, 0, _RUN.as_pointer())
        succeeded = builder.call(run, [record, words, ones, room, self.maker()])
        starts = [builder.gep(room, [WORD(k * self.stride)]) for k in range(len(self.results))]
        with builder.if_then(cgutils.is_null(builder, succeeded), likely=False):
            for kind, start in zip(self.results, starts):
                if isinstance(kind, types.Array):
                    self.context.nrt.decref(builder, _OWNER, self.word(start, 0, _ADDRESS))
            self.fail()
        self.free_copies()
        return self.result(returns, iter(starts))

    def free_copies(self) -> None:
        for copy in self.copies:
            self.context.nrt.decref(self.builder, *copy)

    def fail(self, *reason: Any) -> None:
        self.free_copies()
        self.context.call_conv.return_user_exc(self.builder, FailedCall, reason)

    def word(self, words: ir.Value, k: int | ir.Value, held: ir.Type = WORD) -> ir.Value:
        return self.builder.load(word_at(self.builder, words, k, held))

    def flattened(self, kinds: Any, values: Any) -> Iterator[tuple[types.Type, ir.Value]]:
        for kind, value in zip(kinds, values):
            if isinstance(kind, types.BaseTuple):
                yield from self.flattened(kind, cgutils.unpack_tuple(self.builder, value))
            elif kind != types.none:
                yield kind, value

    def require(self, condition: ir.Value, error: type[Exception], message: str) -> None:
        with self.builder.if_then(self.builder.not_(condition), likely=False):
            self.fail(error, message)

    def sizes(self, wanted: Input, kind: types.Type, value: ir.Value) -> list[ir.Value]:
        """Checks the lengths that are declared, and gives the others."""
        if not wanted.shape:
            return []
        builder, volume = self.builder, WORD(1)
        shape = cgutils.unpack_tuple(builder, self.context.make_helper(builder, kind, value).shape)
        for axis, (size, declared) in enumerate(zip(shape, wanted.shape)):
            if declared is not None:
                message = f"axis {axis} of {wanted.label} must have length {declared}"
                self.require(builder.icmp_signed("==", size, WORD(declared)), ValueError, message)
            volume = builder.select(
                cgutils.is_null(builder, size), volume, builder.mul(volume, size)
            )
        message = f"{wanted.label} is too large: its lengths multiply to over 2**48"
        self.require(
            builder.icmp_unsigned("<=", volume, WORD(LARGEST_ARGUMENT)), ValueError, message
        )
        return [size for size, declared in zip(shape, wanted.shape) if declared is None]

    def pointer(self, wanted: Input, kind: types.Type, value: ir.Value) -> ir.Value:
        """The address of an argument's elements, in the input's dtype and in C's order."""
        context, builder, element = self.context, self.builder, from_dtype(np.dtype(wanted.dtype))
        if not isinstance(kind, types.Array):
            return cgutils.alloca_once_value(builder, self.converted(wanted, kind, value))
        array = context.make_array(kind)(context, builder, value)
        if (kind.dtype, kind.layout, kind.aligned) == (element, "C", True):
            return array.data
        plain = types.Array(element, kind.ndim, "C")
        shape = cgutils.unpack_tuple(builder, array.shape)
        copy = arrayobj._empty_nd_impl(context, builder, plain, shape)
        self.copies.append((plain, copy._getvalue()))
        with cgutils.loop_nest(builder, shape, WORD) as position:
            source = cgutils.get_item_pointer(context, builder, kind, array, position)
            number = arrayobj.load_item(context, builder, kind, source)
            target = cgutils.get_item_pointer(context, builder, plain, copy, position)
            builder.store(self.converted(wanted, kind.dtype, number), target)
        return copy.data

    def converted(self, wanted: Input, kind: types.Type, number: ir.Value) -> ir.Value:
        """A number as the input stores it. A float may round, but not to zero or infinity."""
        context, builder, element = self.context, self.builder, from_dtype(np.dtype(wanted.dtype))
        held = context.cast(builder, number, kind, element)
        if kind not in (element, types.boolean) and not (
            wanted.downcast or wanted.dtype in COMPLEX
        ):
            keeps = _keeps_float if isinstance(kind, types.Float) else _keeper(kind, wanted.dtype)
            kept = context.compile_internal(
                builder, keeps, types.boolean(kind, element), [number, held]
            )
            message = (
                f"{wanted.label} is {wanted.dtype}, and casting the {kind} given loses information"
            )
            self.require(kept, TypeError, message)
        return context.get_value_as_data(builder, element, held)

    def maker(self) -> ir.Function:
        """Defines the function through which a driver allocates its results, as Numba's arrays."""
        module, nrt = self.builder.module, self.context.nrt
        function = ir.Function(module, _MAKE, module.get_unique_name("symcomp.make"))
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        room, index, item_size, rank, shape = function.args
        start = builder.gep(room, [builder.mul(index, WORD(self.stride))])
        with builder.if_then(cgutils.is_null(builder, rank)):
            builder.ret(builder.bitcast(start, _ADDRESS))
        size = cgutils.alloca_once_value(builder, item_size)
        with cgutils.for_range(builder, rank) as loop:
            length = builder.load(builder.gep(shape, [loop.index]))
            builder.store(length, builder.gep(start, [builder.add(loop.index, WORD(1))]))
            product = builder.smul_with_overflow(builder.load(size), length)
            builder.store(builder.extract_value(product, 0), size)
            with builder.if_then(builder.extract_value(product, 1)):
                builder.ret(_ADDRESS(None))
        owner_at = word_at(builder, start, 0, _ADDRESS)
        nrt.decref(builder, _OWNER, builder.load(owner_at))  # from a variant that has failed
        owner = nrt.meminfo_alloc_aligned_unchecked(builder, builder.load(size), _ALIGNMENT)
        builder.store(owner, owner_at)
        with builder.if_then(cgutils.is_null(builder, owner)):
            builder.ret(owner)
        builder.ret(nrt.meminfo_data(builder, owner))
        return function

    def result(self, kind: types.Type, starts: Iterator[ir.Value]) -> ir.Value:
        context, builder = self.context, self.builder
        if isinstance(kind, types.BaseTuple):
            return context.make_tuple(builder, kind, [self.result(x, starts) for x in kind])
        if kind == types.none:
            return context.get_dummy_value()
        start, item = next(starts), context.get_data_type(getattr(kind, "dtype", kind))
        if not isinstance(kind, types.Array):
            return context.data_model_manager[kind].from_data(builder, self.word(start, 0, item))
        owner = self.word(start, 0, _ADDRESS)
        shape = [self.word(start, 1 + axis) for axis in range(kind.ndim)]
        strides = [WORD(context.get_abi_sizeof(item))]
        for size in reversed(shape):
            strides.insert(0, builder.mul(strides[0], size))
        data = builder.bitcast(context.nrt.meminfo_data(builder, owner), item.as_pointer())
        array = context.make_array(kind)(context, builder)
        return arrayobj.populate_array(
            array, data, shape, strides[1:], strides[-1], owner
        )._getvalue()


def _keeps_float(given: Any, held: Any) -> bool:
    return np.isinf(given) == np.isinf(held) and (given == 0) == (held == 0)


def _keeper(kind: types.Integer, dtype: str) -> Any:
    """A test of whether a dtype holds an integer exactly."""
    (low, high), own = exact_integers(DTYPES[dtype]), as_dtype(kind).type
    low, high = own(max(low, kind.minval)), own(min(high, kind.maxval))
    return lambda given, held: low <= given <= high
