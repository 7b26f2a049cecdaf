"""Declaring symbolic inputs and shared state."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symcomp.graph.containers import is_sparse
from symcomp.graph.dtypes import NAMES, as_dtype
from symcomp.graph.gpu_arrays import as_cupy, finished_copy, is_on_gpu
from symcomp.graph.leaves import new_input
from symcomp.graph.settings import config
from symcomp.graph.state import State, state_of
from symcomp.tensor.arguments import as_argument, check_on_device
from symcomp.tensor.conversion import as_operand, in_order
from symcomp.tensor.variable import TensorType, Variable


def tensor(name: str | None = None, *, dtype: Any = None, shape: Sequence[int | None]) -> Variable:
    """A symbolic input. None in `shape` is a size known only at the call.

    The dtype is ``config.floatX`` unless one is given.

    Examples
    --------
    >>> points = st.tensor("points", dtype="float32", shape=(None, 3))
    >>> points.type == st.fmatrix(shape=(None, 3)).type
    True
    """
    if dtype is None and name in (*NAMES, "floatX"):  # Theano's first argument
        raise TypeError(f"tensor's first argument is a name; write dtype={name!r}")
    return TensorType(config.floatX if dtype in (None, "floatX") else dtype, shape)(name)


def _declarer(kind: str, rank: int, prefix: str) -> Callable[..., Variable]:
    usual = {"row": (1, None), "col": (None, 1)}.get(kind, (None,) * rank)

    def declare(name: str | None = None, dtype: Any = None, shape: Any = None) -> Variable:
        sizes = usual if shape is None else tuple(in_order(shape))
        if len(sizes) != rank:
            raise ValueError(f"a {kind} has {rank} dimensions, but the shape {sizes} was given")
        return tensor(name, dtype=_PREFIXES[prefix] if dtype is None else dtype, shape=sizes)

    declare.__name__ = declare.__qualname__ = prefix + kind
    declare.__doc__ = (
        f"A {rank}-dimensional input, of ``config.floatX`` or by its prefix: "
        "d float64, f float32, i int32, l int64."
    )
    return declare


def _declarers(kind: str, rank: int) -> list[Callable[..., Variable]]:
    return [_declarer(kind, rank, prefix) for prefix in ("", "d", "f", "i", "l")]


def _plural(declare: Callable[..., Variable]) -> Callable[..., Any]:
    def several(*names: Any) -> Any:
        if len(names) == 1:  # a count, or a string of one-letter names, as in Theano
            [only] = names
            names = (None,) * only if isinstance(only, int) else tuple(only)
        variables = [declare(name) for name in names]
        return variables[0] if len(variables) == 1 else variables

    several.__name__ = several.__qualname__ = f"{declare.__name__}s".replace("ixs", "ices")
    several.__doc__ = "Several inputs at once, given their names or their number."
    return several


_PREFIXES = {"": "floatX", "d": "float64", "f": "float32", "i": "int32", "l": "int64"}
_PREFIXES |= {"b": "int8", "w": "int16"}

scalar, dscalar, fscalar, iscalar, lscalar = _scalars = _declarers("scalar", 0)
scalars, dscalars, fscalars, iscalars, lscalars = map(_plural, _scalars)
vector, dvector, fvector, ivector, lvector = _vectors = _declarers("vector", 1)
vectors, dvectors, fvectors, ivectors, lvectors = map(_plural, _vectors)
matrix, dmatrix, fmatrix, imatrix, lmatrix = _matrices = _declarers("matrix", 2)
matrices, dmatrices, fmatrices, imatrices, lmatrices = map(_plural, _matrices)
tensor3, dtensor3, ftensor3, itensor3, ltensor3 = _tensor3s = _declarers("tensor3", 3)
tensor3s, dtensor3s, ftensor3s, itensor3s, ltensor3s = map(_plural, _tensor3s)
tensor4, dtensor4, ftensor4, itensor4, ltensor4 = _tensor4s = _declarers("tensor4", 4)
tensor4s, dtensor4s, ftensor4s, itensor4s, ltensor4s = map(_plural, _tensor4s)


def declarer_named(name: str) -> Callable[..., Any] | None:
    """Theano's rarer ways to declare an input, such as ``dcol``, ``bvector`` and ``tensor5``."""
    found = re.fullmatch("([bwdfil]?)(scalar|vector|matrix|row|col|tensor[3-7])(s?)", name)
    if found is None:
        return None
    prefix, kind, plural = found.groups()
    rank = int(kind[-1]) if kind[-1].isdigit() else {"scalar": 0, "vector": 1}.get(kind, 2)
    declare = _declarer(kind, rank, prefix)
    return _plural(declare) if plural else declare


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
        """Stores a copy of `value`, of this dtype and rank. Undeclared sizes may change.

        An array on a GPU is copied there.
        """
        label = f"the shared variable {self}"
        if is_on_gpu(value):
            check_on_device(value := as_cupy(value), self._node, label)
            array = finished_copy(value, self.dtype)
        else:
            array = np.array(as_argument(value, self._node, label))
        self._state.assign(array)


def shared(
    value: Any,
    name: str | None = None,
    *,
    shape: Sequence[int | None] | None = None,
    borrow: bool = False,
) -> SharedVariable:
    """State that functions read without an argument, and change through `updates`.

    It holds a copy of `value`, whose dtype and rank it keeps. Its sizes may change, except for
    those declared in `shape`, which the compiler can then build on. A sparse matrix of SciPy's
    gives a sparse variable.

    Examples
    --------
    >>> total = sc.shared(np.zeros(2))
    >>> step = sc.function([], total, updates={total: total + 1})
    >>> step(), total.get_value()
    (array([0., 0.]), array([1., 1.]))
    """
    if isinstance(value, Variable):
        raise TypeError(f"a shared variable needs a value, but {value} is symbolic")
    if is_sparse(value):
        from symcomp.tensor.sparse import shared_matrix  # which is built on this module

        return shared_matrix(value, name, shape)
    array = as_cupy(value) if is_on_gpu(value) else as_operand(value)
    kind = TensorType(as_dtype(array.dtype), (None,) * array.ndim if shape is None else shape)
    variable = SharedVariable._of(new_input(str(kind.dtype), kind.shape, name, State(None)))
    variable.set_value(array)
    return variable
