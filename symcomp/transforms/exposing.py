"""Brings back into a graph the variables that a transform has seen through.

A derivative is taken of the plain graph, where rules see whole formulas and equal work is shared,
so it holds none of the user's intermediate variables. Before a graph is cut at one of them, each
such result is made again, with that variable kept.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from symcomp.graph.dtypes import is_differentiable
from symcomp.graph.leaves import Constant, Input, Placeholder
from symcomp.graph.marks import Derived, Mark, Recipe, built_in, mark
from symcomp.graph.node import Node, unchecked
from symcomp.graph.traverse import all_operands, rebuild, substitute, toposort
from symcomp.ops.control import Carry
from symcomp.ops.elementwise import zeros_like
from symcomp.ops.notation import describe
from symcomp.rewrite.hoisted_checks import check_sizes_before_loops
from symcomp.rewrite.lifting import lift_checks

TRANSFORMS: dict[str, Callable[..., list[Any]]] = {}


class Transform(Protocol):
    def __call__(self, *groups: Sequence[Node], kept: Sequence[Node] = ()) -> list[Any]: ...


def with_recipe(transform: Callable[..., list[Any]]) -> Transform:
    """Makes the results of ``transform(*groups, kept)`` remember how they were made.

    The transform may see through any variable but those that are `kept`.
    """

    @functools.wraps(transform)
    def recorded(*groups: Sequence[Node], kept: Sequence[Node] = ()) -> list[Any]:
        groups = (*groups, [x for x in dict.fromkeys(kept) if isinstance(x.op, Mark)])
        results, arguments = transform(*groups), [x for group in groups for x in group]
        if not any(x.marked for x in arguments):
            return results
        recipe = Recipe(transform.__name__.strip("_"), tuple(map(len, groups)))(*arguments)
        return [y and Derived(k)(y, recipe) for k, y in enumerate(results)]

    TRANSFORMS[transform.__name__.strip("_")] = recorded
    return recorded


@with_recipe
def shortcut(quick: Sequence[Node], general: Sequence[Node], kept: Sequence[Node]) -> list[Node]:
    """Values that rest on what some variables are, or the `general` ones if those may change."""
    return list(general if kept else quick)


def expose(roots: Sequence[Node], variables: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The roots with these variables in every place that uses them, and the variables there."""
    if not (inner := [x for x in variables if not isinstance(x.op, Input | Placeholder | Carry)]):
        return list(roots), list(variables)
    if fixed := [x for x in inner if x in built_in]:
        raise TypeError(
            f"{describe(fixed[0])} was read as a Python integer, such as an axis or a count, so it "
            "cannot be replaced; use a separate constant there"
        )
    if bare := [x for x in inner if not isinstance(x.op, Mark)]:
        return expose(*_with_marks(roots, variables, bare))
    beneath = _variables_beneath([*roots, *variables], set(inner))
    current: dict[Node, Node] = {}
    made_again: dict[Node, list[Any]] = {}

    def visit(old: Node, node: Node) -> Node:
        current[old] = node
        if not isinstance(old.op, Derived):
            return node
        recipe = node.inputs[1]
        assert isinstance(recipe.op, Recipe)
        *groups, kept = recipe.op.groups(recipe.inputs)
        hidden = [current[x] for x in beneath[old.inputs[1]] if current[x] not in kept]
        if not hidden:
            return node
        if recipe not in made_again:
            made_again[recipe] = TRANSFORMS[recipe.op.transform](*groups, kept=[*kept, *hidden])
        return made_again[recipe][old.op.index] or zeros_like(node)

    new = rebuild([*roots, *variables], visit=visit)
    return [new[root] for root in roots], [new[x] for x in variables]


def depends_on(outputs: Sequence[Node], wrt: Sequence[Node]) -> list[bool]:
    """Whether each of `wrt` is part of the outputs' graph, or of one that they are derived from."""
    roots, exposed = expose(outputs, wrt)
    present = set(toposort(roots, edges=all_operands))
    return [x in present for x in exposed]


def _variables_beneath(roots: Sequence[Node], variables: set[Node]) -> dict[Node, dict[Node, None]]:
    """For each node, those of the variables that it is or comes from, in a fixed order."""
    beneath: dict[Node, dict[Node, None]] = {}
    for node in toposort(roots, edges=all_operands):
        found = {node: None} if node in variables else {}
        for own in map(beneath.__getitem__, node.inputs):
            if not own.keys() <= found.keys():
                found = own if found.keys() <= own.keys() else found | own
        beneath[node] = found
    return beneath


def _with_marks(
    roots: Sequence[Node], variables: Sequence[Node], bare: Sequence[Node]
) -> tuple[list[Node], list[Node]]:
    """Version 1 of the stored form has no marks. There, equal expressions are one variable."""
    for x in bare:
        if isinstance(unchecked(x).op, Constant) or not (x.shape or is_differentiable(x.dtype)):
            raise TypeError(
                f"{describe(x)} is a size or a plain number, which is built into all that uses "
                "it; make a variable of it with .copy(), and write the expression with that"
            )
    hoisted = check_sizes_before_loops(bare)
    forms = zip(bare, map(unchecked, bare), hoisted, lift_checks(hoisted).values)
    marks = {form: own for x, *others in forms for own in [mark(x)] for form in (x, *others)}
    for x in bare:
        marks[x].name = x.name  # lifting gives a value the name of its mark
    return substitute(roots, marks), [marks.get(x, x) for x in variables]
