"""A solution of equations, whose derivative follows from them and not from how it was found."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from symcomp.graph.leaves import Extent, placeholder
from symcomp.graph.node import Identity, Node, Size, Type
from symcomp.graph.sizes import size_node
from symcomp.ops import matrices, views
from symcomp.ops.call import Body, applied
from symcomp.ops.composite import Composite
from symcomp.ops.formula import Term
from symcomp.ops.linalg_composites import Solve, is_nearly_singular
from symcomp.transforms.batching import Batcher, Lifted


class Implicit(Composite):
    """Its first operand, a stack of vectors that each make some residuals zero.

    `body` takes the operands, and gives those residuals and their Jacobian by the vector. The
    derivative reads this very node, so it holds to every order.
    """

    body: Body

    @property
    def held(self) -> Sequence[Node]:
        return [node for graph in self.body.graphs for node in graph]

    def infer(self, solution: Node, *parameters: Node) -> Type:
        return solution.type

    def expand(self, solution: Node, *parameters: Node) -> Node:
        return solution

    def equations(self, node: Node) -> list[Node]:
        """The residuals and the Jacobian at the solution, each from a call of its own."""
        parts = (self.body.once(_part, k) for k in (0, 1))
        return [applied(part, [node, *node.inputs[1:]], None)[0] for part in parts]

    def correction(self, jacobian: Node, moved: Node) -> Node:
        """The change in the solution that undoes a change in the residuals."""
        regular = matrices.spoiled(jacobian, is_nearly_singular(jacobian).node)
        column = views.insert_axes((-Term(moved)).node, {moved.ndim: 1})
        return views.reshape(Solve()(regular, column), moved.shape)

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        [solution] = views.all_batched(inputs[:1], batched, size)
        body = self.body.once(_batched, True, *batched[1:])
        return Implicit(body)(solution, *inputs[1:], size_node(size))


def _part(body: Body, index: int) -> Body:
    return Body(body.inputs, [body.results[index]])


def _batched(body: Body, *batched: bool) -> Body:
    size = Extent(Identity())()
    stacks = {
        x: placeholder(Type(x.dtype, (size, *x.shape)), x.name)
        for x in itertools.compress(body.inputs, batched)
    }
    results = Batcher(size).stacked(body.results, {x: Lifted(xs, True) for x, xs in stacks.items()})
    return Body([*(stacks.get(x, x) for x in body.inputs), size], results)
