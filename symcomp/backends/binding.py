"""Matches the arguments of a call to a function's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symcomp.backends.specification import Specification
from symcomp.graph.containers import Layout, aligned, stored_values
from symcomp.ops.notation import printable
from symcomp.tensor.arguments import as_argument


class Binder:
    def __init__(self, specification: Specification) -> None:
        self.inputs = specification.inputs
        self.downcast = specification.options.allow_input_downcast
        self.names = [node.name for node in self.inputs]
        self.shown = [printable(name) if name else f"#{k + 1}" for k, name in enumerate(self.names)]
        self.labels = [f"the input {name}" for name in self.shown]
        self.title = f"{specification.options.name or 'function'}({', '.join(self.shown)})"

    def ordered(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """One value for each input."""
        if len(args) == len(self.inputs) and not kwargs:
            return args
        return self._placed(args, kwargs, self.names, self.shown)

    def leaves(self, layout: Layout, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """One value for each input, from arguments that are in containers as `layout` says."""
        if kwargs or len(args) != len(layout):
            names = [self.names[x] if type(x) is int else None for x in stored_values(layout)]
            shown = [printable(name) if name else f"#{k + 1}" for k, name in enumerate(names)]
            args = self._placed(args, kwargs, names, shown)
        leaves, what = [], "the inputs, shown by number, and the arguments"
        for given, like in zip(args, layout):
            leaves += [given] if type(like) is int else aligned(given, like, what, True)
        return leaves

    def _placed(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], names: list[Any], shown: list[str]
    ) -> list[Any]:
        count = len(names)
        if len(args) > count:
            raise TypeError(f"{self.title} takes {count} arguments, but {len(args)} were given")
        found = dict(enumerate(args))
        for name, value in kwargs.items():
            if (matches := names.count(name)) != 1:
                raise TypeError(f"{self.title} has {matches or 'no'} inputs named {name!r}")
            if names.index(name) in found:
                raise TypeError(f"{self.title} was given two values for {name!r}")
            found[names.index(name)] = value
        if missing := [name for k, name in enumerate(shown) if k not in found]:
            raise TypeError(f"{self.title} is missing a value for {', '.join(missing)}")
        return [found[k] for k in range(count)]

    def arrays(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[np.ndarray]:
        """One host array of the declared type for each input."""
        bound = zip(self.ordered(args, kwargs), self.inputs, self.labels)
        return [as_argument(value, node, label, self.downcast) for value, node, label in bound]
