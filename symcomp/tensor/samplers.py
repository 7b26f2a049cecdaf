"""The samplers that need a loop. Their parameters are float64 arrays of the result's shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NoReturn

from symcomp.graph.leaves import constant
from symcomp.graph.node import Identity, Node, Tangents, Type
from symcomp.ops import joining
from symcomp.ops.composite import Composite
from symcomp.ops.control import LoopParts, new_carry
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import row
from symcomp.ops.matrices import over_last, per_matrix
from symcomp.ops.reduction import reduce_all
from symcomp.ops.views import Stackable
from symcomp.tensor.philox import Pair, Source

# A proposal is refused about once in three times at worst, and an int64 halves at most 63 times.
_MOST_STEPS = 64
_SMALL_RATE = 10  # from here on, the method for large Poisson rates holds


class GammaShape(Composite, Stackable):
    """Its operand. It refuses a derivative, which would be biased if taken through rejection."""

    def infer(self, x: Node) -> Type:
        return x.type

    def expand(self, x: Node) -> Node:
        return x

    def forward(self, node: Node, tangents: Tangents) -> NoReturn:
        raise TypeError(
            "a gamma, beta, Dirichlet, chi-square, t or von Mises draw has no derivative by its "
            "shape; pass stop_gradient(shape) to ignore it"
        )


def _loop(*firsts: Term) -> tuple[LoopParts, list[Term]]:
    loop = LoopParts(Identity(), _MOST_STEPS, inits=[x.node for x in firsts])
    loop.carries = [new_carry(loop.scope, x.node.type) for x in firsts]
    return loop, [Term(carry) for carry in loop.carries]


def _finish(loop: LoopParts, done: Term, *nexts: Term) -> Term:
    """The first carry, once all elements are done. Those done early must stay as they are."""
    loop.nexts, loop.until = [x.node for x in nexts], reduce_all("min", done.node)
    return Term(loop.build().finals[0])


def waiting_time(bits: Pair) -> Term:
    """An exponential draw that is never 0."""
    return fn.maximum(bits.exponential("float64"), 2.0**-54)


def gamma(source: Source, shape: Term) -> Term:
    """Gamma draws of any shape from 0 up."""
    large, wait = gamma_parts(source, shape)
    return fn.where(shape < 1, large * fn.exp(-wait / shape), large)


def gamma_parts(source: Source, shape: Term) -> tuple[Term, Term]:
    """Gamma draws as ``large * exp(-wait / shape)``, whose parts do not underflow.

    A small shape borrows from the one that is 1 larger.
    """
    small = shape < 1
    large = _large_gamma(source.at(constant(0)), fn.where(small, shape + 1, shape))
    shrink = source.at(constant(1)).at(constant(0)).bits(shape.node.shape).first
    return large, fn.where(small, shrink.exponential("float64"), 0)


def dirichlet(source: Source, alpha: Term) -> Term:
    """Gamma draws over their sum along the last axis, scaled so that not all of them underflow."""

    def of_all(kind: str, x: Term) -> Term:
        return per_matrix(over_last(kind, x).node, alpha.node.shape)

    large, wait = gamma_parts(source, alpha)
    unit = fn.minimum(of_all("max", alpha), 1)
    delay = wait * (unit / alpha)
    delay = fn.where(fn.equal(alpha, 0), math.inf, delay)
    weight = large / of_all("max", large) * fn.exp((of_all("min", delay) - delay) / unit)
    return fn.where(fn.equal(alpha, 0), 0, weight / of_all("sum", weight))


def _large_gamma(source: Source, shape: Term) -> Term:
    """Gamma draws of shape 1 or more, by the rejection method of Marsaglia and Tsang (2000)."""
    loop, [kept] = _loop(shape.like(0))
    bits, d = source.at(loop.step).bits(shape.node.shape), shape - 1 / 3
    # The normal takes its angle from one word, which leaves the other for the test.
    angle, test = (bits.second._replace(high=word, low=word.like(0)) for word in bits.second)
    x = bits._replace(second=angle).normal("float64")
    t = x / fn.sqrt(9 * d)
    growth = t * (3 + t * (3 + t))
    margin = 0.5 * x * x + d * (3 * fn.log1p(t) - growth) + test.exponential("float64")
    accepted = ~((t <= -1) | (margin < 0))  # a shape of NaN gives NaN at once
    kept = fn.where(fn.equal(kept, 0) & accepted, d * (1 + t) * (1 + t) * (1 + t), kept)
    return _finish(loop, fn.not_equal(kept, 0), kept)


def binomial(source: Source, n: Term, p: Term) -> Term:
    """How many of `n` (int64) uniform numbers lie below `p`.

    Each step draws their median, which is a beta variable, and so settles half of them.
    """
    loop, [count, left, p] = _loop(n.like(0), n, p)
    rank = left - (left >> 1)
    shapes = [fn.maximum(x, 1).astype("float64").node for x in (rank, left - rank + 1)]
    a, b = _both_gammas(source.at(loop.step), shapes)
    median = a / (a + b)
    below = median < p
    left = fn.where(below, left - rank, fn.maximum(rank - 1, 0))
    p = fn.where(below, (p - median) / (1 - median), p / median)
    return _finish(loop, fn.equal(left, 0), count + fn.where(below, rank, 0), left, p)


def _both_gammas(source: Source, shapes: Sequence[Node]) -> list[Term]:
    drawn = _large_gamma(source, Term(joining.stack(shapes))).node
    return [Term(row(drawn, k)) for k in range(len(shapes))]


def poisson(source: Source, rate: Term) -> Term:
    """Poisson draws, as int64."""
    small = rate < _SMALL_RATE
    few = _small_poisson(source.at(constant(0)).at(constant(0)), fn.where(small, rate, 0))
    return fn.where(small, few, _large_poisson(source.at(constant(1)), rate))


def _small_poisson(source: Source, rate: Term) -> Term:
    """By inversion: each count in turn takes its probability from a uniform number."""
    level = source.bits(rate.node.shape).first.uniform("float64")
    loop, [count, left, mass] = _loop(rate.like(0), level, fn.exp(-rate))
    goes_on = left >= mass
    count, left = count + goes_on.astype("float64"), fn.where(goes_on, left - mass, -1)
    return _finish(loop, ~goes_on, count, left, mass * rate / fn.maximum(count, 1)).astype("int64")


def _large_poisson(source: Source, rate: Term) -> Term:
    """By Hörmann's transformed rejection (1993). Small rates are left out.

    It draws the distance from the rate's whole part, so counts beyond 2**53 keep their last bits.
    """
    loop, [kept, done] = _loop(rate.like(0), ~(rate >= _SMALL_RATE))
    bits, whole = source.at(loop.step).bits(rate.node.shape), fn.floor(rate)
    u, b = bits.first.uniform("float64") - 0.5, 0.931 + 2.53 * fn.sqrt(rate)
    a, edge = 0.02483 * b - 0.059, 0.5 - abs(u)
    offset = fn.floor((2 * a / edge + b) * u + (rate - whole) + 0.43)
    hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)
    level = fn.log(hat) - bits.second.exponential("float64")
    accepted = (whole + offset >= 0) & (level <= _log_poisson(rate, offset - (rate - whole)))
    kept, done = fn.where(accepted & ~done, offset, kept), done | accepted
    return whole.astype("int64") + _finish(loop, done, kept, done).astype("int64")


def _log_poisson(rate: Term, excess: Term) -> Term:
    """The log-probability of ``rate + excess``. For large counts, Stirling's form cancels less."""
    k = rate + excess
    stirling = excess - k * fn.log1p(excess / rate) - 0.5 * fn.log(math.tau * k) - 1 / (12 * k)
    return fn.where(k < 1000, k * fn.log(rate) - rate - fn.gammaln(k + 1), stirling)


def von_mises(source: Source, kappa: Term) -> Term:
    """Angles around 0, by rejection from a wrapped Cauchy law (Best and Fisher, 1979).

    It is written in half angles, where nothing cancels for any concentration.
    """
    loop, [kept, done] = _loop(kappa.like(0), fn.isinf(kappa))
    bits = source.at(loop.step).bits(kappa.node.shape)
    least = 0.5 + 0.25 / (fn.hypot(kappa, 0.5) + kappa)
    width = fn.sqrt(0.5 * least / (0.5 * least + kappa))
    angle = 2 * fn.arctan(width * fn.tan(math.pi * (bits.first.uniform("float64") - 0.5)))
    half_chord = fn.sin(0.5 * angle)
    c = least + 2 * (kappa * half_chord * half_chord)
    accepted = ~(fn.log(c) + 1 - c + bits.second.exponential("float64") < 0)
    kept, done = fn.where(accepted & ~done, angle, kept), done | accepted
    return _finish(loop, done, kept, done)
