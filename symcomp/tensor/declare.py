"""Declaring symbolic inputs and shared state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symcomp.graph.dtypes import as_dtype
from symcomp.graph.leaves import new_input
from symcomp.graph.settings import config
from symcomp.graph.state import State, state_of
from symcomp.tensor.arguments import as_argument, as_array
from symcomp.tensor.variable import TensorType, Variable


def tensor(name: str | None = None, *, dtype: Any = None, shape: Sequence[int | None]) -> Variable:
    """A symbolic input. None in `shape` is a size known only at the call.

    The dtype is ``config.floatX`` unless one is given.
    """
    return TensorType(config.floatX if dtype in (None, "floatX") else dtype, shape)(name)


def _declarer(kind: str, rank: int, fixed: str | None) -> Callable[..., Variable]:
    def declare(name: str | None = None, dtype: Any = None, shape: Any = None) -> Variable:
        sizes = (None,) * rank if shape is None else tuple(shape)
        if len(sizes) != rank:
            raise ValueError(f"a {kind} has {rank} dimensions, but the shape {sizes} was given")
        return tensor(name, dtype=dtype or fixed, shape=sizes)

    declare.__doc__ = f"A symbolic {fixed or '``config.floatX``'} input of {rank} dimensions."
    return declare


def _plural(declare: Callable[..., Variable]) -> Callable[..., Any]:
    def several(*names: Any) -> Any:
        if len(names) == 1:  # a count, or a string of one-letter names, as in Theano
            [only] = names
            names = (None,) * only if isinstance(only, int) else tuple(only)
        variables = [declare(name) for name in names]
        return variables[0] if len(variables) == 1 else variables

    several.__doc__ = "Several inputs at once, given their names or their number."
    return several


def _declarers() -> dict[str, Callable[..., Any]]:
    plurals = {"matrix": "matrices"}
    prefixes = {"": None, "d": "float64", "f": "float32", "i": "int32", "l": "int64"}
    found = {}
    for rank, kind in enumerate(["scalar", "vector", "matrix", "tensor3", "tensor4"]):
        for prefix, dtype in prefixes.items():
            found[prefix + kind] = single = _declarer(kind, rank, dtype)
            found[prefix + plurals.get(kind, kind + "s")] = _plural(single)
    for name, function in found.items():
        function.__name__ = function.__qualname__ = name
    return found


DECLARERS = _declarers()


class SharedVariable(Variable):
    """A variable whose value is kept between calls. Make one with `symcomp.shared`."""

    __slots__ = ()

    @property
    def _state(self) -> State:
        state = state_of(self._node)
        assert state is not None
        return state

    def get_value(self, borrow: bool = False) -> np.ndarray:
        """A copy of the value. `borrow` is accepted for Theano's sake, and changes nothing."""
        return np.array(self._state.on_host())

    def set_value(self, value: Any, borrow: bool = False) -> None:
        """Stores a copy of `value`, of this dtype and rank. Undeclared sizes may change."""
        array = np.array(as_argument(value, self._node, f"the shared variable {self}"))
        with self._state.lock:
            self._state.value = array


def shared(
    value: Any,
    name: str | None = None,
    *,
    shape: Sequence[int | None] | None = None,
    borrow: bool = False,
) -> SharedVariable:
    """State that functions read without an argument, and change through `updates`.

    It holds a copy of `value`, whose dtype and rank it keeps. Its sizes may change, except for
    those declared in `shape`, which the compiler can then build on.
    """
    if isinstance(value, Variable):
        raise TypeError(f"a shared variable needs a value, but {value} is symbolic")
    array = as_array(value)
    kind = TensorType(as_dtype(array.dtype), (None,) * array.ndim if shape is None else shape)
    variable = SharedVariable(new_input(kind.dtype, kind.shape, name, State(None)))
    variable.set_value(array)
    return variable
