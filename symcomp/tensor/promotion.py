"""NumPy 2's rules for the dtype of a result, with Python numbers as weak scalars."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.graph.dtypes import as_dtype, is_float, is_integer
from symcomp.graph.node import Node, unchecked
from symcomp.graph.settings import config
from symcomp.ops.elementwise import Cast, literal
from symcomp.tensor.variable import Variable


def _kind(x: Variable) -> Any:
    if x._weak and x.dtype != "bool":
        return float if is_float(x.dtype) else int
    return x.dtype


def _supported(dtype: np.dtype) -> str:
    return "float32" if dtype == "float16" else as_dtype(dtype)


def named_dtype(dtype: Any) -> str:
    """A `dtype` argument, which may be Theano's "floatX"."""
    return config.floatX if isinstance(dtype, str) and dtype == "floatX" else as_dtype(dtype)


def result_type(operands: Sequence[Variable]) -> str:
    """The dtype that holds them all, as in ``np.where`` or ``np.concatenate``."""
    kinds = {_kind(x) for x in operands}
    return _supported(np.result_type(*(k if isinstance(k, str) else k(0) for k in kinds)))


def loop_types(ufunc: np.ufunc, operands: Sequence[Variable]) -> tuple[str, ...]:
    """The dtypes that NumPy casts the operands of a ufunc to."""
    kinds = tuple(map(_kind, operands))
    if all(x._weak for x in operands):
        kinds = tuple(x.dtype for x in operands)
    try:
        return _resolve(ufunc, kinds)
    except TypeError as error:
        given = " and ".join(f"{x} ({x.dtype})" for x in operands)
        raise TypeError(f"cannot apply {ufunc.__name__} to {given}: {error}") from None


@functools.cache
def _resolve(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> tuple[str, ...]:
    dtypes = (np.dtype(kind) if isinstance(kind, str) else kind for kind in kinds)
    return tuple(
        map(_supported, ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))[: ufunc.nin])
    )


def fits(x: Variable, dtype: str) -> bool:
    """False for a Python integer that lies outside an integer dtype."""
    if not (x._weak and is_integer(x.dtype) and is_integer(dtype)):
        return True
    value = literal(unchecked(x._node))
    return value is None or np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def promoted(x: Variable, dtype: str) -> Node:
    if not fits(x, dtype):
        raise OverflowError(f"the Python integer {x} is out of bounds for {dtype}")
    return Cast(dtype)(x._node)


def float_type(x: Variable) -> str:
    """The dtype of ``np.exp(x)``."""
    return loop_types(np.exp, [x])[0]
