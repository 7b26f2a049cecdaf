"""Expressions as short formulas, for messages and comments."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.leaves import AxisSize, Constant, Input, Placeholder
from symcomp.graph.marks import Mark, unwrapped
from symcomp.graph.node import BUNDLE, Node, Output, Shape, unchecked
from symcomp.graph.sizes import Polynomial, SizeOp
from symcomp.ops import implied, views
from symcomp.ops.chain import MaskedProduct
from symcomp.ops.control import Filled
from symcomp.ops.elementwise import Cast, Pointwise, literal
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.reduction import Reduce
from symcomp.ops.user_functions import UserCall

Text = tuple[str, int]  # a formula, and how tightly it binds
Names = Callable[[Node], str | None]
_SUFFIXES = (views.View, AxisSize, Output, Filled)  # written after their operand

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
_OMITTED = "..."
_PLAIN_NAME = re.compile(r"[\w.#']+([(\[][\w, ]*[)\]])?")
_FAMILIAR = {
    "meet": "broadcast_size",
    "larger": "maximum",
    "smaller": "minimum",
    "iota": "arange",
    "choose": "where",
}
_RANKS = ("scalar", "vector", "matrix")


def describe(
    node: Node, width: int = 60, *, use_name: bool = True, names: Names = lambda node: None
) -> str:
    """The deepest formula for a node that fits in `width` characters, on one line.

    `names` may give a part another name.
    """
    spelled: dict[tuple[Node, int], Text] = {}
    namesakes: dict[str, list[Node]] = {}

    def is_named(node: Node) -> str | None:
        return names(node) or node.name

    def numbered(node: Node, text: Text) -> Text:
        """Tells apart the variables that have one name, or none."""
        seen, variable = namesakes.setdefault(text[0], []), unchecked(node)
        seen += [variable] * (variable not in seen)
        return text if seen[0] is variable else (f"{text[0]}#{seen.index(variable) + 1}", text[1])

    def text(node: Node, depth: int, use_name: bool = True) -> Text:
        while not (use_name and is_named(node)) and implied.is_silent(node):
            # A variable's value may have the name of an equal variable of another graph.
            is_own = not isinstance(node.op, Mark) or isinstance(node.inputs[0].op, Mark)
            node, use_name = node.inputs[0], is_own
        if (name := is_named(node)) and (use_name or is_leaf(node)):
            return name_text(name) if names(node) else numbered(node, name_text(name))
        if is_leaf(node):
            return numbered(node, _leaf(node)) if literal(node) is None else _leaf(node)
        if depth == 0 or isinstance(node.op, SizeOp):
            return _OMITTED, ATOM
        if (node, depth) not in spelled:
            spelled[node, depth] = spell(node, lambda x: text(x, depth - 1), is_named=is_named)
        return spelled[node, depth]

    best = text(node, 1, use_name)[0]
    for depth in range(2, 8):
        deeper = text(node, depth, use_name)[0] if _OMITTED in best or "<" in best else best
        if len(deeper) > width or deeper == best:
            break
        best = deeper
    spelled.clear()  # `text` refers to itself, so these would wait for the collector
    namesakes.clear()
    return best


def type_text(node: Node) -> str:
    """Such as ``float64[?, 3]``; nothing for a node with several results."""
    lengths = ", ".join(str(n) if isinstance(n, int) else "?" for n in node.shape)
    return "" if node.dtype == BUNDLE else node.dtype + (f"[{lengths}]" if lengths else "")


def printable(name: str) -> str:
    """A name with control characters spelled out, so that it stays on its line."""
    if name.isprintable():
        return name
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def name_text(name: str) -> Text:
    """A name such as "a + b" needs parentheses inside a formula."""
    return printable(name), ATOM if _PLAIN_NAME.fullmatch(name) else 0


def is_leaf(node: Node) -> bool:
    """Whether a formula ends here: any operands are only its sizes."""
    opaque = isinstance(node.op, Placeholder) or node.op.label == "carry"
    return opaque or not node.inputs or literal(node) is not None


def spell(
    node: Node,
    text_of: Callable[[Node], Text],
    *,
    complete: bool = False,
    is_named: implied.IsNamed = implied.has_name,
) -> Text:
    """One step of a formula. Unless `complete`, it marks sizes and long lists as left out."""
    op, label = node.op, node.op.label
    if is_leaf(node):
        return _leaf(node)
    if isinstance(op, MaskedProduct):  # its masks only keep NaN out
        return spell(op.plain(*node.inputs), text_of, complete=complete, is_named=is_named)

    def together(operands: Sequence[Node], text_of: Callable[[Node], Text]) -> list[Text]:
        spreads = implied.broadcast_together(operands, is_named)
        return [_placed(text_of(x.source), x) for x in spreads]

    def indices(nodes: Sequence[Node]) -> list[Text]:
        return together(nodes, lambda index: text_of(implied.as_written(index)))

    is_only = isinstance(op, Output) and len(node.inputs[0].results) == 1
    if isinstance((call := node.inputs[0] if is_only else node).op, UserCall):
        given = map(text_of, call.inputs[1:])
        return f"{name_text(call.op.function.name)[0]}({', '.join(x for x, _ in given)})", ATOM
    if factors := implied.matrix_factors(node):
        return _applied("matmul", [text_of(x) for x in factors])
    if vector := implied.solved_vector(node):
        solve = node.inputs[0]
        given = map(text_of, (*solve.inputs[:-1], vector))
        return _applied(solve.op.label, [*given, *((x, ATOM) for x in settings(solve))])
    if isinstance(op, _SUFFIXES) and (text := _view(node, text_of, complete)):
        return text, ATOM
    if isinstance(op, Polynomial):
        return polynomial(op.terms, [text_of(x) for x in node.inputs], "*")
    if label in ("loop", "cond"):
        return f"{label}({_OMITTED})", ATOM
    if isinstance(op, Gather):
        array = enclosed(text_of(node.inputs[0]), ATOM)
        return f"{array}[{', '.join(map(_index, indices(node.inputs[1:])))}]", ATOM
    if isinstance(op, Cast):
        return _applied(op.dtype, [text_of(node.inputs[0])])
    if isinstance(op, Scatter):
        shown = [*map(text_of, node.inputs[:2]), *indices(node.inputs[2:])]
        return _applied(f"scatter_{op.mode}", shown)
    if isinstance(op, Pointwise):
        shown = together(node.inputs, text_of)
    else:
        count = 1 if isinstance(op, views.Linear) else 3
        shown = [*map(text_of, node.inputs if complete else node.inputs[:count])]
        shown += [(_OMITTED, ATOM)] * (len(shown) < len(node.inputs))
    is_plain = not complete and node.inputs[0].ndim < 2  # a vector has but one axis
    options = (x for x in settings(node) if not (is_plain and x.startswith(("axis=", "axes="))))
    return _applied(label, [*shown, *((x, ATOM) for x in options)])


def enclosed(text: Text, strength: int) -> str:
    return f"({text[0]})" if text[1] < strength else text[0]


def _applied(label: str, operands: Sequence[Text]) -> Text:
    if label in INFIX:
        (sign, strength), (a, b) = INFIX[label], operands
        # Powers group to the right, and comparisons would read as a chain.
        left = enclosed(a, strength + (sign == "**" or strength == 1))
        return left + sign + enclosed(b, strength + 1), strength
    if label in PREFIX:
        return PREFIX[label] + enclosed(operands[0], UNARY + 1), UNARY
    return f"{_FAMILIAR.get(label, label)}({', '.join(text for text, _ in operands)})", ATOM


def _placed(text: Text, spread: implied.Spread, first_axis: int | None = None) -> Text:
    """The text of a source, with the new axes that NumPy's broadcasting would not add."""
    if first_axis is None and (spread.is_aligned or text[0] == _OMITTED):
        return text
    axes = range(spread.positions[0] if first_axis is None else first_axis, spread.operand.ndim)
    entries = (":" if axis in spread.positions else "None" for axis in axes)
    return f"{enclosed(text, ATOM)}[{', '.join(entries)}]", ATOM


