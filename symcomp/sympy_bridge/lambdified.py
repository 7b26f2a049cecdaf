"""The function that `lambdify` returns: one compilation for each pattern of argument ranks."""

from __future__ import annotations

import inspect
import itertools
import keyword
from collections.abc import Callable, Iterator, KeysView, Sequence, ValuesView
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from symcomp import tensor as st
from symcomp.graph.containers import flatten, is_flat_list, listed, unflatten
from symcomp.graph.settings import config
from symcomp.rewrite.user_rules import rules_in_force
from symcomp.runtime.function import Function, function
from symcomp.runtime.specifying import pinned
from symcomp.sparse import csr_array
from symcomp.sympy_bridge.importing import Importer, as_formulas, subexpressions
from symcomp.sympy_bridge.labels import by_label, require_aligned
from symcomp.sympy_bridge.matrices import own_rank
from symcomp.tensor.conversion import as_array
from symcomp.tensor.variable import Variable

_ORDERED = (
    *(list, tuple, Iterator, KeysView, ValuesView),
    *(np.ndarray, sympy.Tuple, sympy.MatrixBase, sympy.NDimArray),
)
_UNLABELLED = frozenset([np.ndarray, float, int, np.float64, list, tuple])
# A parameter is a symbol or a tuple of parameters. Its pattern is the rank of the one array that
# was given for it, or a tuple of its members' patterns.


@dataclass(frozen=True)
class _Complex:
    """The pattern of a complex array."""

    rank: int


class Lambdified:
    """Compiled SymPy expressions. `source` and the like describe the latest compilation."""

    def __init__(self, args: Any, exprs: Any, options: dict[str, Any]) -> None:
        inspect.signature(function).bind([], [], **options)
        self._exprs, self._options = as_formulas(exprs), options
        stabilize = bool(options.get("stabilize", True) and config.stabilize)
        self._pinned = {"stabilize": stabilize, "rules": rules_in_force()}
        self._outputs, self._layout = flatten(self._exprs)
        parameters = _as_parameter(args)
        self._parameters = parameters if isinstance(parameters, tuple) else (parameters,)
        self._indexed = _indexed_ranks(self._outputs)
        self.__name__ = options.get("name") or "lambdified"
        self.__signature__ = _signature(self._parameters)
        self.__doc__ = "Compiled SymPy expressions, whose arguments broadcast."
        self._entries: dict[tuple, Callable[..., Any]] = {}
        self._latest: Function | None = None
        self._previous: Callable[..., Any] | None = None
        self._usual: Callable[..., Any] | None = None
        # Building the plainest graph now reports a missing symbol or function where it is written.
        self._plainest = tuple(map(self._least_pattern, self._parameters))
        self._graphs = {self._plainest: self._graph(self._plainest)}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        usual = self._usual
        if usual is not None and not kwargs and _UNLABELLED.issuperset(map(type, args)):
            try:
                return usual(*args)
            except (TypeError, ValueError):  # other ranks, or an error that comes again below
                self._usual = None
        if kwargs or len(args) != len(self._parameters):
            args = self.__signature__.bind(*args, **kwargs).args
        arrays: list[Any] = []
        pattern = tuple(_pattern(p, x, arrays) for p, x in zip(self._parameters, args))
        require_aligned(arrays)
        entry = self._entries.get(pattern) or self._compile(pattern)
        # Ranks that repeat are tried first, without looking at the arguments.
        if entry is self._previous and {int}.issuperset(map(type, pattern)):
            self._usual = entry
        self._previous = entry
        return entry(*arrays)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Function, name):
            raise AttributeError(f"a lambdified function has no attribute {name!r}")
        if self._latest is None:
            self._compile(self._plainest)
        return getattr(self._latest, name)

    def __get__(self, instance: object, owner: type | None = None) -> Lambdified:
        # With this, `help` shows a function and its signature, and not this class.
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Lambdified, (self._parameters, self._exprs, self._options), {"_pinned": self._pinned}

    def __repr__(self) -> str:
        return f"<symcomp {self.__name__}{self.__signature__}>"

    def _least_pattern(self, parameter: Any) -> Any:
        if not isinstance(parameter, tuple):
            return self._indexed.get(parameter, own_rank(parameter))
        members = tuple(map(self._least_pattern, parameter))
        return 1 if members and all(member == 0 for member in members) else members

    def _graph(self, pattern: tuple) -> tuple[list[Variable], list[Any]]:
        inputs: list[Variable] = []
        values: dict[Any, Variable] = {}
        for symbol, x in _declared(self._parameters, pattern, inputs):
            if symbol in values:
                raise ValueError(f"{symbol} is listed twice among the arguments")
            values[symbol] = x
        importer = Importer.of_arguments(values)
        lanes = [
            st.zeros(x.shape[: x.ndim - own_rank(symbol)])
            for symbol, x in values.items()
            if symbol not in self._indexed and not isinstance(symbol, sympy.IndexedBase)
            if x.ndim > own_rank(symbol)
        ]
        outputs = [_output(importer, expr, is_stacked=bool(lanes)) for expr in self._outputs]
        if lanes:
            shape = st.broadcast_arrays(*lanes)[0].shape
            outputs = [
                st.broadcast_to(y, (*shape, *y.shape[y.ndim - own_rank(expr) :]))
                for y, expr in zip(outputs, self._outputs)
            ]
        return inputs, outputs

    def _compile(self, pattern: tuple) -> Callable[..., Any]:
        inputs, outputs = self._graphs.get(pattern) or self._graph(pattern)
        layout, options = self._layout, {"name": self.__name__, **self._options}
        with pinned(**self._pinned):
            compiled = function(inputs, outputs[0] if layout == 0 else outputs, **options)

        def arranged(*arrays: Any) -> Any:
            return unflatten(layout, compiled(*arrays))

        plain = layout == 0 or is_flat_list(layout)
        self._latest, self._entries[pattern] = compiled, compiled if plain else arranged
        return self._entries[pattern]


