"""The primitives by family, each with its type rule, NumPy form, derivative and batching rule."""

# Importing the table fills it.
from symcomp.ops import scalar_table as scalar_table
