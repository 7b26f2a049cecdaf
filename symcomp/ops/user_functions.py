"""A user's Python or Numba function as an external routine.

Compiled code is handed the function at each call, so the cache holds only its signature.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.node import Identity, Node, Op, Size, Tangents, Type
from symcomp.ops import views
from symcomp.ops.routine import Routine

# The kinds of Python's numbers that each kind of dtype takes.
WEAKER_KINDS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


class Core(NamedTuple):
    """An operand or a result in one case. Each of its axes is a name or the digits of a length."""

    dtype: str
    axes: tuple[str, ...]

    def split(self, shape: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The leading axes of a stack of cases, and the shape of one."""
        rank = len(shape) - len(self.axes)
        return tuple(shape[:rank]), tuple(shape[rank:])

    def shape(self, lengths: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(int(axis) if axis.isdigit() else lengths[axis] for axis in self.axes)


@dataclass(frozen=True, eq=False)
class UserFunction(Identity):
    """A function for operands of given dtypes. `forward` gives the tangents of a call."""

    function: Callable[..., Any]
    operands: tuple[Core, ...]
    results: tuple[Core, ...]
    forward: Callable[[UserFunction, Node, Tangents], list[Node]]

    @property
    def name(self) -> str:
        return name_of(self.function)

    def lengths(self, operands: Sequence[Any]) -> dict[str, Any]:
        """The length of each axis that the signature names, in these arrays or nodes."""
        axes = (zip(core.axes, core.split(x.shape)[1]) for core, x in zip(self.operands, operands))
        return dict(itertools.chain(*axes))

    @np.errstate(all="ignore")  # as for all else that a compiled function computes
    def __call__(self, *operands: np.ndarray) -> list[np.ndarray]:
        """The results for stacks that broadcast. Each case gets copies, to change or to keep."""
        stacks, cases = zip(*(core.split(x.shape) for core, x in zip(self.operands, operands)))
        stack, lengths = stacks[0], self.lengths(operands)
        if len(set(stacks)) > 1:
            stack = np.broadcast_shapes(*stacks)
            operands = tuple(np.broadcast_to(x, stack + case) for x, case in zip(operands, cases))
        results = [np.empty(stack + core.shape(lengths), core.dtype) for core in self.results]
        if self._is_elementwise:
            self._store(self.function(*operands), results, ())
            return results
        for lane in itertools.product(*map(range, stack)):
            given = [x[lane].copy() if case else x[lane] for x, case in zip(operands, cases)]
            self._store(self.function(*given), results, lane)
        return results

    @functools.cached_property
    def _is_elementwise(self) -> bool:
        """Whether one call of a ufunc does all the cases."""
        function, has_axes = self.function, any(x.axes for x in self.operands + self.results)
        is_plain = isinstance(function, np.ufunc) and not (function.signature or has_axes)
        return is_plain and getattr(function, "nin", None) == len(self.operands)

    def _store(self, returned: Any, results: list[np.ndarray], lane: tuple[int, ...]) -> None:
        values = returned if len(results) > 1 else [returned]
        if not isinstance(values, tuple | list) or len(values) != len(results):
            raise TypeError(f"{self} must return {len(results)} values, not {returned!r:.60}")
        for k, (value, result) in enumerate(zip(values, results)):
            try:
                array = np.asarray(value)
            except ValueError as error:
                raise ValueError(f"{self._returned(k)} is no array: {error}") from None
            if isinstance(value, np.ndarray) and hasattr(value, "mask") and value.mask.any():
                raise ValueError(f"{self._returned(k)} would lose its mask; fill it first")
            if array.dtype != result.dtype and not _is_weaker(value, array, result.dtype):
                raise TypeError(
                    f"{self._returned(k)} must be {result.dtype}, but it is {array.dtype}: "
                    f"{value!r:.60}. Convert it, or declare it with dtypes="
                )
            if array.shape != (shape := result.shape[len(lane) :]):
                raise ValueError(f"{self._returned(k)} must have shape {shape}, not {array.shape}")
            result[lane] = array

    def _returned(self, position: int) -> str:
        return f"result {position} of {self}" if len(self.results) > 1 else f"the result of {self}"

    def __str__(self) -> str:
        return f"the external function {self.name}"


def is_in_user_function(frames: Iterable[tuple[FrameType, int]]) -> bool:
    """Whether a stack or a traceback, as `traceback` walks them, passes through a call of one."""
    return any(frame.f_globals is globals() for frame, _ in frames)


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _is_weaker(value: Any, array: np.ndarray, dtype: np.dtype) -> bool:
    """Whether these are Python's own numbers, which have no width, and the dtype holds them."""
    if hasattr(value, "dtype") or array.dtype.kind not in WEAKER_KINDS[dtype.kind]:
        return False
    return dtype.kind in "fc" or bool((array.astype(dtype) == array).all())


class Handle(Op):
    """Where a user's function is: its `id`, and then the address of any code that calls it."""

    function: UserFunction

    def infer(self) -> Type:
        return Type("uint64", (2,))

    def evaluate(self) -> Any:
        return np.array([id(self.function), 0], "uint64")


class UserCall(Routine):
    """A function's results, from its `Handle` and then operands with the same leading axes."""

    function: UserFunction

    @property
    def label(self) -> str:
        return "external"

    @property
    def content_key(self) -> str:  # type: ignore[override]
        return repr((self.function.operands, self.function.results))

    def on(self, *operands: Node) -> Node:
        handle = Handle(self.function)()
        handle.name = self.function.name
        return self(handle, *operands)

    def infer(self, handle: Node, *operands: Node) -> list[Type]:
        function, lengths = self.function, self.function.lengths(operands)
        stacks = [core.split(x.shape)[0] for core, x in zip(function.operands, operands)]
        stack = sizes.common_shape(stacks)
        return [Type(core.dtype, stack + core.shape(lengths)) for core in function.results]

    def evaluate(self, handle: Any, *operands: Any) -> Any:
        return self.function(*map(np.asarray, operands))

    def forward(self, node: Node, tangents: Tangents) -> list[Node]:
        return self.function.forward(self.function, node, tangents[1:])

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], size: Size) -> Node:
        return self.on(*views.all_batched(inputs[1:], batched[1:], size))


def refuse_user_functions(nodes: Iterable[Node], verb: str) -> None:
    """Raises if a graph that is meant for a file calls any."""
    if names := {node.op.function.name: None for node in nodes if isinstance(node.op, Handle)}:
        raise TypeError(
            f"cannot {verb} a function that calls the external function {', '.join(names)}, "
            "since the file cannot hold its code. Pickle the function instead"
        )
