"""Compiling, caching, loading and calling functions."""
