"""The forward derivative: tangents of results from tangents of operands."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from contextvars import ContextVar
from typing import Any

from symcomp.graph import sizes
from symcomp.graph.checks import is_size_check
from symcomp.graph.dtypes import COMPLEX, is_differentiable
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import BUNDLE, Identity, Node, Op, Output, outputs_of
from symcomp.graph.origin import derived_from
from symcomp.graph.settings import config
from symcomp.graph.traverse import rebuild, substitute, toposort
from symcomp.ops import complex_factorizations, masks, views
from symcomp.ops.call import Body, Call, applied, has_plain_sizes, remade
from symcomp.ops.chain import Chain
from symcomp.ops.control import (
    Branch,
    Cond,
    Loop,
    LoopParts,
    branches,
    cond,
    new_carry,
)
from symcomp.ops.elementwise import Cast, Pointwise, or_zeros
from symcomp.ops.indexing import row
from symcomp.ops.joining import Pad
from symcomp.ops.routine import Routine
from symcomp.ops.schedule import needs
from symcomp.rewrite.barriers import antilogarithm
from symcomp.rewrite.hoisted_checks import always_run
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.phases import UserRules, run_phase, stabilize_phase
from symcomp.rewrite.splitting import split
from symcomp.rewrite.user_rules import rules_in_force
from symcomp.transforms import bodies
from symcomp.transforms.calls import inlined, is_costly
from symcomp.transforms.custom import Custom
from symcomp.transforms.implicit import Implicit
from symcomp.transforms.updates import recorded, swept

# A tangent, None for zero, or a list of those for a bundle.
Known = MutableMapping[Node, Any]
# A body keeps the residuals of a call with up to this many, or they could double at each level.
_MOST_NESTED = 64
# More are a long formula, which runs fused. An array for each part would be slow to compile.
_MOST_POINTWISE = 16
# False within one `grad(stabilize=False)`, for its thread alone.
stabilizing = ContextVar("stabilizing", default=True)


class Jvp:
    """Pushes tangents through a graph without attached checks."""

    def __init__(self) -> None:
        # With the seeds, these are the sources of all that is linear in the result. They are
        # known by their operations, since an outer loop may rewrite their sizes.
        self.tangent_carries: set[Op] = set()
        self.loop_operands: dict[Node, Sequence[Node]] = {}
        self.swept: set[Node] = set()  # the arrays that loops only update

    def operands(self, node: Node) -> Sequence[Node]:
        """What a node's tangent can come from. A custom derivative shields its body."""
        if node.dtype != BUNDLE and not is_differentiable(node.dtype):
            return ()
        if isinstance(node.op, Custom):
            return node.inputs[len(node.op.derivative.outputs) :]
        if not isinstance(node.op, Loop):
            return node.inputs[isinstance(node.op, Implicit) :]
        if node not in self.loop_operands:
            parts = LoopParts.of(node)
            results = [*parts.nexts, *parts.traced]
            body = toposort(results, bodies.outside(parts.scope), self.operands)
            read = dict.fromkeys([*results, *(x for n in body for x in self.operands(n))])
            self.loop_operands[node] = [
                *parts.inits,
                *(x for x in read if parts.scope not in x.free),
            ]
        return self.loop_operands[node]

    def push(self, roots: Sequence[Node], known: Known) -> list[Any]:
        """The tangents of the roots. `known` holds the seeds, and gains what is derived."""
        for node in toposort(roots, known, self.operands):
            known[node] = None
            if any(known[x] is not None for x in self.operands(node)):
                with derived_from(node.origin, in_gradient=True):
                    known[node] = self.tangent(node, known)
        return [known[root] for root in roots]

    def tangent(self, node: Node, known: Known) -> Any:
        if isinstance(node.op, Output):
            return known[node.inputs[0]][node.op.index]
        if isinstance(node.op, Loop):
            return self.loop(LoopParts.of(node), known)
        if isinstance(node.op, Cond):
            return self.cond(node, known)
        if isinstance(node.op, Call):
            return self.call(node, node.op.body, known)
        if isinstance(node.op, Implicit):
            residuals, jacobian = node.op.equations(node)
            [call] = residuals.inputs
            [moved] = self.tangent(call, known)  # with the solution fixed: it has no tangent yet
            return moved and views.conform(node.op.correction(jacobian, moved), node.shape)
        if node.op.label in complex_factorizations.TANGENTS and node.inputs[0].dtype in COMPLEX:
            return complex_factorizations.tangents(node, known[node.inputs[0]])
        if (model := antilogarithm(node)) and (slope := known.get(model)):
            return Cast(node.dtype)(slope)
        if node.op.label == "scale":
            first, second = node.inputs
            node = Chain.of(first, second, masks.nonzero(first))
        return node.op.forward(node, [known.get(operand) for operand in node.inputs])

    def call(self, node: Node, body: Body, known: Known) -> list[Node | None]:
        tangents = [known[x] for x in node.inputs]
        rules = rules_in_force() if config.stabilize and stabilizing.get() else None
        linear, active, carries = body.once(_linear, tuple(map(bool, tangents)), rules)
        self.tangent_carries |= carries
        whole = remade(node, body.once(_stabilized, rules)[1], node.inputs)
        operands = [*node.inputs, *outputs_of(whole)[len(body.results) :], *filter(None, tangents)]
        name = node.name and f"{node.name}_pushforward"
        found = iter(applied(linear, operands, name))
        return [next(found) if is_active else None for is_active in active]

    def cond(self, node: Node, known: Known) -> list[Node | None]:
        condition, then, otherwise = branches(node)
        pairs = enumerate(zip(then.values, otherwise.values))
        active = [k for k, (a, b) in pairs if known[a] is not None or known[b] is not None]
        sides = ([side.values[k] for k in active] for side in (then, otherwise))
        # What runs before the primal branch runs before this one too. Were it left to the side
        # that uses it, a chain of branches would repeat the primal chain within each.
        earlier = [x for x in needs(node) if x.inputs and is_differentiable(x.dtype)]
        earlier = [x for x in earlier if x not in self.swept]  # or they would be traced whole
        # Checks on both sides keep the work that the two share from leaving a loop without them.
        own = [list(filter(is_size_check, side.checks)) for side in (then, otherwise)]
        kept = ([*earlier, *checks] if all(own) else earlier for checks in own)
        bundle = cond(
            condition, *map(Branch, (or_zeros([known[x] for x in xs], xs) for xs in sides), kept)
        )
        found = dict(zip(active, outputs_of(bundle)))
        return [found.get(k) for k in range(len(then.values))]

    def loop(self, primal: LoopParts, known: Known) -> list[Node | None]:
        """A second loop, linear in the tangents, that reads the first one's carries from traces."""
        scope = Identity()
        self.swept |= swept(primal)
        seeds = {c: new_carry(scope, c.type) for c in primal.carries if is_differentiable(c.dtype)}
        sources = [x for x in (*primal.inits, *bodies.invariants(primal)) if known.get(x)]
        affected = bodies.reached(primal, sources)
        active = [k for k, c in enumerate(primal.carries) if c in seeds and c in affected]
        inner: Known = ChainMap(dict.fromkeys(primal.carries), known)
        inner.update({primal.carries[k]: seeds[primal.carries[k]] for k in active})
        nexts = [primal.nexts[k] for k in active]
        nexts = or_zeros(self.push(nexts, inner), nexts)
        traced = {k: t for k, t in enumerate(self.push(primal.traced, inner)) if t is not None}

        record, kept = recorded(primal, self.swept)
        length = whole = primal.length
        if primal.until is not None:
            # A trace's tangent has only the rows that were filled, by whichever copy of the loop.
            length = sizes.as_size(record.count)
            whole = sizes.maximum(length, primal.build().count)
        linear = LoopParts(scope, length, reverse=primal.reverse)
        history = dict(zip(kept, record.filled()[len(primal.traced) :]))

        def reread(old: Node, x: Node) -> Node:
            return views.conform(row(history[old], linear.step), x.shape) if old in history else x

        body = [*nexts, *traced.values()]
        new = rebuild(body, {primal.step: linear.step}, reread, bodies.outside(primal.scope))
        body = [new.get(x, x) for x in body]
        inits = [primal.inits[k] for k in active]
        linear.carries = [seeds[primal.carries[k]] for k in active]
        linear.inits = or_zeros([known[init] for init in inits], inits)
        linear.nexts, linear.traced = body[: len(active)], body[len(active) :]
        self.tangent_carries.update(carry.op for carry in linear.carries)

        results = linear.build()
        rows = sizes.size_nodes([0, whole])
        finals = dict(zip(active, results.finals))
        traces = {k: Pad(0)(trace, *rows) for k, trace in zip(traced, results.traces)}
        return [
            *map(finals.get, range(len(primal.carries))),
            *map(traces.get, range(len(primal.traced))),
            None,
        ]


