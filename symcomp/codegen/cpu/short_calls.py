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


def members(builder: ir.IRBuilder, packed: ir.Value) -> list[ir.Value]:
    """The items of a tuple. Those that were just put in it are not taken out again."""
    inserted: dict[int, ir.Value] = {}
    part = packed
    while isinstance(part, ir.InsertValue) and len(part.indices) == 1:
        inserted.setdefault(part.indices[0], part.value)
        part = part.aggregate
    count = len(packed.type.elements)
    return [
        inserted[k] if k in inserted else builder.extract_value(packed, k) for k in range(count)
    ]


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
