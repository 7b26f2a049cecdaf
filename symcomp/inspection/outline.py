"""A graph as a reader wants it: without checks, broadcasting or the arithmetic of sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from symcomp.backends.specification import Options
from symcomp.graph.containers import flatten
from symcomp.graph.leaves import AxisSize, Constant, Extent, Input, Placeholder
from symcomp.graph.marks import without_marks
from symcomp.graph.node import Node, Output, Size
from symcomp.graph.settings import config
from symcomp.graph.sizes import SizeOp
from symcomp.graph.traverse import toposort
from symcomp.inspection.display import shortened
from symcomp.loops.assumptions import Assumptions
from symcomp.loops.variants import argument_names, specialize
from symcomp.ops import implied, notation, views
from symcomp.ops.control import Cond, Loop, LoopParts, branches
from symcomp.ops.elementwise import Cast, Pointwise, literal
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.joining import Pad
from symcomp.rewrite.engine import Firing
from symcomp.rewrite.lifting import Program, lift_checks
from symcomp.rewrite.phases import run_phases
from symcomp.runtime.function import Function
from symcomp.runtime.jit import Jitted
from symcomp.runtime.titles import output_titles, result_titles
from symcomp.tensor.variable import as_tensor

_LONGEST_NAME = 40


class Outline:
    """The `roots` of some expressions or of a function, each with a title, and their `order`."""

    def __init__(self, subject: Any, rewritten: bool | None) -> None:
        if isinstance(getattr(subject, "__func__", subject), Jitted):
            subject = subject.compiled
        if isinstance(subject, Function):
            specification = subject._specification
            program, options = specification.labelled(), specification.options
            self.titles = result_titles(specification)
            leaves = [*specification.inputs, *specification.shared]
        else:
            items, layout = flatten(subject)
            program = Program(without_marks([as_tensor(item)._node for item in items]), [])
            leaves = [x for x in toposort(program.values) if isinstance(x.op, Input)]
            options = Options(stabilize=config.stabilize)
            self.titles = output_titles(layout)
        if isinstance(subject, Function) if rewritten is None else rewritten:
            program = rewrite_privately(program, leaves, options)
        self.roots = [visible(node) for node in program.values]
        self.order = toposort(self.roots, edges=lambda node: [x for _, x in operands(node)])
        self.names: dict[Node, str] = {}
        self.taken: Counter[str] = Counter()
        self.reserved = {node.name for node in self.order}
        # Inputs have the first claim on their names, and are numbered as in an export.
        self.wishes = dict(zip(leaves, argument_names(leaves)))
        self.reserved.update(self.wishes.values())
        for node in self.order:
            if isinstance(node.op, Input | Placeholder):
                self.leaf(node)

    def name(self, node: Node, stem: str = "t") -> str:
        """A name that no other node has here: the user's, if there is one."""
        while node not in self.names:
            wish = self.wishes.get(node, node.name)
            own = wish and shortened(notation.printable(wish), _LONGEST_NAME)
            self.taken[own or stem] += 1
            count = self.taken[own or stem]
            if own:
                self.names[node] = own if count == 1 else f"{own}#{count}"
            elif f"{stem}{count}" not in self.reserved:
                self.names[node] = f"{stem}{count}"
        return self.names[node]

    def leaf(self, node: Node) -> notation.Text:
        if literal(node) is not None and not node.name:
            return notation.spell(node, self.leaf, complete=True)
        given = isinstance(node.op, Input | Placeholder)
        return notation.name_text(self.name(node, "input" if given else node.op.label))

    def heading(self, node: Node) -> str:
        """A node's operation, without its operands."""
        if notation.is_leaf(node):
            return self.leaf(node)[0]
        if is_size(node):
            return size_text(node, lambda x: self.leaf(x) if notation.is_leaf(x) else None, 80)
        if isinstance(node.op, Output):
            return _result_role(node)
        if implied.matrix_factors(node):
            return "matmul"
        label = {"cond": "ifelse", "chain": "multiply"}.get(node.op.label, node.op.label)
        if isinstance(node.op, Cast):
            return label
        if isinstance(node.op, Loop | Cond):
            return label + " backwards" * getattr(node.op, "reverse", False)
        settings = notation.settings(node)
        if isinstance(node.op, views.Slice | Pad) and literal(node.inputs[1]) is not None:
            settings.append(f"start={literal(node.inputs[1])}")
        return f"{label}({', '.join(settings)})" if settings else label