def _output(importer: Importer, expr: Any, is_stacked: bool) -> Any:
    """SciPy has no stack of sparse matrices, so such a stack is dense."""
    if is_stacked or not isinstance(expr, sympy.ImmutableSparseMatrix):
        return st.as_tensor(importer.convert(expr))
    entries = sorted(expr.todok().items())
    values = [importer.convert(x) for _, x in entries]
    rows, columns = np.array([place for place, _ in entries], "int64").reshape(-1, 2).T
    pattern = columns, np.searchsorted(rows, np.arange(expr.rows + 1))
    data = st.concatenate([st.as_tensor(values), np.zeros(0)])  # in float64 at least
    return csr_array((data, *(x.astype("int32") for x in pattern)), expr.shape)


def check_keywords(exprs: Any, modules: Any, printer: Any, use_imps: bool) -> None:
    """Refuses the keywords of `sympy.lambdify` that ask for more than floats and arrays."""
    if printer is not None:
        raise ValueError("symcomp generates its own code, and takes no printer")
    parts = () if use_imps else subexpressions(flatten(as_formulas(exprs))[0])
    if implemented := [x.func for x in parts if hasattr(x, "_imp_")]:
        raise ValueError(f"with use_imps=False, {implemented[0]} has no implementation")
    for module in listed(modules):
        if getattr(module, "__name__", module) not in (None, "math", "numpy", "scipy"):
            raise ValueError(
                f"modules may only name math, numpy and scipy, not {module!r:.60}; for a function "
                "of your own, use sympy's implemented_function"
            )


def _as_parameter(args: Any) -> Any:
    if isinstance(args, str):
        return sympy.symbols(args)
    if isinstance(args, _ORDERED):
        return tuple(map(_as_parameter, args))
    if not isinstance(args, sympy.Basic) or args.is_number or isinstance(args, sympy.Set):
        raise TypeError(
            f"the arguments must be symbols, or lists of them in order, not {args!r:.60}"
        )
    return args


def _indexed_ranks(exprs: Sequence[Any]) -> dict[Any, int]:
    """The number of indices that each IndexedBase takes, also under its label."""
    indexed = (x for x in subexpressions(exprs) if isinstance(x, sympy.Indexed))
    return {key: len(x.indices) for x in indexed for key in (x.base, x.base.label)}


def _signature(parameters: Sequence[Any]) -> inspect.Signature:
    """SciPy's `curve_fit` counts a function's parameters."""
    names: list[str] = []
    for position, parameter in enumerate(parameters):
        name = "" if isinstance(parameter, tuple) else str(parameter)
        while not name.isidentifier() or keyword.iskeyword(name) or name in names:
            name = f"{name}_" if name.isidentifier() else f"arg{position + 1}"
        names.append(name)
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind) for name in names])


def _pattern(parameter: Any, value: Any, arrays: list[Any]) -> Any:
    """The pattern of one argument. Its arrays are added to the list."""
    if not isinstance(parameter, tuple):
        arrays.append(value)
        return 0 if isinstance(value, float | int) else _array_pattern(value)
    value = by_label(parameter, value)
    if not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        raise TypeError(f"{list(parameter)} needs a sequence of values, not {value!r:.40}")
    if len(value) != len(parameter):
        raise ValueError(f"{list(parameter)} needs {len(parameter)} values, not {len(value)}")
    is_array = hasattr(value, "ndim") or all(isinstance(x, float | int) for x in value)
    if is_array and parameter and not any(isinstance(member, tuple) for member in parameter):
        arrays.append(value)
        return _array_pattern(value) if hasattr(value, "ndim") else 1
    return tuple(_pattern(member, x, arrays) for member, x in zip(parameter, value))


def _array_pattern(value: Any) -> int | _Complex:
    array = value if hasattr(value, "ndim") else as_array(value, lossy=True)
    is_complex = getattr(getattr(array, "dtype", None), "kind", None) == "c"
    return _Complex(array.ndim) if is_complex else array.ndim


def _declared(parameter: Any, pattern: Any, inputs: list[Variable]) -> Iterator[tuple[Any, Any]]:
    """Each symbol with its variable. The inputs that they come from are added to the list."""
    dtype = "complex128" if isinstance(pattern, _Complex) else "float64"
    pattern = getattr(pattern, "rank", pattern)
    if isinstance(pattern, tuple):
        members = map(_declared, parameter, pattern, itertools.repeat(inputs))
        yield from itertools.chain.from_iterable(members)
    elif isinstance(parameter, tuple):
        shape: list[int | None] = [len(parameter), *[None] * (pattern - 1)]
        inputs.append(st.tensor(f"{parameter[0]}_etc", dtype=dtype, shape=shape))
        for symbol, x in zip(parameter, inputs[-1]):
            yield symbol, x.copy(str(symbol))
    else:
        own = parameter.shape if own_rank(parameter) and pattern >= 2 else ()
        known = [int(n) if n.is_Integer else None for n in own]
        shape = [*[None] * (pattern - len(own)), *known]
        inputs.append(st.tensor(str(parameter), dtype=dtype, shape=shape))
        yield parameter, inputs[-1]
