"""Finds the first operation that made a NaN which reached a result.

A NaN has spare bits. The interpreter writes a number into each new one, and that number travels
with it through indexing, loops and branches, so a NaN that is never selected is never blamed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symcomp.backends.specification import Specification
from symcomp.graph.node import Node, Output
from symcomp.graph.state import state_of
from symcomp.ops.control import Cond, Loop, Step
from symcomp.ops.elementwise import Pointwise, literal
from symcomp.ops.implied import spread_from
from symcomp.ops.interpreter import Interpreter, Values
from symcomp.ops.linalg import LibraryOp
from symcomp.ops.matmul import Matmul
from symcomp.ops.notation import describe, is_leaf, printable
from symcomp.ops.reduction import Reduce
from symcomp.rewrite.phases import run_phases
from symcomp.runtime.titles import result_titles

# Marks fill the 22 bits that a conversion to float32 keeps. A lower one is an earlier NaN.
_UNMARKED = (1 << 22) - 1
_LAST = _UNMARKED - 1
_SHIFTS = {4: 0, 8: 29}
_MOST_SHOWN = 9


class _Culprit(NamedTuple):
    node: Node
    made: np.ndarray  # where its new NaNs are
    operands: list[Any]
    steps: list[int]  # of the loops around it


def nan_error(
    specification: Specification, arguments: Sequence[np.ndarray], spoiled: int
) -> FloatingPointError:
    """The error for a call whose result at `spoiled` has a NaN. Shared values come last."""
    titles = result_titles(specification)
    roots = run_phases(specification.labelled(), specification.options.phases()).values
    given = dict(zip([*specification.inputs, *specification.shared], arguments))
    # The first run finds the operation, and the second which of its elements got through.
    earliest = _Search().run(roots, given)
    if not earliest:
        return FloatingPointError(
            f"{titles[spoiled]} has a NaN, but not in the interpreter: a difference in rounding "
            "between the two decides whether it arises"
        )
    mark, position = min(earliest)
    if mark == _UNMARKED:
        return FloatingPointError(f"{titles[position]} has a NaN that is written in the expression")
    search = _Search(wanted=mark)
    element = min(search.run(roots, given))[0]
    assert search.culprit is not None
    index = np.argwhere(search.culprit.made)[element - 1]
    return FloatingPointError(_wording(search.culprit, tuple(map(int, index)), titles[position]))


class _Search:
    """Marks new NaNs by their operation; or, for the `wanted` operation, by their element."""

    def __init__(self, wanted: int | None = None) -> None:
        self.wanted, self.count = wanted, 0
        self.culprit: _Culprit | None = None

    def run(self, roots: Sequence[Node], given: Mapping[Node, Any]) -> list[tuple[int, int]]:
        """The lowest mark in each result that has a NaN, with that result's position."""
        values = {node: self.marked(node, value, _UNMARKED, {}) for node, value in given.items()}
        results = Interpreter(roots, values, self.observe)(values)
        return [(int(_marks(x).min()), k) for k, x in enumerate(results) if _has_nan(x)]

    def observe(self, node: Node, values: Values) -> None:
        # A NaN that is written as a number is blamed on the operation that uses it.
        if isinstance(node.op, Loop | Cond | Output) or literal(node) is not None:
            return

        def follow(value: Any) -> Any:
            if not _has_nan(value):
                return value
            operands = [values[x] for x in node.inputs]
            return self.marked(node, value, _inherited(node, value, operands), values)

        value = values[node]
        values[node] = list(map(follow, value)) if node.dtype == "bundle" else follow(value)

    def marked(self, node: Node, value: Any, inherited: Any, values: Values) -> Any:
        if not _has_nan(value):
            return value
        value = np.array(value)
        if value.dtype.kind == "c":
            parts = (self.marked(node, x, inherited, values) for x in (value.real, value.imag))
            value.real, value.imag = parts
            return value
        marks, is_nan = np.array(np.broadcast_to(inherited, value.shape)), np.isnan(value)
        if (made := is_nan & (marks == _UNMARKED)).any():
            self.count += 1
            marks[made] = min(self.count, _LAST) if self.wanted is None else _LAST
            if self.count == self.wanted:
                marks[made] = np.minimum(np.arange(1, made.sum() + 1), _LAST)
                steps = [int(values[Step(scope)()]) for scope in _scopes(node, values)]
                self.culprit = _Culprit(node, made, [values[x] for x in node.inputs], steps)
        bits = value.view(f"u{value.itemsize}")
        quiet = np.array(np.nan, value.dtype).view(bits.dtype)
        bits[is_nan] = quiet | (marks[is_nan] << _SHIFTS[value.itemsize]).astype(bits.dtype)
        return value


