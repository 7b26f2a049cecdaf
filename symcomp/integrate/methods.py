"""One attempted step of each method for differential equations.

A state is a list of blocks. The first is the user's vector, and the others are its derivatives,
with the directions along their leading axes. All of them take part in the control of the error.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import symcomp.tensor as st
from symcomp.gradient import jacobian, stop_gradient
from symcomp.tensor.control import while_loop
from symcomp.tensor.variable import Variable
from symcomp.tensor.vectorizing import vectorize

Blocks: TypeAlias = list[Variable]
EPS = float(np.finfo("float64").eps)


class Equation(NamedTuple):
    slope: Callable[[Variable, Blocks], Blocks]
    rtol: Variable
    atol: Variable

    def weights(self, old: Blocks, new: Blocks) -> Blocks:
        """The reciprocal of the error that each element may have."""
        sizes = (st.maximum(abs(a), abs(b)) for a, b in zip(old, new))
        return [1 / (self.atol + self.rtol * size) for size in sizes]


class Point(NamedTuple):
    """Where a step of length `h` has ended. `curve` gives the polynomial that leads there."""

    t: Variable
    y: Blocks
    slope: Blocks
    h: Variable
    curve: list[Blocks]

    def change(self, t: Variable) -> Blocks:
        """From `y` to the polynomial at `t`. Its nested factors are 0 at the ends of the step."""
        ahead = (t - self.t) / self.h
        total = self.curve[-1]
        for factor, terms in reversed([*zip([ahead + 1, ahead + 1, ahead], self.curve[:-1])]):
            total = [a + factor * b for a, b in zip(terms, total)]
        return [ahead * x for x in total]


def mean_square(errors: Blocks, weights: Blocks) -> Variable:
    """Over the user's vector, in the direction where that is largest."""
    sums = (st.square(e * w).sum(-1).max() for e, w in zip(errors, weights))
    return stop_gradient(
        functools.reduce(st.maximum, sums) * (1 / st.maximum(errors[0].shape[-1], 1))
    )


def _combined(factors: Sequence[Any], terms: Sequence[Blocks]) -> Blocks:
    products = ([a * x for x in xs] for a, xs in zip(factors, terms, strict=True) if a)
    return [functools.reduce(operator.add, column) for column in zip(*products)]


# The pair of Dormand and Prince, and Shampine's interpolant for it.
_TIMES = 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1
_STAGES = (
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
)
_ERROR = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40
_QUARTIC = (
    *(-12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072),
    *(701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423),
)


def dormand_prince(equation: Equation, old: Point, t: Variable) -> tuple[Point, Variable]:
    """The point at `t`, and the mean square of its error in units of the tolerance."""
    h, slopes = t - old.t, [old.slope]
    for share, row in zip(_TIMES, _STAGES):
        mean = _combined(row, slopes)
        y = [a + h * b for a, b in zip(old.y, mean)]
        slopes.append(equation.slope(t if share == 1 else old.t + share * h, y))
    first, last = slopes[0], slopes[-1]
    cubic = [_combined(row, [first, mean, last]) for row in ([0, 1, 0], [-1, 1, 0], [1, -2, 1])]
    curve = [[h * x for x in xs] for xs in (*cubic, _combined(_QUARTIC, slopes))]
    errors = [h * x for x in _combined(_ERROR, slopes)]
    return Point(t, y, last, h, curve), mean_square(errors, equation.weights(old.y, y))


# Radau IIA collocates a cubic at three nodes. `_RATES` gives its slopes there from its changes.
_NODES = np.array([0.4 - math.sqrt(0.06), 0.4 + math.sqrt(0.06), 1])
_FIT = np.linalg.inv(_NODES[:, None] ** [1, 2, 3])
_RATES = ([1, 2, 3] * _NODES[:, None] ** [0, 1, 2]) @ _FIT
_CUBIC = np.array([[1, 1, 1], [0, 1, 1], [0, 0, 1]]) @ _FIT
# In the basis of its eigenvectors, Newton's system parts into a real and a complex one.
_ROOTS, _VECTORS = np.linalg.eig(_RATES)
_, _ONE, _PAIR = np.argsort(_ROOTS.imag)
_REAL, _COMPLEX = float(_ROOTS[_ONE].real), complex(_ROOTS[_PAIR])
_BASIS = np.stack([_VECTORS[:, _ONE].real, _VECTORS[:, _PAIR].real, -_VECTORS[:, _PAIR].imag], 1)
_MOST_ITERATIONS = 8


