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

_MOST, _STEPS = 32, 128
_NEXT = 2.0**-52  # the share of a float that reaches the next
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
    signs = st.sign(values := at(grid))
    # A difference that only rounds to zero, as it may near a limit, does not cross.
    beyond = st.concatenate([signs[2:], signs[-1:]])
    crosses = signs[:-1] * st.where(st.equal(signs[1:], 0), beyond, signs[1:]) < 0
    numbers = st.cumsum(crosses).reshape(crosses.shape) * crosses
    turns = st.arange(1, st.minimum(2 * signs.shape[1], _MOST) + 1)
    is_own = numbers == turns[:, None, None]
    in_gap, in_column = is_own.any(2), is_own.any(1)
    ends = [st.where(in_gap, x, 0).sum(1) for x in (grid[:-1], grid[1:])]
    heights = [st.where(is_own, y, 0).sum((1, 2)) for y in (values[:-1], values[1:])]

    def is_open(a: Variable, b: Variable, _: Variable, fb: Variable, __: Variable) -> Variable:
        return (abs(b - a) > 2 * _NEXT * abs(b)) & (abs(fb) > 0)

    def narrow(old: tuple[Variable, ...]) -> tuple[Variable, ...]:
        """Takes turns at secants and halvings. The newest point is `b`."""
        a, b, fa, fb, halves = old
        near, share = st.where(abs(fa) < abs(fb), [a, fa / (fa - fb)], [b, fb / (fb - fa)])
        step = st.sign(a + b - 2 * near) * st.maximum(share * abs(b - a), _NEXT * abs(near))
        middle = st.where(a * b > 0, st.sign(a) * st.sqrt(a * b), a / 2 + b / 2)
        x = st.where(is_open(*old), st.where(halves | st.isnan(step), middle, near + step), b)
        fx = st.where(in_column, at(x), 0).sum(1)
        is_same = (fx < 0) == (fb < 0)
        return st.where(is_same, a, b), x, st.where(is_same, fa, fb), fx, ~halves

    first = *(st.where(in_gap.any(1), x, spare) for x in ends), *heights, st.constant(False)
    zeros = while_loop(lambda state: is_open(*state).any(), narrow, first, _STEPS)[1]
    above = st.where(zeros > zeros[:, None], zeros, st.inf).min(1, initial=st.inf)
    return st.concatenate([zeros, st.where(st.isinf(above), spare, zeros / 2 + above / 2)])
