"""The stored form of how a function's inputs and outputs are arranged."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from symcomp.graph.containers import (
    Layout,
    fields_of,
    flatten,
    is_container,
    is_record,
    members,
    new_record,
)
from symcomp.storage.container import expect
from symcomp.tensor.sparse import SparseVariable


def describe_layout(layout: Layout) -> Any:
    """A position or None stays, and a container becomes an object that names its kind."""
    if isinstance(layout, dict):
        return {"dict": [[_key(key), describe_layout(item)] for key, item in layout.items()]}
    if isinstance(layout, SparseVariable):
        return {"sparse": [*layout.parts, layout.kind, layout.index_dtype]}
    if is_record(layout):
        static = {name: _key(value) for name, value in fields_of(layout, static=True).items()}
        return {"record": [_title(type(layout)), describe_layout(fields_of(layout)), static]}
    if not isinstance(layout, list | tuple):
        return layout
    items = [describe_layout(item) for item in layout]
    if hasattr(layout, "_fields"):
        return {"named": [type(layout).__name__, layout._fields, items]}
    return {type(layout).__name__: items}


def classes_in(layout: Layout) -> dict[str, type]:
    """The dataclasses that a pickle can name. Any other is replaced by one with the same fields."""
    found = {_title(type(layout)): type(layout)} if is_record(layout) else {}
    for item in members(layout).values() if is_container(layout) else ():
        found |= classes_in(item)
    return {title: kind for title, kind in found.items() if "<locals>" not in title}


def _title(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def read_layout(described: Any, count: int, classes: Mapping[str, type]) -> Layout:
    """The layout of `count` inputs or outputs."""
    layout: Layout
    if isinstance(described, str):  # version 1 has these, and the keys of one dict
        layout = 0 if described == "one" else list(range(count))
    elif isinstance(described, list):
        layout = {_read_key(key): k for k, key in enumerate(described)}
    else:
        layout = _read(described, classes)
    positions = flatten(layout)[0]
    expect(all(type(k) is int for k in positions), "positions of outputs")
    expect(positions == list(range(count)), "one place for each output")
    return layout


def _read(described: Any, classes: Mapping[str, type]) -> Layout:
    if not isinstance(described, dict):
        return described
    [(kind, items)] = described.items()
    if kind == "dict":
        return {_read_key(key): _read(item, classes) for key, item in items}
    if kind == "sparse":
        matrix = SparseVariable(*items)
        expect(re.fullmatch("cs[rc]_(array|matrix)", matrix.kind), "a class of sparse matrix")
        expect(matrix.index_dtype in ("int32", "int64"), "a dtype for sparse indices")
        return matrix
    if kind == "record":
        title, fields, static = items[0], _read(items[1], classes), items[2]
        made = classes.get(title) or _look_alike(title.rpartition(".")[2], fields, static)
        return new_record(made, fields | {name: _read_key(x) for name, x in static.items()})
    if kind == "named":  # a file names no class, so this is another with the same fields
        name, fields, items = items
        return collections.namedtuple(name, fields, rename=True)(*_read({"list": items}, classes))
    return {"list": list, "tuple": tuple}[kind](_read(item, classes) for item in items)


def _look_alike(name: str, fields: Mapping[str, Any], static: Mapping[str, Any]) -> type:
    """`make_dataclass` refuses fields that are not identifiers, so a file cannot bring in code."""
    marked = ((x, Any, dataclasses.field(metadata={"static": True})) for x in static)
    return dataclasses.make_dataclass(name, [*fields, *marked])


def _key(key: Any) -> Any:
    if isinstance(key, tuple):
        return [_key(item) for item in key]
    if key is not None and not isinstance(key, str | int | float):
        raise TypeError(
            f"cannot store the output key, input key or static field {key!r}; "
            "use strings, numbers or tuples"
        )
    return key


def _read_key(key: Any) -> Any:
    return tuple(map(_read_key, key)) if isinstance(key, list) else key
