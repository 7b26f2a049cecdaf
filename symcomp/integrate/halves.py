"""The variable `u` in which `quad` integrates.

In each half of the range it runs from 0 at the limit, where floats are densest, to 1 in the middle.
For the upper half, `u` is negative.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import symcomp.tensor as st
from symcomp.tensor.variable import Variable


class Halves(NamedTuple):
    a: Variable
    b: Variable

    @property
    def middle(self) -> Variable:
        """Where they meet. That is zero if it can be, since peaks and kinks are often there."""
        a, b = self
        near, far = st.where(st.isinf(a), st.stack([b, a]), st.stack([a, b]))
        beyond = st.where(st.isinf(near), 0, near + st.sign(far) * st.maximum(abs(near), 1))
        return st.where(a * b < 0, 0, st.where(st.isinf(far), beyond, a / 2 + b / 2))

    def placed(self, u: Variable, side: Variable, du: Any = 1) -> tuple[Variable, Variable]:
        """`x` and `dx` for ``abs(u)``, in the lower half if `side` is positive."""
        u, end, middle = abs(u), st.where(side > 0, *self), self.middle
        unit = st.sign(end) * st.maximum(abs(middle), 1)
        # The square takes away a singularity as strong as 1 / sqrt(x).
        x = st.where(st.isinf(end), middle + unit * (1 / u - 1), end + (middle - end) * u * u)
        dx = st.where(st.isinf(end), -unit * (du / u) / u, 2 * (middle - end) * u * du)
        return x, dx * st.sign(side)

    def unplaced(self, x: Variable) -> Variable:
        """The `u` of a point."""
        middle = self.middle
        end = st.where(is_lower := (x < middle) == (self.a < self.b), *self)
        far = 1 / (1 + abs(x - middle) / st.maximum(abs(middle), 1))
        u = st.where(st.isinf(end), far, st.sqrt((x - end) / (middle - end)))
        return st.where(is_lower, u, -u)
