"""Functions whose derivative is written only when it is taken, for the inputs that then vary.

The derivative of a solver is another solve, with a derivative of its own, so it cannot be written
in advance as that of an `OpFromGraph` is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

from symcomp.graph.leaves import Extent, placeholder
from symcomp.graph.marks import without_marks
from symcomp.graph.node import Identity, Node, Type, checked, outputs_of
from symcomp.ops import views
from symcomp.ops.elementwise import Cast, zeros_like
from symcomp.tensor.variable import Variable
from symcomp.transforms.bodies import substitute_apart
from symcomp.transforms.closing import closed
from symcomp.transforms.custom import Custom, Derivative

Variables: TypeAlias = list[Variable]
ByPosition: TypeAlias = dict[int, Variable]  # for some of the inputs


class Rule(Protocol):
    """A function and its derivative. They read no variables but those that they are given."""

    def values(self, inputs: Variables) -> Variables: ...

    def pushforward(
        self, inputs: Variables, outputs: Variables, seeds: ByPosition
    ) -> Variables: ...

    def pullback(
        self, inputs: Variables, outputs: Variables, seeds: Variables, varying: list[int]
    ) -> ByPosition: ...


class Deferred(Derivative):
    """Both modes are empty until `by` says which inputs vary."""

    def __init__(self, rule: Rule, *stand_ins: Sequence[Node], varying: Sequence[int] = ()) -> None:
        self.rule, self.varying = rule, list(varying)
        self.inputs, self.outputs, self.tangents, self.cotangents = self._stand_ins = stand_ins
        self._made: dict[tuple[bool, ...], Deferred] = {}

    def by(self, varying: tuple[bool, ...]) -> Deferred:
        positions = [k for k, varies in enumerate(varying) if varies]
        new = Deferred(self.rule, *self._stand_ins, varying=positions)
        return self._made.setdefault(varying, new)

    @cached_property
    def pushed(self) -> Sequence[Node]:  # type: ignore[override]
        if not self.varying:
            return []
        inputs, outputs, tangents, _ = self._variables()
        found = self.rule.pushforward(inputs, outputs, {k: tangents[k] for k in self.varying})
        return _typed(dict(enumerate(found)), self.outputs)

    @cached_property
    def pulled(self) -> Sequence[Node]:  # type: ignore[override]
        if not self.varying:
            return []
        inputs, outputs, _, cotangents = self._variables()
        return _typed(self.rule.pullback(inputs, outputs, cotangents, self.varying), self.tangents)

    def _variables(self) -> list[Variables]:
        inputs = self.inputs[: len(self.tangents)]
        return [list(map(Variable._of, nodes)) for nodes in (inputs, *self._stand_ins[1:])]


def _typed(found: ByPosition, like: Sequence[Node]) -> list[Node]:
    return without_marks([
        views.conform(Cast(x.dtype)(found[k]._node), x.shape) if k in found else zeros_like(x)
        for k, x in enumerate(like)
    ])  # fmt: skip


def apply(rule: Rule, inputs: Sequence[Variable]) -> Variables:
    """The rule's values for these inputs, with its derivative."""
    given = [x._node for x in inputs]
    own, extents = _stand_ins(given)
    values = without_marks([y._node for y in rule.values(list(map(Variable._of, own)))])
    others = ([placeholder(x.type) for x in like] for like in (values, own, values))
    own, given = [*own, *extents.values()], [*given, *extents]
    values = substitute_apart(values, dict(zip(own, given)))
    results = outputs_of(Custom(Deferred(rule, own, *others))(*values, *given))
    return [Variable(checked(y, *given)) for y in results]


def _stand_ins(given: Sequence[Node]) -> tuple[list[Node], dict[Node, Node]]:
    """One for each node, and one for each of their unknown sizes."""
    extents = {n: Extent(Identity())() for x in given for n in x.shape if isinstance(n, Node)}
    shapes = (tuple(extents[n] if isinstance(n, Node) else n for n in x.shape) for x in given)
    own = [extents.get(x) or placeholder(Type(x.dtype, n), x.name) for x, n in zip(given, shapes)]
    return own, extents


class Closure(NamedTuple):
    """A closed graph. It is called on arguments, and then on what it has captured."""

    parameters: list[Node]
    results: list[Node]

    @staticmethod
    def of(parameters: Variables, results: Variables) -> Closure:
        return Closure([x._node for x in parameters], without_marks([y._node for y in results]))

    def __call__(self, *arguments: Variable) -> Variables:
        given = {x: value._node for x, value in zip(self.parameters, arguments, strict=True)}
        return list(map(Variable, substitute_apart(self.results, given)))


def traced(function: Callable[..., Variables], *like: Variable) -> tuple[Closure, Variables]:
    """A function of variables of these types as a closure, and what it captures, with all sizes."""
    own = [placeholder(x._node.type, x.name) for x in like]
    parameters, results = closed([y._node for y in function(*map(Variable, own))], own)
    captured = list(map(Variable._of, parameters))[len(own) :]
    return Closure(list(parameters.values()), results), captured
