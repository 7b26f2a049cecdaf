"""Loops and branches.

Their bodies are ordinary nodes of the one graph. A loop's body is whatever depends on its `Step`
or its `Carry` variables, so everything else is computed once, outside. A branch is whatever only
one side of a `Cond` needs. Their derivative and batching rules transform whole bodies, and so live
in `symcomp.transforms`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from symcomp.graph import sizes
from symcomp.graph.checks import is_true
from symcomp.graph.leaves import constant
from symcomp.graph.node import Identity, Node, Op, Output, Size, Type, intern, outputs_of
from symcomp.ops import views

_NEVER = constant(False)  # the `until` of a loop that has none


class Step(Op):
    """The index of a loop's current step."""

    scope: Identity

    counts: ClassVar[bool] = True

    def infer(self) -> Type:
        return Type("int64", ())

    def scopes(self, *inputs: Node) -> frozenset[Identity]:
        return frozenset([self.scope])


class Carry(Op):
    """A value that a loop hands from step to step. Its operands are its sizes."""

    scope: Identity
    identity: Identity
    dtype: str

    def infer(self, *shape: Node) -> Type:
        return Type(self.dtype, sizes.as_shape(shape))

    def scopes(self, *inputs: Node) -> frozenset[Identity]:
        return super().scopes(*inputs) | {self.scope}


def new_carry(scope: Identity, kind: Type, name: str | None = None) -> Node:
    node = Carry(scope, Identity(), kind.dtype)(*sizes.size_nodes(kind.shape))
    node.name = name
    return node


class Loop(Op):
    """Runs a body for each step. `LoopParts` names its operands and its results."""

    scope: Identity
    carries: int
    traces: int
    reverse: bool

    def infer(self, *inputs: Node) -> list[Type]:
        parts = self.parts(inputs)
        stacked = [Type(y.dtype, (parts.length, *y.shape)) for y in parts.traced]
        return [*(carry.type for carry in parts.carries), *stacked, Type("int64", ())]

    def scopes(self, *inputs: Node) -> frozenset[Identity]:
        return super().scopes(*inputs) - {self.scope}

    def parts(self, inputs: Sequence[Node]) -> LoopParts:
        length, stop, *rest = inputs
        k, end = self.carries, 3 * self.carries + self.traces
        groups = rest[:k], rest[k : 2 * k], rest[2 * k : 3 * k], rest[3 * k : end], rest[end:]
        until = None if stop is _NEVER else stop
        return LoopParts(self.scope, sizes.as_size(length), *groups, until, self.reverse)


class Filled(Op):
    """The rows of a trace that a loop with `until` has written, given their count.

    It is no view, so that no rule looks through it at the other rows, which need not exist.
    """

    # A trace of no more elements than this is given all its room at once.
    SMALL: ClassVar[int] = 2**17

    def infer(self, trace: Node, count: Node) -> Type:
        return Type(trace.dtype, (sizes.as_size(count), *trace.shape[1:]))

    def evaluate(self, trace: Any, count: Any) -> Any:
        return trace[:count]

    def forward(self, node: Node, tangents: Any) -> Node:
        return views.cut(tangents[0], 0, 0, node.shape[0])

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        if batched[1]:
            raise views.Ragged("the lanes stop at different steps")
        lanes, count = inputs
        by_step = views.Transpose((1, 0, *range(2, lanes.ndim)))
        return by_step(self(by_step.absorb(lanes) or by_step(lanes), count))


def unfilled(rows: Node) -> Node:
    """The whole trace of which these are the filled rows; any other array as it is."""
    return rows.inputs[0] if isinstance(rows.op, Filled) else rows


class LoopResults(NamedTuple):
    node: Node
    finals: list[Node]
    traces: list[Node]
    count: Node  # type: ignore[assignment]  # of the steps that ran

    def filled(self) -> list[Node]:
        """The traces, with a row for each step that ran."""
        if LoopParts.of(self.node).until is None:
            return self.traces
        return [Filled()(trace, self.count) for trace in self.traces]


