"""`symcomp.jit`: a Python function that is traced and compiled when it is called."""

from __future__ import annotations

import functools
import inspect
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph.containers import (
    builder,
    changed_at,
    flatten,
    is_flat_list,
    is_sparse,
    mapped,
    paths,
    unflatten,
)
from symcomp.graph.settings import config
from symcomp.rewrite.user_rules import rules_in_force
from symcomp.runtime import effects
from symcomp.runtime.function import Compiled, Function, check_target, function
from symcomp.runtime.guards import ABSENT, Guard, as_data, has_more_than_fields, is_data, never
from symcomp.runtime.specifying import pinned
from symcomp.runtime.surroundings import Surroundings, Watch
from symcomp.tensor.control import open_steps
from symcomp.tensor.sparse import as_results, as_sparse, like_scipy
from symcomp.tensor.variable import SymbolicShape, TensorType, Variable, constant

_MOST_TRACES, _CHANGES_TO_WARN = 256, 8
_SYMBOLIC = (
    "Under sc.jit, arguments and their sizes are symbolic. NumPy cannot pass on np.array, "
    "np.asarray, np.zeros, np.arange and the like: write st.stack, st.zeros or st.arange"
)
_EMPTY: dict[Any, Any] = {inspect.Parameter.VAR_POSITIONAL: (), inspect.Parameter.VAR_KEYWORD: {}}
_WEAK = (int, float, complex)
_item = operator.methodcaller("item")
_is_tracing = ContextVar("is_tracing", default=False)


class _Trace(NamedTuple):
    fits: Callable[..., bool]
    enter: Callable[..., Any]
    compiled: Function
    guard: Guard
    watches: list[Watch]


