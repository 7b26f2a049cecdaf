"""Batching: the same computation along one more, leading axis."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from symcomp.graph import sizes
from symcomp.graph.checks import Require
from symcomp.graph.dtypes import is_differentiable
from symcomp.graph.leaves import AxisSize, Extent, placeholder
from symcomp.graph.node import (
    Checked,
    Identity,
    Node,
    Output,
    Shape,
    Size,
    Type,
    checked,
    outputs_of,
)
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import toposort, with_held, with_inputs
from symcomp.ops import views
from symcomp.ops.call import Body, Call, applied
from symcomp.ops.control import Branch, Cond, Loop, LoopParts, branches, cond, new_carry
from symcomp.ops.formula import fn
from symcomp.ops.indexing import row
from symcomp.ops.joining import Pad
from symcomp.ops.reduction import ArgReduce, reduce_all
from symcomp.ops.schedule import needs
from symcomp.ops.user_functions import UserCall
from symcomp.rewrite.lifting import can_raise
from symcomp.transforms import bodies
from symcomp.transforms.exposing import with_recipe

Nodes = Sequence[Node]


class Lifted(NamedTuple):
    """What stands for a node: `value` has the batch axis if `batched`. A bundle has a list."""

    value: Any
    batched: bool = False


def vectorize(roots: Sequence[Node], batches: Mapping[Node, Node], size: Size) -> list[Node]:
    """The roots for each of `size` values of some nodes, which `batches` holds stacked.

    What cannot run side by side, such as loops of different lengths, runs lane after lane.
    """
    return _vectorize(roots, list(batches), list(batches.values()), [sizes.size_node(size)])


@with_recipe
def _vectorize(roots: Nodes, cases: Nodes, stacks: Nodes, count: Nodes, kept: Nodes) -> list[Node]:
    batches, size = dict(zip(cases, stacks)), sizes.as_size(count[0])
    try:
        return Batcher(size).stacked(roots, {x: Lifted(xs, True) for x, xs in batches.items()})
    except views.Ragged:
        lanes = LoopParts(Identity(), size)
        rows = {x: row(xs, lanes.step) for x, xs in batches.items()}
        lanes.length = checked(sizes.size_node(size), *batches.values())
        message = "cannot vectorize: a result has length {0} in one lane and {1} in another"
        per_lane = bodies.substitute_apart(roots, rows)
        lanes.traced = [bodies.stackable(y, lanes, message) for y in per_lane]
        return lanes.build().traces


def vectorize_over(roots: Sequence[Node], batches: Mapping[Node, Node], shape: Shape) -> list[Node]:
    """`vectorize` over several axes. A batch that has fewer has the last ones of `shape`."""
    current = {x: x for x in batches}
    roots = bodies.substitute_apart(
        roots, {x: xs for x, xs in batches.items() if x.ndim == xs.ndim}
    )
    for depth, size in enumerate(reversed(shape), 1):
        level = {}
        for x, xs in batches.items():
            if (later := xs.ndim - x.ndim - depth) >= 0:
                stack = placeholder(Type(xs.dtype, xs.shape[later:])) if later else xs
                level[current[x]], current[x] = stack, stack
        roots = vectorize(roots, level, size)
    return list(roots)


class Batcher:
    """Applies batching rules. It raises `Ragged` where there is no side-by-side form."""

    def __init__(self, size: Size) -> None:
        self.size = size

    def stacked(self, roots: Sequence[Node], known: MutableMapping[Node, Lifted]) -> list[Node]:
        return [self.with_axis(lifted) for lifted in self.lift(roots, known)]

    def with_axis(self, lifted: Lifted) -> Node:
        return lifted.value if lifted.batched else views.spread(lifted.value, (self.size,))

    def lift(self, roots: Sequence[Node], known: MutableMapping[Node, Lifted]) -> list[Lifted]:
        for node in toposort(roots, known, bodies.outer_operands):
            with derived_from(node.origin):
                known[node] = self.visit(node, known)
        return [known[root] for root in roots]

    def visit(self, node: Node, known: MutableMapping[Node, Lifted]) -> Lifted:
        op = node.op
        if isinstance(op, Loop):
            return self.loop(node, known)
        if op.dormant:
            return Lifted(node)
        operands = [known[operand] for operand in node.inputs]
        if isinstance(op, Output) and isinstance(operands[0].value, list):
            return operands[0].value[op.index]
        if isinstance(op, Cond) and any(x.batched or isinstance(x.value, list) for x in operands):
            return self.cond(node, known)
        values, batched = [x.value for x in operands], [x.batched for x in operands]
        if not any(batched):
            return Lifted(with_inputs(node, values))
        if op.marks:
            return operands[0]
        if isinstance(op, AxisSize):
            return Lifted(sizes.size_node(values[0].shape[op.axis + 1]))
        if isinstance(op, Checked):
            return Lifted(checked(*values), batched[0])
        if isinstance(op, Require):
            return Lifted(self.require(op, operands))
        if isinstance(op, sizes.SizeOp):
            raise views.Ragged("a size differs along the batch")
        if isinstance(op, Call):
            body, flags = op.body.once(_batched, *batched)
            found = applied(body, [sizes.size_node(self.size), *values], node.name)
            return Lifted(list(map(Lifted, found, flags)), True)
        result = op.batch(values, batched, self.size)
        if hasattr(node, "results"):
            results = result if isinstance(result, list) else outputs_of(result)
            return Lifted([Lifted(x, True) for x in results], True)
        return Lifted(result, True)

    def require(self, op: Require, operands: Sequence[Lifted]) -> Node:
        """The check of every lane, with the details of the first that fails."""
        passed = self.with_axis(operands[0])
        first = ArgReduce("min", 0)(passed)
        details = (
            row(_with_spare_lane(x.value), first) if x.batched else x.value for x in operands[1:]
        )
        return op(reduce_all("min", passed), *details)

    def cond(self, node: Node, known: Mapping[Node, Lifted]) -> Lifted:
        condition, then, otherwise = branches(node)
        if any(map(can_raise, [*then.checks, *otherwise.checks])):
            raise views.Ragged("a branch has checks of its own")
        pairs = [(known[a], known[b]) for a, b in zip(then.values, otherwise.values)]
        chosen, per_lane = known[condition]
        flags = [per_lane or a.batched or b.batched for a, b in pairs]
        sides = [
            [self.with_axis(pair[k]) if flag else pair[k].value for pair, flag in zip(pairs, flags)]
            for k in (0, 1)
        ]
        if not per_lane:
            earlier = [known[x].value for x in then.checks if is_differentiable(x.dtype)]
            results = outputs_of(cond(chosen, *(Branch(side, earlier) for side in sides)))
            return Lifted([Lifted(*pair) for pair in zip(results, flags)], True)
        # Running both sides is safe only if neither can raise, loop for ever, or differ in shape.
        inside = toposort([*then.values, *otherwise.values], set(needs(node)), with_held)
        if any(isinstance(n.op, Require | Loop | UserCall) for n in inside) or any(
            a.shape != b.shape for a, b in zip(*sides)
        ):
            raise views.Ragged("the lanes take different branches")
        masks = (views.restore_axes(chosen, range(1, a.ndim), a.shape) for a in sides[0])
        return Lifted([Lifted(fn.where(*x).node, True) for x in zip(masks, *sides)], True)

    def loop(self, node: Node, known: MutableMapping[Node, Lifted]) -> Lifted:
        old, outer = LoopParts.of(node), bodies.outer_operands(node)
        if all(known[operand].value is operand for operand in outer):
            return Lifted(node)
        affected = bodies.reached(old, [x for x in outer if known[x].batched])
        length, varies = known[node.inputs[0]]
        if varies or not all(isinstance(check.op, Require) for check in old.checks):
            raise views.Ragged("the lanes run for different numbers of steps, or may fail within")
        new = LoopParts(Identity(), length, reverse=old.reverse)
        inner = ChainMap({old.step: Lifted(new.step)}, known)
        flags = [carry in affected for carry in old.carries]
        for carry, init, flag in zip(old.carries, old.inits, flags):
            shape = sizes.as_shape(x.value for x in self.lift(carry.inputs, known))
            kind = Type(carry.dtype, (self.size, *shape) if flag else shape)
            new.carries.append(new_carry(new.scope, kind, carry.name))
            new.inits.append(self.with_axis(known[init]) if flag else known[init].value)
            inner[carry] = Lifted(new.carries[-1], flag)
        nexts, traced = self.lift(old.nexts, inner), self.lift(old.traced, inner)
        new.nexts = [self.with_axis(x) if flag else x.value for x, flag in zip(nexts, flags)]
        new.traced = [y.value for y in traced]
        new.checks = [check.value for check in self.lift(old.checks, inner)]
        if old.until is not None:
            [(new.until, varies)] = self.lift([old.until], inner)
            if varies:
                raise views.Ragged("the lanes stop at different steps")
        built = new.build()
        traces = (
            Lifted(views.move_axis(trace, 1, 0) if y.batched else trace, y.batched)
            for trace, y in zip(built.traces, traced)
        )
        return Lifted([*map(Lifted, built.finals, flags), *traces, Lifted(built.count)], True)


def _batched(body: Body, *batched: bool) -> tuple[Body, list[bool]]:
    """The body for a number of lanes, which is its first input, and which results have the axis."""
    size = Extent(Identity())()
    stacks = {
        x: Lifted(placeholder(Type(x.dtype, (size, *x.shape)), x.name), True)
        for x in itertools.compress(body.inputs, batched)
    }
    found = Batcher(size).lift(body.results, dict(stacks))
    inputs = (stacks[x].value if x in stacks else x for x in body.inputs)
    return Body([size, *inputs], (y.value for y in found)), [y.batched for y in found]


def _with_spare_lane(x: Node) -> Node:
    """`x` and one more element, so that position 0 exists even in an empty batch."""
    return Pad(0)(x, *sizes.size_nodes([0, sizes.add(x.shape[0], 1)]))