@dataclass(eq=False, repr=False)
class LoopParts:
    """A loop, taken apart or being put together.

    The step runs over ``range(length)``, backwards if `reverse`. Each step runs the `checks`,
    writes each of `traced` to its row of a stacked result, and replaces the `carries` by `nexts`.
    If `until` holds after a step, the loop ends. The rows that remain are unspecified, and take no
    memory if the traces are read through `Filled`.
    """

    scope: Identity
    length: Size
    carries: list[Node] = field(default_factory=list)
    inits: list[Node] = field(default_factory=list)
    nexts: list[Node] = field(default_factory=list)
    traced: list[Node] = field(default_factory=list)
    checks: list[Node] = field(default_factory=list)
    until: Node | None = None
    reverse: bool = False

    @staticmethod
    def of(node: Node) -> LoopParts:
        assert isinstance(node.op, Loop)
        return node.op.parts(node.inputs)

    @property
    def step(self) -> Node:
        return Step(self.scope)()

    @property
    def body(self) -> list[Node]:
        """What each step computes."""
        return [*self.checks, *self.nexts, *self.traced, *([self.until] if self.until else [])]

    def build(self) -> LoopResults:
        k = len(self.carries)
        assert len(self.inits) == len(self.nexts) == k
        checks = dict.fromkeys(check for check in self.checks if not is_true(check))
        node = Loop(self.scope, k, len(self.traced), self.reverse)(
            *(sizes.size_node(self.length), self.until or _NEVER),
            *(*self.carries, *self.inits, *self.nexts, *self.traced, *checks),
        )
        *results, count = outputs_of(node)
        return LoopResults(node, results[:k], results[k:], count)


class Branch(NamedTuple):
    """Besides checks, `checks` may list values in both branches, which so run before either."""

    values: list[Node]
    checks: list[Node]

    @property
    def roots(self) -> list[Node]:
        return [*self.checks, *self.values]


class Cond(Op):
    """The values of one of two branches. The other neither runs nor raises."""

    values: int
    then_checks: int

    def infer(self, *inputs: Node) -> list[Type]:
        condition, then, otherwise = self.parts(inputs)
        return [
            Type(a.dtype, tuple(_either(condition, m, n) for m, n in zip(a.shape, b.shape)))
            for a, b in zip(then.values, otherwise.values)
        ]

    def parts(self, inputs: Sequence[Node]) -> tuple[Node, Branch, Branch]:
        condition, *rest = inputs
        k, middle = self.values, 2 * self.values + self.then_checks
        then, otherwise = (
            Branch(rest[:k], rest[2 * k : middle]),
            Branch(rest[k : 2 * k], rest[middle:]),
        )
        return condition, then, otherwise


def branches(node: Node) -> tuple[Node, Branch, Branch]:
    assert isinstance(node.op, Cond)
    return node.op.parts(node.inputs)


def cond(condition: Node, then: Branch, otherwise: Branch) -> Node:
    """The bundle of the values of the branch that a boolean scalar chooses."""
    first, second = ([c for c in side.checks if not is_true(c)] for side in (then, otherwise))
    op = Cond(len(then.values), len(first))
    return op(condition, *then.values, *otherwise.values, *first, *second)


class Choose(sizes.SizeOp):
    """The size of a result of a branch: the second operand if the first holds, else the third."""

    counts: ClassVar[bool] = True

    def __call__(self, *inputs: Node) -> Node:
        return sizes.size_node(_either(inputs[0], *sizes.as_shape(inputs[1:])))

    def compute(self, condition: int, a: int, b: int) -> int:
        return a if condition else b


def _either(condition: Node, a: Size, b: Size) -> Size:
    if a == b:
        return a
    if not condition.inputs and condition in (constant(True), constant(False)):
        return a if is_true(condition) else b
    return intern(Choose(), (condition, *sizes.size_nodes([a, b])))


def producer(node: Node, kind: Any) -> Node | None:
    """The bundle of that class of which `node` is a result, if it is."""
    if isinstance(node.op, Output) and isinstance(node.inputs[0].op, kind):
        return node.inputs[0]
    return None
