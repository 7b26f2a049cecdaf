"""`quad`: Gauss's rule on pieces, of which the worst is halved until the error is small."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, legendre

import symcomp.tensor as st
from symcomp import gradient
from symcomp.graph.sizes import size_node
from symcomp.integrate import peaks
from symcomp.integrate.arrays import joined, largest, like, parted, real, uneven, units
from symcomp.integrate.halves import Halves
from symcomp.integrate.jumps import JUMPED, Watch
from symcomp.tensor.checking import check
from symcomp.tensor.control import loop, while_loop
from symcomp.tensor.deferred import ByPosition, Closure, Variables, apply, traced
from symcomp.tensor.failures import OnError
from symcomp.tensor.solving import unless_failed
from symcomp.tensor.variable import Variable

_NODES, _WEIGHTS = legendre.leggauss(20)
_SERIES = np.linalg.inv(legendre.legvander(_NODES, 19))  # of the polynomial through the nodes
_AT_ENDS = legendre.legvander([-1, 1], 19) @ _SERIES
_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, 19))
_GAPS = (1 + np.c_[np.r_[-1, _NODES], np.r_[_NODES, 1]]) / 2  # around the nodes, as shares
_ROUNDING = 1e-12  # the least error that can be told, as a share of the integral of abs(fun)
_SHORTEST = 2.0**-48  # of a piece that has distinct points, as a share of its `u`
_SEARCHING, _CURIOUS = 24, 32  # pieces
_CAPTURES = 5  # their position among the inputs


def quad(
    fun: Callable[..., Any],
    a: Any,
    b: Any,
    args: Any = (),
    *,
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: Any = 500,
    on_error: OnError = "raise",
) -> tuple[Variable, Variable]:
    """The integral of ``fun(x, *args)`` from `a` to `b` in float64, and an estimate of its error.

    The limits may be infinite. The integral has derivatives by them, by `args` and by whatever
    `fun` closes over, which meet the tolerance too.

    Parameters
    ----------
    epsabs, epsrel
        The error is to be below `epsabs`, or else below `epsrel` times the integral.
    limit : int
        The most pieces to cut the range into.
    on_error : {"raise", "nan"}
        Whether an integral that does not converge raises `RuntimeError`, or gives NaN.

    Examples
    --------
    >>> from symcomp.integrate import quad
    >>> rate = st.scalar("rate")
    >>> area, error = quad(lambda x: st.exp(-rate * x), 0, np.inf)
    >>> area.eval({rate: 2.0}).round(8), sc.grad(area, rate).eval({rate: 2.0}).round(8)
    (np.float64(0.5), np.float64(-0.25))
    """

    def integrand(x: Variable) -> Variables:
        value = fun(x, *(args if isinstance(args, tuple) else (args,)))
        return [real(value, "the result of fun", 0)[None]]

    given = {"a": a, "b": b, "epsabs": epsabs, "epsrel": epsrel}
    inputs = [real(x, name, 0) for name, x in given.items()]
    limit = check(limit, st.as_tensor(limit) >= 2, "limit must be at least 2")
    limit = check(limit, ~st.isnan(inputs[2] + inputs[3]), "epsabs and epsrel must not be NaN")
    closure, captured = traced(integrand, inputs[0].copy("x"))
    total, error = apply(Area(closure, on_error), [*inputs, limit, *captured])
    return total[0], gradient.stop_gradient(error[0])


@dataclass(frozen=True)
class Area:
    """Gives the integral of a vector and its error, from `quad`'s numbers and the captures.

    A derivative's integrand has the user's as a second result, since it may vanish at a peak's top.
    """

    integrand: Closure
    on_error: OnError
    subject: str = "quad"

    def values(self, inputs: Variables) -> Variables:
        _, _, table, failures = self._refined(inputs)
        total, error, _ = table.sum(-1)
        return self._unless_failed([total, error], failures)

    def _refined(self, inputs: Variables) -> tuple[Variable, Variable, Variable, dict[str, Any]]:
        """The pieces, their count, what `_rule` gives for each, and the ways to fail."""
        (a, b, epsabs, epsrel, limit), captured = inputs[:_CAPTURES], inputs[_CAPTURES:]
        span = Halves(a, b)
        # Only its size, without the checks, which might fail at a limit.
        own = slice(Variable._of(size_node(self.integrand(a, *captured)[0]._node.shape[0])))
        at, probes = peaks.probed(self.integrand, captured, span, limit // 2)

        def allowed(table: Variable, count: Any) -> Variable:
            total, _, size = table.sum(-1)
            # What is tiny but has no sure digit may be the foot of a peak, so look closer at first.
            least = st.where(count < _CURIOUS, st.minimum(epsabs, size / 100), epsabs)
            return st.maximum(st.maximum(least, epsrel * abs(total)), _ROUNDING * size + 1e-300)

        def is_rough(table: Variable, count: Any = _CURIOUS) -> Variable:
            return (table.sum(-1)[1] > allowed(table, count)).any()

        def is_blank(table: Variable, count: Variable) -> Variable:
            """With nothing seen yet, all may lie in a sliver at a limit, as in a fast decay."""
            return (
                (count < _SEARCHING) & (table.sum(-1)[2, own] < 1e-290).all() & st.not_equal(a, b)
            )

        def goes_on(carry: Any) -> Variable:
            return is_rough(*carry[1:]) | is_blank(*carry[1:])

        def halve(carry: Any) -> Any:
            pieces, table, count = carry
            outermost = st.where(pieces.all(1), 0, abs(pieces).sum(1))
            errors = (table[1] * (1 / allowed(table, count))[:, None]).sum(0)
            worst = st.where(is_blank(table, count), outermost, errors).argmax()
            (low, high), places = pieces[worst], st.stack([worst, count])
            cut = _cut(low, high, probes.kinks)
            halves = st.as_tensor([[low, cut], [cut, high]])
            rows = _rule(at, span, halves, probes)
            return (
                pieces[places].set(halves),
                table[..., places].set(st.moveaxis(rows, 0, -1)),
                count + 1,
            )

        pieces = st.zeros((limit, 2))[0].set(np.array([-1.0, 1.0]))
        first = pieces, st.zeros((3, probes.values.shape[0], limit))[1, :, 0].set(math.inf), 1
        pieces, table, count = while_loop(goes_on, halve, first, limit - 1)
        failures = {
            "it met NaN or infinity, as it does at a pole": ~st.isfinite(table.sum(-1)[0]).all(),
            "the integral diverges, or needs more than limit pieces": is_rough(table),
            "a table has over limit / 2 knots in the range": st.as_tensor(probes.misses_knots),
        }
        return pieces, count, table[:, own], failures

    def _unless_failed(self, values: Variables, failures: dict[str, Any]) -> Variables:
        named = {f"{self.subject} failed: {reason}": flag for reason, flag in failures.items()}
        return unless_failed(values, named, self.on_error)

    def pushforward(self, inputs: Variables, outputs: Variables, seeds: ByPosition) -> Variables:
        total = st.zeros_like(outputs[0])
        for k, slope in self._by_limits(inputs, list(seeds)).items():
            total += slope * seeds[k]
        if moved := {k: x for k, x in seeds.items() if k >= _CAPTURES}:
            value, points = self._own(list(moved))
            own, size = [like(x) for x in points], largest(moved.values())
            change = gradient.pushforward(value, points, own, disconnected_outputs="ignore")
            total += size * self._of(
                change, inputs, [*moved], own, [x / size for x in moved.values()]
            )
        return [total, st.zeros_like(total)]

    def pullback(
        self, inputs: Variables, outputs: Variables, seeds: Variables, varying: list[int]
    ) -> ByPosition:
        found = {k: x @ seeds[0] for k, x in self._by_limits(inputs, varying).items()}
        if moved := [k for k in varying if k >= _CAPTURES]:
            value, points = self._own(moved)
            own, size = like(value), largest(seeds[:1])
            direction = seeds[0] / size
            if value.type.shape == (1,):  # a seed that stays outside keeps its mask
                direction, size = st.ones(1), seeds[0]
            slopes = gradient.pullback(value, points, own, disconnected_inputs="ignore")
            total = size * self._of(joined(slopes), inputs, moved, [own], [direction])
            found.update(zip(moved, parted(total, [inputs[k] for k in moved])))
        return found

    def _own(self, moved: list[int]) -> tuple[Variable, Variables]:
        """The integrand's result, and its parameters for these inputs."""
        captures = self.integrand.parameters[1:]
        points = [Variable._of(captures[k - _CAPTURES]) for k in moved]
        return Variable._of(self.integrand.results[0]), points

    def _of(
        self, value: Variable, inputs: Variables, moved: list[int], own: Variables, given: Variables
    ) -> Variable:
        """The integral of a derivative, which has parameters of its `own` beside ours."""
        parameters, results = self.integrand
        closure = Closure.of(
            [*map(Variable._of, parameters), *own], [value, Variable._of(results[-1])]
        )
        area = dataclasses.replace(self, integrand=closure, subject="the derivative of quad")
        total, points = apply(area, [*inputs, *given])[0], self._own(moved)[1]
        probe = parted(units(points) * uneven(joined(points).size), points)
        directions = {x._node: d for x, d in zip(points, probe)}
        if watch := Watch.over(Closure(parameters, results[:1]), directions):
            [total] = area._unless_failed([total], {JUMPED: self._jumps(watch, inputs)})
        return total

    def _jumps(self, watch: Watch, inputs: Variables) -> Variable:
        """It looks between the points of this integral, since a derivative's may be far fewer."""
        a, b, *_ = inputs = [gradient.stop_gradient(x) for x in inputs]
        pieces, count, table, _ = self._refined(inputs)
        own = list(map(Variable._of, self.integrand.parameters))
        least = _ROUNDING * table.sum(-1)[2] / st.where(st.isinf(b - a), 1, abs(b - a))

        def look(found: Variable, k: Variable) -> tuple[Variable, None]:
            (low, high), shares = pieces[k // len(_GAPS)], st.as_tensor(_GAPS)[k % len(_GAPS)]
            u = st.maximum(abs(low + (high - low) * shares), _ROUNDING)

            def given(u: Variables) -> Variables:
                return [Halves(a, b).placed(u[0], low + high)[0], *inputs[_CAPTURES:]]

            return found | watch.sees_jump(own, given, least, [u[0]], [u[1]]), None

        return loop(look, st.as_tensor(False), st.arange(count * len(_GAPS)))[0]

    def _by_limits(self, inputs: Variables, varying: list[int]) -> ByPosition:
        found = {}
        for k in {0, 1}.intersection(varying):
            x = st.where(is_far := st.isinf(inputs[k]), Halves(*inputs[:2]).middle, inputs[k])
            found[k] = st.where(is_far, 0, self.integrand(x, *inputs[_CAPTURES:])[0]) * (2 * k - 1)
        return found


def _cut(low: Variable, high: Variable, kinks: Variable | None) -> Variable:
    """Where to part a piece: at the kink or jump that is nearest to its center, or else there."""
    center = (low + high) / 2
    if kinks is None:
        return center
    gaps = st.append(st.nan_to_num(abs(kinks - center), nan=st.inf), 4)
    nearest = st.append(kinks, center)[gaps.argmin()]
    is_inside = st.minimum(nearest - low, high - nearest) > _SHORTEST * abs(center)
    return st.where(is_inside & (low * high >= 0), nearest, center)


def _rule(fun: peaks.Columns, span: Halves, pieces: Variable, probes: peaks.Probes) -> Variable:
    """For each piece: the integral, its error, and the integral of the absolute value."""
    center, half = pieces.mean(1, keepdims=True), (pieces[:, 1:] - pieces[:, :1]) / 2
    u = center + half * np.append(_NODES, [-1, 1])
    u = st.where(is_inner := abs(u) > 0, u, center)  # a limit itself is never evaluated
    blur = st.minimum(_SHORTEST * abs(center), half / 1000)
    if probes.kinks is not None:  # an end at a jump is looked at from within
        is_at_kink = (abs(abs(u[..., None]) - abs(probes.kinks)) <= blur[..., None]).any(-1)
        u += blur * is_at_kink * np.append(0 * _NODES, [1, -1])
    x, stretch = span.placed(u, center, half)
    is_empty = st.equal(stretch[..., None], 0) | st.equal(*span)
    terms = st.where(is_empty, 0, fun(x) * stretch[..., None])
    inner, ends = terms[:, :-2], terms[:, -2:]
    # The last terms of the series tell the error, except of a jump beyond the outermost node.
    misfit = st.where(is_inner[:, -2:, None] & st.isfinite(ends), _AT_ENDS @ inner - ends, 0)
    error = 2 * abs(_SERIES[-2:] @ inner).sum(1) + abs(misfit).sum(1) / 16
    place = ((probes.u - center) / half)[:, None]
    misfit = _series(_CHEBYSHEV @ inner, st.clip(place, -1, 1)) / half[..., None] - probes.values
    is_at_end = abs(place) >= 1 - (blur / half)[..., None]
    reach = st.minimum(probes.reach, st.where(is_at_end, blur[..., None], half[..., None] / 16))
    misfit = (abs(misfit) - probes.rounding) * reach
    counts = (abs(place) <= 1) & (misfit > 0) & (misfit < st.inf) & st.not_equal(*span)
    error += st.where(counts, misfit, 0).sum(-1)
    size = _WEIGHTS @ abs(inner)
    # Points that round to the same few floats agree whatever lies between them.
    error += st.where(half < _SHORTEST * abs(center), size, 0)
    return st.stack([_WEIGHTS @ inner, error, size], 1)


def _series(terms: Variable, x: Variable) -> Variable:
    """Chebyshev's, whose terms lie along the second axis, by Clenshaw's recurrence."""
    this: Any = 0
    last: Any = 0
    for k in range(len(_NODES) - 1, 0, -1):
        this, last = terms[:, k, :, None] + 2 * x * this - last, this
    return terms[:, 0, :, None] + x * this - last
