"""symcomp: a symbolic expression compiler that emits readable Numba code."""

# ruff: noqa: E402
from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from symcomp.graph.collecting import without_collector as _without_collector

_without_collector(_import_module)("symcomp.methods")  # and with it, most of what follows

from symcomp import tensor
from symcomp.backends.cpu.threads import register_with_threadpoolctl as _register_with_threadpoolctl
from symcomp.graph.first_use import on_first_use as _on_first_use
from symcomp.graph.settings import config
from symcomp.printing import dprint, draw, pprint
from symcomp.runtime.function import function
from symcomp.tensor.checking import check
from symcomp.tensor.declare import shared
from symcomp.tensor.substitution import clone_replace, graph_replace
from symcomp.tensor.theano_names import missing_attribute as _missing_attribute

if TYPE_CHECKING:
    from symcomp import gradient, nn, optim, sparse
    from symcomp.gradient import Lop, Rop, grad, hessian, jacobian, stop_gradient, value_and_grad
    from symcomp.rules import rule
    from symcomp.runtime.devices import devices
    from symcomp.runtime.jit import jit
    from symcomp.simplification import simplify
    from symcomp.storage import load
    from symcomp.sympy_bridge import from_sympy, lambdify, to_sympy
    from symcomp.tensor.control import ifelse, loop, until, while_loop
    from symcomp.tensor.external import external
    from symcomp.tensor.scan import foldl, foldr, map, reduce, scan
    from symcomp.tensor.subgraph import OpFromGraph
    from symcomp.tensor.vectorizing import vectorize

_HOMES = {name: name for name in ("integrate", "nn", "optim", "optimize", "sparse")} | {
    "gradient": "gradient Lop Rop grad hessian jacobian stop_gradient value_and_grad",
    "tensor.control": "ifelse loop until while_loop", "runtime.jit": "jit",
    "tensor.scan": "foldl foldr map reduce scan",
    "rules": "rules rule", "runtime.devices": "devices", "storage": "storage load",
    "simplification": "simplification simplify", "tensor.vectorizing": "vectorize",
    "sympy_bridge": "sympy_bridge from_sympy lambdify to_sympy",
    "tensor.external": "external", "tensor.subgraph": "OpFromGraph",
}  # fmt: skip

__version__ = "0.1.0"

__all__ = [
    "Lop", "OpFromGraph", "Rop", "check", "clone_replace", "config", "devices", "dprint", "draw",
    "external", "foldl", "foldr", "from_sympy", "function", "grad", "gradient", "graph_replace",
    "hessian", "ifelse", "jacobian", "jit", "lambdify", "load", "loop", "map", "nn", "optim",
    "pprint", "reduce", "rule", "scan", "shared", "simplify", "sparse", "stop_gradient", "tensor",
    "to_sympy", "until", "value_and_grad", "vectorize", "while_loop",
]  # fmt: skip

_register_with_threadpoolctl()

# Names of Theano, PyTensor and JAX that are not ours, and what to use in their place.
_REPLACEMENTS = {
    "In": "the variable itself, and functools.partial for a default value",
    "Param": "the variable itself, and functools.partial for a default value",
    "Out": "the variable itself",
    "Mode": "the options of symcomp.function, such as target= and fastmath=",
    "get_mode": "the options of symcomp.function, such as target= and fastmath=",
    "compile": "symcomp.function, symcomp.shared or symcomp.OpFromGraph",
    "pp": "symcomp.pprint",
    "clone": "symcomp.clone_replace",
    "vectorize_graph": "symcomp.vectorize",
    "vmap": "symcomp.vectorize",
    "jacfwd": "symcomp.jacobian",
    "jacrev": "symcomp.jacobian",
    "jvp": "symcomp.gradient.pushforward",
    "vjp": "symcomp.gradient.pullback",
    "cond": "symcomp.ifelse",
    "scan_module": "symcomp.scan and symcomp.until",
    "pullback": "symcomp.gradient.pullback",
    "pushforward": "symcomp.gradient.pushforward",
    "sandbox": 'symcomp.function(..., target="cuda"), or symcomp.tensor.random',
}


def _missing_name(name: str) -> object:
    raise _missing_attribute("module 'symcomp'", name, _REPLACEMENTS.get(name))


__getattr__, __dir__ = _on_first_use(globals(), _HOMES, _missing_name)
