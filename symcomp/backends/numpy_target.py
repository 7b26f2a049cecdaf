"""The "numpy" target: the rewritten graph, run by the interpreter."""

from __future__ import annotations

from typing import Any

import numpy as np

from symcomp.backends.binding import Binder
from symcomp.backends.specification import Specification
from symcomp.graph.node import Node
from symcomp.ops.allocation import out_of_memory
from symcomp.ops.interpreter import Interpreter
from symcomp.rewrite.phases import run_phases


class NumpyExecutor:
    def __init__(self, specification: Specification) -> None:
        self.program = run_phases(specification.program, specification.options.phases())
        self.binder, self.states = Binder(specification), specification.read_states
        self.leaves = [*specification.inputs, *specification.shared]
        self.results = [*specification.outputs, *specification.updates.values()]
        self.interpreter = Interpreter(self.program.roots, set(self.leaves))

    def run(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """The outputs, then the new values of the shared variables."""
        arrays = self.binder.arrays(args, kwargs) + [state.on_host() for state in self.states]
        values = self.interpreter(dict(zip(self.leaves, arrays)))
        return [*map(_fresh, self.results, values[len(self.program.checks) :])]


def _fresh(node: Node, value: Any) -> np.ndarray:
    try:
        return np.array(value, order="C")
    except MemoryError:
        raise out_of_memory(node, node.dtype, value.shape) from None
