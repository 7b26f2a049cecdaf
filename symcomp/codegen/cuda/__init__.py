"""Numba source for CUDA."""
