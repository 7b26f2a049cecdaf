"""Calls exported code from Python: checks arguments, keeps shared values and words errors."""

from __future__ import annotations

import base64
import builtins
import os
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from symcomp.backends.binding import Binder
from symcomp.graph.containers import unflatten
from symcomp.tensor.arguments import as_argument


class Failure(Exception):
    """Compiled code cannot format a message, so it raises this, and gets the real error."""

    def __new__(cls, wording: tuple[str, str] | None, *details: float) -> Any:
        if wording is None:
            return OtherSizes()
        kind, message = wording
        error = np.linalg.LinAlgError if kind == "LinAlgError" else getattr(builtins, kind)
        return error(message.format(*details))


class OtherSizes(ValueError):
    """A guard has refused the sizes of the arguments. Compiled code raises it with its number."""

    def __str__(self) -> str:
        return (
            "this code is for the usual sizes, and these differ where they meet or make a sum too "
            "long; the function itself and its export broadcast, or say which sizes do not fit"
        )


def binder_for(name: str | None, inputs: Sequence[Any], downcast: bool = False) -> Binder:
    options = SimpleNamespace(name=name, allow_input_downcast=downcast)
    return Binder(SimpleNamespace(inputs=inputs, options=options))  # type: ignore[arg-type]


def declared(name: str | None, dtype: str, shape: tuple[int | None, ...], line: str) -> Any:
    """What the checks of an argument need to know of its input."""
    origin = SimpleNamespace(quote=lambda: line) if line else None
    return SimpleNamespace(name=name, dtype=dtype, shape=shape, ndim=len(shape), origin=origin)


def unpacked(dtype: str, shape: tuple[int, ...], text: str) -> np.ndarray:
    data = zlib.decompress(base64.b64decode(text))
    return np.frombuffer(data, np.dtype(dtype).newbyteorder("<")).astype(dtype).reshape(shape)


def unseeded(state: dict[str, Any], name: str) -> None:
    """Gives a random stream a key of its own, now and in each forked child."""

    def reseed() -> None:
        state[name] = np.array([int.from_bytes(os.urandom(8)), 0], "uint64")

    reseed()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reseed)


class Interface:
    """The first of the `variants` answers a call or, if it raises `OtherSizes`, the last.

    Each takes the inputs, then the shared values that are `read`. It gives the outputs, then the
    new values of those that are `written`. `titles` names these results if NaN is to be refused.
    """

    def __init__(
        self,
        *,
        name: str | None,
        inputs: Sequence[Any],
        read: Sequence[Any],
        written: Sequence[str],
        layout: Any,
        allow_input_downcast: bool,
        titles: Sequence[str],
        variants: Sequence[Callable[..., Any]],
    ) -> None:
        self.binder = binder_for(name, inputs, allow_input_downcast)
        self.read, self.written, self.layout = read, written, layout
        self.titles, self.variants = titles, variants
        self.lock = threading.Lock()

    def __call__(
        self, state: dict[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        binder = self.binder
        given = zip(binder.ordered(args, kwargs), binder.inputs, binder.labels)
        arrays = [self.argument(*each, binder.downcast) for each in given]
        if not self.read and not self.written:
            return unflatten(self.layout, self.run(arrays))
        with self.lock:
            arrays += [self.argument(state[x.name], x, f"state[{x.name!r}]") for x in self.read]
            values = self.run(arrays)
            count = len(values) - len(self.written)
            state.update(zip(self.written, values[count:]))
        return unflatten(self.layout, values[:count])

    def argument(self, value: Any, node: Any, label: str, downcast: bool = False) -> Any:
        return as_argument(value, node, label, downcast)

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        try:
            answer = self.variants[0](*arrays)
        except OtherSizes:
            answer = None
        answer = self.variants[-1](*arrays) if answer is None else answer
        values = list(answer) if isinstance(answer, tuple | list) else [answer]
        for title, value in zip(self.titles, values):
            if np.isnan(value.get() if hasattr(value, "get") else value).any():
                raise FloatingPointError(f"{title} has a NaN")
        return values
