"""Walks a PyTensor graph, and builds symcomp's from the table of operations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort

import symcomp.tensor as st
from symcomp.pytensor.values import form_of
from symcomp.sparse import SparseVariable

# By the name of an operation's class: `row(op, node, *operands)` gives its result or results.
# A row that gives NotImplemented leaves the node to that of a base class, and at last of `Op`.
# A costly result may be a function that makes it, which is called only if something reads it.
ROWS: dict[str, Callable[..., Any]] = {}
_BEHAVIOUR = {"perform", "impl", "make_thunk", "pullback", "L_op", "grad"}


def from_pytensor(outputs: Any, variables: Mapping[Any, Any] | None = None) -> Any:
    """PyTensor expressions as symbolic variables, to use and differentiate like any others.

    Parameters
    ----------
    outputs : PyTensor variable, or a list, tuple or dict of them
    variables : dict
        The variable, array or number that stands for each input, or for any inner expression.
        A shared variable that is not given is a constant, of the value that it has now.
    """
    if isinstance(outputs, Mapping):
        return dict(zip(outputs, from_pytensor([*outputs.values()], variables)))
    if not isinstance(outputs, list | tuple):
        return from_pytensor([outputs], variables)[0]
    for v in (*outputs, *(variables or {})):
        if not isinstance(v, Variable):
            raise TypeError(f"expected a PyTensor variable, not {v!r:.60}")
    given = {v: _stand_in(v, value) for v, value in (variables or {}).items()}
    results = convert(outputs, given, given.values())
    return tuple(results) if isinstance(outputs, tuple) else results


def _stand_in(v: Any, value: Any) -> Any:
    form = form_of(v)
    if not isinstance(value, st.TensorVariable | SparseVariable):
        return form.constant(v.type.filter(value))
    if value.ndim != v.type.ndim or not np.can_cast(str(value.dtype), v.type.dtype):
        raise TypeError(f"{v} is a {v.type}, and {value} cannot stand for it: check rank and dtype")
    return form.conforming(value)


def convert(outputs: Sequence[Any], inputs: Iterable[Any], values: Iterable[Any]) -> list[Any]:
    """The outputs, where each of the inputs has that symbolic value."""
    known = dict(zip(inputs, values, strict=True))

    def value_of(v: Any) -> Any:
        if v not in known:
            known[v] = _leaf(v)
        elif isinstance(known[v], functools.partial):
            known[v] = form_of(v).conforming(known[v]())
        return known[v]

    for node in toposort(outputs, blockers=[*known]):
        for v, result in zip(node.outputs, apply(node, [*map(value_of, node.inputs)])):
            known.setdefault(v, result)
    return [*map(value_of, outputs)]


def apply(node: Any, operands: Sequence[Any]) -> list[Any]:
    """The symbolic results of one node."""
    tried = (row(node.op, node, *operands) for row in rows_of(node.op, ROWS))
    results = next(found for found in tried if found is not NotImplemented)
    results = results if isinstance(results, list | tuple) else [results]
    return [
        x if isinstance(x, functools.partial) else form_of(v).conforming(x)
        for v, x in zip(node.outputs, results, strict=True)
    ]


def rows_of(op: Any, table: Mapping[str, Any]) -> Iterator[Any]:
    """The rows of its class and of the bases, up to a user's class that changes what they do."""
    for kind in type(op).__mro__:
        library, _, module = kind.__module__.partition(".")
        if library in ("pytensor", "pymc"):
            package, name = module.partition(".")[0], kind.__name__
            name = f"{package}.{name}" if package in ("sparse", "xtensor") else name
            yield from [table[name]] if name in table else []
        elif _BEHAVIOUR & vars(kind).keys():
            yield from [table["Op"]] if "Op" in table else []
            return


def _leaf(v: Any) -> Any:
    if isinstance(v, Constant | SharedVariable):
        return form_of(v).constant(v.data if isinstance(v, Constant) else v.get_value(borrow=True))
    raise ValueError(f"the expression depends on {v}, which is not in `variables`")
