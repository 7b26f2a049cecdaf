"""Transposition: runs a linear graph backwards, from cotangents of results to those of seeds."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.dtypes import accumulator, sums_wider
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import BUNDLE, Node, Op, Output, Type, outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.traverse import Either, Where, dependents, toposort
from symcomp.ops import views
from symcomp.ops.call import Body, Call, applied
from symcomp.ops.control import Branch, Cond, Loop, LoopParts, branches, cond, new_carry
from symcomp.ops.elementwise import Cast, add_all, or_zeros, zeros_like
from symcomp.ops.formula import Term
from symcomp.ops.indexing import Gather, Scatter, row
from symcomp.ops.joining import Pad
from symcomp.ops.reduction import Reduce, Shrink
from symcomp.ops.schedule import is_large, lazy_invariants, needs, schedule
from symcomp.transforms import bodies
from symcomp.transforms.lazy_reads import add_flags, is_read, with_shared

Pairs = Iterable[tuple[Node | None, Node | None]]  # (linear node, its cotangent)
Totals = dict[Node, Any]  # of the cotangents of each node. A bundle has a list


def transpose(
    results: Sequence[Node | None],
    cotangents: Sequence[Node | None],
    seeds: Sequence[Node],
    linear_carries: Container[Op] = (),
) -> list[Node | None]:
    """The cotangents of the seeds, None for zero, where `results` are linear in them."""
    order = toposort(result for result in results if result is not None)
    linear = dependents(order, [*seeds, *(node for node in order if node.op in linear_carries)])
    found = _Transposer(linear, linear_carries).pull(zip(results, cotangents), set(seeds))
    return [found.get(seed) for seed in seeds]


def _shaped(cotangent: Node | None, like: Node) -> Node | None:
    return cotangent and views.conform(cotangent, like.shape)


class _Transposer:
    def __init__(self, linear: set[Node], carries: Container[Op]) -> None:
        self.linear, self.carries = linear, carries
        self.nonlinear = Where(lambda node: node not in linear)

    def pull(self, pairs: Pairs, boundary: Container[Node]) -> Totals:
        """Transposes one block, and gives the cotangents that reach its boundary."""
        given = [(node, cotangent) for node, cotangent in pairs if node and cotangent]
        done = Either(boundary, self.nonlinear)
        order, were_read = with_shared(schedule([node for node, _ in given], done), done)
        waiting = set(order)
        before = Either(boundary, waiting)
        totals: Totals = {}
        self.gather(totals, given, waiting)
        for node in reversed(order):
            waiting.remove(node)
            if (cotangent := totals.pop(node, None)) is not None:
                with derived_from(node.origin, in_gradient=True):
                    if node in were_read:
                        each = zip(outputs_of(node), cotangent) if node.dtype == BUNDLE else None
                        sums = {x: y for x, y in each or [(node, cotangent)] if y}
                        found = self.if_read(were_read[node], sums, before, totals)
                    else:
                        found = self.step(node, cotangent, before, totals)
                    self.gather(totals, found, waiting)
        return totals

    def gather(self, totals: Totals, pairs: Pairs, waiting: Container[Node]) -> None:
        for node, cotangent in pairs:
            if node is None or node not in self.linear or cotangent is None:
                continue
            # Straight to the bundle: a result that only one branch reads is not in this block.
            if isinstance(node.op, Output) and (bundle := node.inputs[0]) in waiting:
                results = totals.setdefault(bundle, [None] * len(bundle.results))
                results[node.op.index] = add_all([results[node.op.index], cotangent])
            elif node in totals and totals[node].dtype != cotangent.dtype:
                totals[node] = _plus(totals[node], cotangent)
            else:
                totals[node] = add_all([totals.get(node), cotangent])

    def step(self, node: Node, cotangent: Any, before: Container[Node], totals: Totals) -> Pairs:
        if isinstance(node.op, Loop):
            return self.loop(node, cotangent, before, totals)
        if isinstance(node.op, Cond):
            return self.cond(node, cotangent, before, totals)
        if isinstance(node.op, views.Broadcast | views.Stretch | views.Slice):
            return [(node.inputs[0], _through_view(node, cotangent))]
        linear = [operand in self.linear for operand in node.inputs]
        if isinstance(node.op, Call):
            return self.call(node, node.op.body, cotangent, linear)
        return zip(node.inputs, node.op.transpose(node, cotangent, linear))

    def call(self, node: Node, body: Body, cotangents: list[Any], linear: list[bool]) -> Pairs:
        given = tuple(map(bool, cotangents))
        backward, reached = body.once(_transposed, tuple(linear), given, carries=self.carries)
        fixed = [x for x in node.inputs if x not in self.linear]
        name = node.name and node.name.removesuffix("pushforward") + "pullback"
        found = applied(backward, [*fixed, *filter(None, cotangents)], name)
        return zip((node.inputs[k] for k in reached), found)

    def boundary(self, before: Container[Node]) -> Where:
        """What runs before a loop or branch. A bundle there is met through its results."""
        return Where(lambda n: n in before or (isinstance(n.op, Output) and n.inputs[0] in before))

    def looked_up(self, node: Node, roots: Iterable[Node], boundary: Container[Node]) -> list[Node]:
        """The large arrays from before a loop or a branch that it reads in part, or only at times.

        Their totals so far are handed in, so that it adds to those and needs no array of zeros.
        """
        inside = toposort(roots, Either(boundary, self.nonlinear))
        picked = {x.inputs[0] for x in inside if isinstance(x.op, Gather | views.Slice)}
        always = set(needs(node)) - picked
        read = (x for user in inside for x in user.inputs if x not in always)
        return [x for x in dict.fromkeys(read) if x in boundary and is_large(x)]

    def cond(
        self, node: Node, cotangents: list[Any], before: Container[Node], totals: Totals
    ) -> Pairs:
        (condition, *sides), earlier = branches(node), self.boundary(before)
        results = [y for side in sides for y, has in zip(side.values, cotangents) if has]
        tables = self.looked_up(node, results, earlier) if node.free else []
        running = [(x, _taken(totals, x)) for x in tables]
        # Within a branch, a size that depends on the condition is that branch's own.
        pairs = (zip(side.values, map(_shaped, cotangents, side.values)) for side in sides)
        found = [self.pull([*running, *side], earlier) for side in pairs]
        reached = list(found[0] | found[1])
        values = (
            Branch(or_zeros([totals.get(x) for x in reached], reached), side.checks)
            for totals, side in zip(found, sides)
        )
        return zip(reached, outputs_of(cond(condition, *values)))

    def loop(
        self, loop: Node, cotangents: list[Any], before: Container[Node], totals: Totals
    ) -> Pairs:
        """The loop in the other direction. It stacks or sums the cotangents of what is outside."""
        ahead = LoopParts.of(loop)
        count, step, earlier = len(ahead.carries), ahead.step, self.boundary(before)
        back = LoopParts(ahead.scope, ahead.length, reverse=not ahead.reverse)
        # A carry that is only handed on is a parameter, whose cotangent is a long sum too.
        handed_on = [carry is value for carry, value in zip(ahead.carries, ahead.nexts)]
        inits = zip(or_zeros(cotangents[:count], ahead.carries), handed_on)
        back.inits = [Cast(accumulator(x.dtype))(x) if wide else x for x, wide in inits]
        back.carries = [
            new_carry(back.scope, Type(init.dtype, carry.shape))
            for init, carry in zip(back.inits, ahead.carries)
        ]
        passed = [None if wide else carry for carry, wide in zip(back.carries, handed_on)]
        rows = [trace and row(trace, step) for trace in cotangents[count:]]
        lazy = self.boundary(self.linear.intersection(lazy_invariants(ahead, earlier, loop.free)))

        def is_boundary(node: Node) -> bool:
            # A cheap invariant that only a branch computes is transposed in that branch.
            sequence = bodies.sequence_of(node, ahead)
            return node in earlier or node in lazy or (sequence is not None and sequence in earlier)

        def new_total(x: Node) -> Node:
            return new_carry(back.scope, Type(accumulator(x.dtype), x.shape))

        pairs = [pair for pair in zip([*ahead.nexts, *ahead.traced], [*passed, *rows]) if pair[1]]
        tables = self.looked_up(loop, (y for y, _ in pairs), Where(is_boundary))
        running = {x: new_total(x) for x in tables if ahead.scope not in x.free}
        boundary = Either(set(ahead.carries), Where(is_boundary))
        found = self.pull([*running.items(), *pairs], boundary)
        for carry, total, wide in zip(ahead.carries, back.carries, handed_on):
            term = found.pop(carry, None)
            back.nexts.append(_plus(total, term) if wide else term or zeros_like(carry))
        summed: dict[Node, str] = {}  # with the dtype of the total that is given back
        stacked: list[Node] = []
        for node, cotangent in found.items():
            if (sequence := bodies.sequence_of(node, ahead)) is not None:
                stacked.append(sequence)
                back.traced.append(views.conform(cotangent, node.shape))
            elif cotangent is not (total := running.get(node) or new_total(node)):
                first = _taken(totals, node) if node in running else None
                summed[node] = (first or node).dtype
                back.carries.append(total)
                back.inits.append(Cast(total.dtype)(first) if first else zeros_like(total))
                back.nexts.append(cotangent if node in running else _plus(total, cotangent))
        roots, done = [y for y, _ in pairs], Either(boundary, self.nonlinear)
        reads = {x: is_read(x, roots, done) for x in summed if x in lazy}
        flags = list(dict.fromkeys(reads.values()))
        were_read = add_flags(back, flags)
        results = back.build()
        padded = [
            Pad(0)(trace, *sizes.size_nodes([0, sequence.shape[0]]))
            for sequence, trace in zip(stacked, results.traces)
        ]
        dtypes = [*(x.dtype for x in ahead.inits), *summed.values()]
        finals = [Cast(dtype)(y) for dtype, y in zip(dtypes, results.finals)]
        found_for = list(zip([*ahead.inits, *summed, *stacked], [*finals, *padded]))
        ordered = found_for[count:] + found_for[:count]  # a total is first, since it may be wider
        yield from ((x, y) for x, y in ordered if x not in reads)
        for flag, was_read in zip(flags, were_read):
            # What only branches read is transposed once for all steps, if any took such a branch.
            sums = {x: y for x, y in ordered if reads.get(x) is flag}
            yield from self.if_read(was_read, sums, before, totals)

    def if_read(
        self, flag: Node, sums: dict[Node, Node], before: Container[Node], totals: Totals
    ) -> Pairs:
        """Transposes values that were computed only if the flag holds, from their totals."""
        once = cond(flag, Branch([*sums], []), Branch([*map(zeros_like, sums)], []))
        return self.cond(once, [*sums.values()], before, totals)


def _taken(totals: Totals, node: Node) -> Node | None:
    """Removes the total of a node's cotangents so far, and gives it."""
    if isinstance(node.op, Output) and (results := totals.get(node.inputs[0])):
        total, results[node.op.index] = results[node.op.index], None
        return total
    return totals.pop(node, None)


