"""What `inspect.signature` and `help` show of a compiled function."""

from __future__ import annotations

import inspect
import keyword
from typing import Any

from symcomp.backends.specification import Specification
from symcomp.graph.containers import stored_values
from symcomp.graph.node import Node
from symcomp.ops.notation import describe, type_text

_MOST_LISTED = 12


def signature_of(specification: Specification) -> inspect.Signature:
    """An input whose name cannot be a keyword is positional, and so are those before it."""
    inputs, layout = specification.inputs, stored_values(specification.input_layout)
    names = [(type(k) is int and inputs[k].name) or "" for k in layout]
    parameters: list[inspect.Parameter] = []
    kind: inspect._ParameterKind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for position, name in reversed(list(enumerate(names))):
        if not name.isidentifier() or keyword.iskeyword(name) or names.count(name) > 1:
            name, kind = f"input{position + 1}", inspect.Parameter.POSITIONAL_ONLY
            while name in names:
                name += "_"
        parameters.append(inspect.Parameter(name, kind))
    return inspect.Signature(parameters[::-1])


class Docstring:
    """A class's `__doc__`, which describes each instance. Few are ever asked for theirs."""

    def __init__(self, general: str) -> None:
        self.general = general

    def __get__(self, function: Any, owner: type | None = None) -> str:
        return self.general if function is None else _docstring_of(function._specification)


def _docstring_of(specification: Specification) -> str:
    sections = {
        "Parameters": list(specification.inputs),
        "Returns": list(specification.outputs),
        "Updates": list(specification.updates),
    }
    lines = [f"A function compiled by symcomp for the {specification.options.target} target."]
    for title, nodes in sections.items():
        if nodes:
            lines += ["", title, "-" * len(title), *map(_entry, nodes[:_MOST_LISTED])]
        if len(nodes) > _MOST_LISTED:
            lines.append(f"and {len(nodes) - _MOST_LISTED} more")
    return "\n".join(lines)


def _entry(node: Node) -> str:
    return f"{describe(node)} : {type_text(node)}"
