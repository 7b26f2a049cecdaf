"""Checks the arguments of `symcomp.function`, and makes a specification of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from symcomp.backends.specification import Options, Specification
from symcomp.graph.containers import Layout, Packed, flatten, is_flat_list, is_sparse, mapped
from symcomp.graph.leaves import Constant
from symcomp.graph.marks import unwrapped
from symcomp.graph.node import Node
from symcomp.graph.state import state_of
from symcomp.ops.notation import describe
from symcomp.rewrite.user_composites import expand_user_composites
from symcomp.tensor import substitution
from symcomp.tensor.variable import SymbolicShape, Variable, as_tensor

_pinned: ContextVar[Mapping[str, Any]] = ContextVar("pinned", default=MappingProxyType({}))


@contextmanager
def pinned(**options: Any) -> Iterator[None]:
    """Overrides options, for a function that is a later variant of something made earlier."""
    token = _pinned.set(options)
    try:
        yield
    finally:
        _pinned.reset(token)


def specify(
    inputs: Any, outputs: Any, updates: Any, givens: Any, options: Options
) -> Specification:
    """Checks the arguments of `symcomp.function`, and applies `givens`."""
    input_layout, wanted = _input_nodes(inputs)
    layout, results = _output_nodes(outputs)
    new_values = substitution.new_values(updates)
    roots = [*results, *new_values.values()]
    replacements = {}
    for old, value in substitution.pairs_of(givens):
        if not isinstance(old, Variable):
            raise TypeError(f"givens replace variables, and {old!r:.60} is not one")
        replacements[old._node] = substitution.stand_in(old._node, value, f"the given {value}")
    nodes, roots = substitution.as_inputs(wanted, substitution.replace(roots, replacements))
    roots, count = expand_user_composites(roots), len(results)
    updates, options = dict(zip(new_values, roots[count:])), replace(options, **_pinned.get())
    return Specification(nodes, roots[:count], updates, layout, options, input_layout)


def _input_nodes(inputs: Any) -> tuple[Layout, list[Node]]:
    if not isinstance(inputs, list | tuple):
        raise TypeError("the inputs must be a list of variables, even if there is only one")
    nodes: dict[Node, None] = {}
    leaves, layout = flatten(list(inputs))
    for x in leaves:
        if not isinstance(x, Variable) or isinstance(unwrapped(x._node).op, Constant):
            raise TypeError(f"an input must be a symbolic variable, not the constant {x!r:.60}")
        if state_of(x._node) is not None:
            raise TypeError(f"the shared variable {x} cannot be an input; replace it with givens")
        if x._node in nodes:
            raise ValueError(f"{describe(x._node)} is listed twice among the inputs")
        nodes[x._node] = None
    return layout, list(nodes)


def _sparse_output(x: Any) -> Any:
    from symcomp.tensor.sparse import as_results, as_sparse

    return as_results(x) if isinstance(x, Packed) else as_sparse(x)


def _output_nodes(outputs: Any) -> tuple[Layout, list[Node]]:
    outputs = mapped(lambda x: _sparse_output(x) if is_sparse(x) else x, outputs, whole=True)
    leaves, layout = flatten([] if outputs is None else outputs)
    if type(layout) is tuple and is_flat_list(list(layout)):
        layout = list(layout)  # as in PyTensor
    dtypes = ("int64" if isinstance(x, SymbolicShape) else None for x in leaves)
    return layout, [as_tensor(x, dtype=dtype)._node for x, dtype in zip(leaves, dtypes)]