class Jitted(Compiled):
    """What `symcomp.jit` returns.

    `compiled` is the function that served the latest call, which takes the arguments that are not
    static. `source` and the like are its.
    """

    __name__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, fn: Callable[..., Any], static: Iterable[str], options: dict[str, Any]):
        inspect.signature(function).bind([], [], **options)
        check_target(options.get("target", "cpu"))
        self._traces: tuple[_Trace, ...] = ()  # the newest first
        self._latest: _Trace | None = None
        self._derivatives: dict[Any, Jitted] = {}
        self._static, self._options, self._changes = frozenset(static), options, 0
        stabilize = bool(options.get("stabilize", True) and config.stabilize)
        self._pinned = {"stabilize": stabilize, "rules": rules_in_force()}
        self.__name__ = type(fn).__name__
        functools.update_wrapper(self, fn, updated=())

    def _search(self, /, *args: Any, **kwargs: Any) -> Any:
        """Answers a call that the latest trace does not serve."""
        for trace in self._traces:
            if trace.fits(*args, **kwargs):
                self._latest, self._enter = trace, trace.enter
                return trace.enter(*args, **kwargs)
        bound = self._bound(args, kwargs)
        is_nested = _is_tracing.get() or open_steps.get()
        if is_nested or any(map(_is_symbolic, flatten(bound.arguments)[0])):
            return self._inlined(bound)
        with self._tracing(bound) as (compiled, finish, leaves):
            return finish(compiled._flat(*leaves)) if finish else compiled._flat(*leaves)

    # A call goes straight to the latest trace, with no Python frame between.
    _enter: Callable[..., Any] = _search
    __call__: Any = property(operator.attrgetter("_enter"))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __copy__(self) -> Jitted:
        return self  # as for a plain function

    def __repr__(self) -> str:
        return f"<symcomp.jit of {self.__name__}>"

    def __getattr__(self, name: str) -> Any:
        if name != "compiled" and (name.startswith("_") or name not in vars(Function)):
            raise AttributeError(f"a jitted function has no attribute {name!r}")
        if self._latest is None:
            raise AttributeError(f"{self.__name__} has no {name} until it is called on arrays")
        return self._latest.compiled if name == "compiled" else getattr(self._latest.compiled, name)

    def profile(self, /, *args: Any, **kwargs: Any) -> str:
        """A report on the time that each part of a call takes. No shared variable changes."""
        with self._tracing(self._bound(args, kwargs)) as (compiled, _, leaves):
            return compiled.profile(*unflatten(compiled._specification.input_layout, leaves))

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            bound = signature_of(self.__wrapped__).bind_partial(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.__name__}(): {error}") from None
        bound.arguments = {name: x for name, x in bound.arguments.items() if x is not ABSENT}
        return bound

    def _policy(self, name: str, value: Any) -> Callable[[Any], bool]:
        """Tells which leaves of an argument become variables."""
        if name in self._static or (name == "self" and has_more_than_fields(value)):
            return never
        # An object's own counts and flags say what it is, as they would in a plain class.
        return (lambda x: is_data(x) and not isinstance(x, int)) if name == "self" else is_data

    def _inlined(self, bound: inspect.BoundArguments) -> Any:
        """The graph of this call, as part of the caller's."""
        if lost := [key for key in ("updates", "givens") if self._options.get(key)]:
            raise TypeError(f"{self.__name__} has {lost[0]}, so it cannot be part of another graph")
        for name, value in bound.arguments.items():
            has_arrays = any(isinstance(x, np.ndarray) or is_sparse(x) for x in flatten(value)[0])
            if has_arrays and self._policy(name, value) is not never:
                bound.arguments[name] = mapped(_as_constant, value)
        return self._called(bound)

    def _called(self, bound: inspect.BoundArguments) -> Any:
        token = _is_tracing.set(True)
        try:
            return self.__wrapped__(*bound.args, **bound.kwargs)
        finally:
            _is_tracing.reset(token)

    @contextmanager
    def _tracing(self, bound: inspect.BoundArguments) -> Iterator[tuple[Function, Any, list[Any]]]:
        """Surrounds the first run of a new trace. Gives what `_compiled` does, and the leaves."""
        self._drop_outdated()
        guard, inputs = Guard(), []
        guard.tests += (f"not {guard.name(x.get)}()" for x in (_is_tracing, open_steps))
        for name, parameter in bound.signature.parameters.items():
            value = bound.arguments.get(name, _EMPTY.get(parameter.kind, ABSENT))
            if (is_traced := self._policy(name, value)) is not never and name in bound.arguments:
                bound.arguments[name] = symbolic = _declared(value, name, is_traced)
                variables = mapped(lambda x: x if isinstance(x, Variable) else None, symbolic)
                own = variables if parameter.kind == parameter.VAR_POSITIONAL else [variables]
                inputs += [x for x in own if flatten(x)[0]]
            guard.add(value, name, is_traced)
        result, watches = self._watched(bound, guard)
        with pinned(**self._pinned):
            compiled, finish = _compiled(inputs, result, {"name": self.__name__, **self._options})
        try:
            yield compiled, finish, [*guard.leaves.values()]
        finally:
            # An external function may count or log its calls.
            watches = [x for x in watches if x.kind != "tally" or guard.holds(x.test)]
            guard.tests += (watch.test for watch in watches)
            fits, enter = guard.functions(bound.signature, compiled._flat, finish, self._search)
            enter.__qualname__ = self.__name__  # for the error of a call that does not fit
            guard.leaves.clear()
            self._latest, self._enter = _Trace(fits, enter, compiled, guard, watches), enter
            self._traces = (self._latest, *self._traces[: _MOST_TRACES - 1])

    def _watched(self, bound: inspect.BoundArguments, guard: Guard) -> tuple[Any, list[Watch]]:
        """The function's symbolic result, and all else that this may depend on."""
        roots, home = [self.__wrapped__, *guard.settings], str(self.__module__)
        guard.settings = []
        before, given = Surroundings(roots, home, guard), effects.variables_by_path(bound.arguments)
        try:
            result = self._called(bound)
        except TypeError as error:
            if "symbolic" in str(error) or "single integer" in str(error):  # the second is NumPy's
                error.add_note(_SYMBOLIC)
            raise
        name, left = self.__name__, effects.variables_by_path(bound.arguments)
        effects.refuse_lost_writes(name, given, left, result)
        return result, effects.watches_after(name, before, Surroundings(roots, home, guard))

    def _drop_outdated(self) -> None:
        current, change = [], None
        for trace in (x for x in self._traces if x.guard.is_alive()):
            if failed := next((x for x in trace.watches if not trace.guard.holds(x.test)), None):
                change = failed.label
            else:
                current.append(trace)
        self._traces, self._changes = tuple(current), self._changes + bool(change)
        if change and self._changes == _CHANGES_TO_WARN:
            warnings.warn(
                f"{self.__name__} is traced again and again, because {change} keeps changing; "
                "pass it as an argument, or keep it in a shared variable",
                stacklevel=4,
            )


