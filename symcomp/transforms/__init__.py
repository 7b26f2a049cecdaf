"""Derivatives, transposition and batching of whole graphs."""
