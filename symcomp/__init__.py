"""A symbolic expression compiler that emits readable Numba code."""
