"""Ends a step where the slope's `Features` in time say that a pulse or a jump may be.

A pulse between two steps' points would leave no trace in their errors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import symcomp.tensor as st
from symcomp.gradient import stop_gradient
from symcomp.integrate.arrays import joined
from symcomp.integrate.features import Features
from symcomp.integrate.methods import EPS
from symcomp.tensor.control import while_loop
from symcomp.tensor.deferred import Closure, Variables
from symcomp.tensor.variable import Variable

_HALVINGS = 128
_KNOT, _SWITCH, _PULSE = 1.0, 2.0, 2.0**40  # what each changes the phase by, at least
_PAST_A_KNOT = 2.0**-8  # as a share of the step
_NEAREST = 1e-9  # the shortest steps beside a pulse, as a share of the span


class Borders(NamedTuple):
    """`phase` gives a vector for each time, which changes at the borders."""

    phase: Callable[[Variable], Variable]
    start: Variable
    end: Variable

    @staticmethod
    def of(
        slope: Closure, first: Variables, captured: Variables, *span: Variable
    ) -> Borders | None:
        """None if the slope has no features in time."""
        own = list(map(Variable._of, slope.parameters))
        features = Features(slope.results[0], own[0]._node, slope.parameters[1 : 1 + len(first)])
        signed = [(_PULSE, features.differences()), (_SWITCH, features.comparisons())]
        counted = [(_PULSE, features.cycles()), (_SWITCH, features.pieces())]
        # A zero is a phase of its own, since a derivative there is that of neither side.
        parts = [weight * st.sign(x) for weight, x in signed if x is not None]
        parts += [
            weight * x for weight, x in [*counted, (_KNOT, features.stages())] if x is not None
        ]
        if not parts:
            return None
        phase = Closure.of(own, [joined(parts)])
        return Borders(
            lambda t: stop_gradient(phase(t, *first, *captured)[0]), *map(stop_gradient, span)
        )

    def end_of_step(self, t: Variable, target: Variable) -> tuple[Variable, Variable]:
        """Where to end a step towards `target`, and how long the next may be.

        A step ends just before a switch, and a tiny one crosses it with no point exactly there,
        where the slope may be undefined. It can end a little past a knot. A pulse may be zero at
        its border, so steps shrink towards that and grow from it.
        """
        t, target = stop_gradient(t), stop_gradient(target)
        own, span, sign = self.phase(t), abs(self.end - self.start), st.sign(target - t)
        ahead = t + 1.125 * (target - t)
        ahead = st.clip(ahead, st.minimum(t, self.end), st.maximum(t, self.end))
        margin = 64 * EPS * (abs(t) + _NEAREST * span)
        nearest = st.maximum(_NEAREST * span, 16 * margin)

        def is_beside(late: Variable) -> Variable:
            return abs(late - t) <= 1.6 * margin

        def is_knot(early: Variable, late: Variable, change: Variable) -> Variable:
            return st.equal(change, _KNOT) & (abs(late - early) <= _PAST_A_KNOT * abs(late - t))

        def is_far_pulse(early: Variable, late: Variable, change: Variable) -> Variable:
            gap = abs(early - t)
            return (change >= _PULSE) & (gap > nearest) & (abs(late - early) <= gap / 8)

        def is_open(bracket: Any) -> Variable:
            early, late, change, probe = bracket
            is_inside = st.not_equal(probe, early) & st.not_equal(probe, late)
            is_known = is_beside(late) | is_knot(*bracket[:3]) | is_far_pulse(*bracket[:3])
            return (change < 0) | (is_inside & (abs(late - early) > margin / 8) & ~is_known)

        def halve(bracket: Any) -> Any:
            early, late, change, probe = bracket
            now = st.nansum(abs(self.phase(probe) - own))
            early, late = st.where(now > 0, early, probe), st.where(now > 0, probe, late)
            # The last step may have ended just before this border.
            is_second = (change < 0) & (now > 0)
            probe = st.where(is_second, t + sign * 1.5 * margin, early + (late - early) / 2)
            return early, late, st.where((change < 0) | (now > 0), now, change), probe

        unknown = t, ahead, st.constant(-1.0), ahead
        early, late, change, _ = while_loop(is_open, halve, unknown, _HALVINGS)
        is_far, crosses = is_far_pulse(early, late, change), is_beside(late)
        end = st.where(is_far, t + 0.9 * (early - t), early - sign * margin)
        end = st.where(is_knot(early, late, change), late, end)
        end = st.where(crosses, t + sign * 2 * margin, end)
        end = st.where((change > 0) & (sign * (target - end) > 0), end, target)
        return end, st.where(crosses & (change >= _PULSE), nearest, st.inf)
