"""Finds what a function can read besides its arguments, so that a trace ends when that changes.

The search follows globals, closures, defaults, containers and attributes, by the names that the
user's code mentions. It does not enter the code of libraries.
"""

from __future__ import annotations

import dis
import functools
import itertools
import math
import pickle
import random
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph.containers import is_sparse
from symcomp.graph.origin import is_installed
from symcomp.runtime.guards import ABSENT, Source
from symcomp.tensor.declare import SharedVariable

# An array of more elements is watched at about so many, since a call must not pay for its size.
_WHOLE, _SAMPLES = 1024, 64
_SCALARS = frozenset([bool, int, float, str, bytes, type(None)])
# Attributes that are read without being named. The last three lead to the arrays of pandas.
_IMPLIED = ("__call__", "__getitem__", "__wrapped__", "_mgr", "blocks", "values")
_OF_SPARSE = {"data", "indices", "indptr", "coords", "offsets", "rows", "_dict", "_shape"}
# Objects that only pass a call on, and where to.
_WRAPPERS: dict[Any, tuple[str, ...]] = {
    BuiltinMethodType: ("__self__",),
    MethodType: ("__func__", "__self__"),
    staticmethod | classmethod: ("__func__",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
}
_BALANCE = {
    **dict.fromkeys(("LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL"), 1),
    **dict.fromkeys(("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL"), -1),
}


class Watch(NamedTuple):
    label: str
    test: str
    kind: str = "value"  # or "tally" for what counts or logs, or "generator"
    place: str = ""  # an expression that can be assigned to
    value: Any = None


class Surroundings:
    """A `Watch` for each place that can be reached from the roots. `home` is the user's package."""

    def __init__(self, roots: Sequence[Any], home: str, source: Source) -> None:
        self.home, self.source = home.partition(".")[0], source
        self.watches: dict[tuple[int, Any], Watch] = {}
        self.names = set(_IMPLIED)
        self.codes: set[CodeType] = set()
        known = 0
        while known < len(self.names):  # new code may name more attributes of what has been seen
            known, seen = len(self.names), {}
            pending = [(getattr(root, "__name__", type(root).__name__), root) for root in roots]
            if self.names & {"random", "rvs"}:
                pending.append(("np.random", np.random.normal))
            while pending:
                label, value = pending.pop()
                if id(value) not in seen and type(value) not in _SCALARS:
                    seen[id(value)] = value
                    pending += self._reached(label, value)

    def uses(self, name: str) -> bool:
        """Whether the user's code reads a name more often than ``name += 1`` accounts for."""
        steps = (x for code in self.codes for x in dis.get_instructions(code) if x.argval == name)
        return sum(_BALANCE.get(x.opname, 0) for x in steps) > 0

    def _reached(self, label: str, value: Any) -> Iterator[tuple[str, Any]]:
        for kind, names in _WRAPPERS.items():
            if isinstance(value, kind):
                yield from ((label, getattr(value, name)) for name in names)
                return
        if isinstance(value, FunctionType):
            yield from self._in_function(value)
        elif isinstance(value, np.ndarray):
            self._array(label, value)
        elif is_sparse(value):
            yield from self._in_namespace(f"{label}.", vars(value), _OF_SPARSE)
        elif isinstance(value, dict | list | tuple | deque | set):
            yield from self._in_collection(label, value)
        elif isinstance(value, ModuleType):
            if value is random:
                yield label, random.random
            elif self._is_users(value.__name__):
                yield from self._in_namespace(f"{label}.", vars(value), self.names)
        elif isinstance(value, type):
            for owner in value.__mro__:
                if self._is_users(owner.__module__):
                    yield from self._in_namespace(f"{label}.", vars(owner), self.names)
        elif type(value).__module__.startswith("numpy.random") or type(value) is random.Random:
            test = f"{self.source.name(pickle.dumps)}({self.source.name(value)})"
            test += f" == {self.source.name(pickle.dumps(value))}"
            self.watches[id(value), None] = Watch(label, test, "generator")
        elif isinstance(value, SharedVariable) and "get_value" in self.names:
            state = value._state
            self._binding(state, None, label, f"{self.source.name(state)}.value", state.value)
        elif type(value).__module__.startswith("symcomp."):
            yield label, getattr(value, "__dict__", {}).get("__wrapped__")
        else:
            yield from self._in_object(label, value)

    def _in_function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        if self._is_users(function.__globals__.get("__name__", "")):
            self.codes.update(codes := _with_inner(function.__code__))
            names = {name for code in codes for name in code.co_names}
            texts = {x for code in codes for x in code.co_consts if isinstance(x, str)}
            self.names |= names | texts  # `getattr` may get the second
            yield from self._in_namespace("", function.__globals__, names)
        yield f"the defaults of {function.__name__}", function.__defaults__
        yield f"the defaults of {function.__name__}", function.__kwdefaults__
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if self.source.holds(f"[{(place := f'{self.source.name(cell)}.cell_contents')}]"):
                yield self._binding(cell, None, name, place, cell.cell_contents)

    def _in_object(self, label: str, value: Any) -> Iterator[tuple[str, Any]]:
        yield label, type(value)
        own = getattr(value, "__dict__", {})
        yield from self._in_namespace(f"{label}.", own, self.names)
        for name in self.names.difference(own):
            inherited = getattr(type(value), name, ABSENT)
            if isinstance(inherited, MemberDescriptorType | GetSetDescriptorType):  # a slot
                place = f"{self.source.weakly(value)}.{name}"
                if not name.startswith("__") and self.source.holds(f"{place} is {place}"):
                    yield self._binding(value, name, f"{label}.{name}", place, getattr(value, name))
            elif hasattr(value, "__dict__") and inherited is not ABSENT and not _is_code(inherited):
                test = f"{name!r} not in {self.source.name(own)}"  # it would hide the class's
                self.watches[id(own), name] = Watch(f"{label}.{name}", test)

    def _in_namespace(self, prefix: str, space: Any, names: set[str]) -> Iterator[tuple[str, Any]]:
        for name in sorted(names.intersection(space)):
            if isinstance(value := space[name], ModuleType):
                yield name, value
            else:
                place = f"{self.source.name(space)}[{name!r}]"
                yield self._binding(space, name, prefix + name, place, value)

    def _in_collection(self, label: str, value: Any) -> Iterator[tuple[str, Any]]:
        items = dict(value if isinstance(value, dict) else enumerate(value))
        here = self.source.name(value)
        if isinstance(value, tuple):
            yield from ((f"{label}[{k}]", item) for k, item in items.items())
        elif isinstance(value, set) or _is_table(value, items):
            test = f"{here} == {self.source.name(value.copy())}"
            self.watches[id(value), ...] = Watch(label, test, "tally")
        else:
            test = f"{self.source.name(len)}({here}) == {len(value)}"
            self.watches[id(value), ...] = Watch(label, test, "tally")
            for key, item in items.items():
                place = f"{here}[{self.source.name(key)}]"
                yield self._binding(value, key, f"{label}[{key!r}]", place, item)

    def _array(self, label: str, array: np.ndarray) -> None:
        part = array = np.asarray(array)
        if array.size > _WHOLE:
            part = array.ravel("K") if array.flags.forc else array
            steps = itertools.count(len(part) // _SAMPLES)
            # With no factor in common with a size, the step does not keep to some columns.
            part = part[:: next(k for k in steps if math.gcd(k, array.size) == 1)]
        test = f"{self.source.name(part.tobytes)}() == {self.source.name(part.tobytes())}"
        self.watches[id(array), None] = Watch(label, test, value=array)

    def _binding(
        self, holder: Any, key: Any, label: str, place: str, value: Any
    ) -> tuple[str, Any]:
        kind = "tally" if type(value) is int else "value"
        test = f"{place} is {self.source.name(value)}"
        self.watches[id(holder), key] = Watch(label, test, kind, place, value)
        return label, value

    def _is_users(self, module: str) -> bool:
        package = str(module).partition(".")[0]
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        is_library = package in sys.stdlib_module_names or is_installed(file)
        is_own = package in (self.home, "__main__") or not is_library
        return is_own and package not in ("symcomp", "numpy")


def _is_table(collection: Any, items: dict[Any, Any]) -> bool:
    """Whether it is plain data, to compare as a whole. A small dict is more likely settings."""
    is_small = isinstance(collection, dict) and len(items) <= _SAMPLES
    return not is_small and _SCALARS.issuperset(map(type, items.values()))


def _is_code(attribute: Any) -> bool:
    return hasattr(attribute, "__get__") or callable(attribute)


def _with_inner(code: CodeType) -> list[CodeType]:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return [code, *itertools.chain.from_iterable(map(_with_inner, inner))]
