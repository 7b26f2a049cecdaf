"""Derivatives of Python functions, made from the derivatives of expressions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from symcomp.graph.containers import flatten, is_container, mapped, stored_values, unflatten
from symcomp.graph.dtypes import is_differentiable
from symcomp.runtime.guards import is_data
from symcomp.runtime.jit import Jitted, jit
from symcomp.tensor.sparse import SparseVariable
from symcomp.tensor.variable import Variable, as_tensor

# The Jacobians of an expression by each of some variables, which are sparse if the flag is set.
Slopes = Callable[[Variable, list[Any], bool], list[Any]]
_SYMBOLIC = Variable, SparseVariable


def of_function(
    slopes: Slopes, kind: str, /, fn: Any, argnums: Any = 0, has_aux: bool = False, **options: Any
) -> Jitted:
    """What `grad`, `value_and_grad`, `jacobian` or `hessian` makes of a function."""
    numbers = tuple(argnums) if isinstance(argnums, tuple | list) else argnums
    if not all(isinstance(k, int) for k in flatten([numbers])[0]) or numbers is None:
        raise TypeError(f"argnums is a position or a tuple of them, not {argnums!r:.60}")
    sparse = "grad" not in kind and bool(options.pop("sparse", False))
    inner = fn if isinstance(fn, Jitted) and not options else jit(fn, **options)
    if (key := (kind, numbers, bool(has_aux), sparse)) not in inner._derivatives:
        derivative = _Derivative(inner, slopes, *key)
        inner._derivatives[key] = Jitted(derivative, inner._static, inner._options)
    return inner._derivatives[key]


@dataclass
class _Derivative:
    """A function of variables, with the parameters of the one that it differentiates."""

    __wrapped__: Jitted
    slopes: Slopes
    kind: str
    argnums: int | tuple[int, ...]
    has_aux: bool
    sparse: bool = False

    def __post_init__(self) -> None:
        self.__name__ = f"{self.kind}_of_{self.__wrapped__.__name__}"
        self.__module__ = self.__wrapped__.__module__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        name, given, numbers = self.__wrapped__.__name__, list(args), flatten(self.argnums)[0]
        if not all(-len(args) <= k < len(args) for k in numbers):
            raise TypeError(f"argnums is {self.argnums}, but {name} has {len(args)} by position")
        for k in numbers:
            own = functools.partial(_own, what=f"argument {k} of {name}")
            given[k] = mapped(own, args[k], whole=True)
            if given[k] is not None and not (is_container(given[k]) or is_data(given[k])):
                raise TypeError(f"cannot differentiate by argument {k} of {name}, {given[k]!r:.60}")
        wrt = mapped(given.__getitem__, self.argnums)
        leaves, layout = flatten(wrt, whole=True)  # before the function can change the containers
        value = self.__wrapped__(*given, **kwargs)
        if self.has_aux:
            if not isinstance(value, tuple | list) or len(value) != 2:
                raise TypeError(f"with has_aux, {name} must return a pair (value, aux)")
            value, aux = value
        if "grad" in self.kind and (value is None or is_container(value) or as_tensor(value).ndim):
            raise TypeError(
                f"{name} must return a scalar, not {value!r:.60}; sum it, use sc.jacobian, or "
                "return a pair (value, aux) and pass has_aux=True"
            )
        found = self._by(leaves, layout, value) if self.kind == "hessian" else value
        found = self._by(leaves, layout, found, self.sparse)
        if self.kind == "value_and_grad":
            value = as_tensor(value).astype(as_tensor(value).dtype)  # an array, as its gradient is
            return (value, aux) if self.has_aux else value, found
        return (found, aux) if self.has_aux else found

    def _by(self, leaves: list[Any], layout: Any, values: Any, sparse: bool = False) -> Any:
        """In the place of each value, its derivatives, arranged like the arguments."""
        points = [x for x in leaves if isinstance(x, _SYMBOLIC)]

        def derivatives(y: Any) -> Any:
            found = iter(self.slopes(as_tensor(y), points, sparse))
            return unflatten(
                layout, (next(found) if isinstance(x, _SYMBOLIC) else x for x in leaves)
            )

        return mapped(lambda y: derivatives(y) if is_data(y) else y, stored_values(values))


def _own(leaf: Any, what: str) -> Any:
    """A new variable, so that no other way to the same value counts. A setting stays as it is."""
    if isinstance(leaf, SparseVariable):
        return leaf.with_data(_own(leaf.data, what))
    if not is_data(leaf):
        if isinstance(leaf, str | bool | type | Enum | np.ufunc | Jitted) or inspect.isroutine(
            leaf
        ):
            return leaf
        raise TypeError(
            f"cannot differentiate by the {type(leaf).__name__} in {what}; "
            "keep the numbers in a dict or a dataclass"
        )
    if not is_differentiable((x := as_tensor(leaf)).dtype):
        raise TypeError(
            f"cannot differentiate by {x} in {what}, which is {x.dtype}; give floats, "
            "or keep it in a dataclass's field with metadata={'static': True}"
        )
    return x.copy(x.name)