def _stabilized(body: Body, rules: UserRules) -> tuple[list[Node], Body, list[Node]]:
    """A body's plain values, stabilized unless `rules` is None; the body that also gives the
    residuals, which a derivative need not compute again; and those as parts of the values.
    """
    formulas = {held: x for x, held in body.residuals.items()}
    values = split(lift_checks(inlined(substitute(body.results, formulas))).values)
    if rules is not None:
        values = run_phase(stabilize_phase(rules), values)
    kept = [x for x in dict.fromkeys(_residuals(values, rules)) if has_plain_sizes([x])]
    if sum(isinstance(x.op, Pointwise) for x in kept) > _MOST_POINTWISE:
        kept = [x for x in kept if not isinstance(x.op, Pointwise)]
    whole = Body(body.inputs, [*body.results, *substitute(kept, body.residuals)])
    whole.residuals = body.residuals
    return values, whole if kept else body, kept


def _residuals(values: Sequence[Node], rules: UserRules) -> Iterator[Node]:
    """What is better kept than computed twice. An array of all pairs is not, for its memory."""
    spread: set[Node] = set()
    for x in toposort(values, edges=always_run):
        repeats = x.ndim > 1 and {y in spread for y in x.inputs if y.shape} == {True}
        if isinstance(x.op, Loop):
            yield from recorded(LoopParts.of(x))[0].filled()
        elif isinstance(x.op, Call):
            whole = x.op.body.once(_stabilized, rules)[1]
            if len(whole.results) <= _MOST_NESTED:
                yield from outputs_of(remade(x, whole, x.inputs))
        elif isinstance(x.op, views.Broadcast) or (repeats and not isinstance(x.op, Routine)):
            spread.add(x)
        elif is_costly(x):
            yield x


def _linear(
    body: Body, given: Sequence[bool], rules: UserRules
) -> tuple[Body, list[bool], set[Op]]:
    """The body of the tangents that follow from those `given`, which results have one, and the
    carries that hold tangents. It takes the inputs, then the residuals, and then the tangents.
    """
    values, _, kept = body.once(_stabilized, rules)
    seeds = {x: placeholder(x.type) for x in itertools.compress(body.inputs, given)}
    jvp = Jvp()
    tangents = jvp.push(values, dict(seeds))
    residuals = {x: placeholder(x.type, x.name) for x in kept}
    results = [views.conform(t, y.shape) for t, y in zip(tangents, body.results) if t]
    linear = Body([*body.inputs, *residuals.values(), *seeds.values()], results)
    linear.residuals = residuals | body.residuals
    return linear, list(map(bool, tangents)), jvp.tangent_carries
