"""The algebra of real numbers, as a transform of a graph that holds the user's variables."""

from __future__ import annotations

from collections.abc import Sequence

from symcomp.graph.node import Node, checked
from symcomp.graph.traverse import rebuild
from symcomp.rewrite.exact_rules import fold_constants, known_selection
from symcomp.rewrite.phases import Phase, algebra_phases, run_phase
from symcomp.rewrite.splitting import split
from symcomp.transforms.exposing import with_recipe
from symcomp.transforms.taps import Tapped


@with_recipe
def simplify(given: Sequence[Node], kept: Sequence[Node]) -> list[Node]:
    tapped = Tapped(given, {x: x for x in kept})
    roots = split(tapped.values)
    for phase in (*algebra_phases(), Phase("fold", [fold_constants, known_selection])):
        roots = run_phase(phase, roots)
    restored = rebuild(roots, visit=tapped.restore)
    return [checked(restored[root], x) for root, x in zip(roots, given)]