def _scopes(node: Node, values: Values) -> list[Any]:
    """The loops that a node varies with, outermost first."""
    started = (x.op.scope for x in values if isinstance(x.op, Step))
    return [scope for scope in started if scope in node.free] if node.free else []


def _has_nan(value: Any) -> bool:
    return value.dtype.kind in "fc" and bool(np.isnan(value).any())


def _marks(value: Any) -> np.ndarray:
    value = np.asarray(value)
    if value.dtype.kind == "c":
        return np.minimum(_marks(value.real), _marks(value.imag))
    if value.dtype.kind != "f":
        return np.full(value.shape, _UNMARKED)
    marks = (value.view(f"u{value.itemsize}") >> _SHIFTS[value.itemsize] & _UNMARKED).astype(int)
    return np.where(np.isnan(value) & (marks > 0), marks, _UNMARKED)


def _inherited(node: Node, value: Any, operands: Sequence[Any]) -> Any:
    """For each element of a result, the earliest mark among the elements that it comes from."""
    op = node.op

    def lowest(x: Any, axes: tuple[int, ...]) -> Any:
        return _marks(x).min(axes, initial=_UNMARKED)

    if is_leaf(node):
        return _UNMARKED
    if isinstance(op, Pointwise) and op.label != "where":
        return np.minimum.reduce([_marks(x) for x in operands])
    if isinstance(op, Reduce):
        return lowest(operands[0], op.axes)
    if isinstance(op, Matmul):
        rows, columns = lowest(operands[0], (-1,)), lowest(operands[1], (-2,))
        return np.minimum(rows[..., :, None], columns[..., None, :])
    if isinstance(op, LibraryOp):
        stack = operands[0].ndim - 2
        each = np.minimum.reduce([lowest(x, tuple(range(stack, x.ndim))) for x in operands])
        return np.reshape(each, np.shape(each) + (1,) * (value.ndim - stack))
    return _marks(value)  # copying keeps a mark, and so does the processor's arithmetic


def _wording(culprit: _Culprit, index: tuple[int, ...], result: str) -> str:
    node, origin = culprit.node, culprit.node.origin
    at = f" at {list(index)}" if index else ""
    if is_leaf(node):
        kind = "shared variable" if state_of(node) else node.op.label
        lines = [f"the {kind} {describe(node)} has a NaN{at}, which reaches {result}"]
    else:
        label = {"scale": "multiply"}.get(node.op.label, node.op.label)
        gradient = " in a gradient" if origin and origin.in_gradient else ""
        steps = "".join(f" in step {step} of a loop" for step in reversed(culprit.steps))
        lines = [f"{label} made a NaN{gradient}{at}{steps}, which reaches {result}"]
        lines.append(describe(node, 80, use_name=False))
        for operand, value in zip(node.inputs, culprit.operands):
            is_data = literal(operand) is None and operand.op.label != "handle"
            if is_data and (operand.shape or operand.dtype != "int64"):
                shown = np.asarray(value)[index] if isinstance(node.op, Pointwise) else value
                source = spread_from(operand).source if isinstance(node.op, Pointwise) else operand
                lines.append(f"where {describe(source)} {_summary(np.asarray(shown))}")
    if origin is not None:
        lines.append("the gradient of " * origin.in_gradient + printable(origin.quote()))
    return "\n  ".join(dict.fromkeys(lines))


def _summary(array: np.ndarray) -> str:
    if array.size <= _MOST_SHOWN:
        text = np.array2string(array, separator=", ") if array.ndim else str(array)
        return f"is {' '.join(text.split())}"
    low, high = np.fmin.reduce(array, None), np.fmax.reduce(array, None)
    return f"has the shape {array.shape} and values from {low} to {high}"
