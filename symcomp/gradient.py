"""Derivatives of symbolic expressions."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from symcomp.graph.dtypes import is_float
from symcomp.graph.node import checked
from symcomp.ops.elementwise import full, zeros_like
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.transforms import gradient as transform


class DisconnectedInputError(ValueError):
    """The cost does not depend on a variable that it is differentiated by."""


def grad(
    cost: Any,
    wrt: Any,
    consider_constant: Sequence[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The gradient of a scalar cost, for one variable or for each of a list."""
    cost = as_tensor(cost)
    if cost.ndim:
        raise TypeError(f"the cost {cost} must be a scalar; sum it, or use gradient.jacobian")
    several = isinstance(wrt, list | tuple)
    points = [x._node for x in (wrt if several else [wrt])]
    for x, connected in zip(points, transform.depends_on([cost._node], points)):
        if not is_float(x.dtype):
            raise TypeError(f"cannot differentiate by {Variable(x)}, which is {x.dtype}")
        if not connected and disconnected_inputs != "ignore":
            message = f"{cost} does not depend on {Variable(x)}"
            if disconnected_inputs == "raise":
                raise DisconnectedInputError(message)
            warnings.warn(message, stacklevel=2)
    constants = [x._node for x in consider_constant or ()]
    found = transform.pullback([cost._node], points, [full(1, cost._node.type)], constants)
    slopes = [Variable(g or checked(zeros_like(x), cost._node)) for g, x in zip(found, points)]
    return slopes if several else slopes[0]
