"""A graph in Graphviz's DOT language. A large one has a box for each line of the user's code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from symcomp.graph.node import Node
from symcomp.inspection.display import Picture, counted, shortened
from symcomp.inspection.outline import Outline, operands, place, places
from symcomp.ops.control import Cond, Loop
from symcomp.ops.elementwise import literal
from symcomp.ops.notation import is_leaf, type_text

_MOST_BOXES, _MOST_GROUPS = 120, 40
_INPUT, _PLAIN, _GRADIENT, _CONTROL = "#d5ead0", "#f2f2f2", "#fbe3cb", "#d6e4f7"


def picture(outline: Outline) -> Picture:
    nodes = [node for node in outline.order if literal(node) is None or node in outline.roots]
    groups = _groups(nodes)
    box = {node: k for k, group in enumerate(groups) for node in group}
    lines = [
        f"n{k} [label={_quoted(*_label(outline, group))}, {_style(group)}]"
        for k, group in enumerate(groups)
    ]
    edges = (
        f"n{box[x]} -> n{box[node]}" + (f" [label={_quoted(role)}]" if role else "")
        for node in nodes
        for role, x in _roles(node, len(groups[box[node]]) == 1)
        if x in box and box[x] != box[node]
    )
    lines += dict.fromkeys(edges)
    titles: dict[int, list[str]] = {}
    for title, root in zip(outline.titles, outline.roots):
        titles.setdefault(box[root], []).append(title)
    for k, names in titles.items():
        label = _quoted(*names[:3], *[f"and {len(names) - 3} more"] * (len(names) > 3))
        lines += [f'out{k} [label={label}, shape=plaintext, style=""]', f"n{k} -> out{k}"]
    defaults = [
        'node [shape=box, style="filled,rounded", fontname="Helvetica", fontsize=11]',
        'edge [fontname="Helvetica", fontsize=9]',
    ]
    return Picture("digraph {\n" + "".join(f"  {line}\n" for line in defaults + lines) + "}\n")


def _groups(nodes: Sequence[Node]) -> list[list[Node]]:
    """Single nodes if they are few, else the user's lines, else runs of those."""
    if len(nodes) <= _MOST_BOXES:
        return [[node] for node in nodes]
    few_leaves = sum(map(is_leaf, nodes)) <= _MOST_GROUPS // 2
    by_line: dict[Hashable, list[Node]] = {}
    for node in nodes:
        key = node if is_leaf(node) and few_leaves else (is_leaf(node), place(node))
        by_line.setdefault(key, []).append(node)
    groups = list(by_line.values())
    run = -(-len(groups) // _MOST_GROUPS)
    return [[x for g in groups[k : k + run] for x in g] for k in range(0, len(groups), run)]


def _roles(node: Node, is_alone: bool) -> Iterator[tuple[str, Node]]:
    found = operands(node)
    ordered = node.op.label in ("subtract", "divide", "power", "matmul", "where", "less")
    numbered = ordered and all(literal(x) is None for _, x in found)
    for k, (role, operand) in enumerate(found):
        yield (role or str(k + 1) * numbered) * is_alone, operand


def _label(outline: Outline, group: Sequence[Node]) -> list[str]:
    if len(group) > 1:
        common = Counter(node.op.label for node in group).most_common(4)
        kinds = ", ".join(f"{count} {label}" for label, count in common)
        return [places(group, 2), counted(len(group), "operation"), kinds]
    [node] = group
    text, found = outline.heading(node), operands(node)
    if any(literal(x) is not None for _, x in found):
        numbers = (
            f"{role} {outline.heading(x) if literal(x) is not None else '_'}".strip()
            for role, x in found
            if literal(x) is not None or not role
        )
        text += f" ({', '.join(numbers)})"
    if is_leaf(node):
        return [text, type_text(node)]
    return [f"{outline.name(node)} = {text}" if node.name else text, type_text(node), place(node)]


def _style(group: Sequence[Node]) -> str:
    node = group[-1]
    if node.free or isinstance(node.op, Loop | Cond):
        color = _CONTROL
    elif is_leaf(node):
        color = _INPUT
    else:
        color = _GRADIENT if node.origin and node.origin.in_gradient else _PLAIN
    return f'fillcolor="{color}"'


def _quoted(*lines: str) -> str:
    # Graphviz reads backslash sequences and HTML entities even inside quotes.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(shortened(line, 80).translate(escapes) for line in lines if line) + '"'
