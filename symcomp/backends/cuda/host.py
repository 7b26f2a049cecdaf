"""The scalar functions that a generated driver calls on the host, for sizes and conditions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from symcomp.graph.dtypes import NAMES
from symcomp.ops.scalar_table import SCALARS


def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


def multiply_add(x: Any, y: Any, z: Any) -> Any:
    return x * y + z


def convert(x: Any, dtype: str) -> Any:
    return np.asarray(x).astype(dtype)[()]


@functools.cache
def __getattr__(name: str) -> Callable[..., Any]:
    """Every other function of the scalar table, and each dtype as a conversion."""
    if name in NAMES:
        return functools.partial(convert, dtype=name)
    if name not in SCALARS:
        raise AttributeError(name)
    return lambda *operands: SCALARS[name].compute(*map(np.asarray, operands))[()]
