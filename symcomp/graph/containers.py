"""Nested lists, tuples, dicts and dataclasses, taken apart into leaves and put together again."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

# Containers arranged as the user's are, with each leaf's position in its place.
Layout: TypeAlias = Any


class Packed:
    """The base of sparse variables: a dataclass of `parts`, which stands for one SciPy matrix."""

    data: Any  # the first of the parts
    parts: Any
    with_data: Callable[..., Any]
    packed: Callable[..., Any]  # gives the matrix, or the variable, that has these parts
    unpacked: Callable[..., list[Any]]  # and the reverse


def is_sparse(item: Any) -> bool:
    """Whether this is a sparse variable, or a matrix of SciPy's."""
    return hasattr(type(item), "tocsr")


def is_container(item: Any) -> bool:
    """Other kinds of tuple, such as a symbolic shape, are values."""
    kind: type = type(item)
    return _holds_leaves(kind)


@functools.lru_cache(256)
def _holds_leaves(kind: Any) -> bool:
    is_tuple = kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
    is_dict = issubclass(kind, Mapping) and not hasattr(kind, "tocsr")
    return is_tuple or is_dict or issubclass(kind, list) or dataclasses.is_dataclass(kind)


def is_record(item: Any) -> bool:
    return hasattr(type(item), "__dataclass_fields__")


def fields_of(record: Any, static: bool = False) -> dict[str, Any]:
    """The fields of a dataclass that hold leaves, or else those that are marked static."""
    chosen = (x for x in dataclasses.fields(record) if bool(x.metadata.get("static")) == static)
    return {field.name: getattr(record, field.name) for field in chosen}


def members(container: Any) -> Mapping[Any, Any]:
    """What a container holds, by key, field or position."""
    if isinstance(container, Mapping):
        return container
    return fields_of(container) if is_record(container) else dict(enumerate(container))


def new_record(kind: type, fields: Mapping[str, Any]) -> Any:
    """An instance of a dataclass, made without `__init__`, whose checks are meant for values."""
    record: Any = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def mapped(function: Callable[[Any], Any], tree: Any, whole: bool = False) -> Any:
    """The same containers around what `function` makes of each leaf. None is no leaf.

    With `whole`, a sparse variable is one leaf.
    """
    if not is_container(tree) or (whole and isinstance(tree, Packed)):
        return None if tree is None else function(tree)
    if isinstance(tree, Mapping):
        return {key: mapped(function, item, whole) for key, item in tree.items()}
    if is_record(tree):
        fields = mapped(function, fields_of(tree), whole)
        return new_record(type(tree), fields | fields_of(tree, True))
    items = [mapped(function, item, whole) for item in tree]
    return items if isinstance(tree, list) else getattr(tree, "_make", tuple)(items)


def stored_values(tree: Any) -> Any:
    """`tree` with the `data` of each sparse variable in its place."""
    return mapped(lambda x: x.data if isinstance(x, Packed) else x, tree, whole=True)


def flatten(tree: Any, whole: bool = False) -> tuple[list[Any], Layout]:
    leaves: list[Any] = []

    def position(leaf: Any) -> int:
        leaves.append(leaf)
        return len(leaves) - 1

    return leaves, mapped(position, tree, whole)


def unflatten(layout: Layout, leaves: Iterable[Any]) -> Any:
    return builder(layout)(list(leaves))


def changed_at(tree: Any, path: tuple[Any, ...], function: Callable[[Any], Any]) -> Any:
    """`tree` with `function` applied to one leaf. It is changed in place, except for tuples."""
    if not path:
        return function(tree)
    key = path[0]
    item = changed_at(getattr(tree, key) if is_record(tree) else tree[key], path[1:], function)
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)((*tree[:key], item, *tree[key + 1 :]))
    (object.__setattr__ if is_record(tree) else operator.setitem)(tree, key, item)
    return tree


def builder(layout: Layout) -> Callable[[Any], Any]:
    """What arranges leaves as `layout` says. It is quick to use again."""
    if not is_container(layout):
        return (lambda leaves: None) if layout is None else operator.itemgetter(layout)
    if isinstance(layout, Packed):
        pick = operator.itemgetter(*layout.parts)
        return lambda leaves: layout.packed(pick(leaves))
    parts = [(key, builder(item)) for key, item in members(layout).items()]
    if isinstance(layout, Mapping):
        return lambda leaves: {key: part(leaves) for key, part in parts}
    if is_record(layout):
        kind, static = type(layout), fields_of(layout, static=True)
        return lambda leaves: new_record(kind, {key: part(leaves) for key, part in parts} | static)
    make = getattr(layout, "_make", type(layout))
    return lambda leaves: make([part(leaves) for _, part in parts])


def listed(items: Any) -> list[Any]:
    """The items of an argument that is one value or a list or tuple of them, not nested further."""
    return list(items) if isinstance(items, list | tuple) else [items]


def arranged(results: list[Any], like: Any) -> Any:
    """One result for each of ``listed(like)``, given as `like` was."""
    if isinstance(like, list | tuple):
        return tuple(results) if isinstance(like, tuple) else results
    return results[0]


def is_flat_list(layout: Layout) -> bool:
    return layout == list(range(len(layout))) if isinstance(layout, list) else False


def paths(layout: Layout) -> list[tuple[Any, ...]]:
    """The keys and positions that lead to each leaf."""
    if not is_container(layout):
        return [] if layout is None else [()]
    return [(key, *rest) for key, item in members(layout).items() for rest in paths(item)]


def aligned(tree: Any, like: Any, what: str, arrays: bool = False) -> list[Any]:
    """The leaves of `tree` in the order of those of `like`, whose structure it must have.

    With `arrays`, a list that stands where `like` has a leaf is one value.
    """
    if isinstance(like, Packed):
        return like.unpacked(tree)
    if not is_container(like):
        if (tree is None) == (like is None) and (arrays or not is_container(tree)):
            return [] if tree is None else [tree]
    elif is_container(tree) and _kind(tree) == _kind(like):
        given, wanted = members(tree), members(like)
        if given.keys() == wanted.keys():
            return [x for key in wanted for x in aligned(given[key], wanted[key], what, arrays)]
    raise TypeError(f"{what} differ in structure: {like!r:.80} and {tree!r:.80}")


def _kind(container: Any) -> Any:
    """What containers must have in common, besides their keys, to stand for one another."""
    return fields_of(container, True) if is_record(container) else isinstance(container, Mapping)
