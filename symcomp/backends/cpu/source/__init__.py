"""Writes scheduled loops as a Numba module."""
