"""Gives a loaded program the checks that its operations need, whatever checks its file holds.

Each comes as late as it can, so that the file's own checks, which word an error better, fail first.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

from symcomp.graph import sizes
from symcomp.graph.checks import CheckBits, Require
from symcomp.graph.leaves import AxisSize, Constant
from symcomp.graph.node import Node, outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import Where, operands_and_sizes, rebuild, toposort
from symcomp.ops import views
from symcomp.ops.call import Body, Call, remade
from symcomp.ops.control import Branch, Choose, Cond, Loop, LoopParts, branches, cond
from symcomp.ops.formula import Term
from symcomp.ops.indexing import Gather, Scatter
from symcomp.ops.reduction import reduce_all
from symcomp.rewrite.lifting import Program
from symcomp.storage.operations import preconditions
from symcomp.storage.preconditions import (
    index_limit,
    is_row_of_a_loop,
    same_shapes,
    sequences,
)
from symcomp.tensor.broadcasting import term

_MISFIT = "would leave its arrays: the arguments do not fit, or its file was altered"
_INNER = Require("ValueError", f"an operation of a loop or a branch {_MISFIT}", attached=False)
# Another node, since a variant takes a check out of a loop only if it stands nowhere else.
_OUTER = Require("ValueError", f"an operation {_MISFIT}", attached=False)


def with_derived_checks(program: Program) -> Program:
    deriver = _Deriver()
    new = rebuild(program.roots, visit=deriver.visit)
    values, checks = ([new[root] for root in roots] for roots in program)
    return Program(values, [*map(_outermost, deriver.interleaved(checks, values, done=0))])


def _checked_body(body: Body) -> Body:
    return Body(body.inputs, *with_derived_checks(Program(body.results, body.checks)))


def _outermost(check: Node) -> Node:
    with derived_from(check.origin):
        return _OUTER(*check.inputs) if check.op == _INNER else check


class _Deriver(CheckBits):
    """Knows the derived checks that must precede each node, as a mask of bits in their order."""

    def __init__(self) -> None:
        super().__init__()
        self.masks: dict[Node, int] = {}
        self.before: dict[Node, int] = {}  # besides the preconditions of a node and its operands
        self.raising: set[Node] = set()  # the loops and branches that hold derived checks

    def visit(self, old: Node, node: Node) -> Node:
        with derived_from(old.origin):
            if isinstance(node.op, Loop):
                return self.loop(node)
            if isinstance(node.op, Cond):
                return self.cond(node)
            if isinstance(node.op, Call):
                return remade(node, node.op.body.once(_checked_body), node.inputs)
            if isinstance(node.op, Gather | Scatter):
                return self.unless_no_room(self.clamped(node))
            if isinstance(node.op, sizes.Meet | Choose):
                # The algebra of sizes takes these for lengths, and would drop a check of the sign.
                return node.op(*map(_not_negative, node.inputs))
        return node

    def clamped(self, node: Node) -> Node:
        """Indices from data are clamped as well as checked: work may move ahead of their check."""
        op, x = node.op, node.inputs[0]
        assert isinstance(op, Gather | Scatter)
        indices = node.inputs[1 + isinstance(op, Scatter) :]
        is_row = isinstance(op, Gather) and is_row_of_a_loop(x, indices)
        if not op.in_range or is_row or None not in map(index_limit, indices):
            return node
        safe = op.replace(in_range=False)(*node.inputs)
        limits = (views.spread(term(n).node, index.shape) for index, n in zip(indices, x.shape))
        inside = ((Term(index) >= 0) & (Term(index) < n) for index, n in zip(indices, limits))
        self.mask(node.inputs)
        self.before[safe] = self.require(reduce_all("min", each.node) for each in inside)
        return safe

    def unless_no_room(self, node: Node) -> Node:
        """A scatter into an array whose length comes from data does nothing if that is empty."""
        if not isinstance(node.op, Scatter) or node.op.in_range:
            return node
        base = node.inputs[0]
        room = sizes.size_nodes(base.shape[: len(node.inputs) - 2])
        parts = toposort(room, Where(lambda n: isinstance(n.op, AxisSize)))
        if all(isinstance(n.op, sizes.SizeOp | Constant) for n in parts):
            return node
        has_room = functools.reduce(operator.and_, (Term(n) > 0 for n in room)).node
        return outputs_of(self.cond(cond(has_room, Branch([node], []), Branch([base], []))))[0]

    def loop(self, node: Node) -> Node:
        parts, done = LoopParts.of(node), self.mask(_run_before(node))
        self.mask(parts.body)
        pairs = zip(parts.carries, parts.nexts)
        steady = self.require(c.node for a, b in pairs for c in same_shapes(a.shape, b.shape))
        checks = self.interleaved(parts.checks, parts.body, done)
        parts.checks = list(dict.fromkeys([*checks, *self.listed(steady & ~done)]))
        return self.changed(node, parts.build().node)

    def cond(self, node: Node) -> Node:
        condition, *sides = branches(node)
        done = self.mask(_run_before(node))
        done |= self.mask(sides[0].roots) & self.mask(sides[1].roots)
        new = cond(condition, *(Branch(v, self.interleaved(c, v, done)) for v, c in sides))
        self.before[new] = done
        return self.changed(node, new)

    def changed(self, old: Node, new: Node) -> Node:
        if new is not old:
            self.raising.add(new)
        return new

    def interleaved(self, checks: Sequence[Node], values: Sequence[Node], done: int) -> list[Node]:
        """A block's checks, each after those that it needs, and then those that its values need."""
        found = []
        for roots, own in [*(([check], [check]) for check in checks), (values, [])]:
            mask = self.mask(roots)
            found += [*self.listed(mask & ~done), *own]
            done |= mask
        return list(dict.fromkeys(found))

    def mask(self, roots: Sequence[Node]) -> int:
        for node in toposort(roots, self.masks, _run_before):
            with derived_from(node.origin):
                mask = self.before.get(node, 0) | self.require(preconditions(node))
            mask |= self.bit(node) if node in self.raising else 0
            self.masks[node] = _union(map(self.masks.__getitem__, _run_before(node))) | mask
        return _union(map(self.masks.__getitem__, roots))

    def require(self, conditions: Iterable[Node]) -> int:
        checks = map(_INNER, conditions)
        return _union(self.bit(check) for check in checks if isinstance(check.op, Require))


def _union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


def _not_negative(x: Node) -> Node:
    return sizes.size_node(sizes.maximum(sizes.as_size(x), 0)) if x.dtype == "int64" else x


def _run_before(node: Node) -> Sequence[Node]:
    """What is computed for a node whichever way its own control flow goes."""
    lengths = [n for y in getattr(node, "results", ()) for n in y.shape if isinstance(n, Node)]
    if isinstance(node.op, Loop):
        parts = LoopParts.of(node)
        return [node.inputs[0], *parts.inits, *sequences(parts), *lengths]
    return [*(node.inputs[:1] if isinstance(node.op, Cond) else operands_and_sizes(node)), *lengths]
