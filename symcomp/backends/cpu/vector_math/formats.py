"""The layouts of float32 and float64, and the tricks that depend on them."""

import math
from typing import NamedTuple

from symcomp.backends.cpu.vector_math.tracing import Value


class Format(NamedTuple):
    fraction_bits: int
    bias: int

    @property
    def shifter(self) -> float:
        """A number that, added to a small float, rounds it to an integer in the lowest bits."""
        return 1.5 * 2.0**self.fraction_bits


def format_of(x: Value) -> Format:
    return Format(23, 127) if x.width == 32 else Format(52, 1023)


def from_exponent(biased: Value) -> Value:
    """The power of two whose biased exponent is in the lowest bits of an integer."""
    return (biased << format_of(biased).fraction_bits).as_float()


def split(x: Value, constant: tuple[float, ...], count: int = 2) -> list[float]:
    """Rewrite a sum of float64 terms as `count` terms in the precision of `x`."""
    if x.width == 64:
        return list(constant[:count])
    parts: list[float] = []
    for _ in range(count):
        parts.append(x.rounded(math.fsum([*constant, *(-part for part in parts)])))
    return parts
