"""Runs generated CUDA modules on a GPU, or on a simulated one."""
