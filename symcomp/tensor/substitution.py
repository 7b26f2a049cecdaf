"""Putting expressions in the place of variables, and finding the inputs that a graph needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.leaves import Input, new_input
from symcomp.graph.node import Node, checked, unchecked
from symcomp.graph.state import state_of
from symcomp.graph.traverse import substitute, toposort
from symcomp.ops import views
from symcomp.ops.elementwise import Cast
from symcomp.ops.notation import describe
from symcomp.tensor import promotion
from symcomp.tensor.broadcasting import named, require_equal
from symcomp.tensor.variable import Variable, as_tensor


class MissingInputError(ValueError):
    """An expression depends on a variable that has no value."""


def pairs_of(mapping: Any) -> list[tuple[Any, Any]]:
    """A dict, a list of pairs or None, as a list of pairs."""
    return list(mapping.items() if isinstance(mapping, Mapping) else mapping or ())


def stand_in(old: Node, value: Any, what: str) -> Node:
    """`value` in the type of `old`, checked against the sizes that `old` declares."""
    new = as_tensor(value)
    if promotion.result_type([new, Variable(old)]) != old.dtype:
        raise TypeError(f"{what} is {new.dtype}, but {describe(old)} is {old.dtype}; cast it")
    if new.ndim != old.ndim:
        raise TypeError(f"{what} has {new.ndim} dimensions, but {describe(old)} has {old.ndim}")
    node = Cast(old.dtype)(new._node)
    shape = tuple(a if isinstance(a, int) else b for a, b in zip(old.shape, node.shape))
    checks = (
        require_equal(
            a, b, f"{named(old)} has length {{0}} along axis {axis}, but its new value has {{1}}"
        )
        for axis, (a, b) in enumerate(zip(shape, node.shape))
    )
    return checked(views.conform(node, shape), *checks)


def replace(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The roots with all the replacements made at once. The new expressions are not entered."""
    direct = {**{unchecked(old): new for old, new in replacements.items()}, **replacements}
    inner = {old: new for old, new in replacements.items() if not isinstance(old.op, Input)}
    if not inner:
        return substitute(roots, direct)
    # The sizes of an inner expression are written in terms of the inputs beneath it. Where such
    # an input is needed for nothing else, they follow the new value. Otherwise they must agree.
    below = set(toposort(roots, direct, _value_operands))
    for old, new in inner.items():
        checks = []
        for axis, (a, b) in enumerate(zip(old.shape, new.shape)):
            if isinstance(a, Node) and a != b:
                if not any(isinstance(n.op, Input) and n in below for n in toposort([a])):
                    direct.setdefault(a, sizes.size_node(b))
                [size] = substitute([a], direct)
                message = (
                    f"{named(old)} has length {{0}} along axis {axis}, but its new value has {{1}}"
                )
                checks.append(require_equal(sizes.as_size(size), b, message))
        direct[old] = direct[unchecked(old)] = checked(new, *checks)
    return substitute(roots, direct)


def _value_operands(node: Node) -> Sequence[Node]:
    return () if node.op.label == "axis_size" else node.inputs


def as_inputs(wanted: Sequence[Node], roots: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """Inputs for these variables and the roots in terms of them. An inner one gets a new input."""
    fresh = {
        node: new_input(node.dtype, Variable(node).type.shape, node.name)
        for node in wanted
        if not isinstance(node.op, Input)
    }
    return [fresh.get(x, x) for x in wanted], replace(roots, fresh) if fresh else list(roots)


def require_inputs(roots: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    """The shared variables that the roots read. Any other leaf must be among `inputs`."""
    if any(root.free for root in roots):
        raise ValueError("a variable from inside a loop's step is used outside of that loop")
    leaves = [n for n in toposort(roots, set(inputs)) if isinstance(n.op, Input)]
    if missing := [node for node in leaves if state_of(node) is None]:
        names = ", ".join(map(describe, missing))
        places = dict.fromkeys(f"\n  {n.origin.quote()}" for n in missing if n.origin)
        raise MissingInputError(
            f"the result depends on {names}, but no input gives it{''.join(places)}"
        )
    return leaves
