"""The state of a random stream, and how calls, copies and forks keep its draws apart."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from symcomp.graph.forking import after_fork
from symcomp.graph.leaves import constant
from symcomp.graph.node import Node
from symcomp.graph.state import State, state_of
from symcomp.ops.formula import Term
from symcomp.ops.indexing import row
from symcomp.ops.joining import stack
from symcomp.tensor.control import open_steps
from symcomp.tensor.draws import tied
from symcomp.tensor.philox import Source, branch

_streams: weakref.WeakSet[StreamState] = weakref.WeakSet()


class StreamState(State):
    """A key and a count of calls. Unless it is `seeded`, each copy takes a key of its own.

    `branches` counts the calls of subgraphs that have been given draws of their own.
    """

    __slots__ = ("branches", "seeded")

    def __init__(self, value: Any = None, seeded: bool = False, branches: int = 0) -> None:
        super().__init__(value if seeded else first_value(None), advance_stream)
        self.seeded, self.branches = seeded, branches
        _streams.add(self)


def first_value(seed: Any, spawn_key: Sequence[int] = ()) -> np.ndarray:
    [key] = np.random.SeedSequence(seed, spawn_key=spawn_key).generate_state(1, np.uint64)
    return np.array([key, 0], "uint64")


def advance_stream(state: Node) -> Node:
    """The state of a stream after one more call."""
    return (Term(state) + constant([0, 1], "uint64")).node


def source_of(state: Node) -> Source:
    """The stream's source at this call, and at the steps and lanes whose bodies are open."""
    source = Source(*(Term(row(state, k)) for k in (0, 1)))
    for step in open_steps.get():
        source = source.at(step)
    return source


def branched(nodes: Iterable[Node], numbered: bool) -> dict[Node, Node]:
    """For each stream among these nodes, the state that one call of a subgraph draws from."""
    found = {}
    for node in dict.fromkeys(nodes):
        if isinstance(state := state_of(node), StreamState):
            key, time = source_of(node)
            if numbered:
                key, state.branches = branch(key, state.branches), state.branches + 1
            found[node] = stack([tied(key).node, time.node])
    return found


@after_fork
def _reseed_in_child() -> None:
    for state in _streams:
        if not state.seeded:
            state.value = first_value(None)
