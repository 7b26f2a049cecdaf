"""Loop nests to Numba source."""
