"""Recognizes and copies arrays that are on a GPU, whichever library made them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DLPACK_GPU_MEMORY = (2, 13)  # kDLCUDA and kDLCUDAManaged


def _is_dlpack_on_gpu(value: Any) -> bool:
    return (
        hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_GPU_MEMORY
    )


def is_on_gpu(value: Any) -> bool:
    return _is_dlpack_on_gpu(value) or hasattr(value, "__cuda_array_interface__")


def as_cupy(value: Any) -> Any:
    """The same memory, ready for work on the current stream."""
    import cupy

    if isinstance(value, cupy.ndarray):
        return value
    return cupy.from_dlpack(value) if _is_dlpack_on_gpu(value) else cupy.asarray(value)


@contextmanager
def made_current(stream: Any) -> Iterator[None]:
    """CuPy's ``with`` returns to the stream of the block around it, and forgets any `use`."""
    before = sys.modules["cupy"].cuda.get_current_stream()
    try:
        with stream:
            yield
    finally:
        before.use()


def finished_copy(array: Any, dtype: str) -> Any:
    """A C-ordered copy of a CuPy array, in memory of the default stream, which calls use."""
    cuda = sys.modules["cupy"].cuda
    with array.device:
        cuda.get_current_stream().synchronize()
        with made_current(cuda.Stream.null):
            copy = array.astype(dtype, order="C", copy=True)
        cuda.Stream.null.synchronize()
    return copy


def on_host(value: Any) -> Any:
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(value, cupy.ndarray):
        with value.device:  # calls write on the default stream, which the caller's may not wait for
            return value.get(stream=cupy.cuda.Stream.null)
    return value.get() if hasattr(value, "get") else value
