"""Nested lists, tuples and dicts, taken apart into their leaves and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

# Containers arranged as the user's are, with each leaf's position in its place.
Layout: TypeAlias = Any


def is_container(item: Any) -> bool:
    """Other kinds of tuple, such as a symbolic shape, are values."""
    is_tuple = type(item) is tuple or (isinstance(item, tuple) and hasattr(item, "_fields"))
    return is_tuple or isinstance(item, list | Mapping)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers around what `function` makes of each leaf. None is no leaf."""
    if not is_container(tree):
        return None if tree is None else function(tree)
    if isinstance(tree, Mapping):
        return {key: mapped(function, item) for key, item in tree.items()}
    items = [mapped(function, item) for item in tree]
    return items if isinstance(tree, list) else getattr(tree, "_make", tuple)(items)


def flatten(tree: Any) -> tuple[list[Any], Layout]:
    leaves: list[Any] = []

    def position(leaf: Any) -> int:
        leaves.append(leaf)
        return len(leaves) - 1

    return leaves, mapped(position, tree)


def unflatten(layout: Layout, leaves: Iterable[Any]) -> Any:
    return mapped(list(leaves).__getitem__, layout)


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
    items = layout.items() if isinstance(layout, Mapping) else enumerate(layout)
    return [(key, *rest) for key, item in items for rest in paths(item)]


def aligned(tree: Any, like: Any, what: str) -> list[Any]:
    """The leaves of `tree` in the order of those of `like`, whose structure it must have."""
    if isinstance(like, Mapping) and isinstance(tree, Mapping) and like.keys() == tree.keys():
        return [leaf for key in like for leaf in aligned(tree[key], like[key], what)]
    are_sequences = all(is_container(x) and not isinstance(x, Mapping) for x in (tree, like))
    if are_sequences and len(like) == len(tree):
        return [leaf for pair in zip(tree, like) for leaf in aligned(*pair, what)]
    if is_container(tree) or is_container(like) or (tree is None) != (like is None):
        raise TypeError(f"{what} differ in structure: {like!r:.80} and {tree!r:.80}")
    return [] if tree is None else [tree]
