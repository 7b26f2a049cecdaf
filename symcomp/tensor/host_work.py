"""What Python does for a function: it finds sparse patterns before a call, and solves within it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symcomp.graph import sizes
from symcomp.graph.gpu_arrays import as_cupy, is_on_gpu, on_host
from symcomp.graph.leaves import constant, new_input
from symcomp.graph.marks import Recipe
from symcomp.graph.node import Node, checked, outputs_of
from symcomp.graph.state import State, state_of
from symcomp.graph.traverse import Where, rebuild, toposort
from symcomp.ops import views
from symcomp.ops.sparse import ON_HOST, SparseSolve, SparsityPart, SuperLU
from symcomp.ops.user_functions import Core, UserCall, UserFunction
from symcomp.rewrite.lifting import lift_checks
from symcomp.tensor.arguments import as_argument, check_shape
from symcomp.tensor.broadcasting import require_equal
from symcomp.transforms.colouring import Colouring, coloured


class KeptPattern:
    """Holds the colouring of a `Sparsity` in shared `arrays`, which are the function's own."""

    def __init__(self, sparsity: Node) -> None:
        from symcomp.transforms.sparsity import Dependence  # which imports SciPy

        self.dependence, self.dense_rows = Dependence(*sparsity.inputs), sparsity.op.parameters[0]
        self.states = [State(np.zeros(0, "int32")) for _ in Colouring._fields]
        named = zip(Colouring._fields, self.states)
        self.arrays = {name: new_input("int32", [None], name, state) for name, state in named}
        self.sized = [*dict.fromkeys(size.inputs[0] for size in self.dependence.sizes)]
        # Random integers count as unknown, or each call would need a new pattern.
        states = ((x, state_of(x)) for x in self.dependence.integers)
        self.integers = [x for x, state in states if not (state and state.advance)]
        self.key: Any = None

    def refresh(self, arguments: Mapping[Node, Any], downcast: bool = False) -> None:
        """Makes the arrays right for a call, under the locks of that call."""

        def read(x: Node, only_shape: bool = False) -> Any:
            value = state.value if (state := state_of(x)) else arguments[x]
            if only_shape and hasattr(value, "shape"):
                return value
            if is_on_gpu(value) or not hasattr(value, "__array__"):
                value = on_host(as_cupy(value) if is_on_gpu(value) else value)
            return as_argument(value, x, f"the input {x.name or ''}".strip(), downcast)

        shapes = {x: read(x, True).shape for x in self.sized if x in arguments or state_of(x)}
        known = {x: read(x) for x in self.integers if x in arguments or state_of(x)}
        if (key := (shapes, [x.tobytes() for x in known.values()])) != self.key:
            self.key = None
            for state, array in zip(self.states, self._found(shapes, known)):
                state.value = array
            self.key = key

    def _found(self, shapes: Mapping[Node, Any], known: dict[Node, Any]) -> Sequence[np.ndarray]:
        for x, shape in shapes.items():
            check_shape(tuple(shape), x, f"the input {x.name or ''}".strip())
            known |= {n: np.int64(k) for n, k in zip(x.shape, shape) if isinstance(n, Node)}
        return coloured(self.dependence.pattern(known), self.dense_rows)


def with_host_work(roots: Sequence[Node]) -> tuple[list[Node], list[KeptPattern]]:
    """The roots as they can run, and the patterns to refresh, in this order, before they do."""
    if not any(isinstance(node.op, ON_HOST) for node in toposort(roots)):
        return list(roots), []
    patterns: dict[Node, KeptPattern] = {}
    solvers: dict[Any, SuperLU] = {}

    def visit(old: Node, node: Node) -> Node:
        if isinstance(node.op, SparseSolve):
            matrix = tuple(lift_checks(node.inputs[:3]).values)  # which a gradient shares
            return _by_superlu(node, solvers.setdefault(matrix, SuperLU()))
        if not isinstance(node.op, SparsityPart):
            return node
        sparsity, *size = node.inputs
        if sparsity not in patterns:
            patterns[sparsity] = KeptPattern(sparsity)
        array = patterns[sparsity].arrays[node.op.part]
        if not size:
            return sizes.size_node(array.shape[0])
        fits = require_equal(array.shape[0], node.shape[0], "a sparse pattern has {0}, not {1}")
        return checked(views.conform(array, node.shape), *size, fits)

    new = rebuild(roots, visit=visit, stop=Where(lambda node: isinstance(node.op, Recipe)))
    return [new[root] for root in roots], [*patterns.values()]


def _by_superlu(node: Node, solver: SuperLU) -> Node:
    operands = *node.inputs, constant(node.op.parameters[0])
    cores = [
        Core(x.dtype, tuple(f"n{k}_{i}" for i in range(x.ndim))) for k, x in enumerate(operands)
    ]
    function = UserFunction(solver, tuple(cores), (cores[3],), None)  # type: ignore[arg-type]
    return outputs_of(UserCall(function).on(*operands))[0]
