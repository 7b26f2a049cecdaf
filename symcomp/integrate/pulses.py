"""Ends a step where the slope's `Features` in time say that a pulse or a jump may be.

A pulse between two steps' points would leave no trace in their errors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import symcomp.tensor as st
from symcomp.gradient import stop_gradient
from symcomp.integrate.arrays import joined
from symcomp.integrate.features import Features
from symcomp.integrate.methods import EPS
from symcomp.tensor.control import while_loop
from symcomp.tensor.deferred import Closure, Variables
from symcomp.tensor.variable import Variable

_HALVINGS = 64
_PAST_A_KNOT = 2.0**-8  # as a share of the step


def borders(
    slope: Closure, first: Variables, captured: Variables
) -> Callable[[Variable, Variable], Variable] | None:
    """Gives where to end a step from one time to another. None if the slope has no features."""
    own = list(map(Variable._of, slope.parameters))
    features = Features(slope.results[0], own[0]._node, slope.parameters[1 : 1 + len(first)])
    signs = (
        st.signbit(x) for x in (features.differences(), features.comparisons()) if x is not None
    )
    switches = [x for x in (*signs, features.pieces()) if x is not None]
    knots = [x for x in [features.searches()] if x is not None]
    if not (switches or knots):
        return None
    # One knot alone makes a change of 1, and all else makes more.
    phase = Closure.of(own, [joined([*(2.0 * x for x in switches), *knots])])

    def at(t: Variable) -> Variable:
        return stop_gradient(phase(t, *first, *captured)[0])

    return lambda t, target: _border(at, stop_gradient(t), stop_gradient(target))


def _border(phase: Callable[[Variable], Variable], t: Variable, target: Variable) -> Variable:
    """The last float in the phase of `t`, or from there the first in the next.

    A step can well end a little past a knot, which saves time in a long table.
    """
    own, reach = phase(t), abs(target - t)
    beside = t + st.sign(target - t) * st.minimum(EPS * (abs(t) + reach), reach)

    def is_knot(early: Variable, late: Variable, change: Variable) -> Variable:
        return st.equal(change, 1) & (abs(late - early) <= _PAST_A_KNOT * abs(late - t))

    def is_open(bracket: Any) -> Variable:
        early, late, change, probe = bracket
        is_inside = st.not_equal(probe, early) & st.not_equal(probe, late)
        return st.equal(change, -1) | (is_inside & ~is_knot(early, late, change))

    def halve(bracket: Any) -> Any:
        early, late, change, probe = bracket
        is_first, now = st.equal(change, -1), st.nansum(abs(phase(probe) - own))
        early, late = st.where(now > 0, early, probe), st.where(now > 0, probe, late)
        probe = st.where(is_first & (now > 0), beside, early + (late - early) / 2)
        return early, late, st.where(is_first | (now > 0), now, change), probe

    unknown = t, target, st.constant(-1.0), target
    early, late, change, _ = while_loop(is_open, halve, unknown, _HALVINGS)
    return st.where(st.equal(early, t) | is_knot(early, late, change), late, early)
