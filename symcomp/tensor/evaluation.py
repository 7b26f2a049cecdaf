"""`Variable.eval`: a value at once, through the interpreter."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from symcomp.graph.leaves import Input
from symcomp.graph.node import Node
from symcomp.graph.settings import config
from symcomp.graph.state import state_of, updating
from symcomp.graph.traverse import toposort
from symcomp.ops.interpreter import Interpreter
from symcomp.rewrite.lifting import lift_checks
from symcomp.rewrite.phases import phases, run_phases
from symcomp.tensor.arguments import as_argument
from symcomp.tensor.host_work import with_host_work
from symcomp.tensor.substitution import as_inputs, pairs_of, require_inputs
from symcomp.tensor.variable import Variable
from symcomp.transforms.calls import inlined


def evaluate(x: Variable, given: Mapping[Any, Any]) -> np.ndarray:
    pairs = pairs_of(given)
    keys = [key._node if isinstance(key, Variable) else _by_name(x, key) for key, _ in pairs]
    inputs, [root] = as_inputs(keys, [x._node])
    [root], patterns = with_host_work(inlined([root], every=True, to_run=True))
    values = {
        node: as_argument(value, node, f"the input {Variable(key)}")
        for node, key, (_, value) in zip(inputs, keys, pairs)
    }
    shared = require_inputs(lift_checks([root], limit_sizes=True).roots, inputs)
    states = {node: state for node in shared if (state := state_of(node))}
    advanced = {state: state.advance(node) for node, state in states.items() if state.advance}
    chosen = phases(stabilize=config.stabilize, fastmath=False)
    program = run_phases(lift_checks([root, *advanced.values()], limit_sizes=True), chosen)

    def run() -> list[np.ndarray]:
        for pattern in patterns:
            pattern.refresh(values)
        values.update({node: state.on_host() for node, state in states.items()})
        results = Interpreter(program.roots, values)(values)[len(program.checks) :]
        return [np.array(result, order="C") for result in results]

    return updating(run, states.values(), advanced, operator.itemgetter(0))()


def _by_name(x: Variable, name: Any) -> Node:
    if not isinstance(name, str):
        raise TypeError(f"eval takes its values by variable or by name, not by {name!r:.60}")
    found = [n for n in toposort([x._node]) if n.name == name and isinstance(n.op, Input)]
    if len(found) != 1:
        raise ValueError(f"{x} has {len(found)} inputs named {name!r}; give the variable itself")
    return found[0]
