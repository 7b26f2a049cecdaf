"""What becomes of the changes that a function makes while it is traced.

Compiled code cannot repeat them. So a change either makes the next call trace again, or is refused.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from symcomp.graph.containers import flatten, paths
from symcomp.runtime.guards import is_data
from symcomp.runtime.surroundings import Surroundings, Watch
from symcomp.tensor.declare import SharedVariable
from symcomp.tensor.variable import Variable

Places = dict[tuple[Any, ...], Variable]


def variables_by_path(arguments: Mapping[str, Any]) -> Places:
    leaves, layout = flatten(arguments)
    return {path: x for path, x in zip(paths(layout), leaves) if isinstance(x, Variable)}


def refuse_lost_writes(name: str, before: Places, after: Places, result: Any) -> None:
    """A trace gets copies of the containers, so the caller would not see a write into one."""
    returned = {id(x): x for x in flatten(result)[0]}
    for x in filter(_holds_expressions, returned.values()):
        if getattr(x, "_is_outdated", False):
            raise TypeError(
                f"{name} returns {x} after an operator such as -=, which cannot change it in "
                "place as in NumPy; write y = x - step, and return what you mean"
            )
    for path, x in after.items():
        if before.get(path, x) is not x and (id(x) not in returned or path[0] == "self"):
            place = path[0] + "".join(f"[{key!r}]" for key in path[1:])
            raise TypeError(
                f"{name} assigns to {place}, which its caller would not see; "
                "return the new value, or assign to a copy"
            )


def refuse_hidden_variables(name: str, leaf: Any) -> None:
    """A result that is neither a container nor an array is returned as it is, at every call."""
    inside = [getattr(leaf, "__dict__", None), [*leaf] if isinstance(leaf, Collection) else None]
    if isinstance(leaf, Iterator) or _holds_expressions(inside):
        raise TypeError(
            f"{name} cannot return its arrays in a {type(leaf).__name__}; "
            "use a tuple, a list, a dict or a dataclass"
        )


def watches_after(name: str, before: Surroundings, after: Surroundings) -> list[Watch]:
    """What must hold for a trace to serve again, given the surroundings on both sides of it."""
    source, watches, overwritten = before.source, dict(after.watches), []
    for key, old in before.watches.items():
        if source.holds(old.test):
            continue
        if old.kind == "generator":
            raise TypeError(
                f"{name} draws from {old.label}, so every call would repeat that "
                "draw; use st.random.RandomStream, or pass the numbers as an argument"
            )
        had_numbers = any(map(is_data, flatten(old.value)[0]))
        is_symbolic = key in watches and _holds_expressions(watches[key].value)
        if had_numbers and is_symbolic:
            overwritten.append(old)
        elif old.kind == "tally" and not (
            had_numbers and before.uses(old.label.rpartition(".")[2])
        ):
            watches.pop(key, None)  # what only counts or logs would end every trace
        elif had_numbers or (is_symbolic and old.value is None):
            watches[key] = old._replace(kind="value")  # which fails, as the trace is out of date
    for old in overwritten:
        with contextlib.suppress(TypeError):  # a class's namespace is read-only
            exec(f"{old.place} = {source.name(old.value)}", source.scope)
    if overwritten:
        raise TypeError(
            f"{name} assigns a symbolic value to {overwritten[0].label}, which compiled code "
            "cannot do; return the new value, or use a shared variable and sc.jit(updates=...)"
        )
    return [x for x in watches.values() if x.kind != "generator"]


def _holds_expressions(tree: Any) -> bool:
    leaves = flatten(tree)[0]
    return any(isinstance(x, Variable) and not isinstance(x, SharedVariable) for x in leaves)
