"""The primitives by family, each with its type rule, NumPy form, derivative and batching rule."""

# The families refer to one another. The table is built while they load, so it goes first.
from symcomp.ops import scalar_table as scalar_table
