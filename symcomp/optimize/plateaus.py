"""Tells a minimum from a place where a cost that falls for ever has levelled off in floats."""

from __future__ import annotations

import symcomp.tensor as st
from symcomp.graph.dtypes import is_differentiable
from symcomp.graph.leaves import AxisSize
from symcomp.graph.traverse import dependents, toposort
from symcomp.optimize.problem import Problem
from symcomp.optimize.trust_region import Quadratic
from symcomp.tensor import linalg
from symcomp.tensor.control import ifelse, loop
from symcomp.tensor.variable import Variable
from symcomp.transforms.calls import inlined

# How the labels begin of functions of floats that can make a cost truly level in part.
_KINKED = "max", "min", "abs", "cum", "sign", "copysign", "floor", "ceil", "rint", "trunc"


def is_on_plateau(
    problem: Problem, cost: Variable, x: Variable, model: Quadratic, near: Variable
) -> Variable:
    """Whether the cost is level on one side along a line on which it changes elsewhere.

    The lines are those of each unknown, and the flattest. Beyond a kink the cost can be truly
    level, so there it takes a slope that goes on for more than `near` to show a plateau.
    """
    (value, g, H), eps, travel = model, problem.eps, x - problem.start
    flattest = _flattest(H, st.where(travel.any(), travel, x), eps)

    def along(each: Variable, last: Variable | None = None) -> Variable:
        return st.append(each, each @ flattest if last is None else last)

    reach = st.maximum(st.maximum(abs(along(x)), abs(along(travel))), 1)
    slope, curvature = abs(along(g)), abs(along(st.diag(H), flattest @ H @ flattest))
    # A line across several unknowns is only flat as far as the terms that cancel on it allow.
    span = abs(x) + reach[-1] * abs(flattest)
    cancelled = along(0 * g, span @ abs(H) @ span)
    noise = 100 * eps * (abs(value) + cancelled)
    is_suspect = (slope + curvature * reach) * reach <= 1000 * noise
    if _has_kinks(cost, problem.x):
        blur = eps**0.5 * abs(g) @ abs(flattest)
        is_suspect &= slope > curvature * along(near, reach[-1] / 1000) + along(0 * g, blur)
    moves = st.stack([-reach, reach, -along(travel), -along(x), -0.999 * along(x)], 1)

    def change(_: None, k: Variable) -> tuple[None, Variable]:
        line = st.where(k // 5 < x.size, st.equal(st.arange(x.size), k // 5), flattest)
        moved = problem.at((x + moves.ravel()[k] * line).astype(x.dtype), cost)
        return None, ifelse(is_suspect[k // 5], moved - value, 0.0)

    rises = loop(change, None, st.arange(moves.size))[1].reshape(moves.shape).T
    is_level = (-noise <= rises[:2]) & (rises[:2] <= 100 * eps * abs(value) + eps**1.25 * cancelled)
    matters = st.isfinite(rises) & (abs(rises) > noise / eps**0.5)
    # A cost that depends only on ratios is truly level, right up to a pole at zero.
    is_ratio = (abs(rises[4]) <= noise / eps**0.5) & (matters[3] | ~st.isfinite(rises[3]))
    return (is_level.any(0) & matters.any(0) & ~is_ratio).any()


def _flattest(curvature: Variable, guess: Variable, eps: float) -> Variable:
    """The part of `guess` along which there is next to no curvature, at a length of 1."""
    own = abs(st.diag(curvature))
    ridge = eps**0.75 * st.where(own > 0, own, 1)
    line = linalg.solve(curvature + st.diag(ridge), ridge * guess, assume_a="pos", on_error="nan")
    return line / linalg.norm(line)


def _has_kinks(cost: Variable, x: Variable) -> bool:
    order = toposort(inlined([cost._node], every=True))
    moving = dependents((n for n in order if not isinstance(n.op, AxisSize)), [x._node])
    return any(not is_differentiable(n.dtype) or n.op.label.startswith(_KINKED) for n in moving)
