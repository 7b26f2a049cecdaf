"""Evaluates a graph with NumPy: the reference that rewrites and compiled code are held to."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from symcomp.graph.checks import Require
from symcomp.graph.leaves import Input
from symcomp.graph.node import BUNDLE, Identity, Node
from symcomp.graph.traverse import Either, operands_and_sizes
from symcomp.ops.allocation import out_of_memory
from symcomp.ops.control import Cond, Filled, Loop, LoopParts, branches
from symcomp.ops.schedule import schedule, shared_by_branches
from symcomp.ops.user_functions import UserCall

Values = dict[Node, Any]
Observer = Callable[[Node, Values], None]


class Interpreter:
    """Runs a graph whose checks are lifted and whose composites are expanded.

    `observe`, if given, is called after each node with the values so far.
    """

    def __init__(
        self, roots: Sequence[Node], given: Container[Node], observe: Observer | None = None
    ) -> None:
        self.roots = roots
        self.block = _Block(roots, given, observe, frees=observe is None)

    def __call__(self, arguments: Mapping[Node, Any]) -> list[Any]:
        values = dict(arguments)
        with np.errstate(all="ignore"):
            self.block.run(values)
        return [values[root] for root in self.roots]


class _Block:
    def __init__(
        self,
        roots: Sequence[Node],
        done: Container[Node],
        observe: Observer | None,
        shared: Mapping[Node, _Block] = {},
        scopes: frozenset[Identity] = frozenset(),
        frees: bool = False,
    ) -> None:
        """The blocks in `shared` each compute a value for the first branch that needs it."""
        self.observe, self.shared = observe, shared
        self.order = schedule(roots, done, shared)
        self.waiting = shared_by_branches(self.order, done, shared, scopes)
        self.inner: dict[Node, list[_Block]] = {}
        self.reads: set[Node] = set(roots)
        earlier: dict[Node, None] = {}
        known = Either(earlier, done)
        last_use: dict[Node, Node] = {}
        for node in self.order:
            reads = set(operands_and_sizes(node))
            for x in self.waiting.get(node, ()):
                shared = {**shared, x: _Block([x], known, observe, shared, scopes)}
            if node in self.shared:
                reads = shared[node].reads
            elif isinstance(node.op, Loop):
                parts = LoopParts.of(node)
                inside = scopes | {parts.scope}
                self.inner[node] = [_Block(parts.body, known, observe, shared, inside)]
            elif isinstance(node.op, Cond):
                sides = branches(node)[1:]
                self.inner[node] = [_Block(b.roots, known, observe, shared, scopes) for b in sides]
            if node in self.inner:
                reads.update(_sizes_of_results(node), *(b.reads for b in self.inner[node]))
            self.reads |= reads
            last_use.update(dict.fromkeys(reads, node))
            earlier[node] = None
        self.dead_after: dict[Node, list[Node]] = {}
        for value in earlier.keys() - set(roots) if frees else ():
            if value in last_use:
                self.dead_after.setdefault(last_use[value], []).append(value)

    def run(self, values: Values) -> None:
        for node in self.order:
            op = node.op
            for x in self.waiting.get(node, ()):
                values.pop(x, None)  # from the step before
            if node in self.shared:
                if node not in values:
                    self.shared[node].run(values)
                continue
            if isinstance(op, Loop):
                values[node] = self.loop(node, values)
            elif isinstance(op, Cond):
                condition, *sides = branches(node)
                taken = 0 if values[condition] else 1
                self.inner[node][taken].run(values)
                values[node] = [values[value] for value in sides[taken].values]
            else:
                operands = [values[operand] for operand in node.inputs]
                if isinstance(op, Require) and not operands[0]:
                    raise op.exception(operands[1:], node.origin)
                try:
                    values[node] = op.evaluate(*operands)
                except (MemoryError, ValueError) as error:
                    if not isinstance(op, UserCall):  # whose exceptions come through as they are
                        _blame_memory(error, node, values)
                    raise
            if self.observe:
                self.observe(node, values)
            for dead in self.dead_after.get(node, ()):
                del values[dead]

    def loop(self, node: Node, values: Values) -> list[Any]:
        parts, [body] = LoopParts.of(node), self.inner[node]
        length, step = int(values[node.inputs[0]]), parts.step
        shapes = [[*map(int, _shape_of(y, values))] for y in parts.traced]
        room = length
        if parts.until is not None and not parts.reverse:
            room = min(length, Filled.SMALL // max(sum(map(math.prod, shapes)), 1) + 1)
        traces = [_trace(node, y, [room, *shape]) for y, shape in zip(parts.traced, shapes)]
        state, count = [values[init] for init in parts.inits], 0
        for index in reversed(range(length)) if parts.reverse else range(length):
            values[step] = np.int64(index)
            values.update(zip(parts.carries, state))
            body.run(values)
            if index == room:
                room = min(2 * room, length)
                for k, (y, full) in enumerate(zip(parts.traced, traces)):
                    traces[k] = _trace(node, y, [room, *shapes[k]])
                    traces[k][:index] = full
            for trace, y in zip(traces, parts.traced):
                trace[index] = values[y]
            state, count = [values[value] for value in parts.nexts], count + 1
            if parts.until is not None and values[parts.until]:
                break
        return [*state, *traces, np.int64(count)]


def _trace(loop: Node, traced: Node, shape: Sequence[int]) -> np.ndarray:
    try:
        return np.zeros(shape, traced.dtype)
    except (MemoryError, ValueError):
        raise out_of_memory(
            loop, traced.dtype, shape, f"{traced.name or ''} trace".strip()
        ) from None


def _blame_memory(error: Exception, node: Node, values: Values) -> None:
    """Raises our own error if memory was the cause. From 2**63 bytes, NumPy's is a ValueError."""
    if node.dtype != BUNDLE:
        dtype, shape = node.dtype, [*map(int, _shape_of(node, values))]
    else:  # a factorization. NumPy may say what it wanted, and else it was a copy of the operand
        like: Any = error if hasattr(error, "shape") else values[node.inputs[0]]
        dtype, shape = like.dtype.name, [*like.shape]
    if isinstance(error, MemoryError) or math.prod(shape) * np.dtype(dtype).itemsize >= 2**63:
        raise out_of_memory(node, dtype, shape) from None


def _shape_of(node: Node, values: Values) -> Sequence[int]:
    if isinstance(node.op, Input):  # nothing need have computed its sizes
        return np.shape(values[node])
    return [n if isinstance(n, int) else values[n] for n in node.shape]


def _sizes_of_results(node: Node) -> list[Node]:
    return [n for result in node.results for n in result.shape if isinstance(n, Node)]
