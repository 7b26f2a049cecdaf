"""Answers NumPy's and SciPy's functions, when they are called on variables, with our own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from symcomp import tensor
from symcomp.tensor import arithmetic, promotion, reductions, shapes
from symcomp.tensor.advice import EXTERNAL, refusal
from symcomp.tensor.variable import Variable, as_tensor

# Where a function of each of NumPy's modules may have its counterpart.
_HOMES = {"numpy": (tensor, tensor.special), "numpy.linalg": (tensor.linalg,)}
_HOMES["numpy.fft"] = (tensor.fft,)
_UFUNC_NAMES = {"psi": "digamma"}
_METHODS: dict[tuple[str, str], Callable[..., Any]] = {
    ("add", "reduce"): reductions.sum,
    ("multiply", "reduce"): reductions.prod,
    ("maximum", "reduce"): reductions.max,
    ("minimum", "reduce"): reductions.min,
    ("logical_or", "reduce"): reductions.any,
    ("logical_and", "reduce"): reductions.all,
    ("logaddexp", "reduce"): reductions.logsumexp,
    ("add", "accumulate"): reductions.cumsum,
    ("multiply", "accumulate"): reductions.cumprod,
}


def _result_type(*given: Any) -> np.dtype:
    return np.result_type(*(promotion.example(x) if isinstance(x, Variable) else x for x in given))


# What generic code asks of any array, and `symcomp.tensor` has no need of.
_GENERIC: dict[Any, Callable[..., Any]] = {
    np.result_type: _result_type,
}


def _counterpart(name: str, homes: Sequence[ModuleType], called: str) -> Callable[..., Any]:
    for module in homes:
        if name in module.__all__:
            return getattr(module, name)
    raise refusal(
        "an argument",
        f"{called} does not work on symbolic variables; write it with the functions of "
        f"symcomp.tensor, or {EXTERNAL}",
    )


def _without_out(kwargs: Mapping[str, Any], called: str) -> dict[str, Any]:
    if kwargs.get("out") is not None:
        raise TypeError(
            f"{called} cannot write a symbolic result into an array; write a = a + x, not a += x"
        )
    return {key: value for key, value in kwargs.items() if key != "out"}


def _operand_types(ufunc: np.ufunc, args: Sequence[Any], dtype: Any) -> tuple[np.dtype, ...]:
    """A ufunc's `dtype` is that of its results, which for a comparison is not its operands'."""
    kinds = (np.dtype(x.dtype) for x in map(as_tensor, args))
    wanted = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=wanted, casting="unsafe")


def call_ufunc(ufunc: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name = _UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__)
    options = _without_out(kwargs, name)
    if (name, method) in _METHODS:
        return _METHODS[name, method](*args, **{"axis": 0, **options})
    homes = _HOMES["numpy"] if method in ("__call__", "outer") else ()
    function = _counterpart(name, homes, name if homes else f"{name}.{method}")
    if method == "outer":
        args = shapes.shape_padright(args[0], as_tensor(args[1]).ndim), args[1]
    if (dtype := options.pop("dtype", None)) is not None:
        args = list(map(arithmetic.cast, args, _operand_types(ufunc, args, dtype)))
    return function(*args, **options)


def call_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if function in _GENERIC:
        return _GENERIC[function](*args)
    module, name = function.__module__, function.__name__
    homes = _HOMES.get(module, ())
    called = f"{module}.{name}"
    return _counterpart(name, homes, called)(*args, **_without_out(kwargs, called))
