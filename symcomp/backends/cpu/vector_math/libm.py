"""Calls to the C math library that do not stop the loop around them from vectorizing.

LLVM widens a call only if it is told of a vector variant. Each call here names masked variants
that return at once when no lane is active and otherwise visit the lanes in turn. So a function can
compute the usual case inline and leave the rare one to the library, at the cost of one test.
"""

import sys

from llvmlite import ir
from numba.core import cgutils

from symcomp.backends.cpu.vector_math.shared_copies import define_pure, offer_variants
from symcomp.backends.cpu.vector_math.tracing import BOOLEAN, Value, declare, only_if

_LANE_COUNTS = (2, 4, 8, 16)
_EXPORTED_AS = {"hypotf": "_hypotf"} if sys.platform == "win32" else {}


def call(name: str, *operands: Value) -> Value:
    """Call the library's function `name`, or its float32 twin."""
    x = operands[0]
    symbol = name + "f" * (x.width == 32)
    function = _widenable(x.builder.module, _EXPORTED_AS.get(symbol, symbol), x.type, len(operands))
    return x.wrap(x.builder.call(function, [operand.ir for operand in operands]))


def call_if(rare: Value, name: str, *operands: Value, otherwise: Value) -> Value:
    """Call the library only where `rare` holds."""
    return only_if(rare, lambda: call(name, *operands), otherwise)


def _widenable(module: ir.Module, symbol: str, dtype: ir.Type, arity: int) -> ir.Function:
    """Wrap a library function, which LLVM would otherwise recognize and call on every lane."""
    wrapper = declare(module, f"symcomp_{symbol}", dtype, [dtype] * arity)
    if wrapper.is_declaration:
        builder = define_pure(wrapper, "noinline")
        builder.ret(builder.call(declare(module, symbol, dtype, [dtype] * arity), wrapper.args))
        offer_variants(wrapper, "M", {n: _masked_variant(wrapper, n) for n in _LANE_COUNTS})
    return wrapper


def _masked_variant(scalar: ir.Function, lanes: int) -> str:
    vector = ir.VectorType(scalar.ftype.return_type, lanes)
    parameters = [vector] * len(scalar.args) + [ir.VectorType(BOOLEAN, lanes)]
    variant = declare(scalar.module, f"{scalar.name}_x{lanes}", vector, parameters)
    builder = define_pure(variant, "alwaysinline")
    *operands, mask = variant.args
    active = builder.bitcast(mask, ir.IntType(lanes))
    with builder.if_then(cgutils.is_null(builder, active), likely=True):
        builder.ret(vector(None))

    entry, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    waiting, results = builder.phi(active.type), builder.phi(vector)
    lane = builder.cttz(waiting, BOOLEAN(1))
    result = builder.call(scalar, [builder.extract_element(each, lane) for each in operands])
    filled = builder.insert_element(results, result, lane)
    remaining = builder.and_(waiting, builder.sub(waiting, active.type(1)))
    for phi, first, following in (waiting, active, remaining), (results, vector(None), filled):
        phi.add_incoming(first, entry)
        phi.add_incoming(following, loop)
    builder.cbranch(cgutils.is_null(builder, remaining), done, loop)
    builder.position_at_end(done)
    builder.ret(filled)
    return variant.name
