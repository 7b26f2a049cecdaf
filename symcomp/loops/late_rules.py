"""Rules that suit compiled code only: they trade named operations for loops that can fuse."""

from __future__ import annotations

from symcomp.graph import sizes
from symcomp.graph.dtypes import extreme, is_float
from symcomp.graph.leaves import value_of
from symcomp.graph.node import Node
from symcomp.loops.elements import SMALL
from symcomp.ops import views
from symcomp.ops.elementwise import Cast, Elementwise
from symcomp.ops.formula import Term, fn
from symcomp.ops.joining import Iota, positions
from symcomp.ops.matmul import matmul
from symcomp.ops.reduction import ArgReduce, Reduce
from symcomp.rewrite.engine import node_rule

# A product with no more multiplications than this costs less than a call to a library.
_SMALL_PRODUCT = 1024


def suits_library(product: Node) -> bool:
    """Whether a matrix product is large enough in all three sizes to be left to BLAS."""
    a, b = product.inputs
    lengths = (*a.shape[-2:], b.shape[-1])
    count = sizes.static_count(lengths)
    short = sum(isinstance(n, int) and n <= SMALL for n in lengths)
    tiny = count is not None and count <= _SMALL_PRODUCT
    return is_float(product.dtype) and 1 not in lengths and short < 2 and not tiny


@node_rule("exact", "matmul")
def product_as_loops(node: Node) -> Node | None:
    """A thin or small product is a sum of products, which fuses with what is around it."""
    if suits_library(node):
        return None
    (a, b), rows = node.inputs, node.ndim - 2
    b = views.conform(b, (*a.shape[:-2], a.shape[-1], b.shape[-1]))
    left = views.insert_axes(a, {rows + 2: b.shape[-1]})
    right = views.insert_axes(b, {rows: a.shape[-2]})
    times, total = ("bitwise_and", "max") if node.dtype == "bool" else ("multiply", "sum")
    return Reduce(total, (rows + 1,))(Elementwise(times)(left, right))


def _without_stack(x: Node) -> Node | None:
    """The one matrix that a stack repeats, if it does."""
    stack = range(x.ndim - 2)
    if not stack or not isinstance(x.op, views.Broadcast) or not set(stack) <= set(x.op.axes):
        return None
    return views.insert_axes(
        x.inputs[0], {a - len(stack): x.shape[a] for a in x.op.axes[len(stack) :]}
    )


def _rows(x: Node, columns_from: int) -> Node:
    return views.reshape(x, map(sizes.product, (x.shape[:columns_from], x.shape[columns_from:])))


@node_rule("exact", "matmul")
def one_product_for_a_stack(node: Node) -> Node | None:
    """Many matrices times the same one are one tall product."""
    a, b = node.inputs
    if sizes.static_count([*a.shape[-2:], b.shape[-1]]) is not None and not suits_library(node):
        return None
    if (right := _without_stack(b)) is not None:
        return views.reshape(matmul(_rows(a, -1), right), node.shape)
    if (left := _without_stack(a)) is not None and b.shape[-1] == 1:
        return views.reshape(matmul(_rows(b, -2), views.swap_last(left)), node.shape)
    return None


@node_rule("exact", "sum")
def one_product_for_a_sum(node: Node) -> Node | None:
    """A sum of products over a stack is one product with a longer inner axis."""
    [product], op = node.inputs, node.op
    assert isinstance(op, Reduce)
    if product.op != matmul or op.axes != tuple(range(product.ndim - 2)):
        return None
    a, b = product.inputs
    return matmul(views.swap_last(_rows(views.swap_last(a), -1)), _rows(b, -1))


@node_rule("exact", "sum")
def total_of_one_number(node: Node) -> Node | None:
    """The gradient by a scalar that is added to many terms is their count."""
    [x], op = node.inputs, node.op
    assert isinstance(op, Reduce)
    term = x.inputs[0] if isinstance(x.op, views.Broadcast) else x
    if term.ndim or node.ndim or not is_float(node.dtype) or value_of(term) not in (1, -1):
        return None
    count = Cast(node.dtype)(sizes.size_node(sizes.product(x.shape)))
    return (Term(count) if value_of(term) == 1 else 0 - Term(count)).node


@node_rule("exact", "gather")
def rows_in_order(node: Node) -> Node | None:
    """Taking rows 0, 1, 2 and so on is a slice."""
    x, *indices = node.inputs
    if node.op.parameters == (True,) and len(indices) == 1 and isinstance(indices[0].op, Iota):
        return views.cut(x, 0, 0, node.shape[0])
    return None


@node_rule("exact", "argmax", "argmin")
def position_by_two_reductions(node: Node) -> Node:
    """The best value, and then the lowest position that has it: both loops vectorize."""
    [x], op = node.inputs, node.op
    assert isinstance(op, ArgReduce)
    best = views.restore_axes(Reduce(op.kind, (op.axis,))(x), [op.axis], x.shape)
    found = fn.equal(x, best) | fn.isnan(x) if is_float(x.dtype) else fn.equal(x, best)
    none = extreme("int64", highest=True)
    first = Term(Reduce("min", (op.axis,))(fn.where(found, positions(x.shape, op.axis), none).node))
    return fn.where(fn.equal(first, none), 0, first).node


STACK_RULES = [rows_in_order, one_product_for_a_stack, one_product_for_a_sum]
LOOP_FORM_RULES = [product_as_loops, total_of_one_number, position_by_two_reductions]
