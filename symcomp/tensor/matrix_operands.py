"""Reads and checks the arguments of linear algebra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.linalg import LinAlgError

from symcomp.graph import sizes
from symcomp.graph.checks import require
from symcomp.graph.dtypes import is_inexact
from symcomp.graph.node import Node, checked
from symcomp.ops import views
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import fn
from symcomp.tensor import promotion
from symcomp.tensor.broadcasting import named, term
from symcomp.tensor.failures import Failure, OnError
from symcomp.tensor.variable import Variable, as_tensor


def option(name: str, value: Any, meanings: dict[Any, Any]) -> Any:
    if value not in meanings:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, meanings))}, not {value!r}")
    return meanings[value]


def as_floats(*values: Any) -> list[Node]:
    """The operands in one inexact dtype. Integers count as float64, as in ``numpy.linalg``."""
    operands: Sequence[Variable] = [as_tensor(value) for value in values]
    dtype = promotion.result_type([x if is_inexact(x.dtype) else x.astype("f8") for x in operands])
    return [Cast(dtype)(x._node) for x in operands]


def as_matrices(a: Node, function: str) -> Node:
    if a.ndim < 2:
        raise LinAlgError(f"{function} needs matrices, but {Variable(a)} is {a.ndim}-dimensional")
    return a


def as_square(a: Node, function: str) -> Node:
    *stack, m, n = as_matrices(a, function).shape
    if m == n:
        return a
    message = f"{function} needs square matrices, but {named(a)} has {{0}} rows and {{1}} columns"
    check = require(fn.equal(term(m), term(n)).node, LinAlgError, message, m, n)
    [size] = sizes.common_shape([(m,), (n,)])
    return checked(views.conform(a, (*stack, size, size)), check)


def unless_regular(pivots: Node, given: Node, on_error: OnError) -> Failure:
    message = f"the matrix {named(given)} is singular"
    return Failure.unless(fn.not_equal(pivots, 0), message, on_error)
