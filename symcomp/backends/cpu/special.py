"""The functions of `backends/special.py` as Numba intrinsics, for both floats."""

from functools import cache, partial
from typing import Any

from llvmlite import ir
from numba import types

from symcomp.backends import special
from symcomp.backends.cpu.vector_math import (
    arithmetic,
    exponential,
    libm,
    logarithmic,
    tracing,
    trigonometric,
)
from symcomp.backends.cpu.vector_math.tracing import Value, llvm, scalar_function


def _whole_power(x: Value, n: Value) -> Value:
    return arithmetic.whole_power(x, arithmetic.convert(n, n.wrap(ir.IntType(16)(0))))


_SPECIAL = special.bind(
    {
        "copysign": tracing.copysign,
        "exp": exponential.exp,
        "floor": partial(llvm, "floor"),
        "gamma": partial(libm.call, "tgamma"),
        "log": logarithmic.log,
        "log1p": logarithmic.log1p,
        "polynomial": tracing.polynomial,
        "rint": partial(llvm, "rint"),
        "sin": trigonometric.sin_of_moderate,
        "sqrt": partial(llvm, "sqrt"),
        "tan": trigonometric.tan_of_moderate,
        "where": tracing.where,
        "whole_power": _whole_power,
    },
    tracing.defined_once,
)


@cache
def __getattr__(name: str) -> Any:
    arity = special.arity(name)
    return scalar_function(name, tracing.in_double(_SPECIAL[name]), arity, types.Float)
