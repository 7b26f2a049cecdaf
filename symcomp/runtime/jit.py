"""`symcomp.jit`: a Python function that is traced and compiled when it is called."""

from __future__ import annotations

import functools
import inspect
import operator
import warnings
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from symcomp.graph.containers import flatten, is_flat_list, mapped, paths, unflatten
from symcomp.graph.settings import config
from symcomp.rewrite.user_rules import rules_in_force
from symcomp.runtime.function import Function, check_target, function
from symcomp.runtime.guards import ABSENT, Guard, as_data, has_more_than_fields, is_data, never
from symcomp.runtime.specifying import pinned
from symcomp.runtime.surroundings import Surroundings, Watch
from symcomp.tensor.control import open_steps
from symcomp.tensor.variable import SymbolicShape, TensorType, Variable, constant

_MOST_TRACES, _CHANGES_TO_WARN = 256, 8
_is_tracing = ContextVar("is_tracing", default=False)


@dataclass(eq=False, slots=True)
class _Trace:
    match: Callable[..., Any]  # from the arguments of a call that it serves, to those of `run`
    run: Callable[..., Any]
    compiled: Function
    guard: Guard
    watches: list[Watch]


class Jitted:
    """What `symcomp.jit` returns. `source` and the like describe its latest call."""

    __name__: str
    __wrapped__: Callable[..., Any]
    __reduce__: Callable[[], Any]  # storage is built on this class, so `symcomp.methods` defines it

    def __init__(self, fn: Callable[..., Any], static: Iterable[str], options: dict[str, Any]):
        inspect.signature(function).bind([], [], **options)
        check_target(options.get("target", "cpu"))
        self._traces: tuple[_Trace, ...] = ()  # the latest first
        self._derivatives: dict[Any, Jitted] = {}
        self._static, self._options, self._changes = frozenset(static), options, 0
        stabilize = bool(options.get("stabilize", True) and config.stabilize)
        self._pinned = {"stabilize": stabilize, "rules": rules_in_force()}
        self.__name__ = type(fn).__name__
        functools.update_wrapper(self, fn, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_tracing.get() or open_steps.get():
            return self._inlined(args, kwargs)
        traces = self._traces
        for trace in traces:
            leaves = trace.match(*args, **kwargs)
            if leaves is not None:
                if trace is not traces[0]:
                    k = traces.index(trace)
                    self._traces = (trace, *traces[:k], *traces[k + 1 :])
                return trace.run(*leaves)
        if any(map(_is_symbolic, flatten([args, kwargs])[0])):
            return self._inlined(args, kwargs)
        trace, leaves = self._new_trace(args, kwargs)
        return trace.run(*leaves)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<symcomp.jit of {self.__name__}>"

    @property
    def compiled(self) -> Function:
        """The compiled function of the latest call. It takes the arguments that are not static."""
        if not self._traces:
            raise AttributeError(f"{self.__name__} is not compiled until it is called on arrays")
        return self._traces[0].compiled

    def profile(self, /, *args: Any, **kwargs: Any) -> str:
        """A report on the time that each part of a call takes. No shared variable changes."""
        trace, leaves = self._new_trace(args, kwargs)
        layout = trace.compiled._specification.input_layout
        return trace.compiled.profile(*unflatten(layout, leaves))

    def _policy(self, name: str, value: Any) -> Callable[[Any], bool]:
        """Tells which leaves of an argument become variables."""
        if name in self._static or (name == "self" and has_more_than_fields(value)):
            return never
        # An object's own counts and flags say what it is, as they would in a plain class.
        return (lambda x: is_data(x) and not isinstance(x, int)) if name == "self" else is_data

    def _inlined(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The graph of this call, as part of the caller's."""
        if lost := [key for key in ("updates", "givens") if self._options.get(key)]:
            raise TypeError(f"{self.__name__} has {lost[0]}, so it cannot be part of another graph")
        bound = signature_of(self.__wrapped__).bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            has_arrays = any(isinstance(x, np.ndarray) for x in flatten(value)[0])
            if has_arrays and self._policy(name, value) is not never:
                bound.arguments[name] = mapped(_as_constant, value)
        return self._called(bound)

    def _called(self, bound: inspect.BoundArguments) -> Any:
        token = _is_tracing.set(True)
        try:
            return self.__wrapped__(*bound.args, **bound.kwargs)
        finally:
            _is_tracing.reset(token)

    def _new_trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Trace, Any]:
        """A trace for these arguments, and the leaves to run it on."""
        self._drop_outdated()
        signature, guard, inputs = signature_of(self.__wrapped__), Guard(), []
        bound = signature.bind(*args, **kwargs)
        for name, parameter in signature.parameters.items():
            absent = {parameter.VAR_POSITIONAL: (), parameter.VAR_KEYWORD: {}}
            value = bound.arguments.get(name, absent.get(parameter.kind, ABSENT))
            if (is_traced := self._policy(name, value)) is not never and name in bound.arguments:
                bound.arguments[name] = symbolic = _declared(value, name, is_traced)
                variables = mapped(lambda x: x if isinstance(x, Variable) else None, symbolic)
                if parameter.kind == parameter.VAR_POSITIONAL:
                    inputs += variables
                elif flatten(variables)[0]:
                    inputs.append(variables)
            guard.add(value, name, is_traced)
        leaves = guard.compiled(signature, [])(*args, **kwargs)
        result, watches = self._watched(bound, guard)
        with pinned(**self._pinned):
            compiled, run = _compiled(inputs, result, {"name": self.__name__, **self._options})
        match = guard.compiled(signature, [watch.test for watch in watches])
        match.__qualname__ = self.__name__  # for the errors of a call that does not fit
        trace = _Trace(match, run, compiled, guard, watches)
        self._traces = (trace, *self._traces[: _MOST_TRACES - 1])
        return trace, leaves

    def _watched(self, bound: inspect.BoundArguments, guard: Guard) -> tuple[Any, list[Watch]]:
        """The function's symbolic result, and all else that this may depend on."""
        roots, home = [self.__wrapped__, *guard.settings], self.__module__
        guard.settings = []
        before = Surroundings(roots, home, guard).watches
        result = self._called(bound)
        changed = {key: x for key, x in before.items() if not guard.holds(x.test)}
        for watch in changed.values():
            if watch.kind == "generator":
                raise TypeError(
                    f"{self.__name__} draws from {watch.label}, so every call would repeat that "
                    "draw; use st.random.RandomStream, or pass the numbers as an argument"
                )
        # What the function itself counts or logs would end every other trace.
        ignored = {key for key, watch in changed.items() if watch.kind == "tally"}
        after = Surroundings(roots, home, guard).watches.items()
        return result, [x for key, x in after if key not in ignored and x.kind != "generator"]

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


for _name in ("source", "llvm", "asm", "explain", "dprint", "save", "export", "get_shared", "name"):
    setattr(Jitted, _name, property(operator.attrgetter(f"compiled.{_name}")))


def jit(fn: Any = None, /, *, static_argnames: str | Iterable[str] = (), **options: Any) -> Any:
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
        that is not numeric, such as a string or a function.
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
    if fn is None:
        return functools.partial(jit, static_argnames=static_argnames, **options)
    if not callable(fn):
        raise TypeError(f"jit takes a function, not {fn!r:.60}; sc.function compiles expressions")
    static = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
    if unknown := static - signature_of(fn).parameters.keys():
        raise ValueError(f"static_argnames has {min(unknown)!r}, which is no parameter of {fn}")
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
    return constant(value) if isinstance(value, np.ndarray) else value


def _declared(argument: Any, name: str, is_traced: Callable[[Any], bool]) -> Any:
    """The argument with an input in the place of each leaf that is traced."""
    leaves, layout = flatten(argument)
    for k, (leaf, path) in enumerate(zip(leaves, paths(layout))):
        if is_traced(leaf):
            label = "_".join(map(str, (name, *path)))
            try:
                array = as_data(leaf)
                x = TensorType(array.dtype, [None] * len(array.shape))(label)
            except TypeError as error:
                raise TypeError(f"the argument {label} cannot be used: {error}") from None
            leaves[k] = Variable._of(x._node, weak=type(leaf) in (int, float))
    return unflatten(layout, leaves)


def _compiled(inputs: list[Any], result: Any, options: Any) -> tuple[Function, Callable[..., Any]]:
    """A function for a trace, and one from the inputs' leaves to what the traced one returns."""
    leaves, layout = flatten(result)
    computed = [k for k, x in enumerate(leaves) if _is_symbolic(x) or is_data(x)]
    if layout is not None and len(computed) == len(leaves):
        compiled = function(inputs, result, **options)
        flat, is_tuple = compiled._flat, type(layout) is tuple and is_flat_list(list(layout))
        return compiled, (lambda *given: tuple(flat(*given))) if is_tuple else flat
    compiled = function(inputs, [leaves[k] for k in computed], **options)

    def run(*given: Any) -> Any:
        values = dict(zip(computed, compiled._flat(*given)))
        return unflatten(layout, (values.get(k, x) for k, x in enumerate(leaves)))

    return compiled, run