def _through_view(node: Node, cotangent: Node) -> Node:
    """What a view repeats is summed, and what it drops is zero."""
    op: Any = node.op
    if isinstance(op, views.Broadcast):
        return Reduce("sum", op.axes)(cotangent)
    length = sizes.size_node(node.inputs[0].shape[op.axis])
    if isinstance(op, views.Stretch):
        return Shrink(op.axis)(cotangent, length)
    return Pad(op.axis, op.step)(cotangent, node.inputs[1], length)


def _transposed(
    body: Body, linear: Sequence[bool], given: Sequence[bool], carries: Container[Op]
) -> tuple[Body, list[int]]:
    """The body from the cotangents that are `given` to those of the inputs at some positions."""
    cotangents = [placeholder(y.type) if has else None for y, has in zip(body.results, given)]
    seeds = {k: x for k, x in enumerate(body.inputs) if linear[k]}
    found = zip(seeds, transpose(body.results, cotangents, list(seeds.values()), carries))
    reached = {k: views.conform(total, seeds[k].shape) for k, total in found if total}
    fixed = [x for k, x in enumerate(body.inputs) if k not in seeds]
    backward = Body([*fixed, *filter(None, cotangents)], reached.values())
    backward.residuals = body.residuals
    return backward, list(reached)


def _plus(total: Node, term: Node | None) -> Node:
    return total if term is None else (Term(total) + _widened(term)).node


def _widened(term: Node) -> Node:
    """A term of a sum over steps, in its accumulator. One that touches few elements still does."""

    def placed(node: Node) -> Sequence[Node]:
        if node.op.label == "add" or (isinstance(node.op, Scatter) and node.op.mode == "add"):
            return node.inputs[:2]
        return node.inputs[:1] if isinstance(node.op, Pad) else ()

    if not sums_wider(term.dtype):
        return term
    widen = Cast(accumulator(term.dtype))
    wide: dict[Node, Node] = {}
    for node in toposort([term], edges=placed):
        parts = [wide[x] for x in placed(node)]
        wide[node] = node.op(*parts, *node.inputs[len(parts) :]) if parts else widen(node)
    return wide[term]
