"""Finds which elements of a tangent depend on which of its seed, whatever the floats are.

This runs the graph on what is known: sizes, integers and constants. A value is an array, in which
NaN is a float that may be anything; None, if nothing is known of it; or, if it is linear in the
seed, a boolean sparse matrix. That has a row for each element, or one row that holds for all.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from symcomp.graph.checks import Require
from symcomp.graph.dtypes import is_differentiable
from symcomp.graph.leaves import AxisSize, Input
from symcomp.graph.node import BUNDLE, Node, Op, Output, Type
from symcomp.graph.traverse import operands, operands_and_sizes, rebuild, toposort
from symcomp.ops import views
from symcomp.ops.control import Choose, Cond, Filled, Loop, LoopParts, branches
from symcomp.ops.convolution import Convolve, ConvolveToInput
from symcomp.ops.elementwise import Cast, Pointwise
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.joining import Concatenate, Pad
from symcomp.ops.linalg import LibraryOp, Solver
from symcomp.ops.linalg_composites import OfMatrices
from symcomp.ops.reduction import Cumulative, Reduce, Shrink
from symcomp.ops.schedule import schedule
from symcomp.ops.sparse import SparseProduct
from symcomp.ops.user_functions import UserCall
from symcomp.ops.windows import Fold, Unfold
from symcomp.rewrite.lifting import lift_checks
from symcomp.transforms.calls import inlined

Values = MutableMapping[Node, Any]
Shape = tuple[int, ...]
is_linear = sparse.issparse

_MOST_ENTRIES = 2**27
_MOVES = views.View | Pad | Concatenate | Filled
_PRODUCTS = {"multiply", "scale", "chain"}
# Through these, a NaN reaches every element that depends on it.
_KEEP_NAN = {*_PRODUCTS, "add", "subtract", "negative", "where", "sum", "gather", "scatter"}


class FailedCheck(Exception):
    """The sizes or the indices are some that the function refuses."""


class Dependence:
    """The pattern of one tangent. It follows from `sizes`, and from the values of `integers`."""

    def __init__(self, tangent: Node, seed: Node) -> None:
        def written_out(old: Node, node: Node) -> Node:
            return node.op.expand(*node.inputs) if isinstance(node.op, SparseProduct) else node

        def steering(node: Node) -> Sequence[Node]:
            is_number = isinstance(node.op, Cast) and is_differentiable(node.dtype)
            return () if is_number or isinstance(node.op, AxisSize) else operands(node)

        program = lift_checks(inlined([tangent, seed], every=True, to_run=True))
        new = rebuild(program.roots, visit=written_out)
        self.roots = [new[root] for root in program.roots]
        order = toposort(self.roots, edges=operands_and_sizes)
        self.sizes = [x for x in order if isinstance(x.op, AxisSize)]
        inputs = (x for x in toposort(self.roots, edges=steering) if isinstance(x.op, Input))
        self.integers = [x for x in inputs if not is_differentiable(x.dtype)]

    def pattern(self, known: Mapping[Node, Any]) -> Any:
        """A boolean matrix, given some or all of the sizes and the integers."""
        *checks, tangent, seed = self.roots
        values = dict(known)
        with np.errstate(all="ignore"):
            _run([n for x in (tangent, seed) for n in x.shape if isinstance(n, Node)], values)
            rows, columns = (max(math.prod(_known_shape(x, values)), 0) for x in (tangent, seed))
            # After a failed check nothing reads the pattern: the function raises its own error.
            with contextlib.suppress(FailedCheck):
                _run(checks, dict(values))
                values[seed] = sparse.eye_array(columns, dtype=bool, format="csr")
                _run([tangent], values)
        return _stacked([values.get(tangent)], rows, columns)


def _known_shape(x: Node, values: Values) -> Shape:
    if (shape := _shape(x, values)) is None:
        raise ValueError("a sparse derivative's size cannot depend on floats or on a loop's step")
    return shape


def _shape(x: Node | Type, values: Values) -> Shape | None:
    """None if it is not known, or is that of a trace with room for any number of steps."""
    shape: Any = [n if isinstance(n, int) else values.get(n) for n in x.shape]
    if any(n is None for n in shape) or math.prod(map(int, shape)) >= 2**31:
        return None
    return tuple(map(int, shape))


def _run(roots: Sequence[Node], values: Values, order: Sequence[Node] = ()) -> Values:
    for node in order or schedule(roots, values):
        given = [values.get(x) for x in node.inputs]
        if isinstance(node.op, Require) and given[0] is not None and not given[0]:
            raise FailedCheck
        if isinstance(node.op, Loop):
            values[node] = _loop(LoopParts.of(node), values)
        elif isinstance(node.op, Cond):
            values[node] = _branch(node, values)
        elif isinstance(node.op, Output):
            values[node] = given[0] and given[0][node.op.index]
        elif not any(map(is_linear, given)):
            values[node] = _evaluated(node, given, values)
        else:
            results = getattr(node, "results", [node.type])
            found = [_linear(node, kind, given, values) for kind in results]
            values[node] = found if node.dtype == BUNDLE else found[0]
    return values


def _evaluated(node: Node, given: list[Any], values: Values) -> Any:
    op, is_partial = node.op, False
    if type(op).evaluate is Op.evaluate or isinstance(op, UserCall | AxisSize):
        return None
    if isinstance(op, Choose) and given[1] == given[2]:
        return given[1]
    for k, x in enumerate(node.inputs):
        if given[k] is None:
            if not is_differentiable(x.dtype) or (shape := _shape(x, values)) is None:
                return None
            given[k], is_partial = np.broadcast_to(np.array(np.nan, x.dtype), shape), True
        elif is_differentiable(x.dtype):
            is_partial |= bool(np.isnan(given[k]).any())
    if is_partial and not (op.label in _KEEP_NAN or isinstance(op, _MOVES)):
        return None
    if node.dtype != BUNDLE and _shape(node, values) is None:
        return None
    result = op.evaluate(*given)
    if is_partial and op.label in _PRODUCTS:
        return np.where((given[0] == 0) | (given[1] == 0), 0, result)
    return result


def _linear(node: Node, result: Type, given: Sequence[Any], values: Values) -> Any:
    """The union of what each linear operand brings to one result."""
    if not is_differentiable(result.dtype):
        return None
    out, terms = _shape(result, values), []
    shapes: list[Any] = [_shape(x, values) for x in node.inputs]
    for k, reach in enumerate(given):
        if not is_linear(reach):
            continue
        if out is None or None in shapes or reach.shape[0] != math.prod(shapes[k]):
            terms.append(_repeated(_as_one(reach), 1 if out is None else math.prod(out)))
            continue
        known = [None if is_linear(x) else x for x in given]
        for to, source, count in _links(node, k, known, shapes, out):
            reach = _sent(reach, to, source, count)
        terms.append(reach)
    return functools.reduce(operator.add, terms)


def _sent(reach: Any, to: Any, source: Any, count: int) -> Any:
    """`count` rows, each the union of those that are sent to it. A negative label is no link."""
    to, source = (x.ravel() for x in np.broadcast_arrays(to, source))
    if len(to) == count == reach.shape[0] and (to == source).all() and to.min(initial=0) >= 0:
        return reach
    is_link = (to >= 0) & (source >= 0)
    _require_few(np.diff(reach.indptr)[source[is_link]].sum(dtype=int))
    links = np.ones(is_link.sum(), bool), (to[is_link], source[is_link])
    return sparse.csr_array(links, (count, reach.shape[0])) @ reach


def _repeated(row: Any, count: int) -> Any:
    return _sent(row, np.arange(count), 0, count)


def _require_few(entries: int) -> None:
    if entries > _MOST_ENTRIES:
        raise MemoryError(
            f"a step of this derivative is not sparse: its pattern would take {entries:,} entries"
        )


def _labels(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def _links(
    node: Node, k: int, known: list[Any], shapes: list[Shape], out: Shape
) -> Iterator[tuple[Any, Any, int]]:
    """The arguments of `_sent` that take the elements of operand `k` to the result's, in steps."""
    op, source, to, count = node.op, _labels(shapes[k]), _labels(out), math.prod(out)
    if op.label == "where" and known[0] is not None:
        yield to, np.where(known[0] == (k == 1), source, -1), count
    elif isinstance(op, Pointwise):
        factors = [x != 0 for x in known if x is not None and op.label in _PRODUCTS]
        yield to, np.where(np.all(factors, 0), source, -1), count
    elif isinstance(op, Concatenate):
        start = sum(shape[op.axis] for shape in shapes[:k])
        yield to[views.span(op.axis, start, shapes[k][op.axis], 1)], source, count
    elif isinstance(op, _MOVES) and all(x is not None for x in known[1:]):
        yield to, op.evaluate(source + 1, *known[1:]) - 1, count
    elif isinstance(op, Reduce | Shrink):
        yield np.expand_dims(to, getattr(op, "axes", ())), source, count
    elif isinstance(op, Fold):
        yield Unfold(*op.parameters).evaluate(to, *shapes[0][op.axis :][:2]), source, count
    elif isinstance(op, Cumulative):
        _require_few(count * out[op.axis] // 2)
        later, earlier = np.tril_indices(out[op.axis])[:: -1 if op.reverse else 1]
        yield to.take(later, op.axis), source.take(earlier, op.axis), count
    elif isinstance(op, Gather):
        groups, picked = _indexed(shapes[0], known[1:], shapes[1])
        yield groups, source, groups.size
        yield to, picked, count
    elif isinstance(op, Scatter):
        groups, picked = _indexed(out, known[2:], shapes[2])
        if k == 0:
            is_replaced = op.mode == "set" and all(x is not None for x in known[2:])
            yield to, np.where(is_replaced and np.isin(to, picked), -1, source), count
        else:
            yield picked, source, groups.size
            yield to, groups, count
    elif op.label in ("matmul", "chain_matmul") and k < 2:
        factor, flip = known[1 - k], (lambda x: x) if k else (lambda x: x.swapaxes(-1, -2))
        if factor is None:
            yield from _within(source, to, [source.ndim - 1 - k], [source.ndim - 1 - k])
        else:
            *stack, row, inner = np.nonzero(flip(factor))
            yield flip(to)[(*stack, row)], flip(source)[(*stack, inner)], count
    elif isinstance(op, Convolve | ConvolveToInput) and k == 0:
        taps = np.eye(math.prod(shapes[1])).reshape(-1, *shapes[1])
        taps = taps if known[1] is None else taps[known[1].ravel() != 0]
        moved = [op.evaluate(source + 1.0, tap, *known[2:]) - 1 for tap in taps]
        yield to, np.array(moved, int).reshape(-1, *out), count
    else:  # within each case of a stack, anything may depend on anything
        rank = source.ndim - 2 if isinstance(op, Solver | LibraryOp | OfMatrices) else 0
        if isinstance(op, UserCall):
            rank = source.ndim - len(op.function.operands[k - 1].axes)
        yield from _within(source, to, range(rank, source.ndim), range(rank, to.ndim))


def _within(source: Any, to: Any, mixed: Any, spread: Any) -> Iterator[tuple[Any, Any, int]]:
    """Everything along the axes `mixed` reaches everything along the result's axes `spread`."""
    groups = _labels(views.removed(source.shape, mixed))
    yield np.expand_dims(groups, tuple(mixed)), source, groups.size
    yield to, np.expand_dims(groups, tuple(spread)), to.size


def _indexed(shape: Shape, indices: Sequence[Any], outer: Shape) -> tuple[Any, Any]:
    """Labels that are alike along the axes whose indices are unknown, and those that are picked."""
    groups = _labels([1 if x is None else n for n, x in zip(shape, [*indices, *shape])])
    chosen = (np.zeros(outer, int) if x is None else x for x in indices)
    return np.broadcast_to(groups, shape), Gather().evaluate(groups + 1, *chosen) - 1


def _stacked(reaches: Iterable[Any], count: int, width: int) -> Any:
    """The rows of several values of `count` elements each."""
    nothing = sparse.csr_array((count, width), dtype=bool)
    rows = (x if is_linear(x) else nothing for x in reaches)
    return sparse.vstack([x if x.shape[0] == count else _repeated(x, count) for x in rows], "csr")


def _as_one(reach: Any) -> Any:
    return _sent(reach, 0, np.arange(reach.shape[0]), 1) if is_linear(reach) else None


def _either(*reaches: Any) -> Any:
    """What depends on all that any of these does; None if none is linear."""
    found = [x for x in reaches if is_linear(x)]
    if len({x.shape for x in found}) > 1:
        found = [*map(_as_one, found)]
    return functools.reduce(operator.add, found) if found else None


def _branch(node: Node, values: Values) -> list[Any]:
    condition, *sides = branches(node)
    taken, found = values.get(condition), []
    for side in sides if taken is None else [sides[not taken]]:
        with contextlib.suppress(FailedCheck):  # a side that raises has no derivative
            inner = _run(side.roots, ChainMap({}, values))
            found.append([inner.get(y) for y in side.values])
    if not found:
        raise FailedCheck
    if taken is not None:
        return found[0]
    is_sized = (_shape(kind, values) is not None for kind in node.results)
    merged = (_either(*each) for each in zip(*found))
    return [x if sized else _as_one(x) for x, sized in zip(merged, is_sized)]


def _loop(parts: LoopParts, values: Values) -> list[Any]:
    """Step by step, or, if their number is not known, until another step would add nothing."""
    order, state = schedule(parts.body, values), [values.get(x) for x in parts.inits]
    length = parts.length if isinstance(parts.length, int) else values.get(parts.length)

    read = toposort([*parts.inits, *parts.body], edges=lambda x: () if x in values else operands(x))

    def step(index: Any) -> Values:
        own = {parts.step: index, **dict(zip(parts.carries, state))}
        return _run(parts.body, ChainMap(own, values), order)

    if length is None or parts.until is not None or not any(is_linear(values.get(x)) for x in read):
        state, before, inner = [*map(_either, state)], None, values
        with contextlib.suppress(FailedCheck):  # then it raises, or has no steps
            while before != (before := [x is None or (x.shape, x.nnz) for x in state]):
                inner = step(None)
                state = [_either(x, inner.get(y)) for x, y in zip(state, parts.nexts)]
        count = length if parts.until is None else None
        return [*state, *(_as_one(inner.get(y)) for y in parts.traced), count]
    direction, rows = -1 if parts.reverse else 1, []
    for index in np.arange(length)[::direction]:
        inner = step(index)
        state = [inner.get(y) for y in parts.nexts]
        rows.append([_either(inner.get(y)) for y in parts.traced])
    traces: list[Any] = [None] * len(parts.traced)
    for k, (y, trace) in enumerate(zip(parts.traced, zip(*rows[::direction]))):
        if (first := next(filter(is_linear, trace), None)) is not None:
            traces[k] = _stacked(trace, math.prod(_known_shape(y, values)), first.shape[1])
    return [*state, *traces, length]
