"""A graph as an indented tree, in which each operation appears once."""

from __future__ import annotations

from collections import Counter, deque

from symcomp.graph.node import Node
from symcomp.inspection.outline import Outline, is_size, operands, place
from symcomp.ops.elementwise import literal
from symcomp.ops.notation import is_leaf, type_text

# A branch deeper than this goes on as a tree of its own, so lines stay short.
_DEEPEST = 12
_NOTES_COLUMN = 48


def tree(outline: Outline, depth: int | None = None) -> str:
    """With `depth`, operations further than that from a root are left out."""
    uses = Counter(x for node in outline.order for _, x in operands(node))
    uses.update(outline.roots)
    lines: list[str] = []
    done: set[Node] = set()
    titled = len(outline.roots) > 1
    trees = deque((title * titled, root, 0) for title, root in zip(outline.titles, outline.roots))
    postponed: set[Node] = set()
    while trees:
        title, root, top = trees.popleft()
        postponed.discard(root)
        stack = [(root, title, "", "", top)]
        while stack:
            node, role, stem, indent, level = stack.pop()
            start = stem + f"{role}: " * bool(role)
            if is_leaf(node) or is_size(node):
                kind = "" if literal(node) is not None or node in done else type_text(node)
                lines.append(_line(start + outline.heading(node), kind))
                done.add(node)
            elif node in done:
                lines.append(f"{start}{outline.name(node)} (above)")
            elif depth is not None and level >= depth:
                lines.append(f"{start}{outline.heading(node)} ...")
            elif node in postponed or level - top == _DEEPEST:
                lines.append(f"{start}{outline.name(node)} (below)")
                if node not in postponed:
                    trees.append(("", node, level))
                    postponed.add(node)
            else:
                done.add(node)
                has_name = node.name or uses[node] > 1 or node in outline.names
                start += f"{outline.name(node)} = " if has_name else ""
                lines.append(_line(start + outline.heading(node), type_text(node), place(node)))
                for k, (role, operand) in enumerate(reversed(operands(node))):
                    twig, trunk = ("├─ ", "│  ") if k else ("└─ ", "   ")
                    stack.append((operand, role, indent + twig, indent + trunk, level + 1))
    return "\n".join(lines)


def _line(text: str, *notes: str) -> str:
    return f"{text:{_NOTES_COLUMN - 2}}  {'  '.join(filter(None, notes))}".rstrip()
