"""`symcomp.function` and the callable that it returns."""

from __future__ import annotations

import functools
import inspect
import operator
import os
import warnings
from collections.abc import Callable
from typing import Any

from symcomp.backends.specification import Options, Specification
from symcomp.graph.collecting import without_collector
from symcomp.graph.containers import Layout, builder, is_flat_list
from symcomp.graph.forking import sheltered
from symcomp.graph.settings import config
from symcomp.graph.state import updating
from symcomp.graph.traverse import toposort
from symcomp.ops.notation import describe
from symcomp.runtime.signature import Docstring, signature_of
from symcomp.runtime.specifying import specify
from symcomp.tensor.declare import SharedVariable

_TARGETS = ("cpu", "cuda", "numpy")
# PyTensor's modes, and whether each asks for the interpreter.
_MODES = {"FAST_RUN": False, "NUMBA": False, "C": False, "CVM": False, "JAX": False}
_MODES |= {"Mode": False, "FAST_COMPILE": True, "DebugMode": True, "NanGuardMode": False}


@functools.cache  # `sys.modules` would also list a module that is still being imported
def _executor_class(target: str) -> Any:
    return sheltered(lambda: _import_executor(target))


@without_collector
def _import_executor(target: str) -> type:
    if target == "cpu":
        from symcomp.backends.cpu.executor import CpuExecutor

        return CpuExecutor
    if target == "cuda":
        from symcomp.backends.cuda.executor import CudaExecutor

        return CudaExecutor
    from symcomp.backends.numpy_target import NumpyExecutor

    return NumpyExecutor


class Compiled:
    """A function or a jitted one. `symcomp.methods` lets pickle store it, and Numba call it."""

    __reduce__: Callable[[], Any]


class Function(Compiled, functools.partial):
    __doc__ = Docstring("A compiled function. Call it with arrays, by position or by input name.")

    # Deriving from `partial` lets a call reach the native entry without a Python frame.
    _specification: Specification
    _executor: Any
    _flat: Callable[..., Any]  # takes the inputs without their containers
    __name__: str

    # Storage and inspection are built on this class, so `symcomp.methods` defines these.
    save: Callable[[str | os.PathLike[str]], None]
    export: Callable[[str | os.PathLike[str]], None]
    explain: Callable[[], str]
    profile: Callable[..., str]
    dprint: Callable[..., str | None]
    source: str
    llvm: str
    asm: str

    def __new__(cls, specification: Specification) -> Function:
        executor = _executor_class(specification.options.target)(specification)
        run = executor.run
        if specification.options.check_nan:
            from symcomp.runtime.nan_check import refusing_nan

            run = refusing_nan(executor, specification)
        if specification.patterns:
            run = _after_patterns(run, executor.binder, specification)
        entry = getattr(executor, "direct", None) or _entry(specification, run)
        self = super().__new__(cls, _unpacking(entry, executor.binder, specification.input_layout))
        self._specification, self._executor, self._flat = specification, executor, entry
        self.__name__ = specification.options.name or "function"
        return self

    def __getattr__(self, name: str) -> inspect.Signature:
        # Not a property, which `inspect` would also find on the class.
        if name == "__signature__":
            return signature_of(self._specification)
        return object.__getattribute__(self, name)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        # Since Python 3.14, a `partial` that is kept on a class would bind like a method.
        return self

    def get_shared(self) -> list[SharedVariable]:
        """The shared variables that this function reads or updates."""
        nodes = dict.fromkeys([*self._specification.shared, *self._specification.updates])
        own = {x for pattern in self._specification.patterns for x in pattern.arrays.values()}
        return [SharedVariable._of(node) for node in nodes if node not in own]

    @property
    def name(self) -> str | None:
        """The name that was given to `symcomp.function`."""
        return self._specification.options.name

    def __repr__(self) -> str:
        return f"<symcomp {self._executor.binder.title} on {self._specification.options.target}>"


def check_target(target: str) -> str:
    if target not in _TARGETS:
        raise ValueError(f"the target must be 'cpu', 'cuda' or 'numpy', not {target!r}")
    return target


