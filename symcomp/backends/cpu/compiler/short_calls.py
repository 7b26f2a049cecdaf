"""Defines and calls functions of Numba's convention in few instructions."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

WORDS = types.CPointer(types.int64)
WORD = ir.IntType(64)
CODE = ir.IntType(32)  # what a function of Numba's convention returns: 0, or why it gave up


class Description(NamedTuple):
    """What Numba needs to declare a function."""

    mangled_name: str
    args: list[str]
    argtypes: tuple[types.Type, ...]
    restype: types.Type
    noalias: bool
    inline: bool = False


def begin_function(
    context: Any, module: ir.Module, name: str, kinds: tuple[types.Type, ...], noalias: bool = False
) -> tuple[Description, ir.IRBuilder, list[ir.Value]]:
    """Starts a function that returns words. The values are its arguments."""
    labels = [f"argument{k}" for k in range(len(kinds))]
    description = Description(name, labels, kinds, types.int64, noalias)
    function = context.declare_function(module, description)
    builder = ir.IRBuilder(function.append_basic_block("entry"))
    return description, builder, context.call_conv.decode_arguments(builder, kinds, function)


def _room_for(builder: ir.IRBuilder, words: int) -> ir.Value:
    """Stack memory. Unlike Numba's, it is not filled with zeros first."""
    with builder.goto_entry_block():
        return builder.alloca(WORD, words)


def retyped(pointer: ir.Instruction, kind: ir.PointerType) -> ir.Value:
    """Give another type to a pointer that has no use yet. LLVM's own pointers have none."""
    pointer.type = kind
    return pointer


def word_at(builder: ir.IRBuilder, words: ir.Value, k: int | ir.Value, held: ir.Type) -> ir.Value:
    """A pointer to the value of type `held` in one of an array's 64-bit words."""
    index = WORD(k) if isinstance(k, int) else k
    return retyped(builder.gep(words, [index], inbounds=True), held.as_pointer())


def _words_for(kind: ir.Type) -> int:
    return sum(map(_words_for, kind.elements)) if isinstance(kind, ir.Aggregate) else 1


def in_words(builder: ir.IRBuilder, values: Sequence[ir.Value]) -> ir.Value:
    """Store values in an array of words on the stack. A structure would take quadratic time."""
    *starts, end = accumulate((_words_for(value.type) for value in values), initial=0)
    words = _room_for(builder, max(end, 1))
    for start, value in zip(starts, values):
        builder.store(value, word_at(builder, words, start, value.type))
    return words


def from_words(builder: ir.IRBuilder, words: ir.Value, kinds: Sequence[ir.Type]) -> list[ir.Value]:
    """Load the values that `in_words` stored."""
    starts = accumulate(map(_words_for, kinds), initial=0)
    return [builder.load(word_at(builder, words, k, kind)) for k, kind in zip(starts, kinds)]


def members(builder: ir.IRBuilder, packed: ir.Value | list[ir.Value]) -> list[ir.Value]:
    """The items of a tuple that an intrinsic takes: Numba packs them, and the translator not."""
    return packed if isinstance(packed, list) else cgutils.unpack_tuple(builder, packed)


def leave_unless_zero(builder: ir.IRBuilder, code: ir.Value) -> None:
    """End the whole call, as an exception does: Numba's callers pass such a code up."""
    with builder.if_then(builder.icmp_signed("!=", code, CODE(0)), likely=False):
        builder.ret(code)


def call_for_words(
    context: Any, builder: ir.IRBuilder, name: str, kinds: Sequence, values: Sequence, count: int
) -> ir.Value:
    """Call a function of Numba's convention, and give the words that it has returned."""
    prototype = context.call_conv.get_function_type(types.int64, kinds)
    callee = cgutils.get_or_insert_function(builder.module, prototype, name)
    returned, exception = builder.function.args[:2]
    returned = _room_for(builder, count) if count else returned
    arguments = context.get_arg_packer(kinds).as_arguments(builder, values)
    leave_unless_zero(builder, builder.call(callee, [returned, exception, *arguments]))
    return returned


def call_for_status(
    context: Any, builder: ir.IRBuilder, name: str, kinds: Sequence, values: Sequence
) -> ir.Value:
    return builder.load(call_for_words(context, builder, name, kinds, values, 1))
