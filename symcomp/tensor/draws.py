"""Ties each random draw to its arguments, so that a batch of those gives a batch of draws."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from symcomp.graph.leaves import constant
from symcomp.graph.node import Node, Size, Type
from symcomp.graph.traverse import all_operands, dependents, toposort
from symcomp.ops import views
from symcomp.ops.composite import Composite
from symcomp.ops.control import Loop, LoopParts
from symcomp.ops.formula import Term
from symcomp.tensor.control import open_steps
from symcomp.tensor.philox import branch, step_word
from symcomp.tensor.variable import Variable
from symcomp.transforms.bodies import substitute_apart

P = ParamSpec("P")
T = TypeVar("T")

_arguments: ContextVar[tuple[Node, ...]] = ContextVar("arguments", default=())


class Draw(Composite):
    """Its first operand, the key of a draw. The others are the variables that it was made for."""

    def infer(self, key: Node, *arguments: Node) -> Type:
        return key.type

    def simplify(self, key: Node, *arguments: Node) -> Node | None:
        return None if arguments else key

    def expand(self, key: Node, *arguments: Node) -> Node:
        return key

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        return self(*views.all_batched(inputs[:1], batched, size), *inputs[1:])


def drawing(function: Callable[P, T]) -> Callable[P, T]:
    """Ties the draws that a function makes to the variables among its arguments."""

    @functools.wraps(function)
    def tying(*args: P.args, **kwargs: P.kwargs) -> T:
        token = _arguments.set((*_arguments.get(), *_nodes_in([*args, *kwargs.values()])))
        try:
            return function(*args, **kwargs)
        finally:
            _arguments.reset(token)

    return tying


def _nodes_in(items: Iterable[Any]) -> Iterator[Node]:
    for item in items:
        if isinstance(item, Variable):
            yield item._node
        elif isinstance(item, list | tuple):
            yield from _nodes_in(item)


def tied(key: Term) -> Term:
    return Term(Draw()(key.node, *dict.fromkeys(_arguments.get())))


def untied(roots: Sequence[Node]) -> list[Node]:
    """The roots of a subgraph, whose draws follow each call's place and arguments, not its own."""
    order = toposort(roots, edges=all_operands)
    new = {node: node.inputs[0] for node in order if isinstance(node.op, Draw)}
    new |= {step_word(step).node: constant(0, "uint64") for step in open_steps.get()}
    return substitute_apart(roots, new) if new else list(roots)


def keys_tied_to(roots: Sequence[Node], varying: Sequence[Node]) -> list[Node]:
    """The keys of the draws whose arguments depend on these variables."""
    order, sources = toposort(roots), set(varying)
    if not (draws := [node for node in order if isinstance(node.op, Draw)]):
        return []
    while True:
        # A gradient reads carries from their loop's results, and must find the same draws.
        reached = dependents(order, sources)
        loops = (LoopParts.of(node) for node in reached if isinstance(node.op, Loop))
        if not (carries := {carry for loop in loops for carry in loop.carries} - sources):
            break
        sources |= carries
    return [draw.inputs[0] for draw in draws if not reached.isdisjoint(draw.inputs[1:])]


def at_lane(roots: Sequence[Node], keys: Sequence[Node], lane: Node) -> list[Node]:
    """The roots, with the draws of these keys made anew for the lane of this number."""
    new = {key: branch(Term(key), step_word(views.spread(lane, key.shape))).node for key in keys}
    return substitute_apart(roots, new) if new else list(roots)
