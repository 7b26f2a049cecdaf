"""A plain graph for rules to work on, in which chosen variables can be found again afterwards."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from symcomp.graph.leaves import Input, Placeholder, placeholder
from symcomp.graph.node import Node, Op, Tangents, Type
from symcomp.graph.traverse import Where, rebuild
from symcomp.ops.control import Carry
from symcomp.ops.elementwise import add_all
from symcomp.rewrite.lifting import lift_checks
from symcomp.transforms.calls import inlined


class Tap(Op):
    """Its first operand, where no rule sees through it. The second only feeds it a tangent.

    The first operand's own tangent is dropped if `frozen`. Taps last for one transform.
    """

    frozen: bool

    def infer(self, x: Node, probe: Node) -> Type:
        return x.type

    def forward(self, node: Node, tangents: Tangents) -> Node | None:
        return tangents[1] if self.frozen else add_all(tangents)


class Tapped:
    """The `values` of some roots, without checks or marks, and with a tap at each of `variables`.

    `variables` maps each to the user's node that it stands for, and `probes` has those nodes' own.
    An input is its own probe: no rule can see through it, and the graph need not be copied.
    """

    def __init__(
        self, roots: Sequence[Node], variables: Mapping[Node, Node], frozen: Container[Node] = ()
    ) -> None:
        self.probes = {x: placeholder(Type("float64", ())) for x in variables.values()}
        self._tapped = {probe: x for x, probe in self.probes.items()}
        # Lifting changes a leaf whose sizes have marks or checks, and its owner would miss it.
        self._leaves: dict[Op, Node] = {}
        scopes = frozenset().union(*(root.free for root in roots))

        def tap(old: Node, node: Node) -> Node:
            if isinstance(old.op, Placeholder) or (
                isinstance(old.op, Carry) and old.op.scope in scopes
            ):
                self._leaves[old.op] = old
            if (x := variables.get(old)) is None:
                return node
            if isinstance(x.op, Input) and x is node and x not in frozen:
                self.probes[x] = x
                return x
            return Tap(x in frozen)(node, self.probes[x])

        new = rebuild(roots, visit=tap, stop=Where(lambda node: node.op.dormant))
        self.values = lift_checks(inlined([new[root] for root in roots])).values

    def restore(self, old: Node, node: Node) -> Node:
        """A visitor for `rebuild` that puts the user's nodes back."""
        if isinstance(old.op, Tap):
            # Not its rewritten operand: the next transform looks for this very variable.
            return self._tapped[old.inputs[1]]
        return node if not old.inputs else self._leaves.get(old.op, node)

    @property
    def restored(self) -> set[Node]:
        return {*self.probes, *self._leaves.values()}
