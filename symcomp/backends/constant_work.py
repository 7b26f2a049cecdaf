"""Finds the work on constant data that a function can do once, when it is made."""

from __future__ import annotations

from symcomp.graph.checks import is_size_check
from symcomp.graph.leaves import value_of
from symcomp.graph.node import BUNDLE, Node, Output
from symcomp.graph.sizes import static_count
from symcomp.graph.traverse import operands, toposort
from symcomp.ops.call import Call
from symcomp.ops.composite import Composite
from symcomp.ops.routine import Routine
from symcomp.ops.views import View
from symcomp.rewrite.engine import node_rule
from symcomp.rewrite.lifting import Program, can_raise
from symcomp.transforms.calls import is_costly

# A constant with more elements is passed as an argument, so that code does not depend on data.
LARGEST_INLINED = 64
# The elements of a kept result, unless its data have more. Fusion may never store it at all.
_LARGEST_KEPT = 2**20


@node_rule("exact", "solve", "positive_solve", "squared_distance")
def factor_constant_matrix(node: Node) -> Node | None:
    """A constant matrix is factored apart from the right-hand sides that it meets."""
    a = node.inputs[0]
    if a.free or _count(a) <= LARGEST_INLINED or not isinstance(node.op, Composite):
        return None
    is_constant = all(x.inputs or value_of(x) is not None for x in toposort([a]))
    return node.op.expand(*node.inputs) if is_constant else None


def constant_work(program: Program) -> list[Node]:
    """The last values worth keeping among those that follow from large constants alone.

    They can be computed ahead of the program, even from a branch: none can raise or fail to end.
    """
    data: dict[Node, int] = {}  # for each such value, the elements of its largest constant
    costly: set[Node] = set()
    worth_keeping: set[Node] = set()
    for node in toposort(program.roots):
        if (array := value_of(node)) is not None:
            data[node] = array.size
        elif is_size_check(node) and node.inputs[0] in data:
            return []  # work that may leave its arrays has to wait for this
        elif node.inputs and all(x in data for x in node.inputs) and _is_plain(node):
            data[node], count = max(data[x] for x in node.inputs), _count(node)
            is_long = min(data[node], max(count, *map(_count, node.inputs))) > LARGEST_INLINED
            is_slow = is_long and (is_costly(node) or isinstance(node.op, Routine | Output))
            if is_slow or not costly.isdisjoint(node.inputs):
                costly.add(node)
                is_small = count <= max(data[node], _LARGEST_KEPT * is_slow)
                is_array = node.dtype != BUNDLE and not isinstance(node.op, View)
                if is_small and is_array and (is_slow or count > LARGEST_INLINED):
                    worth_keeping.add(node)
    read = toposort(program.roots, edges=lambda x: () if x in worth_keeping else operands(x))
    return [node for node in read if node in worth_keeping]


def _is_plain(node: Node) -> bool:
    is_safe = not (node.free or can_raise(node) or isinstance(node.op, Call))
    return is_safe and None not in _counts(node)


def _counts(node: Node) -> list[int | None]:
    return [static_count(kind.shape) for kind in getattr(node, "results", [node])]


def _count(node: Node) -> int:
    return max(filter(None, _counts(node)), default=0)
