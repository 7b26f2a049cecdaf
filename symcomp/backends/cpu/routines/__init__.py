"""Products, factorizations, sorting and convolution, compiled once and shared."""
