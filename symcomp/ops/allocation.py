"""The wording of a `MemoryError`: the array, its size and the user's line."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from symcomp.graph.node import Node
from symcomp.ops.notation import describe

_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def out_of_memory(
    node: Node | None, dtype: str, size: Sequence[int] | int, part: str | None = None
) -> MemoryError:
    """The error for an array that holds `node`, or that is only the named `part` of its work.

    `size` is its shape, or the number of its elements. A negative length has overflowed.
    """
    what = describe(node) if node else "a temporary array"
    what += " in a gradient" * bool(node and node.origin and node.origin.in_gradient)
    what = f"the {part.replace('_', ' ')} of {what}" if part else what
    lengths = (size,) if isinstance(size, int) else tuple(map(int, size))
    if min(lengths, default=0) < 0:
        text = f"cannot allocate {what}, which has over 2**63 elements of {dtype}"
    else:
        amount = _amount(math.prod(lengths) * np.dtype(dtype).itemsize)
        text = f"cannot allocate {amount} for {what}"
        text += "" if isinstance(size, int) else f", with shape {lengths} of {dtype}"
    return MemoryError(f"{text}\n  {node.origin.quote()}" if node and node.origin else text)


def _amount(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:.4g} {_UNITS[power]}"
