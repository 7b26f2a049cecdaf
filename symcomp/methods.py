"""The methods that upper layers give to the classes and modules that they are built on.

Each imports its layer when it is first called, because most programs need few of them.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from symcomp import printing
from symcomp.graph.node import Identity, Node, Op
from symcomp.runtime.function import Compiled, Function
from symcomp.tensor import theano_names
from symcomp.tensor.variable import Variable


def _method_of(*owners: type) -> Callable[[Any], None]:
    def attach(member: Any) -> None:
        for owner in owners:
            setattr(owner, member.__name__, member)

    return attach


# `copyreg` would not do: `multiprocessing` copies its table before storage is imported.
@_method_of(Compiled, Variable, Node, Identity)
def __reduce__(self: Any) -> tuple[Any, ...]:
    from symcomp.storage.functions import reduced

    return reduced(self)


@_method_of(Op)
def _takes_complex(self: Op) -> bool:
    from symcomp.rewrite.splitting import ON_COMPLEX

    return self.label in ON_COMPLEX


@_method_of(Variable)
def _repr_latex_(self: Variable) -> str | None:
    from symcomp.sympy_bridge.latex import as_latex

    return as_latex(self)


@_method_of(Function)
def save(self: Function, path: str | os.PathLike[str]) -> None:
    """Writes this function and its shared values to one file, for `symcomp.load`."""
    from symcomp.storage import functions

    functions.save(self, path)


@_method_of(Function)
def export(self: Function, path: str | os.PathLike[str]) -> None:
    """Writes this function as a Python module that runs without symcomp."""
    from symcomp.storage.export import export

    export(self, path)


@_method_of(Function)
def explain(self: Function) -> str:
    """A report on the rewrites that were applied, the kernels, and the temporary arrays."""
    from symcomp.inspection import explanation

    return explanation.explain(self)


@_method_of(Function)
def profile(self: Function, /, *args: Any, **kwargs: Any) -> str:
    """A report on the time that each part of a call takes. No shared variable changes."""
    from symcomp.inspection import profiling

    return profiling.profile(self, args, kwargs)


@_method_of(Function, Variable)
def dprint(self: Function | Variable, **options: Any) -> str | None:
    """Prints the graph, a function's after rewriting. The options are `symcomp.dprint`'s."""
    return printing.dprint(self, **options)


def _numba_type(self: Any) -> Any:
    """Numba asks for this, and so has been imported already."""
    from symcomp.runtime.numba_types import type_of

    return type_of(self)


Compiled._numba_type_ = property(_numba_type)  # type: ignore[attr-defined]


def _generated(form: str, doc: str, cpu: str, cuda: str) -> None:
    """Gives functions a property for one form of their code, given its language on each target."""

    def read(self: Function) -> str:
        from symcomp.inspection.display import Code

        if (target := self._specification.options.target) == "numpy":
            raise AttributeError(f"the numpy target interprets the graph, so it has no {form}")
        return Code(getattr(self._executor, form)(), cpu if target == "cpu" else cuda)

    setattr(Function, form, property(read, doc=doc))


_generated("source", "The generated Numba module, with your names and lines.", "python", "python")
_generated("llvm", "The LLVM IR of the generated code.", "llvm", "llvm")
_generated("asm", "The assembly of the generated code; PTX on CUDA.", "gas", "ptx")


def _from_gradient(name: str) -> Any:
    from symcomp import gradient

    return getattr(gradient, name)


# Theano had these in its tensor module too.
for _name in ("grad", "jacobian", "hessian", "Rop", "Lop"):
    theano_names.BORROWED[_name] = functools.partial(_from_gradient, _name)
