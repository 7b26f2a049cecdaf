"""Writes a function as a Python module that runs without symcomp."""

import os

from symcomp.graph.containers import flatten, is_sparse
from symcomp.graph.traverse import toposort
from symcomp.ops.user_functions import refuse_user_functions
from symcomp.runtime.function import Function
from symcomp.storage.replacing import replacing


def export(function: Function, path: str | os.PathLike[str]) -> None:
    specification = function._specification
    refuse_user_functions(toposort(specification.program.roots), "export")
    ends = flatten([specification.input_layout, specification.layout], whole=True)[0]
    if specification.patterns or any(map(is_sparse, ends)):
        raise TypeError(
            "cannot export a function with sparse arguments, results or derivatives; save it"
        )
    if (target := specification.options.target) == "numpy":
        raise ValueError("the numpy target generates no code to export; use target='cpu'")
    from symcomp.storage.export import cpu, cuda

    text = (cpu if target == "cpu" else cuda).module_text(function._executor)
    with replacing(path) as file:
        file.write(text.encode())
