"""Products, convolutions, factorizations and sorting, as a driver calls them on the host."""