def _index(text: Text) -> str:
    """Between brackets, three dots would mean something."""
    return "<index>" if text[0] == _OMITTED else text[0]


def _shape(shape: Shape) -> str:
    entries = [str(n) if isinstance(n, int) else "?" for n in shape]
    return f"({', '.join(entries)}{',' * (len(shape) == 1)})"


def _view(node: Node, text_of: Callable[[Node], Text], complete: bool) -> str | None:
    """The steps that NumPy writes after an array, as an attribute or an index."""
    op, first = node.op, node.inputs[0]
    if (axis := implied.picked_axis(node)) is not None:
        whole, index = map(text_of, first.inputs[:2])
        return f"{enclosed(whole, ATOM)}[{':, ' * axis}{_index(index)}]"
    if isinstance(op, views.Broadcast):
        if literal(unwrapped(first)) is not None and not first.ndim:
            return f"full({_shape(node.shape)}, {text_of(first)[0]})"
        spread = implied.Spread(node, first, views.removed(range(node.ndim), op.axes))
        if all(node.shape[axis] == 1 for axis in op.axes):
            return _placed(text_of(first), spread, first_axis=0)[0]
        return f"broadcast_to({_placed(text_of(first), spread)[0]}, {_shape(node.shape)})"
    array = enclosed(text_of(first), ATOM)
    if isinstance(op, AxisSize):
        return f"{array}.shape[{op.axis}]"
    if isinstance(op, Output):
        return f"{array}[{op.index}]"
    if isinstance(op, views.Transpose):
        return f"{array}.T" if node.ndim == 2 else f"{array}.transpose{op.order}"
    if isinstance(op, views.Slice):
        return f"{array}[{_span(node, text_of, complete)}]"
    if isinstance(op, Filled):
        return f"{array}[:{text_of(node.inputs[1])[0] if complete else '<steps>'}]"
    if isinstance(op, views.Reshape):
        if complete and node.ndim:
            return f"{array}.reshape({', '.join(text_of(n)[0] for n in node.inputs[1:])})"
        return f"{array}.reshape({_shape(node.shape)})"
    return None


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


