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
    what, line = array_and_line(node, part)
    lengths = (size,) if isinstance(size, int) else tuple(map(int, size))
    if min(lengths, default=0) < 0:
        text = f"cannot allocate {what}, which has over 2**63 elements of {dtype}"
    else:
        amount = _amount(math.prod(lengths) * np.dtype(dtype).itemsize)
        text = f"cannot allocate {amount} for {what}"
        text += "" if isinstance(size, int) else f", with shape {lengths} of {dtype}"
    return MemoryError(text + line)


def array_and_line(node: Node | None, part: str | None) -> tuple[str, str]:
    what, origin = (describe(node), node.origin) if node else ("a temporary array", None)
    what += " in a gradient" * bool(origin and origin.in_gradient)
    what = f"the {part.replace('_', ' ')} of {what}" if part else what
    return what, f"\n  {origin.quote()}" if origin else ""


def _amount(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:.4g} {_UNITS[power]}"
