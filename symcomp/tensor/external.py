"""`external`: a Python or Numba function as an operation, with an optional derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from symcomp.graph.checks import require
from symcomp.graph.dtypes import is_inexact
from symcomp.graph.leaves import Extent, Input, Placeholder, placeholder
from symcomp.graph.marks import without_marks
from symcomp.graph.node import Identity, Node, Tangents, Type, checked, outputs_of
from symcomp.graph.sizes import size_node
from symcomp.graph.traverse import toposort
from symcomp.ops.elementwise import or_zeros
from symcomp.ops.formula import Term
from symcomp.ops.indexing import row
from symcomp.ops.notation import describe
from symcomp.ops.user_functions import Core, UserCall, UserFunction, name_of
from symcomp.tensor.control import open_steps
from symcomp.tensor.promotion import named_dtype, result_type
from symcomp.tensor.subgraph import rule_values, transposed
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.tensor.vectorizing import parse_signature, vectorize
from symcomp.transforms.custom import CustomTangent, Derivative


def external(
    fn: Callable[..., Any],
    signature: str,
    *,
    dtypes: Any = None,
    pullback: Any = None,
    pushforward: Any = None,
) -> Callable[..., Any]:
    """A Python, SciPy or ``@njit`` function as an operation on variables.

    Parameters
    ----------
    fn : callable
        Takes copies of the operands of one case, and returns a result or a tuple of them. They
        must follow from its arguments alone. On the CPU, an ``@njit`` function is called natively.
    signature : str
        The axes of one case, as in ``"(m,n),(n)->(m)"``. An operand's other axes lead, and are
        broadcast with those of the others. A result's axes are numbers, or those of operands.
    dtypes : dtype, or one for each result
        By default, the results have the operands' common dtype.
    pullback, pushforward : callable, optional
        The derivative of one case, as for `OpFromGraph`. A rule is called when it is needed, so it
        may use this operation itself. It may read no variables but its arguments.

    Examples
    --------
    >>> from scipy.special import dawsn
    >>> dawson = sc.external(
    ...     dawsn, "()->()", pullback=lambda ins, outs, grads: grads[0] * (1 - 2 * ins[0] * outs[0])
    ... )
    >>> x = st.vector("x")
    >>> sc.grad(dawson(x).sum(), x).eval({x: [0.0, 1.0]}).round(3)
    array([ 1.   , -0.076])
    """
    if not callable(fn):
        raise TypeError(f"external takes a function and then its signature, not {fn!r:.60}")
    taken, given = parse_signature(signature)
    known = {axis for axes in taken for axis in axes}
    if unknown := [n for axes in given for n in axes if n not in known and not n.isdigit()]:
        raise ValueError(f"no operand in {signature} has the size {unknown[0]}; write its length")
    if dtypes is not None:
        is_several = isinstance(dtypes, list | tuple)
        dtypes = [*map(named_dtype, dtypes if is_several else [dtypes] * len(given))]
        if len(dtypes) != len(given):
            raise ValueError(f"{signature} has {len(given)} results, but {len(dtypes)} dtypes")
    return ExternalFunction(fn, signature, dtypes, Rules(pullback, pushforward))


class ExternalFunction:
    """What `external` returns. Call it on variables."""

    def __init__(
        self, fn: Callable[..., Any], signature: str, dtypes: list[str] | None, rules: Rules
    ) -> None:
        self._fn, self._signature, self._dtypes, self._rules = fn, signature, dtypes, rules
        self.__name__ = name_of(fn)
        self._calls: dict[tuple, UserCall] = {}  # by dtypes, so that equal calls are one node

    def __call__(self, *arguments: Any) -> Any:
        taken, given = parse_signature(self._signature)
        if len(arguments) != len(taken):
            raise TypeError(f"{self} takes {len(taken)} operands, not {len(arguments)}")
        operands = [as_tensor(x) for x in arguments]
        common = result_type(operands)
        operands = [x.astype(common) if x._weak and is_inexact(x.dtype) else x for x in operands]
        cores = (
            tuple(map(Core, (x._node.dtype for x in operands), map(tuple, taken))),
            tuple(map(Core, self._dtypes or [common] * len(given), map(tuple, given))),
        )
        call = self._calls.setdefault(cores, UserCall(UserFunction(self._fn, *cores, self._rules)))

        def one_case(*lanes: Variable) -> list[Variable]:
            node = call.on(*(x._node for x in lanes))
            return [Variable(checked(y, _only_with_a_step(node))) for y in outputs_of(node)]

        results = vectorize(one_case, signature=self._signature)(*operands)
        return tuple(results) if len(results) > 1 else results[0]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_calls": {}}

    def __repr__(self) -> str:
        return f"external({self.__name__}, {self._signature!r})"


def _only_with_a_step(call: Node) -> Node | None:
    """Invariant work leaves its loop, but if it has a check, then it waits for a first step."""
    if all(step.free <= call.free for step in open_steps.get()):
        return None
    is_there = (Term(row(call.inputs[0], size_node(0))) > 0).node
    return require(is_there, ValueError, "an external function is missing", kind="values")


@dataclass(frozen=True)
class Rules:
    """The user's derivative, as the `forward` rule of a function."""

    pullback: Any = None
    pushforward: Any = None

    def __call__(self, function: UserFunction, node: Node, tangents: Tangents) -> list[Node]:
        operands = node.inputs[1:]
        lengths = function.lengths(operands)
        unknown = {axis: size for axis, size in lengths.items() if isinstance(size, Node)}
        extents = {axis: Extent(Identity())() for axis in unknown}
        rule = _LazyDerivative(function, self, lengths | extents, [*extents.values()])
        values = *outputs_of(node), *operands, *unknown.values(), *or_zeros(tangents, operands)
        return outputs_of(CustomTangent(rule)(*values))


