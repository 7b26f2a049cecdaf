"""A graph as formulas: one line if it is small, else assignments and loops."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from symcomp.graph.leaves import AxisSize
from symcomp.graph.node import Identity, Node, Output
from symcomp.graph.traverse import toposort
from symcomp.inspection.outline import Outline, is_spelled_out, operands, visible
from symcomp.ops.control import Cond, Loop, LoopParts, branches
from symcomp.ops.implied import is_silent
from symcomp.ops.notation import ATOM, Text, is_leaf, name_text, spell

_LONGEST_PART, _LONGEST_REPEATED, _WIDTH = 44, 12, 100


def formulas(outline: Outline) -> str:
    return "\n".join(_Listing(outline).lines())


def _parts(node: Node) -> list[Node]:
    """The nodes whose text the formula of this one contains."""
    if is_leaf(node) or isinstance(node.op, Loop | Cond | Output):
        return [x for _, x in operands(node)]
    found: list[Node] = []

    def note(part: Node) -> Text:
        found.append(visible(part))
        return "", ATOM

    _spell(node, note)
    return found


def _spell(node: Node, text_of: Callable[[Node], Text]) -> Text:
    is_alias = is_silent(node) and not is_spelled_out(node)
    return text_of(node.inputs[0]) if is_alias else spell(node, text_of, complete=True)


class _Listing:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.order = toposort(outline.roots, edges=_parts)
        self.uses = Counter(x for node in self.order for x in _parts(node))
        self.uses.update(outline.roots)
        self.texts: dict[Node, Text] = {}
        self.assignments: dict[Node, str] = {}
        self.results: dict[Node, list[str]] = {}  # the names of those of each bundle
        self.used_results: dict[Node, set[int]] = {}
        # An inner loop comes before the loop around it.
        loops = [(k, node.op) for k, node in enumerate(self.order) if isinstance(node.op, Loop)]
        self.nesting = {op.scope: k for k, op in loops}
        for node in self.order:
            self.visit(node)

    def text(self, node: Node) -> str:
        return self.texts[visible(node)][0]

    def visit(self, node: Node) -> None:
        outline, op = self.outline, node.op
        if is_leaf(node):
            self.texts[node] = outline.leaf(node)
        elif isinstance(op, Output):
            self.texts[node] = self.results[node.inputs[0]][op.index], ATOM
            self.used_results.setdefault(node.inputs[0], set()).add(op.index)
            if node.name:
                self.assign(node)
        elif isinstance(op, Loop):
            name = outline.name(node, "loop")
            states = [f"{name}_final{k}" for k in range(op.carries)]
            stacks = [f"{name}_stack{k}" for k in range(op.traces)]
            self.results[node] = [*states, *stacks, f"{name}_steps"]
        elif node.dtype == "bundle":
            name, count = outline.name(node), len(node.results)
            self.results[node] = [f"{name}[{k}]" for k in range(count)] if count > 1 else [name]
            self.assignments[node] = f"{name} = {self.formula(node)[0]}"
        else:
            text = self.texts[node] = self.formula(node)
            uses, is_root = self.uses[node], node in outline.roots
            longest = _LONGEST_REPEATED if uses > 1 else _LONGEST_PART
            is_long = len(text[0]) > longest and not isinstance(op, AxisSize)
            if node.name or (is_long and (uses > 1 or not is_root)):
                self.assign(node)

    def assign(self, node: Node) -> None:
        self.assignments[node] = f"{self.outline.name(node)} = {self.texts[node][0]}"
        self.texts[node] = name_text(self.outline.name(node))

    def formula(self, node: Node) -> Text:
        if not isinstance(node.op, Cond):
            return _spell(node, lambda x: self.texts[visible(x)])
        condition, *sides = branches(node)
        values = (", ".join(map(self.text, side.values)) for side in sides)
        then, otherwise = (f"[{text}]" if node.op.values > 1 else text for text in values)
        return f"ifelse({self.text(condition)}, {then}, {otherwise})", ATOM

    def home(self, node: Node) -> Identity | None:
        """The innermost loop that a node belongs to."""
        return min(node.free & self.nesting.keys(), key=self.nesting.__getitem__, default=None)

    def lines(self) -> Iterator[str]:
        pending: list[tuple[int, Node | str]] = [
            (0, item) for item in reversed([*self.block(self.order, None), *self.endings()])
        ]
        while pending:
            depth, item = pending.pop()
            if isinstance(item, str):
                indent = "    " * depth
                yield from textwrap.wrap(
                    item,
                    _WIDTH + len(indent),
                    initial_indent=indent,
                    subsequent_indent=indent + "    ",
                    break_long_words=False,
                    break_on_hyphens=False,
                )
            else:
                pending += [(depth + deeper, x) for deeper, x in reversed(list(self.loop(item)))]

    def block(self, order: Sequence[Node], scope: Identity | None) -> list[Node | str]:
        """The assignments and the loops that belong to a scope."""
        own = (node for node in order if self.home(node) is scope)
        stated = (node for node in own if node in self.assignments or isinstance(node.op, Loop))
        return [self.assignments.get(node, node) for node in stated]

    def loop(self, node: Node) -> Iterator[tuple[int, Node | str]]:
        parts, results = LoopParts.of(node), self.results[node]
        step = self.outline.leaf(parts.step)[0]
        states = [self.text(carry) for carry in parts.carries]
        for state, init in zip(states, parts.inits):
            yield 0, f"{state} = {self.text(init)}"
        steps = f"range({self.text(node.inputs[0])})"
        yield 0, f"for {step} in {f'reversed({steps})' if parts.reverse else steps}:"
        body = toposort(_parts(node), edges=lambda x: _parts(x) if parts.scope in x.free else ())
        yield from ((1, item) for item in self.block(body, parts.scope))
        for stack, y in zip(results[len(parts.carries) :], parts.traced):
            yield 1, f"{stack}[{step}] = {self.text(y)}"
        if parts.until is not None:
            yield 1, f"done = {self.text(parts.until)}"
        if parts.carries:
            yield 1, f"{', '.join(states)} = {', '.join(map(self.text, parts.nexts))}"
        if parts.until is not None:
            yield 1, "if done: break"
        used = self.used_results.get(node, ())
        yield from ((0, f"{results[k]} = {x}") for k, x in enumerate(states) if k in used)
        if len(results) - 1 in used:
            yield 0, f"{results[-1]} = {step} + 1"

    def endings(self) -> list[str]:
        roots = self.outline.roots
        if len(roots) > 1:
            return [f"{title}: {self.text(x)}" for title, x in zip(self.outline.titles, roots)]
        return [self.text(root) for root in roots if root not in self.assignments]
