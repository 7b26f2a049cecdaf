"""Calls of a user's function, which runs on the host."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from symcomp.backends.cuda.runtime.call import Call


def call_on_host(call: Call, handle: tuple, *arrays: tuple) -> None:
    """Waits for the device, and copies operands and results. Each is a pointer with its shape."""
    call.raise_recorded()  # the function must not see what follows from a failed check
    device = call.device
    address = int(device.download(call.view(*handle))[0])
    function: Any = ctypes.cast(address, ctypes.py_object).value
    count = len(function.operands)
    results = function(*(device.download(call.view(*each)) for each in arrays[:count]))
    for result, (pointer, shape) in zip(results, arrays[count:]):
        whole = np.full(shape, result)  # every operand may repeat along an axis
        if whole.size:
            device.copy(call.arrays[pointer.region], 0, device.upload(whole), 0, whole.nbytes)
