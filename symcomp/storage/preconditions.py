"""What each operation needs of its operands in order to stay inside its arrays.

The tensor language sees to these as it builds a graph. A file's word is not taken for them.
Each row of `operations.OPERATIONS` names one of these functions.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence

from symcomp.graph import leaves, sizes
from symcomp.graph.dtypes import COMPLEX, real_type
from symcomp.graph.node import Node, Op, Shape, Size
from symcomp.graph.traverse import toposort
from symcomp.ops import (
    call,
    chain,
    complex_functions,
    control,
    convolution,
    elementwise,
    fourier,
    indexing,
    joining,
    linalg,
    linalg_banded,
    ordering,
    reduction,
    sparse,
    views,
    windows,
)
from symcomp.ops.composite import OverAxes
from symcomp.ops.formula import Term, fn
from symcomp.ops.schedule import sequence_of
from symcomp.ops.size_limits import size_checks
from symcomp.storage.container import expect
from symcomp.tensor.broadcasting import term
from symcomp.transforms import bodies

# From an operation and its operands, the conditions for a call. It refuses what no call can mend.
Precondition = Callable[..., Iterable[Term]]


def unwrapped(node: Node) -> Iterator[Term]:
    return (Term(check.inputs[0]) for check in size_checks(node) if check.inputs)


def same_shapes(first: Shape, *others: Shape) -> Iterator[Term]:
    for other in others:
        expect(len(other) == len(first), "operands of other dimensions")
        yield from (fn.equal(term(a), term(b)) for a, b in zip(first, other) if a != b)


def nothing(op: Op, *inputs: Node) -> Iterable[Term]:
    return ()


def lengths(op: Op, *nodes: Node) -> Iterator[Term]:
    return (Term(n) >= 0 for n in nodes)


def _same_dtypes(*arrays: Node) -> None:
    expect(len({x.dtype for x in arrays}) == 1, "operands of one dtype")


def alike(op: Op, *arrays: Node) -> Iterable[Term]:
    return same_shapes(*(x.shape for x in arrays))


def _unless_empty(shape: Iterable[Size], holds: Term) -> Term:
    return functools.reduce(operator.or_, (fn.equal(term(n), 0) for n in shape), holds)


def one_type(op: Op, *arrays: Node) -> Iterable[Term]:
    _same_dtypes(*arrays[op.label == "where" :])
    return alike(op, *arrays)


def holomorphic(op: complex_functions.Holomorphic, *parts: Node) -> Iterable[Term]:
    count = 2 * len(complex_functions.FUNCTIONS[op.function].slopes)
    expect(len(parts) == count, "other operands for a complex function")
    return one_type(op, *parts)


def complex_operand(op: Op, z: Node) -> Iterable[Term]:
    expect(z.dtype in COMPLEX, f"complex numbers for {op.label}")
    return ()


def spectrum(op: fourier.Fourier, x: Node, n: Node) -> Iterable[Term]:
    expect((x.dtype in COMPLEX) == (op.kind != "rfft"), f"another dtype for {op.kind}")
    points = sizes.as_size(n)
    length = fourier.half_length(points) if op.kind == "irfft" else points
    return [Term(n) > 0, *same_shapes((x.shape[op.axis],), (length,))]


def cumulative(op: reduction.Cumulative, *arrays: Node) -> Iterable[Term]:
    expect(len(arrays) == 1 + (op.kind == "affine"), "other operands for cumulative")
    return one_type(op, *arrays)


def stretch(op: views.Stretch | reduction.Shrink, x: Node, size: Node) -> Iterable[Term]:
    own = term(x.shape[op.axis])
    narrow = own if isinstance(op, views.Stretch) else Term(size)
    return [*lengths(op, size), fn.equal(own, size) | fn.equal(narrow, 1)]


def reshape(op: Op, x: Node, *shape: Node) -> Iterator[Term]:
    yield from lengths(op, *shape)
    old, new = sizes.product(x.shape), sizes.product(sizes.as_shape(shape))
    if old != new:
        for count in sizes.size_nodes([old, new]):
            yield from unwrapped(count)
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


def cut(op: views.Slice, x: Node, start: Node, length: Node) -> Iterable[Term]:
    size = x.shape[op.axis]
    if op.step == 1 and sizes.as_size(start) == 0:
        return [*lengths(op, length), Term(length) <= term(size)]
    return [*lengths(op, length), _inside(size, start, (sizes.as_size(length), op.step))]


def pad(op: joining.Pad, x: Node, start: Node, size: Node) -> Iterable[Term]:
    return [*lengths(op, size), _inside(size, start, (x.shape[op.axis], op.step))]


def unfold(op: windows.Unfold, x: Node, count: Node, width: Node) -> Iterable[Term]:
    reach = _inside(x.shape[op.axis], 0, (count, op.stride), (width, op.dilation))
    return [*lengths(op, count, width), reach]


def fold(op: windows.Fold, x: Node, size: Node) -> Iterable[Term]:
    count, width = x.shape[op.axis : op.axis + 2]
    return [*lengths(op, size), _inside(size, 0, (count, op.stride), (width, op.dilation))]


def concatenate(op: joining.Concatenate, *parts: Node) -> Iterable[Term]:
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


def gather(op: indexing.Gather | indexing.Scatter, x: Node, *indices: Node) -> Iterator[Term]:
    expect(len(indices) <= x.ndim, "no more indices than axes")
    yield from alike(op, *indices)
    if op == indexing.Gather(in_range=True) and is_row_of_a_loop(x, indices):
        return  # the loop compares its length with the number of rows
    for index, size in zip(indices, x.shape):
        limit = index_limit(index) if op.in_range else 1  # clamping needs one element
        assert limit is not None
        yield _unless_empty((*index.shape, *x.shape[len(indices) :]), term(limit) <= term(size))


def scatter(op: indexing.Scatter, base: Node, values: Node, *indices: Node) -> Iterable[Term]:
    _same_dtypes(base, values)
    picked = indices[0].shape + base.shape[len(indices) :]
    return [*gather(op, base, *indices), *same_shapes(values.shape, picked)]


def matrices(op: Op, *arrays: Node) -> Iterable[Term]:
    _same_dtypes(*arrays)
    expect(all(x.ndim >= 2 for x in arrays), f"matrices for {op.label}")
    return same_shapes(*(x.shape[:-2] for x in arrays))


def square(op: Op, a: Node, *right_sides: Node) -> Iterable[Term]:
    stacks = matrices(op, a, *right_sides)
    return [*stacks, *same_shapes(a.shape[-1:], *(x.shape[-2:-1] for x in (a, *right_sides)))]


def banded(op: linalg_banded.BandedSolve, band: Node, b: Node) -> Iterable[Term]:
    expect(op.lower + op.upper < 2**31, "a band that LAPACK can take")
    stacks = matrices(op, band, b)
    return [*stacks, *same_shapes(band.shape[-2:], (op.lower + op.upper + 1, b.shape[-2]))]


def sparse_product(op: sparse.SparseProduct, *inputs: Node) -> Iterator[Term]:
    data, indices, indptr, x, size = inputs
    _same_dtypes(data, x)
    expect(data.ndim == indptr.ndim == 1 <= x.ndim, "the vectors of a sparse matrix")
    expect({indices.dtype, indptr.dtype} <= {"int32", "int64"}, "sparse indices")
    rows, width = (Term(size), term(x.shape[0]))[:: -1 if op.transposed else 1]
    yield from same_shapes(data.shape, indices.shape)
    yield fn.equal(rows, term(sizes.maximum(sizes.add(indptr.shape[0], -1), 0)))
    yield (width >= 0) & _unless_empty(data.shape, (rows > 0) & (width > 0))


def sylvester(op: Op, a: Node, b: Node, c: Node) -> Iterable[Term]:
    return [*square(op, a, c), *square(op, b), *product(op, c, b)]


def product(op: Op, a: Node, b: Node) -> Iterable[Term]:
    return [*matrices(op, a, b), *same_shapes(a.shape[-1:], b.shape[-2:-1])]


def masked_product(op: chain.ChainMatmul, *inputs: Node) -> Iterator[Term]:
    yield from product(op, *inputs[:2])
    for factor, mask in zip(op.masked, inputs[2:], strict=True):
        yield from alike(op, inputs[factor], mask)


def pseudo_inverse(op: Op, a: Node, cutoff: Node) -> Iterable[Term]:
    expect(cutoff.dtype == real_type(a.dtype), "a real cutoff as wide as its matrix")
    return [*matrices(op, a), *same_shapes(a.shape[:-2], cutoff.shape)]


def convolve(op: convolution.Convolution, a: Node, b: Node, *plane: Node) -> Iterable[Term]:
    _same_dtypes(a, b)
    expect(a.ndim == b.ndim == 4, "four axes for a convolution")
    shapes = dict(zip(op.letters, (a.shape, b.shape, op(a, b, *plane).shape)))
    x, k, y = shapes["nc"], shapes["oc"], shapes["no"]
    wanted = (k[1], x[0], k[0], *op.counts(x[2:], k[2:]))
    # A window's span may not wrap around, and so seem to fit.
    windows = zip(x[2:], y[2:], op.stride, k[2:], op.dilation)
    reaches = (_inside(n, 0, (count, s), (width, d)) for n, count, s, width, d in windows)
    return [*lengths(op, *plane), *same_shapes((x[1], *y), wanted), *reaches]


def sequences(parts: control.LoopParts) -> list[Node]:
    """The arrays that have a row for each step."""
    body = toposort(parts.body, bodies.outside(parts.scope))
    return [x for node in body if (x := sequence_of(node, parts))]


def loop(op: control.Loop, *inputs: Node) -> Iterator[Term]:
    """All but the shapes of the next carries, which are known only within a step."""
    parts, rows = op.parts(inputs), sequences(op.parts(inputs))
    shapes = (n for y in (*parts.carries, *parts.traced) for n in sizes.size_nodes(y.shape))
    outer = op.scopes(*inputs)
    ahead = (inputs[0], *parts.inits, *rows, *shapes)
    expect(all(x.free <= outer for x in ahead), "sizes and sequences from outside of a loop")
    expect(len({carry.op for carry in parts.carries}) == op.carries, "distinct carries")
    yield from lengths(op, inputs[0])
    yield from (Term(inputs[0]) <= term(x.shape[0]) for x in rows)
    for carry, init in zip(parts.carries, parts.inits):
        yield from same_shapes(carry.shape, init.shape)


def filled(op: Op, trace: Node, count: Node) -> Iterable[Term]:
    return cut(views.Slice(0), trace, sizes.size_node(0), count)


def called(op: call.Call, *operands: Node) -> Iterator[Term]:
    for x, operand in zip(op.body.inputs, operands):
        if isinstance(x.op, leaves.Extent):
            yield from (*lengths(op, operand), Term(operand) <= sizes.LARGEST_ARGUMENT)
        shape = op.body.outside(sizes.size_nodes(x.shape), operands)
        yield from same_shapes(sizes.as_shape(shape), operand.shape)


def argsort(op: Op, x: Node) -> Iterable[Term]:
    expect(x.ndim, "an axis to sort")
    return ()


def broadcast(op: Op, x: Node, *shape: Node) -> Iterable[Term]:
    return lengths(op, *shape)


def counted(op: OverAxes, x: Node, count: Node) -> Iterable[Term]:
    return same_shapes(views.removed(x.shape, op.axes), count.shape)


def directions(op: Op, *arrays: Node) -> Iterable[Term]:
    return [*square(op, *arrays), *alike(op, *arrays)]
