"""`OpFromGraph`: a graph that is called like an operation, with an optional derivative."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symcomp.graph.containers import listed
from symcomp.graph.dtypes import is_differentiable
from symcomp.graph.leaves import Input, placeholder
from symcomp.graph.marks import without_marks
from symcomp.graph.node import Node, checked, outputs_of
from symcomp.graph.traverse import toposort
from symcomp.ops.elementwise import or_zeros, zeros_like
from symcomp.tensor.draws import drawing, untied
from symcomp.tensor.stream_state import branched
from symcomp.tensor.substitution import as_inputs, conforming, replace, require_inputs, stand_in
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.transforms import gradient
from symcomp.transforms.custom import Custom, Derivative


class OpFromGraph:
    """A graph to call on other variables, as if it were one operation.

    Parameters
    ----------
    inputs, outputs : lists of variables
        The graph. Besides its inputs, it may read shared variables. The random draws in it are
        new at each call; to share a draw, make it an input.
    pullback : callable, optional
        ``pullback(inputs, outputs, cotangents)`` takes three lists, and returns a list with the
        cotangent of each input, or None for zero. It may also be an `OpFromGraph` of all these
        variables, or a list with one callable for each input.
    pushforward : callable, optional
        ``pushforward(inputs, tangents)`` returns a list with the tangent of each output. If only
        one of the two is given, the other mode is its transpose.
    lop_overrides, rop_overrides
        Theano's names for `pullback` and `pushforward`.
    name : str, optional
        Names the result of a call.
    inline, on_unused_input
        Accepted for PyTensor's sake. A call is always compiled together with its caller.
    """

    # Left true only by a pickle of version 1, whose first call gives the draws that it gave then.
    _keeps_first_draws = True

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Any],
        inline: bool = False,
        *,
        pullback: Any = None,
        pushforward: Any = None,
        lop_overrides: Any = None,
        rop_overrides: Any = None,
        name: str | None = None,
        on_unused_input: str | None = None,
    ) -> None:
        if not all(isinstance(x, list | tuple) for x in (inputs, outputs)) or not outputs:
            raise TypeError("OpFromGraph takes a list of inputs and a list of outputs")
        if not all(isinstance(x, Variable) for x in inputs) or len(set(inputs)) < len(inputs):
            raise TypeError("the inputs of an OpFromGraph must be distinct variables")
        self.name, self._keeps_first_draws = name, False
        self._inputs, roots = as_inputs(
            [x._node for x in inputs], [as_tensor(y)._node for y in outputs]
        )
        self._outputs = untied(roots)
        require_inputs(self._outputs, self._inputs)
        pull, push = pullback or lop_overrides, pushforward or rop_overrides
        self._derivative = (
            _derive(self._inputs, self._outputs, pull, push) if pull or push else None
        )

    @drawing
    def __call__(self, *arguments: Any, return_list: bool = False) -> Any:
        """The outputs for these arguments: a list, or a variable if there is only one."""
        read = toposort([*self._outputs, *self._captured], set(self._inputs))
        streams = branched(read, numbered=not self._keeps_first_draws)
        self._keeps_first_draws = False
        results = self._applied(arguments, streams)
        return results if return_list or len(results) > 1 else results[0]

    @property
    def _captured(self) -> Sequence[Node]:
        """The shared variables that its own derivative is handed."""
        return self._derivative.inputs[len(self._inputs) :] if self._derivative else ()

    def _applied(self, arguments: Sequence[Any], streams: Mapping[Node, Node]) -> list[Variable]:
        if len(arguments) != len(self._inputs):
            raise TypeError(f"{self} takes {len(self._inputs)} arguments, not {len(arguments)}")
        pairs = zip(self._inputs, arguments)
        given = [stand_in(x, value, f"the argument {value} of {self}") for x, value in pairs]
        values = replace(self._outputs, {**dict(zip(self._inputs, given)), **streams})
        if (rule := self._derivative) is not None:
            captured = (streams.get(x, x) for x in self._captured)
            values = outputs_of(Custom(rule)(*values, *given, *captured))
        results = [Variable(checked(value, *given)) for value in values]
        if self.name and len(values) == 1 and values[0].inputs and not values[0].name:
            results[0].name = self.name
        return results

    def __repr__(self) -> str:
        return self.name or "OpFromGraph"


def _derive(inputs: list[Node], outputs: list[Node], pull: Any, push: Any) -> Derivative:
    results, tangents, cotangents = (
        [placeholder(x.type) for x in like] for like in (outputs, inputs, outputs)
    )
    pulled = _call(pull, "pullback", inputs, inputs, results, cotangents) if pull else []
    pushed = _call(push, "pushforward", outputs, inputs, tangents) if push else []
    if not pull:
        pulled = _transposed(pushed, tangents, cotangents)
    if not push:
        pushed = _transposed(pulled, cotangents, tangents)
    roots = [*outputs, *pushed, *pulled]
    require_inputs(roots, inputs)
    shared = [n for n in toposort(roots, set(inputs)) if isinstance(n.op, Input)]
    graphs = [*inputs, *shared], results, tangents, cotangents, pushed, pulled
    return Derivative(*map(without_marks, graphs))


def _call(rule: Any, what: str, like: Sequence[Node], *groups: Sequence[Node]) -> list[Node]:
    """What a user's rule gives for these groups of variables, in the types of `like`."""
    arguments = [[Variable(x) for x in group] for group in groups]

    def apply(function: Callable[..., Any]) -> Any:
        if isinstance(function, OpFromGraph):
            # It is part of one call, so a draw that it shares with the outputs stays the same.
            found = function._applied([x for group in arguments for x in group], {})
            return found if len(found) > 1 else found[0]
        return function(*arguments)

    found = [apply(part) for part in rule] if isinstance(rule, list) else apply(rule)
    found = listed(found)
    if len(found) != len(like):
        raise ValueError(f"the {what} must give {len(like)} values, but gives {len(found)}")
    values = [
        conforming(value, x, f"value {k} of the {what}")
        if value is not None and is_differentiable(x.dtype)
        else zeros_like(x)
        for k, (value, x) in enumerate(zip(found, like))
    ]
    return untied(values)


def _transposed(values: list[Node], seeds: list[Node], others: list[Node]) -> list[Node]:
    """The transpose of values that are linear in the seeds, applied to `others`."""
    found = or_zeros(gradient.pullback(values, seeds, others), seeds)
    return replace(found, {seed: zeros_like(seed) for seed in seeds})
