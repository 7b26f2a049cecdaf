"""What routines and translated code use: decorators, and intrinsics for memory and threads.

The intrinsics call functions of the native runtime by name, so compiled code holds no address.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic

from symcomp.backends.cpu.compiler.routine_translation import jit
from symcomp.backends.cpu.compiler.short_calls import (
    CODE,
    WORD,
    from_words,
    in_words,
    leave_unless_zero,
    members,
    retyped,
)
from symcomp.backends.cpu.compiler.target import Compiled, Pointer
from symcomp.backends.cpu.status import CHECK_FAILED, WORK_BETWEEN_POLLS

CALL = types.voidptr  # the state of one call, which only the native runtime looks into
ADDRESS = ir.IntType(8).as_pointer()
VOID = ir.VoidType()
_ANY_POINTER = ir.PointerType()

# Releasing and retaking the interpreter lock costs about as much as a hundred operations alone,
# but milliseconds if another thread takes it meanwhile.
_WORK_WORTH_UNLOCKING = 1 << 15
_DETAILS = 4
_MOST_ARGUMENTS_OPTIMIZED = 32  # LLVM takes quadratic time over passing them on


def kernel(function: Callable) -> Any:
    """Mark a loop nest over ``(chunk, start, stop, ...)``.

    Memory that it writes through one pointer must not be reached through another.
    """
    return jit(function, noalias=True)


def routine(function: Callable) -> Any:
    """Mark a helper whose pointers may overlap."""
    return jit(function, noalias=False)


def inlined(function: Callable) -> Any:
    """Mark a helper of a kernel that is copied into each call, where constants simplify it."""
    return jit(function, noalias=True, inline=True)


def call_native(builder: ir.IRBuilder, name: str, returns: ir.Type, args: Sequence) -> ir.Value:
    """Emit a call to a function that is found when the code is loaded."""
    kinds = [_ANY_POINTER if isinstance(arg.type, ir.PointerType) else arg.type for arg in args]
    prototype = ir.FunctionType(returns, kinds)
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)


def _item_size(context: Any, pointer: Pointer) -> ir.Constant:
    return WORD(context.get_abi_sizeof(context.get_data_type(pointer.dtype)))


def _words(context: Any, builder: ir.IRBuilder, kinds: Any, values: Any) -> list[ir.Value]:
    """The integers of a tuple, as int64."""
    return [
        context.cast(builder, value, kind, types.int64)
        for value, kind in zip(members(builder, values), kinds)
    ]


@intrinsic
def fail(typing: Any, call: Any, check: Any, *details: Any) -> Any:
    """Record which check failed, with up to four integers, and give the status to return."""
    if len(details) > _DETAILS:
        raise TypingError(f"a check has at most {_DETAILS} details")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        words = _words(context, builder, details, args[2]) + [WORD(0)] * (_DETAILS - len(details))
        call_native(builder, "symcomp_fail", VOID, [args[0], args[1], *words])
        return WORD(CHECK_FAILED)

    return types.int64(CALL, types.int64, types.StarArgTuple.from_types(details)), emit


@intrinsic
def unlock(typing: Any, call: Any, work: Any) -> Any:
    """Let other Python threads run for the rest of the call, if `work` operations are many."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        # Unsigned, so that an estimate which overflowed counts as large.
        with builder.if_then(builder.icmp_unsigned(">=", args[1], WORD(_WORK_WORTH_UNLOCKING))):
            call_native(builder, "symcomp_unlock", VOID, args[:1])

    return types.void(CALL, types.int64), emit


@intrinsic
def poll(typing: Any, index: Any, work: Any, *step: Any) -> Any:
    """Let Ctrl-C end the call, at the few steps of a loop where enough work has gone by.

    The loop does `work` operations for each unit of its `index`, which moves by `step`, or by 1.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        [stride] = _words(context, builder, step, args[2]) or [WORD(1)]
        zeros = builder.ctlz(builder.or_(args[1], WORD(1)), ir.IntType(1)(1))
        mask = builder.lshr(WORD(WORK_BETWEEN_POLLS - 1), builder.sub(WORD(63), zeros))
        phase = builder.and_(builder.add(args[0], stride), mask)
        with builder.if_then(builder.icmp_unsigned("<", phase, stride), likely=False):
            status = call_native(builder, "symcomp_poll", CODE, [])
            if isinstance(status, ir.CallInstr):  # exported code has no such call
                for attribute in ("cold", "inaccessiblememonly", "nounwind"):
                    status.callee.attributes.add(attribute)  # so values stay in registers
                leave_unless_zero(builder, status)

    return types.void(types.int64, types.int64, types.StarArgTuple.from_types(step)), emit


@intrinsic
def scratch(typing: Any, call: Any, slot: Any, dtype: Any, count: Any) -> Any:
    """Give uninitialized memory, or null. It lasts until the slot is asked for again."""
    pointer = Pointer(dtype.instance_type)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        call, slot, _, count = args
        request = [call, slot, count, _item_size(context, pointer)]
        memory = call_native(builder, "symcomp_scratch", ADDRESS, request)
        return retyped(memory, context.get_value_type(pointer))

    return pointer(CALL, types.int64, dtype, types.int64), emit


@intrinsic
def result(typing: Any, call: Any, index: Any, dtype: Any, shape: Any) -> Any:
    """Make the array that the call returns at `index`, and give its memory, or null."""
    pointer = Pointer(dtype.instance_type)
    number = WORD(np.dtype(str(pointer.dtype)).num)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        sizes = in_words(builder, _words(context, builder, shape, args[3]))
        request = [*args[:2], number, _item_size(context, pointer), WORD(len(shape)), sizes]
        memory = call_native(builder, "symcomp_result", ADDRESS, request)
        return retyped(memory, context.get_value_type(pointer))

    return pointer(CALL, types.int64, dtype, shape), emit


@intrinsic(prefer_literal=True)
def stack(typing: Any, dtype: Any, count: Any) -> Any:
    """Give uninitialized memory for a constant number of elements in this function's frame."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    pointer = Pointer(dtype.instance_type)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        block = ir.ArrayType(context.get_data_type(pointer.dtype), max(count.literal_value, 1))
        with builder.goto_entry_block():
            memory = builder.alloca(block)
            memory.align = 64
        return builder.bitcast(memory, context.get_value_type(pointer))

    return pointer(dtype, count), emit


