"""Finds the names that a function's values have in the user's Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from symcomp.graph.assignments import operand_of
from symcomp.graph.leaves import AxisSize, Input
from symcomp.graph.marks import Derived, Mark, Recipe
from symcomp.graph.node import Node
from symcomp.graph.origin import Site
from symcomp.graph.traverse import all_operands, toposort
from symcomp.ops.control import Carry
from symcomp.ops.notation import INFIX
from symcomp.ops.views import Broadcast, Reshape, Stretch
from symcomp.rewrite.lifting import lift_checks


def python_names(outputs: Sequence[Node], updates: Mapping[Node, Node] = {}) -> dict[Node, str]:
    """For the plain value of each variable of a function, a name if one can be found.

    Lifting them also gives the values back this function's own explicit names and lines.
    """
    roots = [*outputs, *updates.values()]
    order = toposort(roots, edges=all_operands)
    # A function such as layer_norm makes many variables, and returns the one that it does not use.
    users = (node for node in order if not isinstance(node.op, AxisSize))
    inner = {x for node in users for x in node.inputs if _site(x) is _site(node)}
    variables = [x for x in order if isinstance(x.op, Mark | Input) and x not in inner]
    values = lift_checks([*roots, *variables]).values
    assigned = {x: site.target[0] for x in variables if (site := _site(x)) and site.target[1]}
    names = _names_in_formulas(toposort(values), assigned)
    updated = {new: shared for shared, new in updates.items()}
    for x, value in zip(variables, values[len(roots) :]):
        name = assigned.get(x)
        for prefix, of in ("d", _differentiated_by(x)), ("new", updated.get(x)):
            if of and (own := of.name or names.get(of) or assigned.get(of)):
                name = f"{prefix}_{own}"
        source = _unshaped(value, _site(x))
        if name and (value is x or not isinstance(value.op, Input)):
            names.setdefault(source if _site(source) is _site(x) else value, name)
    return names


def _names_in_formulas(order: Sequence[Node], assigned: dict[Node, str | None]) -> dict[Node, str]:
    """What operators call the carries, and the inputs that no assignment tells apart."""
    counts = Counter(name for x, name in assigned.items() if name and isinstance(x.op, Input))
    names: dict[Node, str] = {}
    for node in (node for node in order if node.origin and not node.origin.in_gradient):
        is_index = node.op.label in ("slice", "gather")
        if (is_index or node.op.label in INFIX) and (site := _site(node)):
            for side, operand in enumerate(node.inputs[:2]):
                x = _unshaped(operand, site)
                is_unclear = isinstance(x.op, Input | Carry) and counts[assigned.get(x) or ""] != 1
                if is_unclear and (name := operand_of(site.frames, side, is_index)):
                    names.setdefault(x, name)
    return names


def _unshaped(node: Node, site: Site | None) -> Node:
    """The same numbers, without the axes that one operation of the user's gave them."""
    while isinstance(node.op, Broadcast | Reshape | Stretch) and _site(node) is site:
        node = node.inputs[0]
    return node


def _differentiated_by(variable: Node) -> Node | None:
    derived = variable.inputs[0] if variable.inputs else variable
    if isinstance(derived.op, Derived):
        recipe = derived.inputs[1]
        if isinstance(recipe.op, Recipe) and recipe.op.transform == "pullback":
            return recipe.inputs[recipe.op.lengths[0] + derived.op.index]
    return None


def _site(node: Node) -> Site | None:
    return node.origin and node.origin.site
