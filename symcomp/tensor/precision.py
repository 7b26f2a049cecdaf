"""What the formulas of special functions use to control their own rounding."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from symcomp.ops.elementwise import StopGradient
from symcomp.rewrite.barriers import Opaque
from symcomp.tensor import promotion
from symcomp.tensor.arithmetic import equal, floor, isfinite, rint, sqrt, where
from symcomp.tensor.variable import Variable, as_tensor


def in_double(formula: Callable[..., Variable]) -> Callable[..., Variable]:
    """A formula of float64 variables, extended to any operands by rounding its result."""

    @functools.wraps(formula)
    def function(*operands: Any) -> Variable:
        given = [as_tensor(x) for x in operands]
        dtype = promotion.float_type(as_tensor(0).astype(promotion.result_type(given)))
        value = formula(*(x.astype("float64") for x in given))
        return Variable(value.astype(dtype)._node, all(x._weak for x in given))

    return function


def frozen(x: Variable) -> Variable:
    """`x` with no derivative."""
    return Variable(StopGradient()(x._node), x._weak)


def opaque(x: Variable) -> Variable:
    """`x`, hidden from the stabilizing rules, whose guards a careful formula does not need."""
    return Variable(Opaque()(x._node), x._weak)


def is_whole(x: Any) -> Variable:
    return equal(x, floor(x))


def rounded(x: Variable, condition: Variable) -> Variable:
    """`x` made whole where the condition holds, with its own derivative."""
    return x + frozen(where(condition & isfinite(x), rint(x) - x, 0))


def without_slope(value: Variable, by: Variable, condition: Variable) -> Variable:
    """`value`, whose derivative by `by` is NaN where the condition holds."""
    root = sqrt(by - frozen(by))
    return value - where(condition & isfinite(by), root * root, 0)
