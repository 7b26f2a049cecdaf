"""The permutation that sorts an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.graph.node import Node, Type
from symcomp.ops.routine import Routine


class Argsort(Routine):
    """The positions that sort the last axis upwards. Ties keep their order, and NaN comes last."""

    def infer(self, x: Node) -> Type:
        assert x.ndim
        return Type("int64", x.shape)

    def evaluate(self, x: Any) -> Any:
        return np.argsort(x, axis=-1, kind="stable").astype("int64", copy=False)