def size_text(size: Size, named: Callable[[Node], notation.Text | None], width: int) -> str:
    """A size as one formula, which ends at the parts that are `named`."""
    if isinstance(size, int):
        return str(size)
    texts: dict[Node, notation.Text] = {}
    for node in toposort([size], edges=lambda x: () if named(x) else x.inputs):
        text, strength = named(node) or notation.spell(node, texts.__getitem__)
        texts[node] = shortened(text, width), strength
    return texts[size][0]


def rewrite_privately(
    program: Program, leaves: Sequence[Node], options: Options, firings: list[Firing] | None = None
) -> Program:
    """The program after rewriting, on copies of its inputs, where sizes that meet are equal."""
    if any(node.guarded or node.marked for node in program.values):
        program = lift_checks(program.values)
    variant = specialize(program, leaves, Assumptions())
    return run_phases(variant.program, options.phases(), firings)


def visible(node: Node) -> Node:
    """The node itself, or the first beneath it that a user would write."""
    while implied.is_silent(node) and not notation.is_leaf(node):
        source = node.inputs[0]
        if is_spelled_out(node) or (node.name and node.name != source.name):
            break
        node = source
    return node


def is_spelled_out(node: Node) -> bool:
    """Whether a step that a short formula leaves out is needed to tell what a graph computes."""
    return isinstance(node.op, Output | Cast)


def is_size(node: Node) -> bool:
    """Whether a node is arithmetic on the sizes of inputs, which trees show as one formula."""
    is_arithmetic = isinstance(node.op, SizeOp | AxisSize)
    return is_arithmetic and all(
        isinstance(x.op, SizeOp | AxisSize) or notation.is_leaf(x)
        for x in toposort([node], edges=lambda x: x.inputs if isinstance(x.op, SizeOp) else ())
    )


def operands(node: Node) -> list[tuple[str, Node]]:
    """The operands that matter to a reader, each with its role where that is not plain."""
    op = node.op
    found: Iterable[tuple[str, Node]]
    if notation.is_leaf(node) or is_size(node):
        found = []
    elif isinstance(op, Loop):
        found = _loop_operands(LoopParts.of(node), node.inputs[0])
    elif isinstance(op, Cond):
        condition, then, otherwise = branches(node)
        sides = ("then", then), ("else", otherwise)
        found = [("if", condition), *((role, x) for role, side in sides for x in side.values)]
    elif isinstance(op, Gather | Scatter):
        count = 1 + isinstance(op, Scatter)
        indices = [("at", implied.as_written(x)) for x in _unspread(node.inputs[count:])]
        found = [*(("", x) for x in node.inputs[:count]), *indices]
    elif isinstance(op, Pointwise):
        found = [("", x) for x in _unspread(node.inputs)]
    elif factors := implied.matrix_factors(node):
        found = [("", x) for x in factors]
    elif isinstance(op, views.Slice | Pad) and literal(node.inputs[1]) is None:
        found = [("", node.inputs[0]), ("start", node.inputs[1])]
    else:
        only_first = isinstance(op, views.Linear) or implied.is_silent(node)
        found = [("", x) for x in node.inputs[: 1 if only_first else None]]
    return [(role, visible(x)) for role, x in found]


def _unspread(nodes: Sequence[Node]) -> list[Node]:
    return [x.source if x.is_aligned else x.operand for x in implied.broadcast_together(nodes)]


def _loop_operands(parts: LoopParts, length: Node) -> Iterable[tuple[str, Node]]:
    yield "steps", length
    for k, group in enumerate(zip(parts.carries, parts.inits, parts.nexts)):
        yield from zip((f"state {k}", "starts as", "becomes"), group)
    yield from ((f"stack {k}", y) for k, y in enumerate(parts.traced))
    if parts.until is not None:
        yield "until", parts.until


def _result_role(node: Node) -> str:
    assert isinstance(node.op, Output)
    index, bundle = node.op.index, node.inputs[0].op
    if not isinstance(bundle, Loop):
        return f"result {index}"
    if index < bundle.carries:
        return f"final state {index}"
    return f"stack {index - bundle.carries}" if index < bundle.carries + bundle.traces else "steps"


def place(node: Node) -> str:
    """The user's line. Numbers and sizes have none, since all graphs share them."""
    shared = isinstance(node.op, Constant | Extent) or literal(node) is not None or is_size(node)
    return "" if node.origin is None or shared else notation.printable(str(node.origin))


def places(nodes: Sequence[Node], most: int = 4) -> str:
    """The distinct lines of some nodes."""
    found = sorted({(n.origin.in_gradient, n.origin.site, place(n)) for n in nodes if n.origin})
    texts = list(dict.fromkeys(text for *_, text in found if text))
    return "; ".join(texts[:most]) + f" and {len(texts) - most} more" * (len(texts) > most)
