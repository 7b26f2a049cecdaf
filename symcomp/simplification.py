"""`symcomp.simplify`: the algebra of real numbers, on request."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symcomp.graph.containers import arranged, listed
from symcomp.graph.node import Node, checked
from symcomp.graph.traverse import rebuild
from symcomp.rewrite.exact_rules import fold_constants, known_selection
from symcomp.rewrite.phases import Phase, algebra_phases, run_phase
from symcomp.rewrite.splitting import split
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.transforms.exposing import with_recipe
from symcomp.transforms.taps import Tapped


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
    simpler = _simplify([x._node for x in given])
    return arranged([Variable(node, x._weak) for node, x in zip(simpler, given)], expr)


@with_recipe
def _simplify(given: Sequence[Node], kept: Sequence[Node]) -> list[Node]:
    tapped = Tapped(given, {x: x for x in kept})
    roots = split(tapped.values)
    for phase in (*algebra_phases(), Phase("fold", [fold_constants, known_selection])):
        roots = run_phase(phase, roots)
    restored = rebuild(roots, visit=tapped.restore)
    return [checked(restored[root], x) for root, x in zip(roots, given)]
