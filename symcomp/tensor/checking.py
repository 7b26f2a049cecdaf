"""Checks that users write."""

from __future__ import annotations

from typing import Any

from symcomp.graph.checks import Require, literal_text
from symcomp.graph.containers import flatten, unflatten
from symcomp.graph.node import checked
from symcomp.graph.origin import current_origin
from symcomp.ops.elementwise import Cast
from symcomp.ops.reduction import reduce_all
from symcomp.tensor.variable import Variable, as_tensor


def check(value: Any, condition: Any, message: str) -> Any:
    """`value`, but a call that uses it raises ``ValueError(message)`` unless `condition` holds.

    Every element of `condition` must be true. `value` may be a container of variables. No rewrite
    drops the check, and the derivatives of whatever uses the result make it too.

    Examples
    --------
    >>> x = st.vector("x")
    >>> st.sqrt(sc.check(x, x >= 0, "x must not be negative")).eval({x: [4, 9]})
    array([2., 3.])
    """
    if not isinstance(message, str):
        raise TypeError(f"the message of a check must be a string, not {type(message).__name__}")
    holds = reduce_all("min", Cast("bool")(as_tensor(condition)._node))
    # Not by `require`, which raises at once if it can: a branch with this in it may never run.
    witness = Require("ValueError", literal_text(message), "values", line=current_origin())(holds)
    leaves, layout = flatten(value)
    if not leaves:
        raise TypeError("check needs a value to return, and is made only where that is used")
    values = map(as_tensor, leaves)
    return unflatten(layout, [Variable(checked(x._node, witness), x._weak) for x in values])
