"""Gives the traces of a loop that can stop early room for the steps that it takes, not for all.

Memory cannot grow within a GPU's kernel, or between a plan's slots. So the loop first runs without
its traces, only to count. The second run gives all the results, and has its own `until`.
"""

from __future__ import annotations

import dataclasses

from symcomp.graph import sizes
from symcomp.graph.checks import Require
from symcomp.graph.node import outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import toposort
from symcomp.ops.control import Filled, Loop, LoopParts
from symcomp.ops.formula import fn
from symcomp.rewrite.lifting import Program
from symcomp.transforms.loop_pruning import redirect

# The two runs may round a sum differently, so the second has room for twice the count and these.
_SPARE_STEPS = 16
_OUTRUN = Require(
    "ValueError",
    "a loop runs twice to size its trace, but ran far longer the second time; "
    "its step must give the same results for the same values",
    attached=False,
)


def fit_traces(program: Program) -> Program:
    """Changes the loops with `until` whose traces are read only as far as they are filled."""
    order = toposort(program.roots)
    loops = {node: LoopParts.of(node) for node in order if isinstance(node.op, Loop)}
    loops = {node: parts for node, parts in loops.items() if parts.until and parts.traced}
    owners = {y: node for node, parts in loops.items() for y in parts.build().traces}
    for node in order:
        for loop in filter(None, map(owners.get, node.inputs)):
            if not isinstance(node.op, Filled) or node.inputs[1] is not outputs_of(loop)[-1]:
                loops.pop(loop, None)
    moves = {}
    for node, parts in loops.items():
        with derived_from(node.origin):
            moves[node] = _counted_first(parts).build().node
    return redirect(program, moves) if moves else program


def _counted_first(loop: LoopParts) -> LoopParts:
    row = sizes.total(sizes.product(y.shape) for y in loop.traced)
    unasked = sizes.quotient(Filled.SMALL, sizes.maximum(row, 1))  # rows that are not worth a count
    if sizes.at_least(unasked, loop.length):
        return loop
    length = sizes.size_node(loop.length)
    is_long = fn.less(sizes.size_node(unasked), length).node
    counted = sizes.as_size(fn.where(is_long, length, 0).node)
    count = dataclasses.replace(loop, length=counted, traced=[]).build().count
    room = sizes.add(unasked, sizes.multiply(2, count), _SPARE_STEPS)
    fits = _OUTRUN(fn.less(loop.step, sizes.size_node(sizes.add(room, -1))).node)
    steps = sizes.minimum(loop.length, room)
    return dataclasses.replace(loop, length=steps, checks=[fits, *loop.checks])
