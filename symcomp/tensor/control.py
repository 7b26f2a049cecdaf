"""The plain loops and the lazy branch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.checks import literal_text, require
from symcomp.graph.containers import aligned, flatten, unflatten
from symcomp.graph.dtypes import COMPLEX, is_inexact
from symcomp.graph.leaves import constant
from symcomp.graph.node import BUNDLE, Checked, Identity, Node, Size, checked, outputs_of
from symcomp.graph.traverse import Where, toposort
from symcomp.ops import control, views
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import row
from symcomp.rewrite.hoisted_checks import always_run
from symcomp.tensor import promotion
from symcomp.tensor.broadcasting import as_size, named, require_equal, require_shapes, term
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.transforms.bodies import stackable

# The steps of the loops whose bodies are being written, outermost first. Random draws use them.
open_steps: ContextVar[tuple[Node, ...]] = ContextVar("open_steps", default=())

_ENDLESS = 2**52  # more steps than any loop has time for


class until:
    """Returned by a step of `loop` or `scan`, makes the first step where it holds the last."""

    def __init__(self, condition: Any) -> None:
        self.condition = Variable(as_condition(condition, "the condition of until"))


class LoopBuilder:
    """Puts a loop together: declare carries and read rows, write the body, then `finish`."""

    def __init__(self, length: Size, witnesses: Sequence[Node | None] = ()) -> None:
        # Checks on the length run before the loop does, which reads its rows on their word.
        self.parts = control.LoopParts(Identity(), checked(sizes.size_node(length), *witnesses))
        self.labels: dict[Node, str] = {}

    def carry(self, init: Variable, label: str) -> Variable:
        node = control.new_carry(self.parts.scope, init._node.type, init.name)
        self.parts.carries.append(node)
        self.parts.inits.append(init._node)
        self.labels[node] = label
        return Variable._of(node, init._weak)

    def as_next(self, carry: Variable, value: Variable) -> Variable:
        """`value` in the type of the carry that it replaces, checked to have that shape."""
        return Variable(_as_next(carry._node, value, self.labels[carry._node]))

    def row(self, sequence: Node) -> Variable:
        """The current row of an array that has at least as many rows as there are steps."""
        return Variable(row(sequence, self.parts.step))

    @contextmanager
    def body(self) -> Iterator[None]:
        token = open_steps.set((*open_steps.get(), self.parts.step))
        try:
            yield
        finally:
            open_steps.reset(token)

    def finish(
        self, nexts: Sequence[Variable], traced: Sequence[Variable], until: Variable | None = None
    ) -> tuple[list[Variable], list[Variable]]:
        """The final carries, and the traced values stacked over the steps that ran."""
        parts = self.parts
        parts.nexts = list(map(_as_next, parts.carries, nexts, self.labels.values()))
        # A value that is both carried and traced stays one node, so that rules can see it.
        carried = {x._node: n for x, n in zip(nexts, parts.nexts) if x.dtype == n.dtype}
        for y in (x._node for x in traced):
            message = f"cannot stack {named(y)}: its length is {{0}} at first, and later {{1}}"
            parts.traced.append(carried.get(y) or stackable(y, parts, message))
        parts.until = None if until is None else as_condition(until, "the condition of until")
        results = parts.build()
        return list(map(Variable, results.finals)), list(map(Variable, results.filled()))


def _as_next(carry: Node, value: Variable, label: str) -> Node:
    node = value._node
    if value._weak and promotion.result_type([value, Variable(carry)]) == carry.dtype:
        node = promotion.promoted(value, carry.dtype)
    if node.dtype != carry.dtype:
        raise TypeError(
            f"{label} starts as {carry.dtype}, but a step turns it into {node.dtype}; "
            "give its first value that dtype, or cast the step's result"
        )
    if node.ndim != carry.ndim:
        raise ValueError(
            f"{label} starts with {carry.ndim} dimensions, but a step gives {node.ndim}"
        )
    words = f"{literal_text(label)} starts with", "a step gives"
    checks = require_shapes(carry.shape, node.shape, *words)
    return checked(views.conform(node, carry.shape), *checks)


def as_condition(value: Any, what: str) -> Node:
    node = as_tensor(value)._node
    if node.ndim:
        raise TypeError(f"{what} must be a scalar, not {value}; use st.where, .any() or .all()")
    return Cast("bool")(node)


def loop(
    step: Callable[[Any, Any], tuple[Any, ...]], init: Any, xs: Any = None, length: Any = None
) -> tuple[Any, Any]:
    """Runs ``carry, y = step(carry, x)`` for each row `x` of `xs`, as a native loop.

    Parameters
    ----------
    step : callable
        Called with symbolic values to write the body. It may use variables from outside.
        To stop early, it returns ``carry, y, until(condition)``.
    init, xs : variables, or tuples, lists and dicts of them
        The first carry, and the sequences. A carry keeps its shape and its dtype; one that
        starts as a Python number takes the dtype that the step gives it.
    length : int or integer scalar, optional
        The number of steps. It is needed without `xs`, and must otherwise be their length.

    Returns
    -------
    carry, ys
        The last carry, and each `y` stacked along a new first axis. `y` may be None.

    Examples
    --------
    >>> last, earlier = sc.loop(lambda total, x: (total + x, total), 0.0, st.arange(1.0, 5.0))
    >>> last.eval(), earlier.eval()
    (array(10.), array([0., 1., 3., 6.]))
    """
    (firsts, carry_layout), (sequences, row_layout) = flatten(init), flatten(xs)
    firsts, sequences = [as_tensor(x) for x in firsts], [as_tensor(x)._node for x in sequences]
    steps, witnesses = _common_length(sequences, length)
    while True:
        builder = LoopBuilder(steps, witnesses)
        carries = [builder.carry(x, f"the carry {x.name or k}") for k, x in enumerate(firsts)]
        with builder.body():
            rows = unflatten(row_layout, map(builder.row, sequences))
            result = step(unflatten(carry_layout, carries), rows)
        stop = None
        if isinstance(result, tuple | list) and result and isinstance(result[-1], until):
            result, stop = result[:-1], result[-1].condition
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                "the step must return a pair (carry, y), or (carry, y, until(...)); y may be None"
            )
        nexts = [as_tensor(x) for x in aligned(result[0], init, "the first and the next carry")]
        settled = [settle(first, value) for first, value in zip(firsts, nexts)]
        if all(new is old for new, old in zip(settled, firsts)):
            break
        firsts = settled
    ys, y_layout = flatten(result[1])
    finals, traces = builder.finish(nexts, [as_tensor(y) for y in ys], stop)
    return unflatten(carry_layout, finals), unflatten(y_layout, traces)


def while_loop(
    condition: Callable[[Any], Any], step: Callable[[Any], Any], init: Any, max_steps: Any = None
) -> Any:
    """Runs ``carry = step(carry)`` while ``condition(carry)`` holds, and gives the last carry.

    The condition is a scalar, and is tested before each step. The carry is as in `loop`.
    Derivatives of any order go through the steps that ran, and take memory for only those.

    Parameters
    ----------
    max_steps : int or integer scalar, optional
        After so many steps the loop ends, without an error, and without testing the condition.

    Examples
    --------
    >>> sc.while_loop(lambda x: x < 100, lambda x: 3 * x, 1.0).eval()
    array(243.)
    """
    firsts, layout = flatten(init)
    limit, checks = (_ENDLESS, []) if max_steps is None else step_count(max_steps, "max_steps")

    def goes_on(leaves: Sequence[Any], taken: Size) -> Node:
        carry = unflatten(layout, map(as_tensor, leaves))
        test = as_condition(condition(carry), "the condition of while_loop")
        return test if max_steps is None else _and_then(term(taken) < term(limit), test)

    def stopping(carry: Any, _: None) -> tuple[Any, ...]:
        nexts = aligned(step(carry), init, "the first and the next carry")
        if any(as_tensor(a).ndim != as_tensor(b).ndim for a, b in zip(firsts, nexts)):
            return unflatten(layout, nexts), None  # for `loop` to refuse, in better words
        is_done = fn.invert(goes_on(nexts, sizes.add(open_steps.get()[-1], 1))).node
        return unflatten(layout, nexts), None, until(Variable(is_done))

    starts = checked(fn.where(goes_on(firsts, 0), term(limit), 0).node, *checks)
    return loop(stopping, init, length=Variable(fn.maximum(starts, 0).node))[0]


def _and_then(first: Term, second: Node) -> Node:
    """Whether both hold, where the second is computed only if the first does."""
    outside = Where(lambda x: first.node.free.isdisjoint(x.free))

    def needed(x: Node) -> Sequence[Node]:
        is_wrapper = isinstance(x.op, Checked) or x.op.marks
        return x.inputs[:1] if is_wrapper else always_run(x)

    # Listed on both sides, what is invariant is computed once and not at each step.
    read = dict.fromkeys(x for node in toposort([second], outside, needed) for x in needed(node))
    earlier = [x for x in read if x in outside and x.dtype != BUNDLE]
    sides = (control.Branch([value], earlier) for value in (second, constant(False)))
    return outputs_of(control.cond(first.node, *sides))[0]


def settle(first: Variable, value: Variable) -> Variable:
    """A weak first value in the dtype that a step gives it; any other as it is."""
    given, own = ((is_inexact(x.dtype), x.dtype in COMPLEX) for x in (value, first))
    if not first._weak or (value._weak and given <= own):
        return first
    dtype = promotion.result_type([first, value])
    return Variable(promotion.promoted(first, dtype), value._weak)


def step_count(value: Any, what: str) -> tuple[Size, list[Node | None]]:
    """A number of steps that the user gives, and its checks."""
    steps, witness = as_size(value, what)
    valid = require((term(steps) >= 0).node, ValueError, "a loop cannot have {0} steps", steps)
    return steps, [witness, valid]


def _common_length(sequences: Sequence[Node], length: Any) -> tuple[Size, list[Node | None]]:
    if any(not x.ndim for x in sequences):
        raise TypeError("a sequence needs at least one dimension")
    if length is None and not sequences:
        raise ValueError("a loop needs sequences or a length")
    steps, checks = (sequences[0].shape[0], []) if length is None else step_count(length, "length")
    for x in sequences:
        message = f"the loop has {{0}} steps, but {named(x)} has {{1}} rows"
        checks += [x, require_equal(steps, x.shape[0], message)]
    return steps, checks


def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """One of two values, chosen by a scalar. The branch not taken neither runs nor raises.

    The branches may be lists of variables. They must agree in rank, but not in size.
    """
    test = as_condition(condition, "the condition of ifelse")
    firsts, layout = flatten(then_branch)
    seconds = aligned(else_branch, then_branch, "the branches of ifelse")
    then, otherwise = control.Branch([], []), control.Branch([], [])
    for a, b in zip(map(as_tensor, firsts), map(as_tensor, seconds)):
        if a.ndim != b.ndim:
            raise TypeError(f"the branches {a} and {b} have {a.ndim} and {b.ndim} dimensions")
        dtype = promotion.result_type([a, b])
        then.values.append(promotion.promoted(a, dtype))
        otherwise.values.append(promotion.promoted(b, dtype))
    results = [Variable(x) for x in outputs_of(control.cond(test, then, otherwise))]
    if name is not None and len(results) == 1:
        results[0].name = name
    return unflatten(layout, results)
