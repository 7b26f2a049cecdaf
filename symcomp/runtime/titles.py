"""What messages and reports call the results of a function."""

from __future__ import annotations

from symcomp.backends.specification import Specification
from symcomp.graph.containers import Layout, paths
from symcomp.loops.variants import argument_names
from symcomp.ops.notation import printable


def result_titles(specification: Specification) -> list[str]:
    """What to call each output and each update of a function."""
    shared = list(dict.fromkeys([*specification.shared, *specification.updates]))
    names = dict(zip(shared, map(printable, argument_names(shared))))
    updates = [f"the update of {names[node]}" for node in specification.updates]
    return output_titles(specification.layout) + updates


def output_titles(layout: Layout) -> list[str]:
    if layout in (0, [0]):
        return ["the output"]
    return ["output " + ", ".join(map(repr, path)) for path in paths(layout)]
