"""The stored form of how a function's outputs are arranged."""

from __future__ import annotations

import collections
from typing import Any

from symcomp.graph.containers import Layout, flatten
from symcomp.storage.container import expect


def describe_layout(layout: Layout) -> Any:
    """A position or None stays, and a container becomes an object that names its kind."""
    if isinstance(layout, dict):
        return {"dict": [[_key(key), describe_layout(item)] for key, item in layout.items()]}
    if not isinstance(layout, list | tuple):
        return layout
    items = [describe_layout(item) for item in layout]
    if hasattr(layout, "_fields"):
        return {"named": [type(layout).__name__, layout._fields, items]}
    return {type(layout).__name__: items}


def read_layout(described: Any, count: int) -> Layout:
    """The layout of `count` outputs."""
    layout: Layout
    if isinstance(described, str):  # version 1 has these, and the keys of one dict
        layout = 0 if described == "one" else list(range(count))
    elif isinstance(described, list):
        layout = {_read_key(key): k for k, key in enumerate(described)}
    else:
        layout = _read(described)
    positions = flatten(layout)[0]
    expect(all(type(k) is int for k in positions), "positions of outputs")
    expect(positions == list(range(count)), "one place for each output")
    return layout


def _read(described: Any) -> Layout:
    if not isinstance(described, dict):
        return described
    [(kind, items)] = described.items()
    if kind == "dict":
        return {_read_key(key): _read(item) for key, item in items}
    if kind == "named":  # a file names no class, so this is another with the same fields
        name, fields, items = items
        return collections.namedtuple(name, fields, rename=True)(*map(_read, items))
    return {"list": list, "tuple": tuple}[kind](map(_read, items))


def _key(key: Any) -> Any:
    if isinstance(key, tuple):
        return [_key(item) for item in key]
    if key is not None and not isinstance(key, str | int | float):
        raise TypeError(f"cannot store the output key {key!r}; use strings, numbers or tuples")
    return key


def _read_key(key: Any) -> Any:
    return tuple(map(_read_key, key)) if isinstance(key, list) else key
