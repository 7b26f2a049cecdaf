"""Writes scheduled kernels and their driver as a Numba CUDA module."""
