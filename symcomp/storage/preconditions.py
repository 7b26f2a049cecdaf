"""What each operation needs of its operands in order to stay inside its arrays.

The tensor language sees to these as it builds a graph. A file's word is not taken for them.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence

from symcomp.graph import checks, leaves, sizes
from symcomp.graph.node import Node, Op, Output, Shape, Size
from symcomp.graph.traverse import toposort
from symcomp.ops import (
    call,
    chain,
    composite,
    control,
    convolution,
    elementwise,
    indexing,
    joining,
    linalg,
    linalg_composites,
    linalg_determinants,
    linalg_orthogonal,
    linalg_positive,
    linalg_qr,
    matmul,
    norms,
    ordering,
    reduction,
    views,
    weighted,
    windows,
)
from symcomp.ops.formula import Term, fn
from symcomp.ops.schedule import sequence_of
from symcomp.ops.size_limits import size_checks
from symcomp.storage.container import expect
from symcomp.tensor import draws, samplers
from symcomp.tensor.broadcasting import term
from symcomp.transforms import bodies, custom

# From an operation and its operands, the conditions for a call. It refuses what no call can mend.
Precondition = Callable[..., Iterable[Term]]


def preconditions(node: Node) -> list[Node]:
    """The boolean scalars that must hold before `node` is computed."""
    found = precondition_of(type(node.op))
    assert found is not None, node.op.label
    return [condition.node for condition in (*_unwrapped(node), *found(node.op, *node.inputs))]


def _unwrapped(node: Node) -> Iterator[Term]:
    return (Term(check.inputs[0]) for check in size_checks(node) if check.inputs)


def precondition_of(kind: type[Op]) -> Precondition | None:
    return next((PRECONDITIONS[base] for base in kind.__mro__ if base in PRECONDITIONS), None)


def same_shapes(first: Shape, *others: Shape) -> Iterator[Term]:
    for other in others:
        expect(len(other) == len(first), "operands of other dimensions")
        yield from (fn.equal(term(a), term(b)) for a, b in zip(first, other) if a != b)


def _nothing(op: Op, *inputs: Node) -> Iterable[Term]:
    return ()


def _lengths(*nodes: Node) -> Iterator[Term]:
    return (Term(n) >= 0 for n in nodes)


def _same_dtypes(*arrays: Node) -> None:
    expect(len({x.dtype for x in arrays}) == 1, "operands of one dtype")


def _alike(op: Op, *arrays: Node) -> Iterable[Term]:
    return same_shapes(*(x.shape for x in arrays))


def _unless_empty(shape: Iterable[Size], holds: Term) -> Term:
    return functools.reduce(operator.or_, (fn.equal(term(n), 0) for n in shape), holds)


def _elementwise(op: Op, *arrays: Node) -> Iterable[Term]:
    _same_dtypes(*arrays[op.label == "where" :])
    return _alike(op, *arrays)


def _cumulative(op: reduction.Cumulative, *arrays: Node) -> Iterable[Term]:
    expect(len(arrays) == 1 + (op.kind == "affine"), "other operands for cumulative")
    return _elementwise(op, *arrays)


def _stretch(op: views.Stretch | reduction.Shrink, x: Node, size: Node) -> Iterable[Term]:
    own = term(x.shape[op.axis])
    narrow = own if isinstance(op, views.Stretch) else Term(size)
    return [*_lengths(size), fn.equal(own, size) | fn.equal(narrow, 1)]


def _reshape(op: Op, x: Node, *shape: Node) -> Iterator[Term]:
    yield from _lengths(*shape)
    old, new = sizes.product(x.shape), sizes.product(sizes.as_shape(shape))
    if old != new:
        for count in sizes.size_nodes([old, new]):
            yield from _unwrapped(count)
        yield from same_shapes((old,), (new,))


def _inside(size: Size, start: Size, *runs: tuple[Size, int]) -> Term:
    """Whether all is inside an axis that runs of some count and step reach from `start`."""
    holds = (term(start) >= 0) & (term(start) < term(size))
    room = term(size) - 1 - term(start) if runs[0][1] > 0 else term(start)
    for count, step in runs:
        if count == 1:
            continue
        # By division, since a product of sizes could wrap around.
        holds &= term(count) - 1 <= (room if abs(step) == 1 else fn.floor_divide(room, abs(step)))
        room = room - (term(count) - 1) * abs(step)
    return _unless_empty((count for count, _ in runs), holds)


def _slice(op: views.Slice, x: Node, start: Node, length: Node) -> Iterable[Term]:
    size = x.shape[op.axis]
    if op.step == 1 and sizes.as_size(start) == 0:
        return [*_lengths(length), Term(length) <= term(size)]
    return [*_lengths(length), _inside(size, start, (sizes.as_size(length), op.step))]


def _pad(op: joining.Pad, x: Node, start: Node, size: Node) -> Iterable[Term]:
    return [*_lengths(size), _inside(size, start, (x.shape[op.axis], op.step))]


def _unfold(op: windows.Unfold, x: Node, count: Node, width: Node) -> Iterable[Term]:
    reach = _inside(x.shape[op.axis], 0, (count, op.stride), (width, op.dilation))
    return [*_lengths(count, width), reach]


def _fold(op: windows.Fold, x: Node, size: Node) -> Iterable[Term]:
    count, width = x.shape[op.axis : op.axis + 2]
    return [*_lengths(size), _inside(size, 0, (count, op.stride), (width, op.dilation))]


def _concatenate(op: joining.Concatenate, *parts: Node) -> Iterable[Term]:
    _same_dtypes(*parts)
    return same_shapes(*(views.removed(x.shape, [op.axis]) for x in parts))


def index_limit(index: Node) -> Size | None:
    """A size that these indices stay under, from 0 up, whatever the arguments are."""
    while isinstance(index.op, views.Broadcast):
        index = index.inputs[0]
    if (value := elementwise.literal(index)) is not None:
        return value + 1 if 0 <= value < 2**62 else None
    counts = isinstance(index.op, joining.Iota | ordering.Argsort)
    return index.shape[-1] if counts or control.producer(index, linalg.LU) else None


def is_row_of_a_loop(x: Node, indices: Sequence[Node]) -> bool:
    op = indices[0].op
    return len(indices) == 1 and isinstance(op, control.Step) and op.scope not in x.free


def _gather(op: indexing.Gather | indexing.Scatter, x: Node, *indices: Node) -> Iterator[Term]:
    expect(len(indices) <= x.ndim, "no more indices than axes")
    yield from _alike(op, *indices)
    if op == indexing.Gather(in_range=True) and is_row_of_a_loop(x, indices):
        return  # the loop compares its length with the number of rows
    for index, size in zip(indices, x.shape):
        limit = index_limit(index) if op.in_range else 1  # clamping needs one element
        assert limit is not None
        yield _unless_empty((*index.shape, *x.shape[len(indices) :]), term(limit) <= term(size))


def _scatter(op: indexing.Scatter, base: Node, values: Node, *indices: Node) -> Iterable[Term]:
    _same_dtypes(base, values)
    picked = indices[0].shape + base.shape[len(indices) :]
    return [*_gather(op, base, *indices), *same_shapes(values.shape, picked)]


def _matrices(op: Op, *arrays: Node) -> Iterable[Term]:
    _same_dtypes(*arrays)
    expect(all(x.ndim >= 2 for x in arrays), f"matrices for {op.label}")
    return same_shapes(*(x.shape[:-2] for x in arrays))


def _square(op: Op, a: Node, *right_sides: Node) -> Iterable[Term]:
    stacks = _matrices(op, a, *right_sides)
    return [*stacks, *same_shapes(a.shape[-1:], *(x.shape[-2:-1] for x in (a, *right_sides)))]


def _matmul(op: Op, a: Node, b: Node) -> Iterable[Term]:
    return [*_matrices(op, a, b), *same_shapes(a.shape[-1:], b.shape[-2:-1])]


def _masked_matmul(op: chain.ChainMatmul, *inputs: Node) -> Iterator[Term]:
    yield from _matmul(op, *inputs[:2])
    for factor, mask in zip(op.masked, inputs[2:], strict=True):
        yield from _alike(op, inputs[factor], mask)


def _pseudo_inverse(op: Op, a: Node, cutoff: Node) -> Iterable[Term]:
    _same_dtypes(a, cutoff)
    return [*_matrices(op, a), *same_shapes(a.shape[:-2], cutoff.shape)]


def _convolution(op: convolution.Convolution, a: Node, b: Node, *plane: Node) -> Iterable[Term]:
    _same_dtypes(a, b)
    expect(a.ndim == b.ndim == 4, "four axes for a convolution")
    shapes = dict(zip(op.letters, (a.shape, b.shape, op(a, b, *plane).shape)))
    x, k, y = shapes["nc"], shapes["oc"], shapes["no"]
    wanted = (k[1], x[0], k[0], *op.counts(x[2:], k[2:]))
    # A window's span may not wrap around, and so seem to fit.
    windows = zip(x[2:], y[2:], op.stride, k[2:], op.dilation)
    reaches = (_inside(n, 0, (count, s), (width, d)) for n, count, s, width, d in windows)
    return [*_lengths(*plane), *same_shapes((x[1], *y), wanted), *reaches]


def sequences(parts: control.LoopParts) -> list[Node]:
    """The arrays that have a row for each step."""
    body = toposort(parts.body, bodies.outside(parts.scope))
    return [x for node in body if (x := sequence_of(node, parts))]


def _loop(op: control.Loop, *inputs: Node) -> Iterator[Term]:
    """All but the shapes of the next carries, which are known only within a step."""
    parts, rows = op.parts(inputs), sequences(op.parts(inputs))
    shapes = (n for y in (*parts.carries, *parts.traced) for n in sizes.size_nodes(y.shape))
    outer = op.scopes(*inputs)
    ahead = (inputs[0], *parts.inits, *rows, *shapes)
    expect(all(x.free <= outer for x in ahead), "sizes and sequences from outside of a loop")
    expect(len({carry.op for carry in parts.carries}) == op.carries, "distinct carries")
    yield from _lengths(inputs[0])
    yield from (Term(inputs[0]) <= term(x.shape[0]) for x in rows)
    for carry, init in zip(parts.carries, parts.inits):
        yield from same_shapes(carry.shape, init.shape)


def _call(op: call.Call, *operands: Node) -> Iterator[Term]:
    for x, operand in zip(op.body.inputs, operands):
        if isinstance(x.op, leaves.Extent):
            yield from (*_lengths(operand), Term(operand) <= sizes.LARGEST_ARGUMENT)
        shape = op.body.outside(sizes.size_nodes(x.shape), operands)
        yield from same_shapes(sizes.as_shape(shape), operand.shape)


def _argsort(op: Op, x: Node) -> Iterable[Term]:
    expect(x.ndim, "an axis to sort")
    return ()


# A class that is not listed has the row of its nearest base.
PRECONDITIONS: dict[type[Op], Precondition] = {
    **dict.fromkeys([leaves.Constant, leaves.Input, leaves.AxisSize, sizes.SizeOp], _nothing),
    **dict.fromkeys([checks.Require, Output, control.Step, control.Cond, custom.Custom], _nothing),
    **dict.fromkeys([views.Transpose, reduction.Reduce, reduction.ArgReduce], _nothing),
    **dict.fromkeys([composite.Logsumexp, composite.Softmax, composite.LogSoftmax], _nothing),
    **dict.fromkeys([norms.Norm, norms.NormSlope, samplers.GammaShape, draws.Draw], _nothing),
    elementwise.Pointwise: _alike,
    elementwise.Elementwise: _elementwise,
    weighted.WeightedLogsumexp: _elementwise,
    norms.RootMeanSquare: lambda op, x, n: same_shapes(views.removed(x.shape, op.axes), n.shape),
    reduction.Cumulative: _cumulative,
    ordering.Argsort: _argsort,
    views.Broadcast: lambda op, x, *shape: _lengths(*shape),
    joining.Iota: lambda op, size: _lengths(size),
    control.Carry: lambda op, *shape: _lengths(*shape),
    views.Stretch: _stretch,
    reduction.Shrink: _stretch,
    views.Reshape: _reshape,
    views.Slice: _slice,
    joining.Pad: _pad,
    joining.Concatenate: _concatenate,
    windows.Unfold: _unfold,
    windows.Fold: _fold,
    indexing.Gather: _gather,
    indexing.Scatter: _scatter,
    matmul.Matmul: _matmul,
    chain.ChainMatmul: _masked_matmul,
    linalg_determinants.AdjugateDerivative: lambda op, *xs: [*_square(op, *xs), *_alike(op, *xs)],
    convolution.Convolution: _convolution,
    **dict.fromkeys([linalg.Cholesky, linalg.LU, linalg.Solver, linalg_orthogonal.Eigh], _square),
    **dict.fromkeys([linalg_composites.OfMatrices, linalg_positive.SquaredDistance], _square),
    **dict.fromkeys([linalg_qr.QR, linalg_orthogonal.SVD], _matrices),
    linalg_composites.PseudoInverse: _pseudo_inverse,
    control.Loop: _loop,
    call.Call: _call,
    **dict.fromkeys([leaves.Extent, leaves.Placeholder], _nothing),
}
