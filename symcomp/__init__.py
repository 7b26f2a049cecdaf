"""symcomp: a symbolic expression compiler that emits readable Numba code."""

from symcomp import gradient, tensor
from symcomp.gradient import grad
from symcomp.graph.settings import config
from symcomp.rules import rule
from symcomp.runtime.function import function
from symcomp.tensor.control import ifelse, loop
from symcomp.tensor.declare import shared
from symcomp.tensor.scan import foldl, foldr, map, reduce, scan, until

__all__ = ["config", "function", "grad", "gradient", "ifelse", "loop", "shared", "tensor"]
__all__ += ["foldl", "foldr", "map", "reduce", "scan", "until"]
__all__ += ["rule"]
