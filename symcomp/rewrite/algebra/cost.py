"""An engine that keeps a rule's result only if the whole graph becomes cheaper."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from symcomp.graph.node import Node
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import pass_name, toposort, with_inputs
from symcomp.ops.elementwise import Elementwise, literal
from symcomp.ops.scalar_table import CHEAP, DIVISION
from symcomp.ops.views import View
from symcomp.rewrite.engine import Firing, Rule, by_root, check_type
from symcomp.rewrite.exact_rules import unrolls

UNKNOWN_LENGTH = 100
MOST_TURNS = 4


def cost(node: Node) -> int:
    """A rough count of the additions that this one operation is worth."""
    if not node.inputs or isinstance(node.op, View):
        return 0
    each = node.op.row.cost if isinstance(node.op, Elementwise) else CHEAP
    if node.op.label == "power" and (exponent := literal(node.inputs[1])) is not None:
        if exponent == 0.5:
            each = DIVISION
        elif unrolls(exponent):
            whole = abs(int(exponent))
            each = max(whole.bit_length() + whole.bit_count() - 2, 1) + DIVISION * (exponent < 0)
    return each * math.prod(n if isinstance(n, int) else UNKNOWN_LENGTH for n in node.shape)


def total_cost(roots: Iterable[Node]) -> int:
    return sum(map(cost, toposort(roots)))


class _Ledger:
    """Counts the uses of each node, so that work which others share is not taken as saved."""

    def __init__(self) -> None:
        self.uses: Counter[Node] = Counter()

    def change(self, node: Node, uses: int) -> int:
        """Adds or removes uses of a node, and gives the change in the graph's cost."""
        total, pending = 0, [(node, uses)]
        while pending:
            node, uses = pending.pop()
            before = self.uses[node]
            self.uses[node] += uses
            if step := (before + uses > 0) - (before > 0):
                total += step * cost(node)
                pending += [(operand, step) for operand in node.inputs]
        return total

    def swap_if_cheaper(self, old: Node, new: Node, uses: int) -> bool:
        if self.change(new, uses) + self.change(old, -uses) < 0:
            return True
        self.change(old, uses)
        self.change(new, -uses)
        return False


def rewrite_if_cheaper(
    roots: Sequence[Node],
    rules: Iterable[Rule],
    record: list[Firing] | None = None,
    *,
    whole_formulas: bool = False,
) -> list[Node]:
    """One pass, operands first. With `whole_formulas`, it skips the inner steps of each formula."""
    order, fitting, ledger = toposort(roots), by_root(rules), _Ledger()
    uses = Counter([*roots, *(operand for node in order for operand in node.inputs)])
    ends = {*roots, *(x for n in order if not isinstance(n.op, Elementwise) for x in n.inputs)}
    final: dict[Node, Node] = {}

    def improved(node: Node, count: int) -> Node:
        for rule in fitting.get(node.op.label, ()):
            new = rule.apply(node)
            if new is not None and new is not node and ledger.swap_if_cheaper(node, new, count):
                check_type(rule, node, new)
                if record is not None:
                    record.append(Firing(rule, node, new))
                return new
        return node

    for old in order:
        node = with_inputs(old, [final[operand] for operand in old.inputs])
        ledger.change(node, uses[old])
        for operand in old.inputs:
            ledger.change(final[operand], -1)
        with derived_from(old.origin):
            for _ in range(old in ends if whole_formulas else MOST_TURNS):
                before, node = node, improved(node, uses[old])
                if node is before:
                    break
        final[old] = node
        pass_name(old, node)
    return [final[root] for root in roots]
