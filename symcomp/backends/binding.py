"""Matches the arguments of a call to a function's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symcomp.backends.specification import Specification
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
        count = len(self.inputs)
        if len(args) == count and not kwargs:
            return args
        if len(args) > count:
            raise TypeError(f"{self.title} takes {count} arguments, but {len(args)} were given")
        found = dict(enumerate(args))
        for name, value in kwargs.items():
            if (matches := self.names.count(name)) != 1:
                raise TypeError(f"{self.title} has {matches or 'no'} inputs named {name!r}")
            if self.names.index(name) in found:
                raise TypeError(f"{self.title} was given two values for {name!r}")
            found[self.names.index(name)] = value
        if missing := [name for k, name in enumerate(self.shown) if k not in found]:
            raise TypeError(f"{self.title} is missing a value for {', '.join(missing)}")
        return [found[k] for k in range(count)]

    def arrays(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[np.ndarray]:
        """One host array of the declared type for each input."""
        bound = zip(self.ordered(args, kwargs), self.inputs, self.labels)
        return [as_argument(value, node, label, self.downcast) for value, node, label in bound]