@intrinsic
def is_null(typing: Any, pointer: Any) -> Any:
    """Tell whether an allocation failed."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return cgutils.is_null(builder, args[0])

    return types.boolean(pointer), emit


@intrinsic
def rarely(typing: Any, condition: Any) -> Any:
    """Mark a condition as unlikely. LLVM takes a loop with several ways out to be short."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        flag = args[0].type
        prototype = ir.FunctionType(flag, [flag, flag])
        expect = cgutils.get_or_insert_function(builder.module, prototype, "llvm.expect.i1")
        return builder.call(expect, [args[0], flag(0)])

    return types.boolean(types.boolean), emit


@intrinsic
def offset(typing: Any, pointer: Any, count: Any) -> Any:
    """Give the pointer that is `count` elements further on."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.int64), emit


@intrinsic
def copy(typing: Any, destination: Any, source: Any, count: Any) -> Any:
    """Copy `count` elements; the two ranges may overlap."""
    if destination != source:
        raise TypingError(f"cannot copy from {source} to {destination}")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        cgutils.raw_memmove(builder, *args, _item_size(context, source))

    return types.void(destination, source, types.int64), emit


@intrinsic
def launch(typing: Any, call: Any, body: Any, chunks: Any, count: Any, arguments: Any) -> Any:
    """Run a kernel on each of `chunks` parts of ``range(count)``, on several threads."""
    return _launching(body, arguments, is_apart=False)


@intrinsic
def launch_apart(typing: Any, call: Any, body: Any, chunks: Any, count: Any, arguments: Any) -> Any:
    """Like `launch`, for a body that may allocate and fail. It takes a call in place of `chunk`."""
    return _launching(body, arguments, is_apart=True)


def _launching(body: Any, arguments: Any, is_apart: bool) -> Any:
    arguments = types.Tuple([types.unliteral(kind) for kind in arguments])
    first = CALL if is_apart else types.int64
    compiled = body.specialize((first, types.int64, types.int64, *arguments))

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        context.add_linking_libs([compiled.library])
        task = _task(context, builder.module, compiled)
        job = [task, in_words(builder, members(builder, args[4])), args[2], args[3]]
        name, given = ("symcomp_apart", [args[0], *job]) if is_apart else ("symcomp_launch", job)
        leave_unless_zero(builder, call_native(builder, name, CODE, given))

    return types.void(CALL, body, types.int64, types.int64, arguments), emit


def _task(context: Any, module: ir.Module, compiled: Compiled) -> ir.Function:
    """Define ``task(words of arguments, chunk, start, stop)``, which gives the pool a status."""
    name = f"task.{compiled.description.mangled_name}"
    if name in module.globals:
        return module.globals[name]
    signature = types.int64(*compiled.description.argtypes)
    leading = map(context.get_value_type, signature.args[:3])
    task = ir.Function(module, ir.FunctionType(CODE, [WORD.as_pointer(), *leading]), name)
    task.linkage = "internal"
    builder = ir.IRBuilder(task.append_basic_block())
    packed = from_words(builder, task.args[0], [*map(context.get_value_type, signature.args[3:])])
    if len(packed) > _MOST_ARGUMENTS_OPTIMIZED:
        task.attributes.add("noinline")
        task.attributes.add("optnone")
    body = context.declare_function(module, compiled.description)
    values = [*task.args[1:], *packed]
    outcome, _ = context.call_conv.call_function(
        builder, body, signature.return_type, signature.args, values
    )
    builder.ret(builder.select(outcome.is_error, outcome.code, CODE(0)))
    return task
