"""Putting expressions in the place of variables, and finding the inputs that a graph needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.checks import Require, literal_text
from symcomp.graph.containers import Packed, flatten, unflatten
from symcomp.graph.dtypes import is_differentiable
from symcomp.graph.leaves import AxisSize, Input, constant, new_input
from symcomp.graph.marks import mark
from symcomp.graph.node import Node, checked
from symcomp.graph.state import state_of
from symcomp.graph.traverse import UNGUARDED, all_operands, operands, substitute, toposort
from symcomp.ops import views
from symcomp.ops.elementwise import Cast
from symcomp.ops.notation import describe
from symcomp.rewrite.hoisted_checks import check_sizes_before_loops
from symcomp.tensor import promotion
from symcomp.tensor.broadcasting import named, require_equal, require_shapes
from symcomp.tensor.variable import Variable, as_tensor
from symcomp.transforms.bodies import substitute_apart
from symcomp.transforms.exposing import depends_on, expose


class MissingInputError(ValueError):
    """An expression depends on a variable that has no value."""


def pairs_of(mapping: Any) -> list[tuple[Any, Any]]:
    """A dict, a list of pairs or None, as a list of pairs. A sparse key gives one for each part."""
    pairs: list[tuple[Any, Any]] = []
    for key, value in mapping.items() if isinstance(mapping, Mapping) else mapping or ():
        pairs += zip(key.parts, key.unpacked(value)) if isinstance(key, Packed) else [(key, value)]
    return pairs


def variable_pairs(mapping: Any) -> list[tuple[Node, Any]]:
    """`pairs_of` a mapping whose keys must be variables, with their nodes in their place."""
    pairs = pairs_of(mapping)
    for key, _ in pairs:
        if not isinstance(key, Variable):
            raise TypeError(f"the keys must be variables, and {key!r:.60} is not one")
    return [(key._node, value) for key, value in pairs]


def conforming(value: Any, like: Node, what: str) -> Node:
    """`value` cast to the dtype of `like`, and checked to have its very shape."""
    node = Cast(like.dtype)(as_tensor(value)._node)
    if node.ndim != like.ndim:
        raise TypeError(f"{what} has {node.ndim} dimensions, but {describe(like)} has {like.ndim}")
    words = f"{literal_text(what)} has", f"{named(like)} has"
    return checked(views.conform(node, like.shape), *require_shapes(node.shape, like.shape, *words))


def stand_in(old: Node, value: Any, what: str) -> Node:
    """`value` in the type of `old`, checked against the sizes that `old` declares."""
    new = as_tensor(value)
    if promotion.result_type([new, Variable(old)]) != old.dtype:
        raise TypeError(f"{what} is {new.dtype}, but {describe(old)} is {old.dtype}; cast it")
    if new.ndim != old.ndim:
        raise TypeError(f"{what} has {new.ndim} dimensions, but {describe(old)} has {old.ndim}")
    node = Cast(old.dtype)(new._node)
    shape = tuple(a if isinstance(a, int) else b for a, b in zip(old.shape, node.shape))
    checks = require_shapes(shape, node.shape, f"{named(old)} has", "its new value has")
    return checked(views.conform(node, shape), *checks)


def new_values(updates: Any) -> dict[Node, Node]:
    """The checked new value of each shared variable."""
    found: dict[Node, Node] = {}
    for target, value in pairs_of(updates):
        if not isinstance(target, Variable) or state_of(target._node) is None:
            raise TypeError(f"only a shared variable can be updated, and {target} is not one")
        if target._node in found:
            raise ValueError(f"{target} is updated twice")
        what = f"the update {describe(as_tensor(value)._node, 20)}"
        found[target._node] = stand_in(target._node, value, what)
    return found


def replace(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The roots with all the replacements made at once. The new expressions are not entered."""
    roots, olds = expose(roots, list(replacements))
    # Each new value is a variable of its own, as a derivative that is made again needs.
    direct = {
        old: mark(new) if is_differentiable(new.dtype) else new
        for old, new in zip(olds, replacements.values())
    }
    inner = {old: new for old, new in direct.items() if not isinstance(old.op, Input)}
    if not inner:
        return substitute_apart(roots, direct)
    # A derivative's checks are made on a copy of the graph, whose loops have fewer of their own.
    copies = dict(zip(inner, check_sizes_before_loops(list(inner))))
    direct |= {copies[old]: new for old, new in inner.items()}
    # The sizes of an inner expression are written in terms of the inputs beneath it. Where such
    # an input is needed for nothing else, they follow the new value. Otherwise they must agree.
    below = set(toposort(roots, direct, _value_operands))
    for check in toposort(inner, UNGUARDED):
        # A gradient repeats some checks outside of their expression, and they go with it.
        if isinstance(check.op, Require) and not below.issuperset(_inputs_of(check)):
            direct[check] = constant(True)
    own = {size for old in inner for size in old.shape if isinstance(size, Node)}
    later = [x for x in toposort(roots, direct, all_operands) if isinstance(x.op, sizes.SizeOp)]
    nested = {x: form for x in later if (form := sizes.in_terms_of(x, own)) is not x}
    below |= set(toposort(roots, {*direct, *own}, lambda x: operands(nested.get(x, x))))
    for old, new in inner.items():
        checks = []
        for axis, (a, b) in enumerate(zip(old.shape, new.shape)):
            if isinstance(a, Node) and a != b:
                if below.isdisjoint(_inputs_of(a)):
                    direct.setdefault(a, sizes.size_node(b))
                [size] = substitute([a], direct)
                message = (
                    f"{named(old)} has length {{0}} along axis {axis}, but its new value has {{1}}"
                )
                checks.append(require_equal(sizes.as_size(size), b, message))
        direct[old] = direct[copies[old]] = mark(checked(new, *checks)) if checks else new
    for size, form in nested.items():
        direct.setdefault(size, *substitute([form], direct))
    return substitute_apart(roots, direct)


def graph_replace(outputs: Any, replace: Any = None, *, strict: bool = True) -> Any:
    """The outputs, with other expressions in the place of some variables.

    Parameters
    ----------
    outputs : variable, or a list or dict of them
    replace : dict or list of pairs
        A new expression for each variable, of its rank and dtype. All are put in at once, so
        the new expressions stay as they are.
    strict : bool
        Whether a variable that the outputs do not depend on is an error.
    """
    return _graph_replace(outputs, variable_pairs(replace), strict)


def clone_replace(output: Any, replace: Any = None) -> Any:
    """`graph_replace`, where a variable that does not appear is no error."""
    return graph_replace(output, replace, strict=False)


def _graph_replace(outputs: Any, pairs: Sequence[tuple[Node, Any]], strict: bool) -> Any:
    leaves, layout = flatten(outputs)
    roots = [as_tensor(y)._node for y in leaves]
    new = {old: stand_in(old, value, f"the replacement {value}") for old, value in pairs}
    if strict:
        for old, present in zip(new, depends_on(roots, list(new))):
            if not present:
                raise ValueError(f"the outputs do not depend on {describe(old)}; pass strict=False")
    return unflatten(layout, map(Variable, replace(roots, new)))


def _inputs_of(node: Node) -> list[Node]:
    return [n for n in toposort([node]) if isinstance(n.op, Input)]


def _value_operands(node: Node) -> Sequence[Node]:
    return () if isinstance(node.op, AxisSize) else operands(node)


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
