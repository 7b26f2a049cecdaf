"""Writes a function as a Python module that runs without symcomp."""
