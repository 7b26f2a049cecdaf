"""From a generated Numba module to object code."""
