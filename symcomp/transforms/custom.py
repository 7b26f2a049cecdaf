"""Values that carry a derivative of the user's own, in the place of the one that they imply."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symcomp.graph.leaves import Extent, placeholder
from symcomp.graph.node import Identity, Node, Op, Size, Tangents, Type, checked, outputs_of
from symcomp.graph.traverse import toposort
from symcomp.ops import views
from symcomp.ops.composite import Composite
from symcomp.ops.elementwise import or_zeros
from symcomp.ops.notation import describe
from symcomp.transforms import bodies
from symcomp.transforms.batching import vectorize_over


class Derivative(Identity):
    """Both modes of a derivative, as graphs over stand-ins for a call's values.

    `pushed` has a tangent for each of `outputs`, given `tangents`. `pulled` has a cotangent for
    each of `tangents`, given `cotangents`. Those `inputs` that have no tangent come last: they are
    its captures, and the sizes of them all. A mode that cannot be had is empty.
    """

    __slots__ = ("cotangents", "inputs", "outputs", "pulled", "pushed", "tangents")

    def __init__(self, *graphs: Sequence[Node]) -> None:
        self.inputs, self.outputs, self.tangents, self.cotangents, self.pushed, self.pulled = graphs

    @property
    def graphs(self) -> tuple[Sequence[Node], ...]:
        return self.inputs, self.outputs, self.tangents, self.cotangents, self.pushed, self.pulled

    def by(self, varying: tuple[bool, ...]) -> Derivative:
        """The derivative to use where only some of the inputs have a tangent."""
        return self

    def at(self, roots: Sequence[Node], seeds: Sequence[Node], *values: Node) -> list[Node]:
        """`roots` for values of the outputs, inputs and seeds, which may have batch axes."""
        if not roots:
            raise NotImplementedError(
                "an OpFromGraph whose rule calls an external function without a derivative needs "
                "a pullback for reverse mode, and a pushforward for forward mode"
            )
        given = dict(zip([*self.outputs, *self.inputs, *seeds], values))
        batch = values[0].shape[: values[0].ndim - self.outputs[0].ndim]
        if not batch:
            return bodies.substitute_apart(roots, given)
        lanes = {x: placeholder(Type(x.dtype, xs.shape[len(batch) :])) for x, xs in given.items()}
        stacks = {lanes[x]: xs for x, xs in given.items()}
        return vectorize_over(bodies.substitute_apart(roots, lanes), stacks, batch)


class Custom(Composite):
    """The results of a call. Its operands are those results, and then the call's inputs."""

    derivative: Derivative

    def infer(self, *operands: Node) -> list[Type]:
        return [x.type for x in self.expand(*operands)]

    def expand(self, *operands: Node) -> list[Node]:
        return list(operands[: len(self.derivative.outputs)])

    def forward(self, node: Node, tangents: Tangents) -> list[Node] | None:
        first, count = len(self.derivative.outputs), len(self.derivative.tangents)
        inputs, tangents = node.inputs[first:], tangents[first:]
        if varying := [x for x, t in zip(self.derivative.inputs[count:], tangents[count:]) if t]:
            raise TypeError(
                f"an OpFromGraph with a derivative of its own cannot be differentiated by "
                f"{describe(varying[0])}, which it captures; make that variable one of its inputs"
            )
        if not any(tangents):
            return None
        operands = *outputs_of(node), *inputs, *or_zeros(tangents[:count], inputs)
        rule = self.derivative.by(tuple(map(bool, tangents[:count])))
        return outputs_of(CustomTangent(rule)(*operands))

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        rule = self.derivative
        is_size = (isinstance(x.op, Extent) for x in (*rule.outputs, *rule.inputs))
        return self(*views.all_batched(inputs, list(map(max, batched, is_size)), size))

    def without_captures(self, first: Node, *others: Node) -> Node:
        """For when no derivative can follow. One that was taken needs the checks of its own."""
        rule = self.derivative
        read = set(toposort([*rule.pushed, *rule.pulled]))
        inputs = zip(rule.inputs, others[len(rule.outputs) - 1 :])
        witnessed = checked(first, *(given for x, given in inputs if x in read))
        return self(witnessed, *others[: len(rule.outputs) - 1 + len(rule.tangents)])


class CustomTangent(Op):
    """The tangents of a `Custom`, from its results, its inputs and their tangents.

    It lasts for one differentiation, which either transposes it or expands it.
    """

    derivative: Derivative

    def infer(self, *operands: Node) -> list[Type]:
        return [x.type for x in operands[: len(self.derivative.outputs)]]

    def expand(self, *operands: Node) -> list[Node]:
        rule = self.derivative
        return rule.at(rule.pushed, rule.tangents, *operands)

    def transpose(self, node: Node, cotangent: Any, linear: Sequence[bool]) -> Tangents:
        rule = self.derivative
        primals = node.inputs[: len(rule.outputs) + len(rule.inputs)]
        pulled = rule.at(rule.pulled, rule.cotangents, *primals, *or_zeros(cotangent, primals))
        return [*[None] * len(primals), *pulled]
