"""SciPy's compiled special functions as Numba intrinsics, for both floats."""

import re
from functools import cache, partial
from importlib import import_module
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from symcomp.backends.cpu.status import SPECIAL_PREFIX
from symcomp.backends.cpu.support import call_native
from symcomp.backends.cpu.vector_math.tracing import DOUBLE, Value, in_double, llvm, scalar_function
from symcomp.ops.scipy_names import source_of

# The C signatures that serve: of a whole number and reals, of reals, and with several results.
_BY_DEGREE = r"double \((long|Py_ssize_t), (double, )+int \w+\)"
_OF_REALS = r"double \((double, )+int \w+\)|void \(double(, double \*)+\)"


def _find(function: str, pattern: str) -> tuple[str, list[str]] | None:
    """The symbol and the parameters of one of the versions that Cython makes of a function."""
    for key, capsule in import_module("scipy.special.cython_special").__pyx_capi__.items():
        if re.sub(r"^__pyx_fuse_[\d_]+", "", key) == function:
            signature = repr(capsule).split('"')[1]
            if re.fullmatch(pattern, signature):
                return SPECIAL_PREFIX + key, signature.partition("(")[2].split(", ")
    return None


def _call(symbol: str, *operands: Value) -> Value:
    skip_dispatch = ir.IntType(32)(1)
    arguments = [*(x.ir for x in operands), skip_dispatch]
    return operands[0].wrap(call_native(operands[0].builder, symbol, DOUBLE, arguments))


def _one_of_several(symbol: str, count: int, position: int, x: Value) -> Value:
    results = [cgutils.alloca_once(x.builder, DOUBLE) for _ in range(count)]
    call_native(x.builder, symbol, ir.VoidType(), [x.ir, *results])
    return x.wrap(x.builder.load(results[position]))


def _by_degree(whole: str, general: str | None, n: Value, *rest: Value) -> Value:
    """Takes the version for a whole degree where it can, and gives NaN if there is no other."""
    builder, result = n.builder, cgutils.alloca_once_value(n.builder, DOUBLE(float("nan")))
    with builder.if_then(((n == llvm("floor", n)) & (abs(n) < 2.0**31)).ir):
        builder.store(_call(whole, n.cast("fptosi", ir.IntType(64)), *rest).ir, result)
    if general:  # also where the recurrence has divided zero by zero
        with builder.if_then(builder.fcmp_unordered("uno", builder.load(result), DOUBLE(0))):
            builder.store(_call(general, n, *rest).ir, result)
    return n.wrap(builder.load(result))


@cache
def __getattr__(name: str) -> Any:
    function, position = source_of(name)
    whole, general = _find(function, _BY_DEGREE), _find(function, _OF_REALS)
    if (found := whole or general) is None:
        raise AttributeError(name)
    symbol, count = found[0], len(found[1]) - 1
    body = partial(_call, symbol)
    if position is not None:
        body, count = partial(_one_of_several, symbol, count, position), 1
    elif whole:  # the general version of expn only truncates
        body = partial(_by_degree, symbol, general[0] if general and name != "expn" else None)
    return scalar_function(name, in_double(body), count, types.Float)
