"""`vectorize`: the same expression over leading axes of its variables."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.checks import literal_text
from symcomp.graph.containers import flatten, unflatten
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import Node, Size, Type, checked
from symcomp.graph.traverse import dependents, substitute, toposort
from symcomp.ops import views
from symcomp.tensor import control, substitution
from symcomp.tensor.broadcasting import broadcast_shape, expand, require_equal
from symcomp.tensor.draws import at_lane, keys_tied_to
from symcomp.tensor.philox import flat_positions
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.transforms.batching import vectorize_over
from symcomp.transforms.exposing import expose

_CORE = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = re.compile(rf"({_CORE}(?:,{_CORE})*)->({_CORE}(?:,{_CORE})*)")


def vectorize(outputs: Any, replace: Any = None, *, signature: str | None = None) -> Any:
    """Expressions for whole batches, from expressions for one case.

    Parameters
    ----------
    outputs : variable, list of variables, or callable
        The expressions. A function of variables gives a function of their batches, in which
        the random draws that it makes are new for each lane.
    replace : dict
        For expressions: the batch to put in the place of each variable. The leading axes that
        a batch has beyond its variable's are broadcast together, and lead every result that
        depends on a batch. A random draw is new for each lane if its arguments depend on one.
    signature : str, optional
        For a function: the axes that one case has, as in ``"(m,n),(n)->(m)"``. By default it
        takes scalars.

    Examples
    --------
    >>> x, rows = st.vector("x"), st.matrix("rows")
    >>> sc.vectorize(x @ x, {x: rows}).eval({rows: [[1, 2], [3, 4]]})
    array([ 5., 25.])
    """
    if callable(outputs):
        return _vectorize_function(outputs, signature or replace)
    if replace is None or signature is not None:
        raise TypeError("to vectorize expressions, give a dict of batches and no signature")
    leaves, layout = flatten(outputs)
    lanes, batches, varying = {}, {}, []
    for old, value in substitution.variable_pairs(replace):
        stack = as_tensor(value)
        lane = _lane(stack._node, old.ndim)
        lanes[old] = substitution.stand_in(old, Variable(lane, stack._weak), f"the batch {stack}")
        batches[lane] = stack._node
        varying += [old] if stack.ndim > old.ndim else []
    roots = [as_tensor(y)._node for y in leaves]
    exposed, varying = expose(roots, varying)
    reached = dependents(toposort(exposed), varying)
    affected = {y for y, form in zip(roots, exposed) if form in reached}
    replaced = substitution.replace([*roots, *keys_tied_to(exposed, varying)], lanes)
    per_lane = at_lane(replaced[: len(roots)], replaced[len(roots) :], number := _lane_number())
    varied = [z for y, z in zip(roots, per_lane) if y in affected]
    stacked = iter(_over_batches(varied, batches, number))
    single = {x: xs for x, xs in batches.items() if xs.ndim == x.ndim}
    unbatched = [z for y, z in zip(roots, per_lane) if y not in affected]
    others = iter(substitution.replace(unbatched, single))
    return unflatten(layout, [Variable(next(stacked if y in affected else others)) for y in roots])


def _lane(stack: Node, rank: int) -> Node:
    """A stand-in for one case of a batch."""
    if stack.ndim < rank:
        raise TypeError(f"{Variable(stack)} has {stack.ndim} dimensions, but one case has {rank}")
    return placeholder(Type(stack.dtype, stack.shape[stack.ndim - rank :]), stack.name)


def _lane_number() -> Node:
    """A stand-in for the position of a lane among all, which random draws use."""
    return placeholder(Type("int64", ()), "lane")


def _over_batches(roots: Sequence[Node], batches: Mapping[Node, Node], number: Node) -> list[Node]:
    if not roots or not batches:
        return substitute(roots, {number: sizes.size_node(0)})
    leading = [
        placeholder(Type(xs.dtype, xs.shape[: xs.ndim - x.ndim]), str(Variable(xs)))
        for x, xs in batches.items()
    ]
    shape, checks = broadcast_shape(leading, "vectorize over", "and")
    stacks = {
        x: checked(expand(xs, shape[len(shape) - own.ndim :] + x.shape), *checks)
        for (x, xs), own in zip(batches.items(), leading)
    }
    if number in toposort(roots):
        stacks[number] = checked(flat_positions(shape), *stacks.values())
    return [checked(y, *stacks.values()) for y in vectorize_over(roots, stacks, shape)]


def _vectorize_function(function: Callable[..., Any], signature: str | None) -> Callable[..., Any]:
    taken, given = parse_signature(signature) if signature is not None else (None, None)

    @functools.wraps(function)
    def vectorized(*arguments: Any) -> Any:
        cores = [[]] * len(arguments) if taken is None else taken
        if len(cores) != len(arguments):
            raise TypeError(f"{signature} has {len(cores)} arguments, not {len(arguments)}")
        stacks = [as_tensor(x) for x in arguments]
        named_sizes: dict[str, Size] = {}
        nodes = [_with_sizes(x._node, core, named_sizes) for x, core in zip(stacks, cores)]
        lanes = [_lane(x, len(core)) for x, core in zip(nodes, cores)]
        number = _lane_number()
        open_steps = control.open_steps  # as a global, it would be pickled with this function
        token = open_steps.set((*open_steps.get(), number))
        try:
            leaves, layout = flatten(
                function(*(Variable(n, x._weak) for n, x in zip(lanes, stacks)))
            )
        finally:
            open_steps.reset(token)
        roots = [as_tensor(y)._node for y in leaves]
        if given is not None and (ranks := [y.ndim for y in roots]) != list(map(len, given)):
            raise ValueError(f"results of {ranks} dimensions do not fit the signature {signature}")
        return unflatten(
            layout, map(Variable, _over_batches(roots, dict(zip(lanes, nodes)), number))
        )

    return vectorized


def parse_signature(signature: str) -> list[list[list[str]]]:
    """The names of the axes of each argument, and of each result."""
    match = _SIGNATURE.fullmatch(signature.replace(" ", ""))
    if match is None:
        raise ValueError(f"a signature reads like '(m,n),(n)->(m)', not {signature!r}")
    return [[re.findall(r"\w+", core) for core in re.findall(_CORE, s)] for s in match.groups()]


def _with_sizes(x: Node, core: Sequence[str], named_sizes: dict[str, Size]) -> Node:
    """`x`, checked to agree with earlier arguments on the sizes that the signature names."""
    shape, checks = list(x.shape), []
    for axis, name in zip(range(x.ndim - 1, -1, -1), reversed(core)):
        shape[axis] = named_sizes.setdefault(name, int(name) if name.isdigit() else shape[axis])
        message = f"the size {name} is {{0}}, but {literal_text(str(Variable(x)))} has {{1}} there"
        checks.append(require_equal(shape[axis], x.shape[axis], message))
    return checked(views.conform(x, tuple(shape)), *checks)
