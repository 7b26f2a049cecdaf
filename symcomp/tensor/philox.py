"""Random bits from a key and a counter, by Philox 4x32-10 (Salmon et al., 2011).

It is integer arithmetic on each element alone, so every target and thread count gives one stream.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.dtypes import DTYPES
from symcomp.graph.node import Node, Shape
from symcomp.ops import joining, views
from symcomp.ops.formula import Term, fn

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_GOLDEN = 0x9E3779B97F4A7C15


def philox(key: Sequence[Term], counter: Sequence[Term]) -> list[Term]:
    """Four uint32 words from a key of two and a counter of four, all of one shape."""
    a, b, c, d = counter
    for turn in range(_ROUNDS):
        first, second = (word + turn * step % 2**32 for word, step in zip(key, _KEY_STEPS))
        a, b, c, d = (
            fn.multiply_high(c, _MULTIPLIERS[1]) ^ b ^ first,
            c * _MULTIPLIERS[1],
            fn.multiply_high(a, _MULTIPLIERS[0]) ^ d ^ second,
            a * _MULTIPLIERS[0],
        )
    return [a, b, c, d]


class Source(NamedTuple):
    """Two uint64 scalars that tell one draw, at one time, from all others."""

    key: Term
    time: Term

    def at(self, step: Node) -> Source:
        """The source for one value of an integer, such as the step of a loop."""
        return Source(self.key, _scrambled(self.time) + step_word(step))

    def bits(self, shape: Shape) -> Bits:
        index = flat_positions(shape)
        key, time = ([Term(views.spread(w.node, shape)) for w in _halves(x)] for x in self)
        words = philox(key, [*_halves(Term(index).astype("uint64")), *time])
        return Bits(Pair(*words[:2]), Pair(*words[2:]))


class Pair(NamedTuple):
    """Two random uint32 words for each element. A float32 takes only the first."""

    high: Term
    low: Term

    def joined(self) -> Term:
        return (self.high.astype("uint64") << 32) | self.low.astype("uint64")

    def uniform(self, dtype: str) -> Term:
        """In [0, 1), evenly spaced."""
        digits = np.finfo(dtype).nmant + 1
        return self._leading(digits, dtype) * 2.0**-digits

    def exponential(self, dtype: str) -> Term:
        # More bits than the dtype holds, for the sake of the tail.
        digits = DTYPES[dtype].bits - 1
        return abs(fn.log((self._leading(digits, dtype) + 0.5) * 2.0**-digits))

    def _leading(self, digits: int, dtype: str) -> Term:
        word, width = (self.high, 32) if digits < 32 else (self.joined(), 64)
        return (word >> (width - digits)).astype(f"int{width}").astype(dtype)


class Bits(NamedTuple):
    first: Pair
    second: Pair

    def normal(self, dtype: str) -> Term:
        """By the transform of Box and Muller."""
        angle = self.second.uniform(dtype) * (2 * math.pi)
        return fn.sqrt(2 * self.first.exponential(dtype)) * fn.cos(angle)

    def below(self, count: Term) -> Term:
        """A uint64 under `count`, where 0 stands for 2**64. With 128 bits, no bias can show."""
        high, low = self.first.joined(), self.second.joined()
        fraction = high * count
        carry = fraction + fn.multiply_high(low, count) < fraction
        scaled = fn.multiply_high(high, count) + carry.astype("uint64")
        return fn.where(fn.equal(count, 0), high, scaled)


def branch(key: Term, number: Term | int) -> Term:
    """One of many keys that lie far from this one, and from each other."""
    return _scrambled(_scrambled(key) + number)


def flat_positions(shape: Shape) -> Node:
    return views.reshape(joining.Iota()(sizes.size_node(sizes.product(shape))), shape)


def step_word(step: Node) -> Term:
    return Term(step).astype("uint64")


def _halves(x: Term) -> list[Term]:
    return [x.astype("uint32"), (x >> 32).astype("uint32")]


def _scrambled(x: Term) -> Term:
    """A bijection that sends neighbours far apart: the output function of SplitMix64."""
    x = x + _GOLDEN
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)
