"""What ``check_nan=True`` adds to each call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symcomp.backends.specification import Specification
from symcomp.runtime.nan_search import nan_error


def refusing_nan(executor: Any, specification: Specification) -> Callable[..., list[Any]]:
    """An executor's `run`, which raises before any update is stored if a result has a NaN."""

    def run(*args: Any, **kwargs: Any) -> list[Any]:
        values = executor.run(*args, **kwargs)
        for position, value in enumerate(values):
            if _has_nan(value):
                given = (_on_host(executor, x) for x in executor.binder.ordered(args, kwargs))
                arguments = executor.binder.arrays(list(given), {})
                shared = [state.on_host() for state in specification.read_states]
                raise nan_error(specification, [*arguments, *shared], position)
        return values

    return run


def _has_nan(value: Any) -> bool:
    if value.dtype.kind not in "fc" or 0 in value.shape:
        return False
    # The largest element is NaN if any is, and a GPU finds it without sending the array.
    array = value if hasattr(value, "max") else value.get()
    parts = [array.real, array.imag] if value.dtype.kind == "c" else [array]
    return any(np.isnan(float(part.max())) for part in parts)


def _on_host(executor: Any, value: Any) -> Any:
    array = executor.device.adopt(value) if hasattr(executor, "device") else None
    return value if array is None else array.get()
