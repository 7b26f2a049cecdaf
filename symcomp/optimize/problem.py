"""A user's function, traced once, and the derivative that its solution gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import symcomp.tensor as st
from symcomp.graph.dtypes import inexact, is_float
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import checked
from symcomp.ops.call import Body
from symcomp.tensor.substitution import clone_replace, conforming
from symcomp.tensor.variable import Variable
from symcomp.transforms.closing import closed
from symcomp.transforms.implicit import Implicit


class Problem:
    """`value` is the function at `x`, which stands for the elements of any array like `x0`.

    `x` is a vector, or with `each`, has a vector of one unknown for each element.
    """

    def __init__(self, fun: Callable[..., Any], x0: Any, args: Any, each: bool = False) -> None:
        x0 = floats(x0)
        self.shape, self.start = x0.shape, x0[..., None] if each else x0.ravel()
        self.x = Variable(placeholder(self.start._node.type, "x"))
        self.value = floats(fun(self.shaped(self.x), *(args if type(args) is tuple else (args,))))
        self.precision = max(np.finfo(x0.dtype), np.finfo(self.value.dtype), key=lambda p: p.eps)
        self.eps = float(self.precision.eps)

    def shaped(self, x: Variable) -> Variable:
        return x.reshape(self.shape)

    def at(self, point: Variable, expressions: Any) -> Any:
        return clone_replace(expressions, {self.x: self.like_x(point)})

    def like_x(self, value: Variable, what: str = "the point") -> Variable:
        return Variable(conforming(value, self.x._node, what))

    def solution(self, found: Variable, residuals: Variable, jacobian: Variable) -> Variable:
        """`found`, differentiable by all that the residuals, which are zero there, depend on."""
        equations = [self.like_x(residuals)._node, jacobian.astype(self.x.dtype)._node]
        parameters, results = closed(equations, [self.x._node])
        operands = self.like_x(found)._node, *list(parameters)[1:]
        node = Implicit(Body(parameters.values(), results))(*operands)
        return Variable(checked(node, self.at(found, self.value)._node))


def floats(value: Any) -> Variable:
    x = st.as_tensor(value)
    if not is_float(dtype := inexact(x.dtype)):
        raise TypeError(f"the solvers need real numbers, but {x} is {x.dtype}")
    return x.astype(dtype if is_float(x.dtype) else "float64")