def radau(equation: Equation, old: Point, t: Variable) -> tuple[Point, Variable]:
    """As `dormand_prince`. The error is infinite if Newton's method does not converge."""
    h, y = t - old.t, old.y[0].copy()
    matrix = jacobian(equation.slope(old.t, [y, *old.y[1:]])[0], y, disconnected_inputs="ignore")
    # The matrix only guides Newton's method, which can do without the slope of a root at zero.
    real, pair = _solvers(stop_gradient(st.where(st.isfinite(matrix), matrix, 0)), h)
    times = t - h * (1 - _NODES)
    rounding = 10 * EPS / equation.rtol
    enough = st.maximum(rounding, st.minimum(0.03, st.sqrt(equation.rtol)))

    def iterate(carry: Any) -> Any:
        changes, before, _ = carry
        one = [old.t.copy(), *(x.copy() for x in old.y)]
        stages = [times, *(a + b for a, b in zip(old.y, changes))]
        slopes = vectorize(equation.slope(one[0], one[1:]), dict(zip(one, stages)))
        steps = []
        for z, slope in zip(changes, slopes):
            # Each block has the same matrix on the diagonal. The rest only delays convergence.
            r = _mixed(np.linalg.inv(_BASIS), slope - _mixed(_RATES, z) * (1 / h))
            steps.append(_mixed(_BASIS, st.stack([real(r[0]), *pair(r[1], r[2])])))
        size = st.sqrt(mean_square(steps, equation.weights(old.y, [x[2] for x in stages[1:]])))
        # A small step proves nothing, since a stale matrix can be far too stiff. They must shrink.
        left = st.where(size <= rounding, 0, size * size / st.maximum(before - size, 0))
        return [a + b for a, b in zip(changes, steps)], size, left

    is_near = abs(h) <= 10 * abs(old.h)
    guesses = zip(*(old.change(old.t + node * h) for node in _NODES))
    first = [st.where(is_near, st.stack(guess), 0) for guess in guesses], st.zeros(()), st.ones(())
    changes, _, left = while_loop(lambda c: c[2] > enough, iterate, first, _MOST_ITERATIONS)
    new = [a + z[2] for a, z in zip(old.y, changes)]
    # The cubic's slope at the start should be the equation's. The solve damps the stiff parts.
    errors = [real(f - _mixed(_FIT[:1], z)[0] * (1 / h)) for f, z in zip(old.slope, changes)]
    error = mean_square(errors, equation.weights(old.y, new))
    curve = [list(terms) for terms in zip(*(_mixed(_CUBIC, z) for z in changes))]
    point = Point(t, new, equation.slope(t, new), h, curve)
    return point, st.where(left > enough, math.inf, error)


def _mixed(matrix: np.ndarray, stages: Variable) -> Variable:
    return (matrix.reshape(*matrix.shape, *[1] * (stages.ndim - 1)) * stages).sum(1)


def _solvers(jacobian: Variable, h: Variable) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Solvers for ``root / h - jacobian``. The complex one takes and gives pairs of parts."""

    def inverse(a: Variable) -> Variable:
        return stop_gradient(st.linalg.inv(a, on_error="nan"))

    def times(a: Variable, x: Variable) -> Variable:
        return x @ a.T

    identity, beta = st.eye(jacobian.shape[0]), _COMPLEX.imag / h
    real, a = (root / h * identity - jacobian for root in (_REAL, _COMPLEX.real))
    # The inverse of a + i*beta is (1 - i*turn) / (a + beta*turn), with no square of a.
    turn = beta * inverse(a)
    common = inverse(a + beta * turn)

    def pair(u: Variable, v: Variable) -> tuple[Variable, Variable]:
        u, v = times(common, u), times(common, v)
        return u + times(turn, v), v - times(turn, u)

    return functools.partial(times, inverse(real)), pair


class Method(NamedTuple):
    attempt: Callable[[Equation, Point, Variable], tuple[Point, Variable]]
    degree: int  # of its polynomial. Its estimate of the error grows as the next power of the step
    interpolates: bool  # or else it ends a step at each time that is asked for


# A stiff method's steps can be far too long for its polynomial.
METHODS = {"RK45": Method(dormand_prince, 4, True), "Radau": Method(radau, 3, False)}