def jit(
    fn: Any = None,
    /,
    *,
    static_argnames: str | Iterable[str] = (),
    static_argnums: int | Iterable[int] = (),
    **options: Any,
) -> Any:
    """Compiles a function of arrays when it is called, once for each kind of arguments.

    The kind is their arrangement in containers, their ranks and their dtypes, but not their sizes.
    Given variables, the function builds its graph instead.

    Parameters
    ----------
    fn : callable
        Takes and returns arrays and numbers, or lists, tuples, dicts and dataclasses of them.
        Without it, `jit` returns a decorator.
    static_argnames : str or strings
        Parameters that stay Python values, with a compilation for each value. So does anything
        that is not numeric, such as a flag, a string or a function.
    static_argnums : int or ints
        The same, by position.
    **options
        Those of `symcomp.function`, such as `target`.

    Examples
    --------
    >>> @sc.jit(static_argnames="degree")
    ... def moment(x, degree):
    ...     return np.mean(x**degree) if degree else 1.0
    >>> moment(np.array([1.0, 3.0]), degree=2)
    array(5.)
    """
    again = functools.partial(
        jit, static_argnames=static_argnames, static_argnums=static_argnums, **options
    )
    if fn is None:
        return again
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(again(fn.__func__))
    if not callable(fn):
        raise TypeError(f"jit takes a function, not {fn!r:.60}; sc.function compiles expressions")
    static = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
    names = [*signature_of(fn).parameters]
    if unknown := static.difference(names):
        raise ValueError(f"static_argnames has {min(unknown)!r}, which is no parameter of {fn}")
    for k in [static_argnums] if isinstance(static_argnums, int) else static_argnums:
        if not -len(names) <= k < len(names):
            raise ValueError(f"static_argnums has {k}, but {fn} has {len(names)} parameters")
        static.add(names[k])
    if isinstance(inner := getattr(fn, "__func__", fn), Jitted):
        static, options = static | inner._static, inner._options | options
        fn = inner.__wrapped__ if inner is fn else MethodType(inner.__wrapped__, fn.__self__)
    return Jitted(fn, static, options)


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(fn)
    except ValueError:  # some builtins have none
        return inspect.signature(lambda *args, **kwargs: None)


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, Variable | SymbolicShape)


def _as_constant(value: Any) -> Any:
    if is_sparse(value):
        return as_sparse(value)
    return constant(value) if isinstance(value, np.ndarray) else value


def _declared(argument: Any, name: str, is_traced: Callable[[Any], bool]) -> Any:
    """The argument with an input in the place of each leaf that is traced."""
    leaves, layout = flatten(argument)
    for k, (leaf, path) in enumerate(zip(leaves, paths(layout))):
        if is_traced(leaf):
            label = "_".join(map(str, (name, *path)))
            try:
                leaves[k] = _input(leaf, label)
            except TypeError as error:
                raise TypeError(f"the argument {label} cannot be used: {error}") from None
    return unflatten(layout, leaves)


def _input(value: Any, name: str) -> Any:
    if is_sparse(value):
        return like_scipy(value, _input, name)
    array = as_data(value)
    x = TensorType(array.dtype, [None] * len(array.shape))(name)
    return Variable._of(x._node, weak=type(value) in _WEAK)


def _compiled(inputs: list[Any], result: Any, options: Any) -> tuple[Function, Any]:
    """A function for a trace, and what makes its results into the traced one's, if they differ."""
    leaves, layout = flatten(as_results(result))
    computed = [k for k, x in enumerate(leaves) if _is_symbolic(x) or is_data(x)]
    settings = {k: x for k, x in enumerate(leaves) if k not in computed}
    for leaf in settings.values():
        effects.refuse_hidden_variables(options["name"], leaf)
    finish: Any = tuple if type(layout) is tuple and is_flat_list(list(layout)) else None
    if settings or layout is None:
        result, build = [leaves[k] for k in computed], builder(layout)

        def finish(values: list[Any]) -> Any:
            return build(settings | dict(zip(computed, values)))

    numbers = [path for path, x in zip(paths(layout), leaves) if _is_python_number(x)]
    if 0 < len(numbers) < len(computed):
        finish = functools.partial(_with_python_numbers, finish, numbers)
    return function(inputs, result, **options), finish


def _is_python_number(value: Any) -> bool:
    return value._weak and not value.ndim if isinstance(value, Variable) else type(value) in _WEAK


def _with_python_numbers(finish: Any, places: list[tuple[Any, ...]], results: Any) -> Any:
    """As an array, a step count or a rate would widen the float32 arrays of the next call."""
    results = finish(results) if finish else results
    for path in places:
        results = changed_at(results, path, _item)
    return results
