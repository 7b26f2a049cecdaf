"""Takes a function's graph through rewriting to the loop form, and that through its passes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from symcomp.graph.node import Identity, Node
from symcomp.graph.traverse import toposort
from symcomp.loops import late_rules
from symcomp.loops.assumptions import Assumptions
from symcomp.loops.checkpoints import passing_traces, with_checkpoints
from symcomp.loops.hoisting import hoist
from symcomp.loops.staging import stage_program
from symcomp.loops.statements import Procedure
from symcomp.loops.trace_room import fit_traces
from symcomp.loops.values import Allowed
from symcomp.loops.variants import specialize, with_fitted_bodies
from symcomp.ops.call import Body, Call
from symcomp.ops.control import Cond, Loop, LoopParts
from symcomp.rewrite.engine import Firing, Rule
from symcomp.rewrite.lifting import Program
from symcomp.rewrite.linalg_rules import inline_small_factorizations
from symcomp.rewrite.phases import Phase, expand_phase, run_phases
from symcomp.transforms.loop_pruning import prune_loops

# A pass changes a function's procedure, and those that it calls, in place.
Pass = Callable[[Procedure], None]
# Each is shown the form after staging and after every pass, with the names of the steps so far.
observers: list[Callable[[Procedure, Sequence[str]], None]] = []


class Lowered(NamedTuple):
    procedure: Procedure
    program: Program  # the graph that it was staged from
    firings: list[Firing]


def lower(
    program: Program,
    leaves: Sequence[Node],
    assumed: Assumptions,
    target_rules: Sequence[Rule] = (),
    early_rules: Sequence[Rule] = (),
    *,
    phases: Sequence[Phase],
    passes: Sequence[Pass] = (),
    names: Mapping[Node, str] = {},
    masked_loads: bool = False,
    fastmath: bool = False,
    grouping: bool = False,
    most_groups: int = 256,
) -> Lowered:
    """`leaves` become the arguments. `target_rules` expand what the target has no routine for.

    `early_rules` claim the composites that it does have routines for, before they are expanded.
    `masked_loads` says that a load under a condition costs it little more than any other.
    `grouping` says that it binds the routine of `loops/grouping.py`.
    `most_groups` limits the groups into which independent steps are divided for its threads.
    """
    variant = specialize(program, leaves, assumed, names)
    firings: list[Firing] = []
    short_traces: set[Identity] = set()
    *general, guard = [
        phase._replace(rules=[*early_rules, *phase.rules]) if phase.name == "expand" else phase
        for phase in phases
    ]
    tidying = expand_phase().rules
    stacks = Phase("products", [*tidying, *late_rules.STACK_RULES, *target_rules])
    loops = Phase("loops", [*tidying, *late_rules.LOOP_FORM_RULES, inline_small_factorizations])

    @functools.cache
    def rewritten_body(body: Body) -> Body:
        return Body(body.inputs, *rewritten(Program(body.results, body.checks)))

    def rewritten(program: Program) -> Program:
        program = run_phases(program, general, firings)
        kinds = {type(node.op) for node in toposort(program.roots)}
        if Call in kinds:
            program = with_fitted_bodies(program, rewritten_body)
        if has_control := Loop in kinds or Cond in kinds:
            # Twins are merged first, since nothing sees a loop through its guard.
            program = prune_loops(program)
            if assumed.long_traces:
                program = prune_loops(with_checkpoints(program))
            else:
                short_traces.update(LoopParts.of(x).scope for x in passing_traces(program).values())
            program = fit_traces(program)
            program = prune_loops(hoist(run_phases(program, [guard], firings)))
        program = run_phases(program, [stacks, loops], firings)
        return prune_loops(program) if has_control else program

    program = rewritten(variant.program)
    allowed = Allowed(masked_loads, fastmath, grouping, most_groups, frozenset(short_traces))
    procedure = stage_program(dataclasses.replace(variant, program=program), allowed)
    run_passes(procedure, passes)
    return Lowered(procedure, program, firings)


def run_passes(main: Procedure, passes: Sequence[Pass]) -> None:
    names = ["staging", *(each.__name__ for each in passes)]
    for count, each in enumerate([None, *passes], 1):
        if each is not None:
            each(main)
        for observe in observers:
            observe(main, names[:count])
