"""`OpFromGraph`: a graph that is called like an operation, with an optional derivative."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from symcomp.graph.containers import listed
from symcomp.graph.dtypes import is_differentiable
from symcomp.graph.leaves import AxisSize, placeholder
from symcomp.graph.node import Node, checked, outputs_of
from symcomp.graph.state import state_of
from symcomp.graph.traverse import Where, substitute, toposort
from symcomp.ops.call import Body, has_plain_sizes
from symcomp.ops.elementwise import or_zeros, zeros_like
from symcomp.ops.notation import describe
from symcomp.rewrite.hoisted_checks import always_run
from symcomp.rewrite.user_composites import is_users
from symcomp.tensor.draws import drawing, untied
from symcomp.tensor.stream_state import StreamState, branched
from symcomp.tensor.substitution import as_inputs, conforming, replace, stand_in
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.transforms import gradient
from symcomp.transforms.calls import call, inlined, raising
from symcomp.transforms.closing import closed
from symcomp.transforms.custom import Custom, Derivative

# A graph of no more operations is copied at once, which costs less than to keep track of a call.
_SMALL = 20


class OpFromGraph:
    """A graph to call on other variables, as if it were one operation.

    Parameters
    ----------
    inputs, outputs : lists of variables
        The graph. Any other variable that it or its derivative reads is captured. The random
        draws in it are new at each call; to share a draw, make it an input.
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
        Names the result of a call, and its function in generated code.
    inline : bool
        Whether each call is a copy of the graph. By default, a large graph that is called
        several times is differentiated and compiled only once.
    on_unused_input
        Accepted for PyTensor's sake.

    Examples
    --------
    >>> x, y = st.scalars("x", "y")
    >>> rounded = sc.OpFromGraph([x], [st.round(x)], pullback=lambda ins, outs, grads: grads)
    >>> rounded(y).eval({y: 1.25}), sc.grad(rounded(y), y).eval({y: 1.25})
    (array(1.), array(1.))
    """

    # Left true only by a pickle of version 1, whose first call gives the draws that it gave then.
    _keeps_first_draws = True
    _inline = False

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
        self.name, self._inline, self._keeps_first_draws = name, inline, False
        self._inputs, roots = as_inputs(
            [x._node for x in inputs], [as_tensor(y)._node for y in outputs]
        )
        self._outputs = untied(roots)
        pull, push = pullback or lop_overrides, pushforward or rop_overrides
        self._derivative = None
        if pull or push:
            self._derivative, self._captured = _derive(self._inputs, self._outputs, pull, push)

    @drawing
    def __call__(self, *arguments: Any, return_list: bool = False) -> Any:
        """The outputs for these arguments: a list, or a variable if there is only one."""
        streams = branched([*self._streams, *self._captured], numbered=not self._keeps_first_draws)
        self._keeps_first_draws = False
        results = self._applied(arguments, streams)
        return results if return_list or len(results) > 1 else results[0]

    @cached_property
    def _captured(self) -> Sequence[Node]:
        """What its own derivative is handed besides the inputs. In version 1, shared variables."""
        return self._derivative.inputs[len(self._inputs) :] if self._derivative else ()

    @cached_property
    def _streams(self) -> list[Node]:
        return _streams_in(self._outputs, self._inputs)

    @cached_property
    def _closure(self) -> tuple[Body, list[Node]] | None:
        """The body of a call and what its inputs stand for, or None if each call is a copy."""
        if self._inline:
            return None
        parameters, values = closed(self._outputs, [*self._inputs, *self._streams])
        # An operand raises its errors for every result, and a capture only where it is read.
        fallible = {x for x in parameters if x.guarded}
        reached = (toposort([y], edges=always_run) for y in self._outputs)
        is_lazy = fallible and not all(map(fallible.issubset, reached))
        body = None if is_lazy else _body(list(parameters.values()), values)
        return None if body is None else (body, list(parameters))

    def __getstate__(self) -> dict[str, Any]:
        return {k: value for k, value in vars(self).items() if k not in ("_streams", "_closure")}

    def _applied(self, arguments: Sequence[Any], streams: Mapping[Node, Node]) -> list[Variable]:
        if len(arguments) != len(self._inputs):
            raise TypeError(f"{self} takes {len(self._inputs)} arguments, not {len(arguments)}")
        pairs = zip(self._inputs, arguments)
        given = [stand_in(x, value, f"the argument {value} of {self}") for x, value in pairs]
        new = {**dict(zip(self._inputs, given)), **streams}
        if self._closure is None:
            values = replace(self._outputs, new)
        else:
            body, read = self._closure
            operands = _at(read, new)
            values = [checked(y, *operands) for y in call(body, operands, self.name)]
        if (rule := self._derivative) is not None:
            values = outputs_of(Custom(rule)(*values, *given, *_at(self._captured, new)))
        results = [Variable(checked(value, *given)) for value in values]
        if self.name and len(values) == 1 and values[0].inputs and not values[0].name:
            results[0].name = self.name
        return results

    def __repr__(self) -> str:
        return self.name or "OpFromGraph"


def _streams_in(roots: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    return [x for x in toposort(roots, set(inputs)) if isinstance(state_of(x), StreamState)]


def _at(nodes: Sequence[Node], new: Mapping[Node, Node]) -> list[Node]:
    """Inputs, their sizes and captures, at one call."""
    return substitute(nodes, new, Where(lambda node: not isinstance(node.op, AxisSize)))


def _body(inputs: Sequence[Node], values: Sequence[Node]) -> Body | None:
    """The body for calls of a closed graph, unless it is small or cannot be compiled alone."""
    body = raising(inputs, inlined(values))
    is_known = not any(is_users(node.op) for node in toposort(values))
    return body if body.work > _SMALL and is_known and has_plain_sizes([*inputs, *values]) else None


def _derive(
    inputs: list[Node], outputs: list[Node], pull: Any, push: Any
) -> tuple[Derivative, list[Node]]:
    """The closed form of a user's derivative, and what it is handed besides the inputs."""
    results, tangents, cotangents = (
        [placeholder(x.type) for x in like] for like in (outputs, inputs, outputs)
    )
    pulled = rule_values(pull, "pullback", inputs, inputs, results, cotangents) if pull else []
    pushed = rule_values(push, "pushforward", outputs, inputs, tangents) if push else []
    if not pull:
        pulled = transposed(pushed, tangents, cotangents)
    if not push:
        pushed = transposed(pulled, cotangents, tangents)
    graphs = results, tangents, cotangents, pushed, pulled
    roots, own = [x for graph in (*graphs, outputs) for x in graph], results + tangents + cotangents
    parameters, found = closed(roots, [*inputs, *_streams_in(roots, inputs)], own)
    for x, parameter in parameters.items():
        parameter.name = describe(x)
    remaining, read = iter(found), list(parameters.values())
    results, tangents, cotangents, pushed, pulled = ([next(remaining) for _ in g] for g in graphs)
    for values, seeds in (pushed, tangents), (pulled, cotangents):
        if values and (body := _body(operands := [*read, *results, *seeds], values)):
            values[:] = call(body, operands, None)
    rule = Derivative(read, results, tangents, cotangents, pushed, pulled)
    return rule, list(parameters)[len(inputs) :]


def rule_values(rule: Any, what: str, like: Sequence[Node], *groups: Sequence[Node]) -> list[Node]:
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


def transposed(values: Sequence[Node], seeds: list[Node], others: list[Node]) -> list[Node]:
    """The transpose of values that are linear in the seeds, applied to `others`.

    It is empty if the seeds pass through an external function that has no derivative.
    """
    try:
        found = or_zeros(gradient.pullback(values, seeds, others), seeds)
    except NotImplementedError:
        return []
    return replace(found, {seed: zeros_like(seed) for seed in seeds})
