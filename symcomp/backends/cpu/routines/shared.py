"""Routines that are compiled once for all functions, and linked to them when they are loaded.

A caller holds only a symbol, which names the routine and the types of its arguments.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from symcomp.backends.cpu.compiler.short_calls import WORD, call_for_status, in_words, members
from symcomp.backends.cpu.compiler.target import Compiled, Pointer, Specialized
from symcomp.backends.cpu.status import SHARED_PREFIX
from symcomp.backends.cpu.support import CALL, routine
from symcomp.graph.dtypes import DTYPES

Array = Any  # a pointer to contiguous elements

_LARGE_DIMENSION = 512
_ELEMENTS = [getattr(types, row.numba) for row in DTYPES.values()]
# What a routine may take, by its spelling in a symbol.
_TYPES = {
    "call": CALL,
    **{f"{count}int64": types.UniTuple(types.int64, count) for count in range(1, 17)},
    **{str(kind): kind for kind in _ELEMENTS},
    **{f"*{kind}": Pointer(kind) for kind in _ELEMENTS},
}
_CODES = {kind: code for code, kind in _TYPES.items()}
_ROUTINES: dict[str, Specialized] = {}


def shared(function: Callable[..., int]) -> Any:
    """Mark a routine of this package that returns a status.

    It may take the call, pointers, scalars and tuples of integers.
    """
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    _ROUTINES[name] = routine(function)

    def call_by_symbol(typing: Any, *arguments: Any) -> Any:
        kinds = [_widest(kind) for kind in arguments]
        symbol = ".".join([SHARED_PREFIX + name, *(_CODES[kind] for kind in kinds)])

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            given = zip(members(builder, args[0]), arguments, kinds)
            values = [context.cast(builder, *each) for each in given]
            return call_for_status(context, builder, symbol, kinds, values)

        return types.int64(types.StarArgTuple.from_types(arguments)), emit

    call_by_symbol.__name__, call_by_symbol.__doc__ = function.__name__, function.__doc__
    return intrinsic(call_by_symbol)


def specialization(symbol: str) -> Compiled:
    """Translate the routine that a symbol stands for."""
    module, name, *codes = symbol.removeprefix(SHARED_PREFIX).split(".")
    import_module(f"{__package__}.{module}")
    return _ROUTINES[f"{module}.{name}"].specialize(tuple(_TYPES[code] for code in codes))


def _widest(kind: types.Type) -> types.Type:
    if isinstance(kind, types.BaseTuple):
        return types.UniTuple(types.int64, len(kind))
    if isinstance(kind, types.Integer):
        return types.int64
    return types.float64 if isinstance(kind, types.Float) else types.unliteral(kind)


@intrinsic
def call_external(typing: Any, call: Any, handle: Any, *arrays: Any) -> Any:
    """Call the entry that a user's function has in its handle. See `callbacks`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        given = zip(members(builder, args[2]), arrays, map(_widest, arrays))
        words = in_words(builder, [context.cast(builder, *each) for each in given])
        function, entry = (builder.load(builder.gep(args[1], [WORD(k)])) for k in range(2))
        prototype = ir.FunctionType(WORD, [args[0].type, WORD, words.type])
        callee = builder.inttoptr(entry, prototype.as_pointer())
        return builder.call(callee, [args[0], function, words])

    return types.int64(CALL, handle, types.StarArgTuple.from_types(arrays)), emit


@intrinsic
def element_type(typing: Any, pointer: Any) -> Any:
    """Give the type of what a pointer points to, as `scratch` and `stack` take it."""
    return types.NumberClass(pointer.dtype)(pointer), lambda context, *_: context.get_dummy_value()


@intrinsic
def is_complex(typing: Any, pointer: Any) -> Any:
    """Tell whether a pointer points to complex numbers."""
    answer = ir.IntType(1)(isinstance(pointer.dtype, types.Complex))
    return types.boolean(pointer), lambda *_: answer


def _setting(builder: ir.IRBuilder, name: str) -> ir.Value:
    """Read an integer that the runtime keeps."""
    variable = builder.module.globals.get(name) or ir.GlobalVariable(builder.module, WORD, name)
    return builder.load_atomic(variable, "monotonic", 8)


@intrinsic
def shares(typing: Any, most: Any, each: Any) -> Any:
    """Give a number of chunks: `each` for every thread, but at most `most` and at least 1."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        wanted = builder.mul(_setting(builder, "symcomp_threads"), args[1])
        count = builder.select(builder.icmp_signed("<", args[0], wanted), args[0], wanted)
        return builder.select(builder.icmp_signed("<", count, WORD(1)), WORD(1), count)

    return types.int64(types.int64, types.int64), emit


@routine
def threads_for(dimension: int) -> int:
    """How many of its own threads OpenBLAS may give to a factorization."""
    return shares(dimension * (dimension >= _LARGE_DIMENSION), 1)


@intrinsic
def blas_is_held(typing: Any) -> Any:
    """Give 1 if BLAS can be held to one thread, and 0 if it threads as it likes."""
    return types.int64(), lambda _, builder, *rest: _setting(builder, "symcomp_blas_is_held")
