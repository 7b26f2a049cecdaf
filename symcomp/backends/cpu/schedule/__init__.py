"""Turns the loop form into explicit loops and kernels for threads."""
