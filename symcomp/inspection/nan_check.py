"""What ``check_nan=True`` adds to each call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symcomp.inspection.nan_search import nan_error
from symcomp.runtime.specification import Specification


def refusing_nan(executor: Any, specification: Specification) -> Callable[..., list[Any]]:
    """An executor's `run`, which raises before any update is stored if a result has a NaN."""

    def run(*args: Any, **kwargs: Any) -> list[Any]:
        values = executor.run(*args, **kwargs)
        for position, value in enumerate(values):
            # The largest element is NaN if any is, and finding it needs no second array.
            if value.dtype.kind == "f" and value.size and np.isnan(float(on_host(value.max()))):
                given = map(on_host, executor.binder.ordered(args, kwargs))
                arguments = executor.binder.arrays(list(given), {})
                shared = [state.on_host() for state in specification.read_states]
                raise nan_error(specification, [*arguments, *shared], position)
        return values

    return run


def on_host(value: Any) -> Any:
    if not hasattr(value, "__cuda_array_interface__"):
        return value
    import cupy

    return cupy.asarray(value).get()
