"""Numba source for the CPU, and the intrinsics that it calls."""
