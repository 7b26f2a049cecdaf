"""The samplers that need a loop. Their parameters are float64 arrays of the result's shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from symcomp.graph.leaves import constant
from symcomp.graph.node import Identity, Node, Tangents, Type
from symcomp.ops import joining
from symcomp.ops.composite import Composite
from symcomp.ops.control import LoopParts, new_carry
from symcomp.ops.formula import Term, fn
from symcomp.ops.indexing import row
from symcomp.ops.reduction import reduce_all
from symcomp.ops.views import Stackable
from symcomp.tensor.philox import Source

# A gamma proposal is refused once in twenty times at worst, and an int64 halves at most 63 times.
_MOST_STEPS = 64


class GammaShape(Composite, Stackable):
    """Its operand. It refuses a derivative, which would be biased if taken through rejection."""

    def infer(self, x: Node) -> Type:
        return x.type

    def expand(self, x: Node) -> Node:
        return x

    def forward(self, node: Node, tangents: Tangents) -> NoReturn:
        raise TypeError(
            "a gamma draw has no derivative by its shape; pass stop_gradient(shape) to ignore it"
        )


def _loop(*firsts: Term) -> tuple[LoopParts, list[Term]]:
    loop = LoopParts(Identity(), _MOST_STEPS, inits=[x.node for x in firsts])
    loop.carries = [new_carry(loop.scope, x.node.type) for x in firsts]
    return loop, [Term(carry) for carry in loop.carries]


def _finish(loop: LoopParts, done: Term, *nexts: Term) -> Term:
    """The first carry, once all elements are done. Those done early must stay as they are."""
    loop.nexts, loop.until = [x.node for x in nexts], reduce_all("min", done.node)
    return Term(loop.build().finals[0])


def gamma(source: Source, shape: Term) -> Term:
    """Gamma draws of any shape from 0 up. A small shape borrows from the one that is 1 larger."""
    small = shape < 1
    drawn = _large_gamma(source.at(constant(0)), fn.where(small, shape + 1, shape))
    shrink = source.at(constant(1)).at(constant(0)).bits(shape.node.shape).first
    return fn.where(small, drawn * fn.exp(-shrink.exponential("float64") / shape), drawn)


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
