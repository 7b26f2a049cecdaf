"""The primitives by family, each with its type rule, NumPy form, derivative and batching rule."""

# Importing its two parts fills the scalar table.
from symcomp.ops import scalar_table as scalar_table
from symcomp.ops import scipy_table as scipy_table