def _entry(specification: Specification, run: Callable[..., list[Any]]) -> Callable[..., Any]:
    """Wraps an executor's `run` to store the updates, and to arrange the outputs."""
    states = specification.read_states, specification.written_states
    return updating(run, *states, _arrangement(specification))


def _after_patterns(run: Any, binder: Any, specification: Specification) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        specification.refresh_patterns(binder.ordered(args, kwargs))
        return run(*args, **kwargs)

    return call


def _unpacking(entry: Callable[..., Any], binder: Any, layout: Layout) -> Callable[..., Any]:
    if is_flat_list(layout):
        return entry
    return lambda *args, **kwargs: entry(*binder.leaves(layout, args, kwargs))


def _arrangement(specification: Specification) -> Callable[[list[Any]], Any]:
    """Makes what a call returns from a list that begins with the outputs."""
    layout, count = specification.layout, len(specification.outputs)
    if layout == 0 or is_flat_list(layout):
        return operator.itemgetter(0 if layout == 0 else slice(count))
    return builder(layout)


def function(
    inputs: Any,
    outputs: Any = None,
    *,
    updates: Any = None,
    givens: Any = None,
    target: str = "cpu",
    name: str | None = None,
    fastmath: bool = False,
    stabilize: bool = True,
    check_nan: bool = False,
    on_unused_input: str | None = "ignore",
    allow_input_downcast: bool | None = False,
    mode: str | None = None,
    trust_input: bool = False,
) -> Function:
    """Compiles expressions into a function of arrays.

    Parameters
    ----------
    inputs : list of variables, or of containers of them
        The function's parameters, in order. A container is a list, tuple, dict or dataclass, at
        any depth, and its argument is arranged alike.
    outputs : variable, or containers of them
        What a call returns, in the same arrangement. A flat tuple gives a list, as in PyTensor.
    updates : dict or list of pairs
        A new value for each shared variable. All are stored together, after a call succeeds.
    givens : dict or list of pairs
        Expressions to put in the place of variables.
    target : {"cpu", "cuda", "numpy"}
        Where it runs. "numpy" interprets the graph, and compiles nothing.
    fastmath : bool
        Allows rewrites that hold for real numbers but not for NaN, infinities or rounding.
    stabilize : bool
        Applies the rewrites that avoid overflow and cancellation.
    check_nan : bool
        Raises FloatingPointError, naming the operation, when a NaN reaches a result.
    on_unused_input : {"ignore", "warn", "raise"}
        What to do about an input that nothing depends on.
    allow_input_downcast : bool
        Casts arguments to the inputs' dtypes even where that loses information.
    mode : str
        One of PyTensor's mode names. "FAST_COMPILE" and "DebugMode" mean ``target="numpy"``.
    trust_input : bool
        Accepted for PyTensor's sake. Arguments are always checked.

    Examples
    --------
    >>> x, y = st.vectors("x", "y")
    >>> sc.function([x, y], 2 * x + y)([1, 2], y=[10, 20])
    array([12., 24.])
    """
    check_target(target)
    if mode is not None and mode not in _MODES:
        raise ValueError(f"the mode must be one of {', '.join(_MODES)}, not {mode!r}")
    if on_unused_input not in (None, "ignore", "warn", "raise"):
        raise ValueError(f"on_unused_input must be ignore, warn or raise, not {on_unused_input!r}")
    options = Options(
        target="numpy" if mode and _MODES[mode] and target == "cpu" else target,
        name=name,
        fastmath=bool(fastmath),
        stabilize=bool(stabilize and config.stabilize),
        check_nan=bool(check_nan or mode == "NanGuardMode"),
        allow_input_downcast=bool(allow_input_downcast),
    )
    specification = specify(inputs, outputs, updates, givens, options)
    if on_unused_input in ("warn", "raise"):
        used = set(toposort(specification.program.roots))
        if unused := [describe(node) for node in specification.inputs if node not in used]:
            message = f"nothing depends on the input {', '.join(unused)}"
            if on_unused_input == "raise":
                raise ValueError(message)
            warnings.warn(message, stacklevel=2)
    return Function(specification)