def _leaf(node: Node) -> Text:
    if (value := literal(node)) is not None:
        digits = str(np.dtype(node.dtype).type(value)).removesuffix(".0")
        if node.ndim:
            return f"full({_shape(node.shape)}, {digits})", ATOM
        return digits, UNARY if digits.startswith("-") else ATOM
    if isinstance(node.op, Input | Placeholder | Constant):
        rank = _RANKS[node.ndim] if node.ndim < 3 else f"{node.ndim}-d array"
        return f"<{'constant ' * isinstance(node.op, Constant)}{rank}>", ATOM
    return node.op.label, ATOM


def _span(node: Node, text_of: Callable[[Node], Text], complete: bool) -> str:
    """What stands between the brackets of a slice."""
    assert isinstance(node.op, views.Slice)
    (x, start, length), step, before = node.inputs, node.op.step, ":, " * node.op.axis
    first, count = literal(start), literal(length)
    stride = f":{step}" * (step != 1)
    if first is not None and count is not None:
        stop = first + count * step
        if not count:
            return f"{before}:0"
        begin = "" if first == 0 and step > 0 else first
        return f"{before}{begin}:{stop if stop >= 0 else ''}{stride}"
    if first is not None and step == 1:
        unclamped = length
        if isinstance(length.op, sizes.Larger) and 0 in map(literal, length.inputs):
            unclamped = next(n for n in length.inputs if literal(n) != 0)
        rest = sizes.subtract(x.shape[node.op.axis], sizes.add(first, sizes.as_size(unclamped)))
        if isinstance(rest, int) and rest >= 0:
            return f"{before}{first or ''}:{-rest or ''}"
    if not complete:
        return f"{before}<slice>"
    begin = "" if first == 0 and step > 0 else text_of(start)[0]
    skip = f"{before}{begin}:{stride}][" * bool(begin or stride)
    return f"{skip}{before}:{text_of(length)[0]}"
