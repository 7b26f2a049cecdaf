"""The methods that upper layers give to the classes and modules that they are built on.

Each imports its layer when it is first called, because most programs need few of them.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from symcomp import gradient, printing
from symcomp.graph.node import Node
from symcomp.runtime.function import Function
from symcomp.tensor import theano_names
from symcomp.tensor.variable import Variable


def _methods_of(owner: type) -> Callable[[type], None]:
    """Moves what the decorated class defines to `owner`."""

    def move(holder: type) -> None:
        for name, member in vars(holder).items():
            if callable(member) or isinstance(member, property):
                setattr(owner, name, member)

    return move


@_methods_of(Node)
class _Node:
    def __reduce__(self: Any) -> tuple[Any, ...]:
        from symcomp.storage.functions import reduce_node

        return reduce_node(self)


@_methods_of(Variable)
class _Variable:
    def __reduce__(self: Any) -> tuple[Any, ...]:
        from symcomp.storage.functions import reduce_variable

        return reduce_variable(self)

    def _repr_latex_(self: Any) -> str | None:
        from symcomp.sympy_bridge.latex import as_latex

        return as_latex(self)


@_methods_of(Function)
class _Function:
    def __reduce__(self: Any) -> tuple[Any, ...]:
        from symcomp.storage.functions import reduce_function

        return reduce_function(self)

    def save(self: Any, path: str | os.PathLike[str]) -> None:
        """Writes this function and its shared values to one file, for `symcomp.load`."""
        from symcomp.storage.functions import save

        save(self, path)

    def export(self: Any, path: str | os.PathLike[str]) -> None:
        """Writes this function as a Python module that runs without symcomp."""
        from symcomp.storage.export import export

        export(self, path)

    def explain(self: Any) -> str:
        """A report on the rewrites that were applied, the kernels, and the temporary arrays."""
        from symcomp.inspection.explanation import explain

        return explain(self)

    def profile(self: Any, /, *args: Any, **kwargs: Any) -> str:
        """A report on the time that each part of a call takes. No shared variable changes."""
        from symcomp.inspection.profiling import profile

        return profile(self, args, kwargs)

    def dprint(self, **options: Any) -> str | None:
        """Prints the graph after rewriting. The options are those of `symcomp.dprint`."""
        return printing.dprint(self, **options)

    @property
    def source(self) -> str:
        """The generated Numba module, with your names and lines."""
        return _generated(self, "source", cpu="python", cuda="python")

    @property
    def llvm(self) -> str:
        """The LLVM IR of the generated code."""
        return _generated(self, "llvm", cpu="llvm", cuda="llvm")

    @property
    def asm(self) -> str:
        """The assembly of the generated code; PTX on CUDA."""
        return _generated(self, "asm", cpu="gas", cuda="ptx")


def _generated(function: Any, form: str, **languages: str) -> str:
    from symcomp.inspection.display import Code

    if (target := function._specification.options.target) == "numpy":
        raise AttributeError(f"the numpy target interprets the graph, so it has no {form}")
    return Code(getattr(function._executor, form)(), languages[target])


# Theano had these in its tensor module too.
for _name in ("grad", "jacobian", "hessian", "Rop", "Lop"):
    theano_names.BORROWED[_name] = getattr(gradient, _name)
