"""Reads from an integrand's graph where it may have a peak that lies between a rule's points.

A narrow feature is nearly always placed by a difference such as ``x - c`` or ``log(x / c)``, or by
a comparison. It then lies at a zero of one of those, or between two.
"""

from __future__ import annotations

from collections.abc import Callable

import symcomp.tensor as st
from symcomp.graph.dtypes import is_float
from symcomp.graph.node import BUNDLE, Checked, Node
from symcomp.graph.traverse import dependents, operands, toposort
from symcomp.integrate.arrays import joined
from symcomp.ops.views import View
from symcomp.tensor.control import while_loop
from symcomp.tensor.variable import Variable
from symcomp.transforms.calls import inlined

_MOST, _SECANTS = 32, 16
_COMPARING = "subtract", "less", "less_equal", "maximum", "minimum"


def differences(value: Node, x: Node) -> Variable | None:
    """Those between a function of `x` and a constant, outside loops and branches, as a vector."""
    roots = inlined([value], every=True)
    order = toposort(roots, edges=lambda node: () if node.dtype == BUNDLE else operands(node))
    moving, found = dependents((node for node in order if node.dtype != BUNDLE), [x]), []
    outermost = {*toposort(roots, edges=lambda node: node.inputs if _is_linear(node) else ())}
    for node in order:
        if node.op.label in ("add", *_COMPARING) and not (node in outermost and _is_linear(node)):
            left, right = map(Variable._of, node.inputs)
            if (left._node in moving) != (right._node in moving) and is_float(left.dtype):
                found.append(left + right if node.op.label == "add" else left - right)
        elif node.op.label == "log" and node in moving and node.inputs[0].op.label == "divide":
            found.append(Variable._of(node))
    return joined(sorted(found, key=lambda d: d.ndim))[:_MOST] if found else None


def _is_linear(node: Node) -> bool:
    return node.op.label in ("add", "subtract") or isinstance(node.op, View | Checked)


def landmarks(at: Callable[[Variable], Variable], grid: Variable, spare: Variable) -> Variable:
    """The zeros of the columns of ``at(points)`` within a grid, and the points halfway between.

    Their number is fixed, so `spare` fills the places that are left.
    """
    below = at(grid) < 0
    crosses = below[:-1] != below[1:]
    numbers = st.cumsum(crosses).reshape(crosses.shape) * crosses
    turns = st.arange(1, st.minimum(2 * below.shape[1], _MOST) + 1)
    is_own = numbers == turns[:, None, None]
    in_gap, in_column = is_own.any(2), is_own.any(1)
    low, high = (st.where(in_gap, ends, 0).sum(1) for ends in (grid[:-1], grid[1:]))

    def secant(state: tuple[Variable, ...]) -> tuple[Variable, ...]:
        old, before, x = state
        now = st.where(in_column, at(x), 0).sum(1)
        new = st.clip(x - now * ((x - old) / (now - before)), least, most)
        return x, now, st.where(st.isinf(old), most, st.where(st.isnan(new), x, new))

    least, most = (st.where(in_gap.any(1), f(low, high), spare) for f in (st.minimum, st.maximum))
    first = st.full_like(low, st.inf), low, least
    zeros = while_loop(lambda state: (state[0] != state[2]).any(), secant, first, _SECANTS)[2]
    above = st.where(zeros > zeros[:, None], zeros, st.inf).min(1, initial=st.inf)
    return st.concatenate([zeros, st.where(st.isinf(above), spare, zeros / 2 + above / 2)])
