"""symcomp: a symbolic expression compiler that emits readable Numba code."""

from symcomp import gradient, nn, optim, tensor
from symcomp.gradient import Lop, Rop, grad
from symcomp.graph.settings import config
from symcomp.rules import rule
from symcomp.runtime.function import function, load
from symcomp.tensor.control import ifelse, loop
from symcomp.tensor.declare import shared
from symcomp.tensor.scan import foldl, foldr, map, reduce, scan, until
from symcomp.tensor.subgraph import OpFromGraph
from symcomp.tensor.substitution import clone_replace, graph_replace
from symcomp.tensor.vectorize import vectorize

__all__ = ["config", "function", "grad", "gradient", "ifelse", "loop", "shared", "tensor"]
__all__ += ["nn", "optim"]
__all__ += ["foldl", "foldr", "map", "reduce", "scan", "until"]
__all__ += ["Lop", "OpFromGraph", "Rop", "clone_replace", "graph_replace", "load", "vectorize"]
__all__ += ["rule"]
