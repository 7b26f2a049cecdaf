"""Takes in float64 the totals of float32 increments and products that may have many terms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from symcomp.graph import sizes
from symcomp.graph.dtypes import sums_wider
from symcomp.graph.leaves import constant, value_of
from symcomp.graph.node import Node, Shape, Size
from symcomp.loops.elements import Buffer, index, load, own_indices, whole
from symcomp.loops.grouping import NARROWEST, can_group, grouped
from symcomp.loops.statements import External, If, Matrix, Stage
from symcomp.loops.values import Values
from symcomp.ops.elementwise import Cast
from symcomp.ops.formula import Term, fn
from symcomp.ops.matmul import matmul

# A sum of more float32 terms than this is taken in float64.
SHORT_SUM = 16
# Libraries keep several totals for an element of a product, and so stay accurate for longer.
_SHORT_PRODUCT, _PRODUCT_BLOCK = 8192, 2048

_WIDE, _NARROW = Cast("float64"), Cast("float32")


def needs_float64(dtype: str, terms: Size) -> bool:
    return sums_wider(dtype) and not (isinstance(terms, int) and terms <= SHORT_SUM)


def most_terms(stage: Stage) -> Size:
    """How many steps of a stage may go to one element."""
    return sizes.product(n for axis, n in enumerate(stage.extents) if not stage.separates(axis))


def add_windows(values: Values, adding: Stage, width: Size) -> None:
    """Runs a stage that adds at most `width` terms to each element."""
    _either(
        values,
        (width, SHORT_SUM),
        lambda: _add_directly(values, adding),
        lambda: _total_each_element(values, adding),
    )


def add_at_indices(values: Values, adding: Stage, count: int, rank: int) -> None:
    """Runs a stage that adds rows at `count` index arrays of a `rank`.

    Float32 has totals for the table or for the increments, whichever is smaller.
    """
    is_wide = needs_float64(adding.target.dtype, most_terms(adding))
    groups = can_group(values, adding, count, rank)

    run = functools.partial(_total_each_element if is_wide else _add_directly, values)

    def by_table() -> None:
        widths = NARROWEST, sizes.product(adding.extents[rank:]) if groups else 0
        _either(values, widths, lambda: run(grouped(values, adding, rank)), lambda: run(adding))

    def by_increment() -> None:
        if is_wide:
            _total_each_increment(values, adding, count, rank)
        else:
            _add_directly(values, adding)

    rows = map(sizes.product, (adding.target.shape[:count], adding.extents[:rank]))
    _either(values, tuple(rows) if is_wide or groups else (0, 0), by_table, by_increment)


def _either(values: Values, pair: Sequence[Size], *sides: Callable[[], None]) -> None:
    """Takes the first side if the pair is in order, and else the second."""
    in_order = fn.less_equal(*sizes.size_nodes(pair)).node
    if (known := value_of(in_order)) is not None:
        sides[0 if known else 1]()
        return
    blocks = []
    for side in sides:
        with values.block() as statements:
            side()
        blocks.append(statements)
    values.statements.append(If(in_order, blocks[0], blocks[1]))


def _add(values: Values, like: Stage, target: Buffer, position: Sequence[Size], term: Node) -> None:
    how = {"combine": "sum", "fresh": False, "source": like.source}
    values.stage(target, position, like.extents, term, ragged_steps=like.ragged_steps, **how)


def _add_directly(values: Values, adding: Stage) -> None:
    _add(values, adding, adding.target, adding.position, adding.value)


def _totals(values: Values, adding: Stage, shape: Shape) -> Buffer:
    totals = Buffer("float64", shape, hint="totals")
    values.assign(totals, constant(-0.0), adding.source)  # which keeps the sign of any zero
    return totals


def _total_each_element(values: Values, adding: Stage) -> None:
    target = adding.target
    totals, own = _totals(values, adding, target.shape), own_indices(target.shape)
    _add(values, adding, totals, adding.position, _WIDE(adding.value))
    each = Stage(target, own, target.shape, _NARROW(whole(totals)), source=adding.source)
    _add(values, each, target, own, each.value)


def _total_each_increment(values: Values, adding: Stage, count: int, rank: int) -> None:
    """The last increment of each row collects the others. No other row is touched."""
    outer, row, inside = adding.extents[:rank], adding.position[:count], adding.position[count:]
    number = Buffer("int64", outer).address(own_indices(outer))
    last = Buffer("int64", adding.target.shape[:count], hint="last_increment")
    values.stage(last, row, outer, sizes.size_node(number), source=adding.source)
    totals = _totals(values, adding, (sizes.product(outer), *adding.extents[rank:]))
    _add(values, adding, totals, (load(last, row), *inside), _WIDE(adding.value))
    _add(values, adding, adding.target, adding.position, _NARROW(load(totals, (number, *inside))))


def multiply(values: Values, node: Node, a: Matrix, b: Matrix, inner: Size) -> Buffer:
    """Runs a matrix product, in blocks if it is of float32 and turns out to have many terms."""
    target = values.new_buffer(node)

    def at_once() -> None:
        values.statements.append(External(matmul, [a, b], [target], node, (inner,)))

    if sums_wider(node.dtype) and not values.sums.is_short(inner, _SHORT_PRODUCT):
        in_blocks = functools.partial(_multiply_in_blocks, values, node, a, b, inner, target)
        _either(values, (inner, _SHORT_PRODUCT), at_once, in_blocks)
    else:
        at_once()
    return target


def _multiply_in_blocks(
    values: Values, node: Node, a: Matrix, b: Matrix, inner: Size, product: Buffer
) -> None:
    """A product for each block of the inner axis and one for the rest, and then their sum."""
    *stack, rows, columns = shape = values.shape(node)
    # Blocks of this length need no more memory than an operand has.
    length = sizes.maximum(sizes.minimum(rows, columns), _PRODUCT_BLOCK)
    count, block = sizes.quotient(inner, length), index(len(stack))

    def multiply_part(target: Buffer, first: Size, terms: Size) -> None:
        left, right = (
            x._replace(offset=sizes.add(x.offset, sizes.multiply(first, x.stride if down else 1)))
            for x, down in ((a, a.transposed), (b, not b.transposed))
        )
        values.statements.append(External(matmul, [left, right], [target], node, (terms,)))

    parts = Buffer("float32", (*stack, count, rows, columns), hint="block_products")
    rest, done = Buffer("float32", shape, hint="last_product"), sizes.multiply(count, length)
    multiply_part(parts, sizes.multiply(block, length), length)
    multiply_part(rest, done, sizes.subtract(inner, done))
    total, own = values.new_buffer(node, "float64"), own_indices(parts.shape)
    values.stage(total, (*own[:-3], *own[-2:]), parts.shape, _WIDE(whole(parts)), combine="sum")
    values.assign(product, _NARROW((Term(whole(total)) + _WIDE(whole(rest))).node))
