"""The CUDA target: its schedule, source, scalar functions and runtime."""

import os

# The elements of a row that one thread can hold in its registers.
SLOTS = 8


def is_simulated() -> bool:
    """Whether kernels run on Numba's simulator, which this variable also switches on."""
    return os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")
