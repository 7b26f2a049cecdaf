"""Expressions as short formulas, for messages and comments."""

from __future__ import annotations

from symcomp.graph.leaves import AxisSize, Constant, Input, Placeholder
from symcomp.graph.node import Checked, Node, Output
from symcomp.graph.sizes import SizeOp
from symcomp.ops import views
from symcomp.ops.elementwise import Cast, literal
from symcomp.ops.indexing import Gather

# The text and the binding strength of each operator, as in Python.
INFIX = {
    "less": (" < ", 1), "less_equal": (" <= ", 1), "equal": (" == ", 1),
    "not_equal": (" != ", 1), "bitwise_or": (" | ", 2), "bitwise_xor": (" ^ ", 3),
    "bitwise_and": (" & ", 4), "add": (" + ", 6), "subtract": (" - ", 6),
    "multiply": ("*", 7), "scale": ("*", 7), "divide": ("/", 7), "floor_divide": ("//", 7),
    "remainder": (" % ", 7), "matmul": (" @ ", 7), "power": ("**", 9),
}
PREFIX = {"negative": "-", "invert": "~"}
UNARY, ATOM = 8, 10
_SILENT = (Checked, Cast, Output, views.Broadcast, views.Stretch, views.Shrink)
_RANKS = ("scalar", "vector", "matrix")


def describe(node: Node, width: int = 60, *, use_name: bool = True) -> str:
    """The deepest formula for a node that fits in `width` characters, on one line."""
    best = _text(node, 1, use_name)[0]
    for depth in range(2, 8):
        text = _text(node, depth, use_name)[0]
        if len(text) > width or text == best:
            break
        best = text
    return best


def printable(name: str) -> str:
    """A name with control characters spelled out, so that it stays on its line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def _text(node: Node, depth: int, use_name: bool = True) -> tuple[str, int]:
    while not (use_name and node.name) and _is_silent(node):
        node, use_name = node.inputs[0], True
    op = node.op
    if node.name and (use_name or not node.inputs):
        return printable(node.name), ATOM
    if (value := literal(node)) is not None:
        return f"{value:.6g}" if isinstance(value, float) else str(
            value
        ), UNARY if value < 0 else ATOM
    if isinstance(op, Input | Placeholder | Constant):
        rank = _RANKS[node.ndim] if node.ndim < 3 else f"{node.ndim}-d array"
        return f"<{'constant ' * isinstance(op, Constant)}{rank}>", ATOM
    if not node.inputs or op.label == "carry":
        return op.label, ATOM
    if depth == 0 or isinstance(op, SizeOp):
        return "...", ATOM

    def operand(k: int, strength: int = 0) -> str:
        x = node.inputs[k]
        text, own = _text(_as_written(x) if k and isinstance(op, Gather) else x, depth - 1)
        return f"({text})" if own < strength else text

    if op.label in INFIX:
        sign, strength = INFIX[op.label]
        return operand(0, strength + (sign == "**")) + sign + operand(1, strength + 1), strength
    if op.label in PREFIX:
        return PREFIX[op.label] + operand(0, UNARY), UNARY
    if isinstance(op, AxisSize):
        return f"{operand(0, ATOM)}.shape[{op.axis}]", ATOM
    if isinstance(op, views.Transpose) and node.ndim == 2:
        return f"{operand(0, ATOM)}.T", ATOM
    if isinstance(op, views.Slice):
        return f"{operand(0, ATOM)}[...]", ATOM
    if isinstance(op, Gather):
        indices = ", ".join(map(operand, range(1, len(node.inputs))))
        return f"{operand(0, ATOM)}[{indices}]", ATOM
    if op.label in ("loop", "cond"):
        return f"{op.label}(...)", ATOM
    count = 1 if isinstance(op, views.Linear) or op.label == "pad" else len(node.inputs)
    shown = [*map(operand, range(min(count, 3))), *["..."] * (count > 3)]
    return f"{op.label}({', '.join(shown)})", ATOM


def _as_written(index: Node) -> Node:
    """An index without the step that counts negative values from the end."""
    wrap = index
    while not wrap.name and _is_silent(wrap):
        wrap = wrap.inputs[0]
    if wrap.op.label != "where":
        return index
    test, shifted, raw = wrap.inputs
    wraps = (test.op.label, shifted.op.label) == ("less", "add") and literal(test.inputs[1]) == 0
    return raw if wraps and test.inputs[0] is raw and raw in shifted.inputs else index


def _is_silent(node: Node) -> bool:
    """Whether users would leave this step out when they write the formula."""
    if isinstance(node.op, views.Reshape):
        return [n for n in node.shape if n != 1] == [n for n in node.inputs[0].shape if n != 1]
    if isinstance(node.op, views.Slice):  # an unknown size renamed, as in a square matrix
        shape, axis = node.inputs[0].shape, node.op.axis
        renamed = isinstance(shape[axis], Node) and node.shape[axis] in shape
        return renamed and node.op.step == 1 and literal(node.inputs[1]) == 0
    return isinstance(node.op, _SILENT)
