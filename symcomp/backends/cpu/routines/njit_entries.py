"""Compiles the entry for a user's ``@njit`` function, which calls it without the interpreter."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import cfunc, from_dtype, types
from numba.core import cgutils
from numba.core.typing import fold_arguments
from numba.extending import intrinsic, is_jitted
from numba.np import arrayobj
from numba.np.numpy_support import as_dtype

from symcomp.backends.cpu import status
from symcomp.backends.cpu.compiler.short_calls import CODE, WORD, WORDS
from symcomp.backends.cpu.support import CALL, VOID, call_native
from symcomp.ops.user_functions import WEAKER_KINDS, Core, UserFunction

Cores = tuple[Core, ...]


def njit_entry(function: UserFunction) -> int | None:
    """The entry's address. There is none unless Numba returns the arrays and numbers declared."""
    dispatcher: Any = function.function
    if not is_jitted(dispatcher) or dispatcher.targetoptions.get("forceobj"):
        return None
    entry = _compiled(dispatcher, function.operands, function.results)
    return entry and entry.address


@functools.cache
def _compiled(dispatcher: Any, operands: Cores, results: Cores) -> Any:
    taken = tuple(map(_type_of, operands))
    signature = dispatcher.typingctx.resolve_function_type(types.Dispatcher(dispatcher), taken, {})
    if signature is None:
        given = ", ".join(map(str, taken))
        raise TypeError(f"the external function {dispatcher.__name__} does not take ({given})")
    compiled = dispatcher.overloads[signature.args]._replace(signature=signature)  # with `pysig`
    returned = signature.return_type
    kinds = returned if len(results) > 1 and isinstance(returned, types.BaseTuple) else [returned]
    if len(kinds) != len(results) or not all(map(_fits, kinds, results)):
        return None

    @intrinsic
    def all_cases(typing: Any, call: Any, function: Any, words: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> ir.Value:
            _Entry(context, builder, args).emit(compiled, taken, operands, results, kinds)
            return WORD(status.DONE)

        return types.int64(call, function, words), emit

    return cfunc(types.int64(CALL, types.int64, WORDS))(
        lambda call, function, words: all_cases(call, function, words)
    )


def _type_of(core: Core) -> types.Type:
    element = from_dtype(np.dtype(core.dtype))
    return types.Array(element, len(core.axes), "C") if core.axes else element


def _fits(kind: types.Type, core: Core) -> bool:
    """A number reaches Python without its width, so it is as weak here."""
    if isinstance(kind, types.Array):
        return (kind.dtype, kind.ndim) == (from_dtype(np.dtype(core.dtype)), len(core.axes))
    is_number = not core.axes and isinstance(kind, types.Boolean | types.Number)
    return is_number and as_dtype(kind).kind in WEAKER_KINDS[np.dtype(core.dtype).kind]


def _copy(array: np.ndarray) -> np.ndarray:
    return array.copy()


class _Stack(NamedTuple):
    """One array of a call, as its words describe it."""

    kind: types.Array  # of one case
    address: ir.Value
    cases: ir.Value
    shape: list[ir.Value]


class _Entry:
    """Emits the body of an entry, whose arguments are `args`."""

    def __init__(self, context: Any, builder: ir.IRBuilder, args: Any) -> None:
        self.context, self.builder, self.args = context, builder, args

    def emit(self, callee: Any, taken: Any, operands: Cores, results: Cores, kinds: Any) -> None:
        context, builder, signature = self.context, self.builder, callee.signature
        words = (builder.load(builder.gep(self.args[2], [WORD(k)])) for k in itertools.count())
        sources, targets = ([_stack(core, words) for core in x] for x in (operands, results))
        context.add_linking_libs([callee.library])
        with cgutils.for_range(builder, targets[0].cases) as loop:
            polled = call_native(builder, "symcomp_poll", CODE, [])
            with builder.if_then(cgutils.is_not_null(builder, polled), likely=False):
                self.leave(builder.sext(polled, WORD))
            given = [self.operand(x, loop.index) for x in sources]
            arguments = self.arguments(signature, [*zip(given, taken)])
            outcome, returned = context.call_internal_no_propagate(
                builder, callee.fndesc, signature, arguments
            )
            # Here, and not in a wrapper: Numba frees nothing while an exception passes through.
            for kind, value in zip(taken, given):
                context.nrt.decref(builder, kind, value)
            with builder.if_then(outcome.is_error, likely=False):
                self.raise_error(outcome)
            values = cgutils.unpack_tuple(builder, returned) if len(kinds) > 1 else [returned]
            stored = [self.store(*each, loop.index) for each in zip(values, kinds, targets)]
            context.nrt.decref(builder, signature.return_type, returned)
            with builder.if_then(builder.not_(functools.reduce(builder.and_, stored))):
                # Python has the words for a result that does not fit, and meets it again.
                self.leave(call_native(builder, "symcomp_call_python", WORD, self.args))

    def arguments(self, signature: Any, given: list[tuple[Any, types.Type]]) -> Any:
        """Values with their types, as the parameters take them: some by default, or in a tuple."""
        context, builder, wanted = self.context, self.builder, signature.args

        def single(k: int, _: Any, pair: Any) -> ir.Value:
            return context.cast(builder, *pair, wanted[k])

        def default(k: int, _: Any, value: Any) -> ir.Value:
            return context.get_constant_generic(builder, wanted[k], value)

        def starred(k: int, _: Any, pairs: Any) -> ir.Value:
            values = [context.cast(builder, *x, kind) for x, kind in zip(pairs, wanted[k])]
            return context.make_tuple(builder, wanted[k], values)

        return fold_arguments(signature.pysig, given, {}, single, default, starred)

    def leave(self, code: ir.Value) -> None:
        self.context.call_conv.return_value(self.builder, code)

    def raise_error(self, outcome: Any) -> None:
        python = self.context.get_python_api(self.builder)
        lock = python.gil_ensure()
        self.context.call_conv.raise_error(self.builder, python, outcome)
        call_native(self.builder, "symcomp_keep_error", VOID, self.args[:1])
        python.gil_release(lock)
        self.leave(WORD(status.RAISED))

    def case(self, stack: _Stack, lane: ir.Value) -> Any:
        """A view of the case that a lane has."""
        context, builder = self.context, self.builder
        element = context.get_data_type(stack.kind.dtype)
        strides = [WORD(context.get_abi_sizeof(element))]
        for length in reversed(stack.shape):
            strides.insert(0, builder.mul(strides[0], length))
        own = builder.select(builder.icmp_signed("==", stack.cases, WORD(1)), WORD(0), lane)
        address = builder.add(stack.address, builder.mul(own, strides[0]))
        data = builder.inttoptr(address, element.as_pointer())
        view = context.make_array(stack.kind)(context, builder)
        return arrayobj.populate_array(view, data, stack.shape, strides[1:], strides[-1], None)

    def operand(self, stack: _Stack, lane: ir.Value) -> ir.Value:
        view = self.case(stack, lane)
        if stack.shape:
            signature = stack.kind(stack.kind)
            return self.context.compile_internal(self.builder, _copy, signature, [view._getvalue()])
        return arrayobj.load_item(self.context, self.builder, stack.kind, view.data)

    def store(self, value: ir.Value, kind: types.Type, stack: _Stack, lane: ir.Value) -> ir.Value:
        """Copies a result to its place, and tells whether it fits there."""
        context, builder, view = self.context, self.builder, self.case(stack, lane)
        if not isinstance(kind, types.Array):
            number = context.cast(builder, value, kind, element := stack.kind.dtype)
            arrayobj.store_item(context, builder, stack.kind, number, view.data)
            if not isinstance(element, types.Integer) or kind in (element, types.boolean):
                return cgutils.true_bit
            wide = [
                (builder.sext if k.signed else builder.zext)(x, ir.IntType(128))
                for x, k in ((value, kind), (number, element))
            ]
            return builder.icmp_signed("==", *wide)
        array, fits = context.make_array(kind)(context, builder, value), cgutils.true_bit
        for pair in zip(cgutils.unpack_tuple(builder, array.shape), stack.shape):
            fits = builder.and_(fits, builder.icmp_signed("==", *pair))
        with builder.if_then(fits), cgutils.loop_nest(builder, stack.shape, WORD) as position:
            source = cgutils.get_item_pointer(context, builder, kind, array, position)
            target = cgutils.get_item_pointer(context, builder, stack.kind, view, position)
            builder.store(builder.load(source, align=1), target)
        return fits


def _stack(core: Core, words: Iterator[ir.Value]) -> _Stack:
    address, cases, *shape = itertools.islice(words, 2 + len(core.axes))
    kind = types.Array(from_dtype(np.dtype(core.dtype)), len(shape), "C")
    return _Stack(kind, address, cases, shape)
