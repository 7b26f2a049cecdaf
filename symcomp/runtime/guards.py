"""Tests that tell whether a trace serves a call, written as Python source for speed."""

from __future__ import annotations

import inspect
import numbers
import weakref
from collections.abc import Callable, Mapping
from enum import Enum
from types import MethodType
from typing import Any

import numpy as np

from symcomp.graph.containers import fields_of, is_container, is_record, is_sparse, members
from symcomp.graph.gpu_arrays import as_cupy, is_on_gpu
from symcomp.tensor.conversion import as_operand
from symcomp.tensor.sparse_arrays import kind_of, parts_of

ABSENT = object()  # an argument that is not given
_PROTOCOLS = ("__array__", "__dlpack__", "__cuda_array_interface__", "toarray")
# Immutable values. Their text tells apart what is equal but acts differently, as 0.0 and -0.0 do.
_BY_TEXT = (numbers.Number, str, bytes, range, slice, frozenset, np.generic, np.dtype)
# An argument that makes a test raise is left to a new trace, which words the error.
_FUNCTIONS = """
def fits{parameters}:
    try:
        return {tests}
    except {Exception}:
        return False

def enter{parameters}:
    try:
        _sc_fits = {tests}
    except {Exception}:
        _sc_fits = False
    return {answer} if _sc_fits else {otherwise}
"""


def is_data(value: Any) -> bool:
    """Whether a leaf is meant as numbers, and not as a setting such as a flag or a function."""
    if isinstance(value, str | bytes | bool | Enum):
        return False
    is_array = any(hasattr(type(value), name) for name in _PROTOCOLS) or _is_on_device(value)
    return is_array or isinstance(value, numbers.Number)


def as_data(value: Any) -> Any:
    """An array on the host or on a device."""
    if is_on_gpu(value):
        return as_cupy(value)
    return value if _is_on_device(value) else as_operand(value)


def has_more_than_fields(value: Any) -> bool:
    """Whether this is a dataclass that would lose attributes if it were taken apart."""
    return is_record(value) and bool(
        {*getattr(value, "__dict__", ())} - {*value.__dataclass_fields__}
    )


def _is_on_device(value: Any) -> bool:
    is_typed = isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "shape")
    return is_typed and hasattr(value, "get") and not hasattr(value, "__array__")


class Source:
    """Expressions over objects, which get names that no parameter of the user's has."""

    def __init__(self) -> None:
        self.scope: dict[str, Any] = {}
        self.references: list[weakref.ref[Any]] = []

    def name(self, value: Any) -> str:
        self.scope[name := f"_sc_{len(self.scope)}"] = value
        return name

    def weakly(self, value: Any) -> str:
        """An expression for an object that a trace should not keep alive. Later it is None."""
        try:
            self.references.append(weakref.ref(value))
        except TypeError:
            return self.name(value)
        return f"{self.name(self.references[-1])}()"

    def is_alive(self) -> bool:
        return all(reference() is not None for reference in self.references)

    def holds(self, test: str) -> bool:
        try:
            return bool(eval(test, self.scope))
        except Exception:  # what it looks at is gone, or of another kind
            return False


