"""Calls: a closed graph that is derived and compiled once, however often it is used."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from symcomp.graph import sizes
from symcomp.graph.checks import Require
from symcomp.graph.dtypes import is_float
from symcomp.graph.node import BUNDLE, Checked, Identity, Node, Op, Type, outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import Where, substitute, toposort
from symcomp.ops.views import View

T = TypeVar("T")


class Body(Identity):
    """Computes `results` from `inputs`, which are placeholders and the extents in their sizes.

    The results carry their checks, until the body is made ready to run and lists them as `checks`.
    `work` is about the number of its operations, with those of the calls that it makes.
    `residuals` has the input that holds a value of the body, where a call is handed that value.
    """

    __slots__ = ("_made", "checks", "inputs", "residuals", "results", "work")

    def __init__(
        self, inputs: Iterable[Node], results: Iterable[Node], checks: Iterable[Node] = ()
    ) -> None:
        self.inputs, self.results, self.checks = [*inputs], [*results], [*checks]
        self.work: int = sum(map(_work, toposort(self.results, _CHECKS)))
        self.residuals: dict[Node, Node] = {}
        self._made: dict[Hashable, Any] = {}

    @property
    def graphs(self) -> tuple[Sequence[Node], ...]:
        return self.inputs, self.results, self.checks

    def outside(self, inner: Sequence[Node], operands: Sequence[Node]) -> list[Node]:
        """Some of its sizes, as a caller with these operands knows them."""
        return substitute(inner, dict(zip(self.inputs, operands, strict=True)))

    def once(self, make: Callable[..., T], *key: Hashable, **tools: Any) -> T:
        """``make(self, *key, **tools)``, which all calls of this body with an equal key share."""
        if (make, key) not in self._made:
            self._made[make, key] = make(self, *key, **tools)
        return self._made[make, key]


class Call(Op):
    """The results of a body, for operands in the place of its inputs.

    `scope` tells one use of the body from the others, and stays with it through all transforms.
    The rules for derivatives and batches transform whole bodies, so are in `symcomp.transforms`.
    """

    body: Body
    scope: Identity

    @property
    def held(self) -> Sequence[Node]:
        return [node for graph in self.body.graphs for node in graph]

    def infer(self, *operands: Node) -> list[Type]:
        inner = [size for y in self.body.results for size in sizes.size_nodes(y.shape)]
        outer = iter(sizes.as_shape(self.body.outside(inner, operands)))
        return [Type(y.dtype, tuple(next(outer) for _ in y.shape)) for y in self.body.results]


def applied(body: Body, operands: Sequence[Node], name: str | None) -> list[Node]:
    """The results of a new call, whose name becomes that of the compiled procedure."""
    node = Call(body, Identity())(*operands)
    node.name = name
    return outputs_of(node)


def remade(node: Node, body: Body, operands: Sequence[Node]) -> Node:
    """The same use of a body, with its name and its line, in another form."""
    with derived_from(node.origin):
        new = node.op.replace(body=body)(*operands)
    new.name = node.name
    return new


def has_plain_sizes(nodes: Sequence[Node]) -> bool:
    """Whether a caller can tell the sizes of these nodes without doing a part of their work."""
    parts = toposort(size for x in nodes for size in sizes.size_nodes(x.shape))
    return not any(x.shape or x.dtype == BUNDLE or is_float(x.dtype) for x in parts)


_CHECKS = Where(lambda node: isinstance(node.op, Require))


def _work(node: Node) -> int:
    if isinstance(node.op, Call):
        return node.op.body.work
    return bool(node.inputs) and not isinstance(node.op, Checked | View | sizes.SizeOp)
