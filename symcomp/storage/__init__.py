"""Saved files, pickles and exported modules."""