class Guard(Source):
    """Tests on the arguments of a call, and an expression for each that the trace takes as data."""

    def __init__(self) -> None:
        super().__init__()
        self.tests: list[str] = []
        self.leaves: dict[str, Any] = {}  # with the values that they have in this call
        self.settings: list[Any] = []  # the objects and classes whose contents a trace may read

    def add(self, value: Any, place: str, is_traced: Callable[[Any], bool]) -> None:
        """Requires what is at `place` to be like `value`. Leaves come in `flatten`'s order."""
        x = self.name(None)
        self.tests.append(f"{self.name(type)}({x} := {place}) is {self.name(type(value))}")
        if is_container(value) and not (is_traced is never and has_more_than_fields(value)):
            self._add_container(value, x, is_traced)
        elif is_traced(value) and is_sparse(value):
            self._add_sparse(value, x)
        elif is_traced(value):
            self._add_data(value, x)
        elif isinstance(value, MethodType):  # a new object each time that it is looked up
            self.add(value.__func__, f"{x}.__func__", never)
            self.add(value.__self__, f"{x}.__self__", never)
        elif isinstance(value, _BY_TEXT):
            text = f"{self.name(repr)}({x}) == {repr(value)!r}"
            self.tests.append(f"({x} is {self.name(value)} or {text})")
        elif value is not None:
            self.tests.append(f"{x} is {self.weakly(value)}")
            self.settings.append(value)

    def _add_container(self, value: Any, x: str, is_traced: Callable[[Any], bool]) -> None:
        self.settings.append(type(value))
        if is_record(value):
            for static in (False, True):
                for name, item in fields_of(value, static).items():
                    self.add(item, f"{x}.{name}", never if static else is_traced)
            return
        if not isinstance(value, Mapping):
            self.tests.append(f"{self.name(len)}({x}) == {len(value)}")
        elif all(type(key) is str for key in value):  # a function can see their order
            self.tests.append(f"[*{x}] == {self.name([*value])}")
        else:
            self.add([*value], f"[*{x}]", never)
        for key, item in members(value).items():
            self.add(item, f"{x}[{self.name(key)}]", is_traced)

    def _add_sparse(self, value: Any, x: str) -> None:
        """The call itself tests the ranks of the parts, and converts the dtype of `indptr`."""
        parts, layout = parts_of(value), kind_of(value)[:3]
        self.tests.append(f"({x} := {self.name(parts_of)}({x}, {layout!r}))")
        self.tests += (f"{x}[{k}].dtype == {self.name(parts[k].dtype)}" for k in range(2))
        self.leaves |= {f"{x}[{k}]": part for k, part in enumerate(parts)}

    def _add_data(self, value: Any, x: str) -> None:
        if type(value) is np.ndarray:
            dtype = self.name(value.dtype)
            self.tests += (
                f"({x}.dtype is {dtype} or {x}.dtype == {dtype})",
                f"{x}.ndim == {value.ndim}",
            )
        elif not isinstance(value, int | float | np.generic):  # whose type says it all
            given, value = value, as_data(value)
            read = x if value is given else f"({x} := {self.name(as_data)}({x}))"
            self.tests.append(f"{read}.dtype == {self.name(value.dtype)}")
            self.tests.append(f"{self.name(len)}({x}.shape) == {len(value.shape)}")
        self.leaves[x] = value

    def functions(
        self, signature: inspect.Signature, run: Any, finish: Any, otherwise: Any
    ) -> tuple[Callable[..., bool], Callable[..., Any]]:
        """One that tells whether a call passes the tests, and one that also answers it.

        They have the user's parameters, so that Python matches positions and keywords. The second
        gives ``finish(run(*leaves))``, or hands its arguments to `otherwise`.
        """
        given = signature.parameters.values()
        plain = [inspect.Parameter(x.name, x.kind) for x in given]
        passed = (f"{x}={x}" if x.kind == x.KEYWORD_ONLY else str(x) for x in plain)
        answer = f"{self.name(run)}({', '.join(self.leaves)})"
        text = _FUNCTIONS.format(
            parameters=inspect.Signature(plain),
            tests=" and ".join(self.tests),
            Exception=self.name(Exception),
            answer=f"{self.name(finish)}({answer})" if finish else answer,
            otherwise=f"{self.name(otherwise)}({', '.join(passed)})",
        )
        # Named as a file of ours, so that no message takes it for the user's.
        exec(compile(text, f"{__file__}<generated>", "exec"), self.scope)
        fits, enter = self.scope.pop("fits"), self.scope.pop("enter")
        for made in (fits, enter):
            made.__defaults__ = (ABSENT,) * made.__code__.co_argcount
            made.__kwdefaults__ = {x.name: ABSENT for x in plain if x.kind == x.KEYWORD_ONLY}
        return fits, enter


def never(value: Any) -> bool:
    return False
