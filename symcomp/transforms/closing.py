"""Closes a graph: puts parameters in the place of its inputs and of all that it captures."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symcomp.graph import sizes
from symcomp.graph.checks import Require
from symcomp.graph.leaves import AxisSize, Extent, placeholder, value_of
from symcomp.graph.marks import Derived, Mark, built_in, without_marks
from symcomp.graph.node import BUNDLE, Identity, Node, Type
from symcomp.graph.traverse import all_operands, dependents, operands, substitute, toposort
from symcomp.ops import views
from symcomp.ops.elementwise import Elementwise
from symcomp.transforms.bodies import substitute_apart
from symcomp.transforms.exposing import expose

Edges = Callable[[Node], Sequence[Node]]


def closed(
    roots: Sequence[Node], inputs: Sequence[Node], own: Sequence[Node] = ()
) -> tuple[dict[Node, Node], list[Node]]:
    """A parameter for each input and then for each capture, and the roots in terms of those.

    A capture is a largest part of the graph that depends on neither the inputs nor the graph's
    `own` placeholders. The sizes of inputs and captures are captures too.
    """
    hidden = _outer_parts(roots, inputs, own, all_operands)
    if any(isinstance(node.op, Derived) for node in toposort(roots, set(hidden))):
        # A derivative in the graph cannot be made again once it is closed.
        roots, _ = expose(
            roots, [x for x in hidden if isinstance(x.op, Mark) and x not in built_in]
        )
    parameters: dict[Node, Node] = {}
    parts = _outer_parts([*inputs, *roots], inputs, own, operands)
    lengths = {size for x in parts for size in x.shape}
    for x in parts:
        kind = Type(x.dtype, sizes.as_shape(substitute(sizes.size_nodes(x.shape), parameters)))
        is_size = isinstance(x.op, AxisSize | sizes.SizeOp) and sizes.is_nonnegative(x)
        is_extent = is_size or x in lengths
        parameters[x] = Extent(Identity())() if is_extent else placeholder(kind, x.name)
    ordered = {x: parameters[x] for x in (*inputs, *parameters)}
    return ordered, without_marks(substitute_apart(roots, parameters))


def _outer_parts(
    roots: Sequence[Node], inputs: Sequence[Node], own: Sequence[Node], edges: Edges
) -> list[Node]:
    """The inputs and the captures, each after its sizes."""
    scopes, given = frozenset().union(*(root.free for root in roots)), set(inputs)
    varying = dependents(toposort(roots, edges=all_operands), [*inputs, *own]) - given

    def is_inside(node: Node) -> bool:
        if node in varying or not node.free <= scopes:
            return not isinstance(node.op, AxisSize) and node not in given
        # These cost nothing where they are read, and rules want to see them there.
        is_number = value_of(node) is not None and not node.shape
        is_test = node.type == ("bool", ()) and isinstance(node.op, Require | Elementwise)
        return is_number or is_test or isinstance(node.op, views.Broadcast) or node.dtype == BUNDLE

    def read(node: Node) -> Sequence[Node]:
        return edges(node) if is_inside(node) else sizes.size_nodes(node.shape)

    return [node for node in toposort(roots, edges=read) if not is_inside(node)]
