"""From generated Numba source to a native Python callable."""
