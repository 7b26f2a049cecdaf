"""The little that exported CUDA code computes on the host, without symcomp's graph behind it."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

SCALARS = {name: SimpleNamespace(compute=x) for name, x in vars(np).items() if type(x) is np.ufunc}


class TriangularSolve(NamedTuple):
    """For the simulator, on stacks of matrices."""

    lower: bool
    unit: bool

    def evaluate(self, a: Any, b: Any) -> Any:
        x, n = np.array(b), a.shape[-1]
        for i in range(n) if self.lower else reversed(range(n)):
            known = slice(0, i) if self.lower else slice(i + 1, n)
            x[..., i, :] -= (a[..., i, known, None] * x[..., known, :]).sum(-2)
            if not self.unit:
                x[..., i, :] /= a[..., i, i, None]
        return x
