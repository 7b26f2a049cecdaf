"""The one list of rewrite phases, in the order that they run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symcomp.graph.node import Node
from symcomp.rewrite.engine import Firing, Rule, rewrite
from symcomp.rewrite.exact_rules import SCALAR_RULES, SIGN_RULES, drop_stop_gradient
from symcomp.rewrite.lifting import Program
from symcomp.rewrite.linalg_rules import LINALG_RULES, factor_before_spoiling
from symcomp.rewrite.loop_rules import (
    counted_row_is_a_carry,
    flag_that_stays_set,
    guard_invariants,
    last_row_is_a_carry,
)
from symcomp.rewrite.splitting import split
from symcomp.rewrite.stabilizing import STABILIZING_RULES, rewrite_stably
from symcomp.rewrite.structure_rules import STRUCTURE_RULES, VIEW_RULES, expansion_rule, one_lookup
from symcomp.rewrite.user_rules import UserRule, of_kinds

_SIMPLIFYING = [*SCALAR_RULES, *STRUCTURE_RULES, last_row_is_a_carry, drop_stop_gradient]
_SIMPLIFYING += [counted_row_is_a_carry, flag_that_stays_set, factor_before_spoiling]
_BEFORE_A_GRADIENT = [last_row_is_a_carry, one_lookup]

UserRules = Sequence[UserRule] | None  # None stands for those that are in force


class Phase(NamedTuple):
    name: str
    rules: Sequence[Rule]
    engine: Callable[..., list[Node]] = rewrite


def algebra_phases(user_rules: UserRules = None) -> list[Phase]:
    """Real-number algebra. It comes first, so that stabilizing has the last word."""
    # Imported here, because few programs ask for it.
    from symcomp.rewrite.algebra import rules as algebra
    from symcomp.rewrite.algebra.regions import sympy_rule

    own = of_kinds(user_rules, "exact", "algebraic")
    return [
        Phase("algebra", [*own, *VIEW_RULES, *SIGN_RULES], algebra.rewrite_with_plain_products),
        Phase("algebra", algebra.RULES, algebra.rewrite_by_algebra),
        Phase(
            "sympy",
            [sympy_rule()],
            functools.partial(algebra.rewrite_by_algebra, whole_formulas=True),
        ),
    ]


def stabilize_phase(user_rules: UserRules = None) -> Phase:
    """Runs before constants are folded, and also before each differentiation."""
    own = of_kinds(user_rules, "exact", "stabilizing")
    return Phase(
        "stabilize",
        [*own, *VIEW_RULES, *SIGN_RULES, *LINALG_RULES, *STABILIZING_RULES, *_BEFORE_A_GRADIENT],
        lambda roots, *rest: rewrite_stably(split(roots), *rest),  # its rules are for real numbers
    )


def simplify_phase(user_rules: UserRules = None) -> Phase:
    return Phase("simplify", [*of_kinds(user_rules, "exact"), *_SIMPLIFYING])


def expand_phase() -> Phase:
    # Users' rules are left out, since expansion uncovers the forms that they chose to keep.
    return Phase("expand", [expansion_rule(), *_SIMPLIFYING])


def phases(*, stabilize: bool, fastmath: bool, user_rules: UserRules = None) -> list[Phase]:
    return [
        Phase("split", [], split),
        *(algebra_phases(user_rules) if fastmath else []),
        *([stabilize_phase(user_rules)] if stabilize else []),
        simplify_phase(user_rules),
        expand_phase(),
        Phase("guard", [guard_invariants]),
    ]


def run_phase(
    phase: Phase, roots: Sequence[Node], record: list[Firing] | None = None
) -> list[Node]:
    return phase.engine(roots, phase.rules, record)


def run_phases(
    program: Program, chosen: Sequence[Phase], record: list[Firing] | None = None
) -> Program:
    for phase in chosen:
        program = program.with_roots(run_phase(phase, program.roots, record))
    return program
