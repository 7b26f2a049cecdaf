"""`symcomp.simplify`: the algebra of real numbers, on request."""

from __future__ import annotations

from typing import Any

from symcomp.graph.node import checked
from symcomp.rewrite.exact_rules import fold_constants, known_selection
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.phases import Phase, algebra_phases, run_phase
from symcomp.tensor.variable import Variable, as_tensor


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
    several = isinstance(expr, list | tuple)
    given = [as_tensor(x) for x in (expr if several else [expr])]
    roots = lift_checks([x._node for x in given]).values
    for phase in (*algebra_phases(), Phase("fold", [fold_constants, known_selection])):
        roots = run_phase(phase, roots)
    results = [Variable(checked(root, x._node), x._weak) for root, x in zip(roots, given)]
    if not several:
        return results[0]
    return tuple(results) if isinstance(expr, tuple) else results
