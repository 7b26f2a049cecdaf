"""The derivatives of a differential equation's solution, with their error controlled.

Tangents obey the linearized equation, which is solved beside the state, as one larger `Flow`. By
few numbers, that gives the whole Jacobian. By many, reverse mode goes back through the steps, which
are then chosen to suit a tangent in a direction that has some of every input.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import symcomp.tensor as st
from symcomp import gradient
from symcomp.integrate.arrays import joined, largest, like, parted, uneven, units
from symcomp.integrate.jumps import Watch
from symcomp.integrate.pulses import Borders
from symcomp.integrate.stepping import Course, integrate
from symcomp.tensor.deferred import ByPosition, Closure, Variables, apply
from symcomp.tensor.failures import OnError
from symcomp.tensor.variable import Variable
from symcomp.tensor.vectorizing import vectorize

_START, _TIMES, _STATE = 0, 1, len(Course._fields)  # positions among the inputs
_MOST_COLUMNS = 64


@dataclass(frozen=True)
class Flow:
    """Gives the path of each block, from a `Course`, the first state and the slope's captures."""

    slope: Closure
    method: str
    on_error: OnError
    watches: tuple[Watch, ...] = ()  # one for each order of derivative that moves a switch

    def values(self, inputs: Variables) -> Variables:
        first, captured = self._parts(inputs)

        def slope(t: Variable, y: Variables) -> Variables:
            return self.slope(t, *y, *captured)

        course, own = Course(*inputs[:_STATE]), list(map(Variable._of, self.slope.parameters))
        least = course.atol / abs(course.end - course.start)
        jumps = [partial(w.sees_jump, own, lambda x: [*x, *captured], least) for w in self.watches]
        borders = Borders.of(self.slope, first, captured, course.start, course.end)
        return integrate(slope, first, course, self.method, self.on_error, jumps, borders)

    def pushforward(self, inputs: Variables, outputs: Variables, seeds: ByPosition) -> Variables:
        given = {k: seeds.get(k, st.zeros_like(inputs[k])) for k in self._moved(list(seeds))}
        if _START in seeds:
            for k, slope in self._first_slopes(inputs).items():
                given[k] -= slope * seeds[_START]
        if not given:
            found = [st.zeros_like(y) for y in outputs]
        elif (columns := self._jacobian(inputs, list(given))) is not None:
            found = [(st.moveaxis(x, 1, -1) * joined(given.values())).sum(-1) for x in columns]
        else:
            size = largest(given.values())
            paths = apply(*self._linearized(inputs, {k: x[None] / size for k, x in given.items()}))
            found = [x[:, 0] * size for x in paths[len(outputs) :]]
        if _TIMES in seeds:
            found = [
                x + (f.T * seeds[_TIMES]).T for x, f in zip(found, self._slopes(inputs, outputs))
            ]
        return found

    def pullback(
        self, inputs: Variables, outputs: Variables, seeds: Variables, varying: list[int]
    ) -> ByPosition:
        if not (moved := self._moved(varying)):
            totals = []
        elif (columns := self._jacobian(inputs, moved)) is not None:
            terms = (st.moveaxis(x, 1, 0) * seed for x, seed in zip(columns, seeds))
            total = st.stack([x.sum(tuple(range(1, x.ndim))) for x in terms]).sum(0)
            totals = parted(total, [inputs[k] for k in moved])
        else:
            totals = apply(Adjoint(self, moved), [*inputs, *seeds])
        found = dict(zip(moved, totals))
        if _START in varying:
            slopes = self._first_slopes(inputs)
            found[_START] = -_inner([found[k] for k in slopes], slopes.values())
        if _TIMES in varying:
            terms = (f * seed for f, seed in zip(self._slopes(inputs, outputs), seeds))
            found[_TIMES] = st.stack([x.sum(tuple(range(1, x.ndim))) for x in terms]).sum(0)
        return found

    def probed(self, inputs: Variables, moved: list[int]) -> Variables:
        """`values`, by steps that suit their derivative too."""
        points = [inputs[k] for k in moved]
        probe = units(points) * uneven(joined(points).size)
        flow, larger = self._linearized(inputs, dict(zip(moved, parted(probe[None], points))))
        # The tangents only choose the steps, so reverse mode need not go back through them.
        own, slopes = (list(map(Variable._of, nodes)) for nodes in flow.slope)
        n = len(self.slope.results)
        slope = Closure.of(own, [*slopes[:n], *map(gradient.stop_gradient, slopes[n:])])
        return dataclasses.replace(flow, slope=slope).values(larger)[:n]

    def _parts(self, inputs: Variables) -> tuple[Variables, Variables]:
        end = _STATE + len(self.slope.results)
        return inputs[_STATE:end], inputs[end:]

    def _moved(self, varying: list[int]) -> list[int]:
        """The inputs that the linearized equation starts from. A later start moves the state."""
        state = range(_STATE, _STATE + len(self.slope.results)) if _START in varying else ()
        return sorted({*state, *(k for k in varying if k >= _STATE)})

    def _first_slopes(self, inputs: Variables) -> ByPosition:
        return dict(enumerate(self.slope(inputs[_START], *inputs[_STATE:]), _STATE))

    def _slopes(self, inputs: Variables, paths: Variables) -> Variables:
        first, captured = self._parts(inputs)
        one = [x.copy() for x in (inputs[_START], *first)]
        slopes = vectorize(self.slope(*one, *captured), dict(zip(one, [inputs[_TIMES], *paths])))
        return [st.broadcast_to(f, y.shape) for f, y in zip(slopes, paths)]

    def _jacobian(self, inputs: Variables, moved: list[int]) -> Variables | None:
        """Each path's derivatives by these inputs, along axis 1, if they are known to be few."""
        points = [inputs[k] for k in moved]
        scales = units(points)
        if not 0 < (scales.type.shape[0] or 0) <= _MOST_COLUMNS:
            return None
        paths = apply(*self._linearized(inputs, dict(zip(moved, parted(st.diag(scales), points)))))
        return [x / scales.reshape(-1, *[1] * (x.ndim - 2)) for x in paths[len(paths) // 2 :]]

    def _linearized(self, inputs: Variables, stacks: ByPosition) -> tuple[Flow, Variables]:
        """The flow of the state and of its tangents along stacked directions, and its inputs."""
        (first, captured), lanes = self._parts(inputs), next(iter(stacks.values())).shape[0]
        starts = [stacks.get(k, st.zeros((lanes, *x.shape))) for k, x in enumerate(first, _STATE)]
        others = {k - _STATE: x for k, x in stacks.items() if k >= _STATE + len(first)}
        t, *own = map(Variable._of, self.slope.parameters)
        points = [*own[: len(first)], *(own[k] for k in others)]
        seeds, directions = ([like(x, *axes) for x in points] for axes in ([], [int(lanes)]))
        slopes = list(map(Variable._of, self.slope.results))
        tangents = gradient.pushforward(slopes, points, seeds, disconnected_outputs="ignore")
        tangents = vectorize(tangents, dict(zip(seeds, directions)))
        slopes += [st.broadcast_to(x, y.shape) for x, y in zip(tangents, directions)]
        n = len(first)
        slope = Closure.of([t, *own[:n], *directions[:n], *own[n:], *directions[n:]], slopes)
        larger = [*inputs[:_STATE], *first, *starts, *captured, *others.values()]
        mixed = {x._node: st.moveaxis(d, 0, -1) @ uneven(lanes) for x, d in zip(points, directions)}
        watches = (*self.watches, *filter(None, [Watch.over(self.slope, mixed)]))
        return dataclasses.replace(self, slope=slope, watches=watches), larger


@dataclass(frozen=True)
class Adjoint:
    """Gives the cotangents of the inputs that are `moved`, from a flow's inputs and cotangents."""

    flow: Flow
    moved: list[int]

    def values(self, inputs: Variables) -> Variables:
        inputs, weights = self._parts(inputs)
        return _pulled(self.flow.probed(inputs, self.moved), inputs, self.moved, weights)

    def pushforward(self, inputs: Variables, outputs: Variables, seeds: ByPosition) -> Variables:
        """Second derivatives are symmetric, so this is a gradient too."""
        cost = _inner(apply(self.flow, self._parts(inputs)[0]), self._parts(inputs)[1])
        change = gradient.pushforward(cost, [inputs[k] for k in seeds], [*seeds.values()])
        return _pulled([change], inputs, self.moved, [1.0])

    def pullback(
        self, inputs: Variables, outputs: Variables, seeds: Variables, varying: list[int]
    ) -> ByPosition:
        cost = _inner(apply(self.flow, self._parts(inputs)[0]), self._parts(inputs)[1])
        change = gradient.pushforward(cost, [inputs[k] for k in self.moved], seeds)
        return dict(zip(varying, _pulled([change], inputs, varying, [1.0])))

    def _parts(self, inputs: Variables) -> tuple[Variables, Variables]:
        count = len(self.flow.slope.results)
        return inputs[:-count], inputs[-count:]


def _pulled(values: Variables, inputs: Variables, by: list[int], seeds: list[Any]) -> Variables:
    return gradient.pullback(values, [inputs[k] for k in by], seeds, disconnected_inputs="ignore")


def _inner(left: Variables, right: Iterable[Variable]) -> Variable:
    return st.stack([(a * b).sum() for a, b in zip(left, right)]).sum()
