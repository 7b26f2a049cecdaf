"""`symcomp.simplify`: the algebra of real numbers, on request."""

from __future__ import annotations

from typing import Any

from symcomp.graph.containers import arranged, listed
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.transforms import simplifying


def simplify(expr: Any) -> Any:
    """An expression that is equal for real numbers, and costs no more to compute.

    It collects like terms, cancels factors, combines powers, logarithms and exponentials, and
    tries SymPy on small formulas. Rounding changes, and so can NaN and infinities: ``x / x``
    becomes 1. Shape, dtype and the errors for wrong sizes stay.

    Parameters
    ----------
    expr : variable, or a list or tuple of them
        Several are simplified together, which keeps the work that they share.
    """
    given = [as_tensor(x) for x in listed(expr)]
    simpler = simplifying.simplify([x._node for x in given])
    return arranged([Variable(node, x._weak) for node, x in zip(simpler, given)], expr)
