"""Emits calls in few instructions, since a long driver makes thousands of them."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils


def room_for(builder: ir.IRBuilder, kind: ir.Type) -> ir.Value:
    """Stack memory for one value. Unlike Numba's, it is not filled with zeros first."""
    with builder.goto_entry_block():
        return builder.alloca(kind)


def members(builder: ir.IRBuilder, packed: ir.Value | list[ir.Value]) -> list[ir.Value]:
    """The starred arguments of an intrinsic: Numba packs them, and the translator does not."""
    return packed if isinstance(packed, list) else cgutils.unpack_tuple(builder, packed)


def call_for_status(
    context: Any, builder: ir.IRBuilder, symbol: str, kinds: Sequence[Any], values: Sequence[Any]
) -> ir.Value:
    """Call a function of Numba's convention that returns an int64, and pass on its exception."""
    prototype = context.call_conv.get_function_type(types.int64, kinds)
    callee = cgutils.get_or_insert_function(builder.module, prototype, symbol)
    status, exception = room_for(builder, ir.IntType(64)), builder.function.args[1]
    arguments = context.get_arg_packer(kinds).as_arguments(builder, values)
    code = builder.call(callee, [status, exception, *arguments])
    with builder.if_then(builder.icmp_signed("!=", code, code.type(0)), likely=False):
        builder.ret(code)
    return builder.load(status)
