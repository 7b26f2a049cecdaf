"""The language that models are written in: symbolic variables and NumPy's functions on them."""

from symcomp.tensor import linalg
from symcomp.tensor.arithmetic import *  # noqa: F403
from symcomp.tensor.declare import DECLARERS, tensor
from symcomp.tensor.variable import as_tensor, constant

globals().update(DECLARERS)