class _LazyDerivative(Derivative):
    """Makes a mode only when it is asked for, since a rule may call its own function."""

    def __init__(
        self, function: UserFunction, rules: Rules, lengths: dict[str, Any], extents: list[Node]
    ) -> None:
        self.function, self.rules = function, rules
        self.operands, self.tangents, self.outputs, self.cotangents = (
            [placeholder(Type(core.dtype, core.shape(lengths))) for core in cores]
            for cores in (function.operands, function.operands, function.results, function.results)
        )
        for k, (x, tangent) in enumerate(zip(self.operands, self.tangents)):
            x.name = tangent.name = f"operand {k}"
        self.inputs = [*self.operands, *extents]

    @property
    def pushed(self) -> Sequence[Node]:  # type: ignore[override]
        if rule := self.rules.pushforward:
            return self._closed(rule, "pushforward", self.outputs, self.operands, self.tangents)
        return self._from_other_rule("pushforward", self.cotangents, self.tangents)

    @property
    def pulled(self) -> Sequence[Node]:  # type: ignore[override]
        if rule := self.rules.pullback:
            groups = self.operands, self.outputs, self.cotangents
            return self._closed(rule, "pullback", self.operands, *groups)
        return self._from_other_rule("pullback", self.tangents, self.cotangents)

    def _from_other_rule(self, missing: str, seeds: Any, others: Any) -> Sequence[Node]:
        if not (self.rules.pullback or self.rules.pushforward):
            raise NotImplementedError(
                f"{self.function} has no derivative. Give it a pullback or a pushforward, or hold "
                "its result constant with stop_gradient"
            )
        values = self.pulled if self.rules.pullback else self.pushed
        if not (found := transposed(values, seeds, others)):
            raise NotImplementedError(
                f"{self.function} needs a {missing}, since its other rule cannot be transposed"
            )
        return without_marks(found)

    def _closed(self, rule: Any, kind: str, *groups: Sequence[Node]) -> Sequence[Node]:
        what = f"{kind} of {self.function}"
        values = rule_values(rule, what, *groups)
        scopes = frozenset().union(*(x.free for x in values))
        for x in toposort(values, {x for group in groups[1:] for x in group}):
            if isinstance(x.op, Input | Placeholder) or x.free & scopes:
                raise TypeError(
                    f"the {what} reads {describe(x)}; make that one of its operands, or give the "
                    "rule to an OpFromGraph around the call"
                )
        return without_marks(values)
