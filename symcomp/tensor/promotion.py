"""NumPy 2's rules for the dtype of a result, with Python numbers as weak scalars."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.checks import literal_text, require
from symcomp.graph.dtypes import COMPLEX, as_dtype, is_float, is_integer
from symcomp.graph.node import Node, checked, unchecked
from symcomp.graph.settings import config
from symcomp.ops.elementwise import Cast, literal
from symcomp.ops.formula import Term, fn
from symcomp.ops.notation import describe
from symcomp.ops.size_limits import is_exact
from symcomp.ops.size_ranges import INT64, Range, exact_range, range_of
from symcomp.tensor.variable import Variable

_ON_REALS: dict[str, Callable[..., Term]] = {
    **{name: getattr(fn, name) for name in ("add", "subtract", "multiply", "power")},
    "left_shift": lambda a, b: a * 2.0**b,
}


def _kind(x: Variable) -> Any:
    dtype = x._node.dtype
    if x._weak and dtype != "bool":
        return complex if dtype in COMPLEX else float if is_float(dtype) else int
    return dtype


def example(x: Variable) -> Any:
    """What stands for `x` in ``np.result_type``."""
    return kind if isinstance(kind := _kind(x), str) else kind(0)


def _supported(dtype: np.dtype) -> str:
    return "float32" if dtype == "float16" else as_dtype(dtype)


def named_dtype(dtype: Any) -> str:
    """A `dtype` argument, which may be Theano's "floatX"."""
    return config.floatX if isinstance(dtype, str) and dtype == "floatX" else as_dtype(dtype)


def result_type(operands: Sequence[Variable]) -> str:
    """The dtype that holds them all, as in ``np.where`` or ``np.concatenate``."""
    return _supported(np.result_type(*map(example, operands)))


def loop_types(ufunc: np.ufunc, operands: Sequence[Variable]) -> tuple[str, ...]:
    """The dtypes that NumPy casts the operands of a ufunc to."""
    kinds = tuple(map(_kind, operands))
    if all(x._weak for x in operands):
        kinds = tuple(x._node.dtype for x in operands)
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
    """False for a weak integer, such as a length, that may lie outside an integer dtype."""
    if not (x._weak and is_integer(dtype) and is_integer(x.dtype)) or x.ndim:
        return True
    if (value := literal(unchecked(x._node))) is not None:
        return Range(value, value).within(Range.of_dtype(dtype))
    own = range_of(sizes.as_size(x._node)) if x.dtype == "int64" else Range.of_dtype(x.dtype)
    return own.within(Range.of_dtype(dtype))


def promoted(x: Variable, dtype: str) -> Node:
    """`x` in a dtype. Like a Python integer, a weak one raises where it does not fit."""
    node, dtype = x._node, str(dtype)
    if fits(x, dtype):
        return Cast(dtype)(node)
    if literal(unchecked(node)) is not None:
        raise OverflowError(f"the Python integer {x} is out of bounds for {dtype}")
    wanted, own = Range.of_dtype(dtype), Range.of_dtype(x.dtype)
    inside = (Term(node) >= max(wanted.low, own.low)) & (Term(node) <= min(wanted.high, own.high))
    message = f"{literal_text(str(x))}, which is {{0}}, is out of bounds for {dtype}"
    check = require(inside.node, OverflowError, message, Cast("int64")(node), kind="values")
    return checked(Cast(dtype)(node), check)


def require_exact(name: str, result: Node, operands: Sequence[Node]) -> Node | None:
    """A check that arithmetic on lengths is exact, as on Python's integers.

    What changes from step to step of a loop is an int64, and wraps around.
    """
    if name not in _ON_REALS or result.dtype != "int64" or result.shape or result.free:
        return None
    size = sizes.as_size(result)
    if isinstance(size, int) or (size is not result and exact_range(size).within(INT64)):
        return None
    real = _ON_REALS[name](*(Term(x).astype("float64") for x in operands))
    message = f"{literal_text(describe(result))} would overflow 64 bits; compute it in float64"
    return require(is_exact(result, real), OverflowError, message)


def float_type(x: Variable) -> str:
    """The dtype of ``np.exp(x)``."""
    return loop_types(np.exp, [x])[0]
