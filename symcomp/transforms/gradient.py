"""Derivatives of whole graphs in both modes, stabilized first and with their checks kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symcomp.graph.checks import Require
from symcomp.graph.collecting import without_collector
from symcomp.graph.dtypes import is_differentiable
from symcomp.graph.leaves import placeholder
from symcomp.graph.node import Node, checked
from symcomp.graph.settings import config
from symcomp.graph.traverse import (
    UNGUARDED,
    Either,
    Where,
    rebuild,
    toposort,
    with_inputs,
)
from symcomp.ops import views
from symcomp.ops.control import Step
from symcomp.ops.elementwise import add_all, zeros_like
from symcomp.ops.indexing import Gather
from symcomp.rewrite.hoisted_checks import check_sizes_before_loops
from symcomp.rewrite.phases import run_phase, stabilize_phase
from symcomp.rewrite.splitting import split
from symcomp.transforms.exposing import depends_on, expose, with_recipe
from symcomp.transforms.jvp import Jvp, stabilizing
from symcomp.transforms.masking import with_masks
from symcomp.transforms.pinned import Pins, released
from symcomp.transforms.taps import Tapped
from symcomp.transforms.transpose import transpose

Nodes = Sequence[Node]


@without_collector
def pushforward(
    outputs: Nodes, wrt: Nodes, tangents: Nodes, constants: Nodes = ()
) -> list[Node | None]:
    """Jacobian-vector products; None where an output does not depend on `wrt` at all."""
    constants = [x for x in constants if is_differentiable(x.dtype)]
    return _pushforward(outputs, wrt, tangents, constants, kept=[*wrt, *constants])


@without_collector
def pullback(
    outputs: Nodes, wrt: Nodes, cotangents: Nodes, constants: Nodes = ()
) -> list[Node | None]:
    """Vector-Jacobian products; None where no output depends on a variable at all."""
    constants = [x for x in constants if is_differentiable(x.dtype)]
    return _pullback(outputs, wrt, cotangents, constants, kept=[*wrt, *constants])


@with_recipe
def _pushforward(
    outputs: Nodes, wrt: Nodes, tangents: Nodes, constants: Nodes, kept: Nodes
) -> list[Node | None]:
    linear = _Linearized(outputs, wrt, tangents, constants, kept)
    given: dict[Node, Any] = {}
    for seed, tangent in zip(linear.seeds, linear.directions):
        given[seed] = add_all([given.get(seed), tangent])
    found = linear.finish(linear.tangents, outputs, given, reverse=False)
    linked = [d is None and any(depends_on([y], wrt)) for d, y in zip(found, outputs)]
    return linear.with_zeros(found, outputs, linked)


@with_recipe
def _pullback(
    outputs: Nodes, wrt: Nodes, cotangents: Nodes, constants: Nodes, kept: Nodes
) -> list[Node | None]:
    linear = _Linearized(outputs, wrt, cotangents, constants, kept)
    given = {placeholder(x.type): x for x in linear.directions}
    found = transpose(linear.tangents, list(given), linear.seeds, linear.jvp.tangent_carries)
    found = linear.finish(found, wrt, given, reverse=True)
    return found if all(found) else linear.with_zeros(found, wrt, depends_on(outputs, wrt))


class _Linearized:
    """The `tangents` of some outputs, linear in `seeds` that stand for the tangents of `wrt`.

    `directions` are the plain forms of the tangents or cotangents that the user gives.
    """

    def __init__(
        self, outputs: Nodes, wrt: Nodes, directions: Nodes, constants: Nodes, kept: Nodes
    ) -> None:
        count, variables = len(outputs), [*wrt, *constants, *kept]
        self.witnesses = [*check_sizes_before_loops(outputs), *directions]
        roots, exposed = expose([*outputs, *directions], variables)
        hoisted = check_sizes_before_loops([*roots[:count], *exposed])
        roots[:count] = hoisted[:count]
        points = hoisted[count : count + len(wrt)]
        rows = _rows_of_open_loops(roots[:count], points)
        taps = {x: x for x in rows} | dict(zip([*exposed, *hoisted[count:]], variables * 2))
        taps = {form: x for form, x in taps.items() if is_differentiable(x.dtype) or x in kept}
        self.tapped = Tapped([*roots, *points], taps, frozen={*constants, *rows})
        plain, probes = self.tapped.values, self.tapped.probes
        values, self.directions = split(plain[:count]), plain[count : len(roots)]
        if config.stabilize and stabilizing.get():
            values = run_phase(stabilize_phase(), values)
        seeds = {x: placeholder(point.type) for x, point in zip(wrt, plain[len(roots) :])}
        self.seeds, self.jvp = [seeds[x] for x in wrt], Jvp()
        given = {probes[x]: seed for x, seed in seeds.items() if x in probes}
        self.pins = Pins(given)
        self.tangents = self.jvp.push(released(values, given), given)

    def finish(
        self,
        derivatives: Sequence[Node | None],
        like: Nodes,
        seeds: dict[Node, Node],
        *,
        reverse: bool,
    ) -> list[Node | None]:
        """The derivatives in the user's terms, raising all that the outputs and directions do."""

        def after_witnesses(old: Node, node: Node) -> Node:
            # A custom derivative brings checks of its own, which rely on those of the outputs.
            if isinstance(node.op, Require):
                condition = checked(node.inputs[0], *self.witnesses)
                return with_inputs(node, [condition, *node.inputs[1:]])
            return node

        masked = with_masks(derivatives, seeds, self.pins, reverse=reverse)
        restored = rebuild(filter(None, masked), visit=self.tapped.restore)
        found, users = [d and restored[d] for d in masked], self.tapped.restored
        ordered = rebuild(filter(None, found), None, after_witnesses, Either(users, UNGUARDED))
        return [
            d and checked(views.conform(ordered.get(d, d), x.shape), *self.witnesses)
            for d, x in zip(found, like)
        ]

    def with_zeros(
        self, derivatives: Sequence[Node | None], like: Nodes, linked: Sequence[bool]
    ) -> list[Node | None]:
        """A zero may rest on a variable that is replaced later, so it needs a recipe too."""
        return [
            d or (checked(zeros_like(x), *self.witnesses) if is_linked else None)
            for d, x, is_linked in zip(derivatives, like, linked)
        ]


def _rows_of_open_loops(values: Sequence[Node], wrt: Sequence[Node]) -> list[Node]:
    """Within a step, the rows that it is handed are given, however the sequences were made."""
    scopes = frozenset().union(*(value.free for value in values))
    return [
        node
        for node in toposort(values, Where(lambda node: scopes.isdisjoint(node.free)))
        if node.op == Gather(in_range=True) and node.inputs[0] not in wrt
        if isinstance(step := node.inputs[1].op, Step) and step.scope in scopes
    ]
