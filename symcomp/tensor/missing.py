"""Reductions that skip NaN. What is skipped adds nothing to a gradient."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from symcomp.graph.dtypes import is_float, is_inexact
from symcomp.tensor import arithmetic, reductions
from symcomp.tensor.arithmetic import isnan
from symcomp.tensor.checking import check
from symcomp.tensor.variable import Variable, as_tensor

Reduction: TypeAlias = Callable[..., Variable]


def _skipping(reduce: Reduction, way: Reduction, *given: Any) -> Reduction:
    """The counterpart of a reduction, with its arguments. Only floats need to go another `way`."""

    @functools.wraps(reduce)
    def function(a: Any, *args: Any, **options: Any) -> Variable:
        x = as_tensor(a)
        chosen = functools.partial(way, reduce, *given) if is_inexact(x.dtype) else reduce
        return chosen(x, *args, **options)

    function.__name__ = function.__qualname__ = f"nan{reduce.__name__}"
    function.__module__, function.__doc__ = __name__, f"`{reduce.__name__}`, skipping NaN."
    return function


def _filled(reduce: Reduction, neutral: float, x: Variable, *args: Any, **options: Any) -> Variable:
    return reduce(arithmetic.where(isnan(x), neutral, x), *args, **options)


def _extreme(
    reduce: Reduction, neutral: float, x: Variable, axis: Any = None, **options: Any
) -> Variable:
    found = _filled(reduce, neutral, x, axis, **options)
    nothing = isnan(x).all(axis, keepdims=options.get("keepdims", False))
    if not is_float(found.dtype):
        return check(found, ~nothing, f"nan{reduce.__name__} found only NaN in a slice of {x}")
    return arithmetic.where(nothing, math.nan, found) if options.get("initial") is None else found


def _moment(
    reduce: Reduction, x: Variable, axis: Any = None, dtype: Any = None, **options: Any
) -> Variable:
    counted = arithmetic.logical_and(~isnan(x), options.pop("where", True))
    lost = options.get("ddof", 0) if options.get("correction") is None else options["correction"]
    enough = counted.sum(axis, keepdims=options.get("keepdims", False)) > lost
    return arithmetic.where(enough, reduce(x, axis, dtype, where=counted, **options), math.nan)


nansum, nancumsum = (_skipping(f, _filled, 0) for f in (reductions.sum, reductions.cumsum))
nanprod, nancumprod = (_skipping(f, _filled, 1) for f in (reductions.prod, reductions.cumprod))
nanmax, nanargmax = (_skipping(f, _extreme, -math.inf) for f in (reductions.max, reductions.argmax))
nanmin, nanargmin = (_skipping(f, _extreme, math.inf) for f in (reductions.min, reductions.argmin))
nanmean = _skipping(reductions.mean, _moment)
nanvar, nanstd = (_skipping(f, _moment) for f in (reductions.var, reductions.std))
