"""Expressions as short formulas, for messages and comments."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symcomp.graph.leaves import AxisSize, Constant, Input, Placeholder
from symcomp.graph.marks import Derived, Mark
from symcomp.graph.node import Checked, Node, Output
from symcomp.graph.sizes import Polynomial, SizeOp
from symcomp.ops import views
from symcomp.ops.chain import MaskedProduct
from symcomp.ops.elementwise import Cast, literal
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.reduction import Reduce

Text = tuple[str, int]  # a formula, and how tightly it binds
Names = Callable[[Node], str | None]

# The text and the binding strength of each operator, as in Python.
INFIX = {
    "less": (" < ", 1),
    "less_equal": (" <= ", 1),
    "equal": (" == ", 1),
    "not_equal": (" != ", 1),
    "bitwise_or": (" | ", 2),
    "bitwise_xor": (" ^ ", 3),
    "bitwise_and": (" & ", 4),
    "add": (" + ", 6),
    "subtract": (" - ", 6),
    "multiply": ("*", 7),
    "scale": ("*", 7),
    "divide": ("/", 7),
    "floor_divide": ("//", 7),
    "remainder": (" % ", 7),
    "matmul": (" @ ", 7),
    "power": ("**", 9),
}
PREFIX = {"negative": "-", "invert": "~"}
UNARY, ATOM = 8, 10
_SILENT = (Checked, Mark, Derived, Cast, Output, views.Broadcast, views.Stretch, views.Shrink)
_FAMILIAR = {
    "meet": "broadcast_size",
    "larger": "maximum",
    "smaller": "minimum",
    "iota": "arange",
    "choose": "where",
}
# The rank, the axis that is summed, and the axes along which each factor repeats.
_PRODUCT_FORMS = ((2, 1, (), (0,)), (2, 0, (1,), ()), (3, 1, (2,), (0,)))
_RANKS = ("scalar", "vector", "matrix")


def describe(
    node: Node, width: int = 60, *, use_name: bool = True, names: Names = lambda node: None
) -> str:
    """The deepest formula for a node that fits in `width` characters, on one line.

    `names` may give a part another name.
    """
    spelled: dict[tuple[Node, int], Text] = {}

    def text(node: Node, depth: int, use_name: bool = True) -> Text:
        while not (name := use_name and (names(node) or node.name)) and is_silent(node):
            # A variable's value may have the name of an equal variable of another graph.
            is_own = not isinstance(node.op, Mark) or isinstance(node.inputs[0].op, Mark)
            node, use_name = node.inputs[0], is_own
        if name:
            return printable(name), ATOM
        if is_leaf(node):
            name = names(node) or node.name
            return (printable(name), ATOM) if name else _leaf(node, complete=False)
        if depth == 0 or isinstance(node.op, SizeOp):
            return "...", ATOM
        if (node, depth) not in spelled:
            spelled[node, depth] = spell(node, lambda operand: text(operand, depth - 1))
        return spelled[node, depth]

    best = text(node, 1, use_name)[0]
    for depth in range(2, 8):
        deeper = text(node, depth, use_name)[0]
        if len(deeper) > width or deeper == best:
            break
        best = deeper
    spelled.clear()  # `text` refers to itself, so this would wait for the collector
    return best


def printable(name: str) -> str:
    """A name with control characters spelled out, so that it stays on its line."""
    if name.isprintable():
        return name
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def is_leaf(node: Node) -> bool:
    """Whether a formula ends here: any operands are only its sizes."""
    opaque = isinstance(node.op, Placeholder) or node.op.label == "carry"
    return opaque or not node.inputs or literal(node) is not None


def spell(node: Node, text_of: Callable[[Node], Text], *, complete: bool = False) -> Text:
    """One step of a formula. Unless `complete`, it leaves out axes, sizes and long lists."""
    op, label = node.op, node.op.label
    if is_leaf(node):
        return _leaf(node, complete)

    def part(x: Node, strength: int = 0) -> str:
        text, own = text_of(x)
        return f"({text})" if own < strength else text

    first = node.inputs[0]
    factors = _matrix_factors(node)
    if isinstance(op, MaskedProduct):  # its masks only keep NaN out
        return spell(op.plain(*node.inputs), text_of, complete=complete)
    if factors or label in INFIX:
        (sign, strength), (a, b) = INFIX["matmul" if factors else label], factors or node.inputs
        # Powers group to the right, and comparisons would read as a chain.
        left = part(a, strength + (sign == "**" or strength == 1))
        return left + sign + part(b, strength + 1), strength
    if label in PREFIX:
        return PREFIX[label] + part(first, UNARY + 1), UNARY
    if isinstance(op, AxisSize):
        return f"{part(first, ATOM)}.shape[{op.axis}]", ATOM
    if isinstance(op, views.Transpose) and node.ndim == 2:
        return f"{part(first, ATOM)}.T", ATOM
    if isinstance(op, views.Slice):
        return f"{part(first, ATOM)}[{_span(node, part, complete)}]", ATOM
    if (axis := _picked_axis(node)) is not None:
        return f"{part(first.inputs[0], ATOM)}[{':, ' * axis}{part(first.inputs[1])}]", ATOM
    if isinstance(op, views.Broadcast):
        entries = ("None" if axis in op.axes else ":" for axis in range(node.ndim))
        return f"{part(first, ATOM)}[{', '.join(entries)}]", ATOM
    if isinstance(op, Gather):
        indices = ", ".join(part(as_written(index)) for index in node.inputs[1:])
        return f"{part(first, ATOM)}[{indices}]", ATOM
    if isinstance(op, Cast):
        return f"{op.dtype}({part(first)})", ATOM
    if isinstance(op, Polynomial):
        return polynomial(op.terms, [text_of(x) for x in node.inputs], "*")
    if label in ("loop", "cond"):
        return f"{label}(...)", ATOM
    operands = list(node.inputs)
    if isinstance(op, Scatter):
        label, operands[2:] = f"scatter_{op.mode}", map(as_written, operands[2:])
    if complete:
        shown = [*map(part, operands), *settings(node)]
    else:
        count = 1 if isinstance(op, views.Linear) or label == "pad" else len(operands)
        shown = [*map(part, operands[: min(count, 3)]), *["..."] * (count > 3)]
    return f"{_FAMILIAR.get(label, label)}({', '.join(shown)})", ATOM


def settings(node: Node) -> list[str]:
    """The parameters of an operation that its label and its defaults do not tell."""
    op = node.op
    if isinstance(op, Reduce) and not node.shape:
        return []
    return [
        f"{field}={value}"
        for field, value in zip(op.fields, op.parameters)
        if field not in ("name", "kind", "in_range")
        and isinstance(value, int | float | str | tuple)
        if value != getattr(type(op), field, None)
    ]


def polynomial(
    terms: Sequence[tuple[int, tuple[int, ...]]], operands: Sequence[Text], times: str
) -> Text:
    sum_strength, product_strength = INFIX["add"][1], INFIX["multiply"][1]
    bound = [f"({text})" if own <= product_strength else text for text, own in operands]
    code = ""
    for c, factors in sorted(terms, key=lambda term: (term[0] < 0, -len(term[1]))):
        product = times.join(
            [str(abs(c))] * (abs(c) != 1 or not factors) + [bound[k] for k in factors]
        )
        code += (" - " if c < 0 else " + ") + product if code else "-" * (c < 0) + product
    return code, sum_strength if len(terms) > 1 else product_strength


def _leaf(node: Node, complete: bool) -> Text:
    if (value := literal(node)) is not None:
        if isinstance(value, float):
            digits = str(np.dtype(node.dtype).type(value)) if complete else f"{value:.6g}"
            return digits.removesuffix(".0"), UNARY if digits.startswith("-") else ATOM
        return str(value), UNARY if value < 0 else ATOM
    if isinstance(node.op, Input | Placeholder | Constant):
        rank = _RANKS[node.ndim] if node.ndim < 3 else f"{node.ndim}-d array"
        return f"<{'constant ' * isinstance(node.op, Constant)}{rank}>", ATOM
    return node.op.label, ATOM


def _span(node: Node, part: Callable[..., str], complete: bool) -> str:
    """What stands between the brackets of a slice."""
    assert isinstance(node.op, views.Slice)
    (_, start, length), step, before = node.inputs, node.op.step, ":, " * node.op.axis
    first, count = literal(start), literal(length)
    stride = f":{step}" * (step != 1)
    if first is not None and count is not None:
        stop = first + count * step
        return f"{before}{first or ''}:{stop if stop >= 0 else ''}{stride}"
    if not complete:
        return "..."
    begin = "" if first == 0 and step > 0 else part(start)
    skip = f"{before}{begin}:{stride}][" * bool(begin or stride)
    return f"{skip}{before}:{part(length)}"


def _matrix_factors(node: Node) -> tuple[Node, Node] | None:
    """The operands of a matrix product that has been written out as a sum."""
    op, product = node.op, node.inputs[0]
    if not isinstance(op, Reduce) or (op.kind, product.op.label) != ("sum", "multiply"):
        return None
    for a, b in (product.inputs, product.inputs[::-1]):
        repeats = [x.op.axes if isinstance(x.op, views.Broadcast) else () for x in (a, b)]
        if (product.ndim, *op.axes, *repeats) in _PRODUCT_FORMS:
            return a.inputs[0] if repeats[0] else a, b.inputs[0] if repeats[1] else b
    return None


def _picked_axis(node: Node) -> int | None:
    """The axis that a reshape drops from a slice, as ``x[:, 2]`` does."""
    source = node.inputs[0]
    if isinstance(node.op, views.Reshape) and isinstance(source.op, views.Slice):
        axis = source.op.axis
        if source.shape[axis] == 1 and node.shape == views.removed(source.shape, [axis]):
            return axis
    return None


def as_written(index: Node) -> Node:
    """An index without the step that counts negative values from the end."""
    wrap = index
    while not wrap.name and is_silent(wrap):
        wrap = wrap.inputs[0]
    if wrap.op.label != "where":
        return index
    test, shifted, raw = wrap.inputs
    wraps = (test.op.label, shifted.op.label) == ("less", "add") and literal(test.inputs[1]) == 0
    return raw if wraps and test.inputs[0] is raw and raw in shifted.inputs else index


def is_silent(node: Node) -> bool:
    """Whether users would leave this step out when they write the formula."""
    if isinstance(node.op, views.Reshape):
        if _picked_axis(node) is not None:
            return False
        return [n for n in node.shape if n != 1] == [n for n in node.inputs[0].shape if n != 1]
    if isinstance(node.op, views.Slice):  # an unknown size renamed, as in a square matrix
        shape, axis = node.inputs[0].shape, node.op.axis
        renamed = isinstance(shape[axis], Node) and node.shape[axis] in shape
        return renamed and node.op.step == 1 and literal(node.inputs[1]) == 0
    return isinstance(node.op, _SILENT)
