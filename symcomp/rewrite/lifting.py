"""Takes checks off the values that they are attached to, before any rule can drop those values."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from symcomp.graph.checks import CheckBits, Require, is_size_check
from symcomp.graph.leaves import AxisSize
from symcomp.graph.marks import Labels, Mark
from symcomp.graph.node import Checked, Node
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import Where, operands, toposort, with_inputs
from symcomp.ops.control import Branch, Cond, Loop, LoopParts, branches, cond
from symcomp.ops.size_limits import size_checks

# Branches can share what they list, so without it the cost doubles with each level.
_raising: weakref.WeakKeyDictionary[Node, bool] = weakref.WeakKeyDictionary()


class Program(NamedTuple):
    """Values, and the checks to run before them in order. A loop or branch can be a check."""

    values: list[Node]
    checks: list[Node]

    @property
    def roots(self) -> list[Node]:
        return [*self.checks, *self.values]

    def with_roots(self, roots: Sequence[Node]) -> Program:
        """The same program on rewritten roots, less the checks that can no longer fail."""
        checks: dict[object, Node] = {}
        for x in filter(can_raise, roots[: len(self.checks)]):
            # Of the lines that require one thing, only the first can report it.
            checks.setdefault((x.op.kind, x.inputs[0]) if isinstance(x.op, Require) else x, x)
        return Program(list(roots[len(self.checks) :]), list(checks.values()))


def can_raise(node: Node) -> bool:
    if not isinstance(node.op, Loop | Cond):
        return isinstance(node.op, Require)
    for inner in toposort([node], _raising, _inner_checks):
        is_check = isinstance(inner.op, Require)
        _raising[inner] = is_check or any(_raising[x] for x in _inner_checks(inner))
    return _raising[node]


def _inner_checks(node: Node) -> Sequence[Node]:
    if isinstance(node.op, Cond):
        return [check for side in branches(node)[1:] for check in side.checks]
    return LoopParts.of(node).checks if isinstance(node.op, Loop) else ()


def lift_checks(values: Sequence[Node], limit_sizes: bool = False) -> Program:
    """The values without marks or attached checks. One inside a loop or a branch stays there.

    A program that is to run needs `limit_sizes`, which adds the checks that no size wraps around.
    """
    lifter, plain = _Lifter(limit_sizes), Where(lambda node: not (node.guarded or node.marked))
    for node in toposort(values, () if limit_sizes else plain, _witnesses_first):
        if node.op.marks:
            lifter.unmark(node)
        else:
            with derived_from(node.origin):
                lifter.visit(node)
    return Program(lifter.plain_forms(values), lifter.listed(lifter.mask(values)))


def _witnesses_first(node: Node) -> Sequence[Node]:
    """A derivative has no checks but those of its witnesses, which the limits on its sizes need."""
    if not isinstance(node.op, Checked):
        return operands(node)
    return [*(x for x in node.inputs[1:] if not isinstance(x.op, Require)), *node.inputs]


class _Lifter(CheckBits):
    def __init__(self, limit_sizes: bool) -> None:
        super().__init__()
        self.limit_sizes = limit_sizes
        self.plain: dict[Node, Node] = {}
        # Each node's checks as a bit mask, whose order is that of their dependence.
        self.masks: dict[Node, int] = {}
        self.labels = Labels()

    def plain_forms(self, nodes: Iterable[Node]) -> list[Node]:
        return [self.plain.get(node, node) for node in nodes]

    def mask(self, nodes: Iterable[Node]) -> int:
        mask = 0
        for node in nodes:
            mask |= self.masks.get(node, 0)
        return mask

    def unmark(self, node: Node) -> None:
        value = node.inputs[0]
        self.plain[node], self.masks[node] = self.plain.get(value, value), self.masks.get(value, 0)
        if isinstance(node.op, Mark):
            self.labels.pass_on(node, self.plain[node])

    def visit(self, node: Node) -> None:
        op, inputs = node.op, self.plain_forms(node.inputs)
        always = self.mask(node.inputs)  # the checks that run whichever way control goes
        if isinstance(op, Checked):
            plain = inputs[0]
        elif isinstance(op, Require):
            plain = op.replace(attached=False)(*inputs)
            plain.origin = node.origin if isinstance(plain.op, Require) else plain.origin
        elif isinstance(op, Loop):
            parts, old = op.parts(inputs), LoopParts.of(node)
            always = self.mask([node.inputs[0], *old.inits])
            parts.checks += self.listed(self.mask(old.body) & ~always)
            plain = parts.build().node
        elif isinstance(op, Cond):
            condition, *old_sides = branches(node)
            masks = [self.mask(side.roots) for side in old_sides]
            always = self.mask([condition]) | (masks[0] & masks[1])
            own = [self.listed(mask & ~always) for mask in masks]
            sides = (
                # A branch that was lifted before, as a derivative's is, must stay the same node.
                Branch(side.values, list(dict.fromkeys(side.checks + checks)))
                for side, checks in zip(op.parts(inputs)[1:], own)
            )
            plain = cond(inputs[0], *sides)
            if all(own):
                # What both sides compute runs before either, and may rely on a check of each.
                for early in _early_rounds(own):
                    always |= self.bit_of(cond(inputs[0], *(Branch([], c) for c in early)))
        else:
            plain = with_inputs(node, inputs)
        if node.name and not plain.name and plain.inputs:
            plain.name = node.name
        if self.limit_sizes and not isinstance(op, Checked):
            for check in size_checks(plain):
                always |= self.bit_of(_detached(check))
        self.plain[node], self.masks[node] = plain, always | self.bit_of(plain)

    def bit_of(self, node: Node) -> int:
        """The mask of just this node, which is empty unless it can raise."""
        return self.bit(node) if can_raise(node) else 0


def _detached(check: Node) -> Node:
    is_attached = isinstance(check.op, Require)
    return check.op.replace(attached=False)(*check.inputs) if is_attached else check


def _early_rounds(sides: Sequence[Sequence[Node]]) -> list[Sequence[list[Node]]]:
    """Each side's checks on sizes, in rounds that rely only on earlier ones."""
    first = [list(filter(_reads_no_array, checks)) for checks in sides]
    later = [
        [[check] for check in checks if check not in done and _guards_sizes(check)]
        for checks, done in zip(sides, first)
    ]
    # Work that one side can do without such a check is safe for both.
    return [first, *zip_longest(*later, fillvalue=[])] if all(later) else [first]


def _guards_sizes(check: Node) -> bool:
    if isinstance(check.op, Cond):
        return not branches(check)[1].values  # an early round of an inner branch
    return is_size_check(check)


def _reads_no_array(check: Node) -> bool:
    """Whether a check follows from sizes and scalars alone, and so relies on no other."""

    def is_array_work(node: Node) -> bool:
        return bool(node.shape) or isinstance(node.op, Loop)

    def read_by(node: Node) -> Sequence[Node]:
        return () if is_array_work(node) or isinstance(node.op, AxisSize) else node.inputs

    return not any(map(is_array_work, toposort([check], edges=read_by)))
