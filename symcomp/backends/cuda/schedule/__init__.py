"""Divides the loop form into kernels for a GPU, and statements for the host that launches them."""
