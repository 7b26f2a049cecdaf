"""Computes the nodes whose operands are constants."""

from __future__ import annotations

import math

import numpy as np

from symcomp.graph.leaves import constant, value_of
from symcomp.graph.node import Node
from symcomp.graph.sizes import static_count


def folded(node: Node, most_repeated: float = math.inf) -> Node | None:
    """`node` as a constant, if its operands are constants, or broadcasts of them up to a size."""
    arrays = [_known(operand, most_repeated) for operand in node.inputs]
    if any(array is None for array in arrays):
        return None
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(node.op.evaluate(*arrays))
    except (ValueError, IndexError):  # a check of the graph fails, and reports it in its place
        return None
    return constant(result, node.dtype) if result.shape == node.shape else None


def _known(x: Node, most_repeated: float) -> np.ndarray | None:
    if x.op.label != "broadcast" or (static_count(x.shape) or math.inf) > most_repeated:
        return value_of(x)
    arrays = [value_of(operand) for operand in x.inputs]
    return None if any(array is None for array in arrays) else x.op.evaluate(*arrays)
