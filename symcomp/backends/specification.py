"""What a compiled function computes, gathered and checked once for every target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from symcomp.graph.containers import Layout
from symcomp.graph.node import Node
from symcomp.graph.state import State, state_of
from symcomp.rewrite.lifting import Program, lift_checks
from symcomp.rewrite.user_rules import UserRule, rules_in_force
from symcomp.tensor import substitution
from symcomp.tensor.host_work import with_host_work
from symcomp.transforms.calls import inlined, runnable

if TYPE_CHECKING:
    from symcomp.rewrite.phases import Phase


@dataclass(frozen=True, eq=False, repr=False)
class Options:
    """All that decides what a function computes, besides its graph."""

    target: str = "cpu"
    name: str | None = None
    fastmath: bool = False
    stabilize: bool = True
    check_nan: bool = False
    allow_input_downcast: bool = False
    rules: Sequence[UserRule] = field(default_factory=rules_in_force)
    from_file: bool = False  # if so, the graph's own checks are not relied on

    def phases(self) -> list[Phase]:
        from symcomp.rewrite.phases import phases  # a warm cache needs no rules

        return phases(stabilize=self.stabilize, fastmath=self.fastmath, user_rules=self.rules)


class Specification:
    """A function's graph: from `inputs` and `shared`, the `outputs` and then the `updates`.

    `layout` is how the outputs are returned, and `input_layout` how the inputs are given.
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        updates: Mapping[Node, Node],
        layout: Layout,
        options: Options,
        input_layout: Layout = None,
    ) -> None:
        self.inputs, self.outputs, self.layout, self.options = inputs, outputs, layout, options
        self.input_layout = list(range(len(inputs))) if input_layout is None else input_layout
        self.updates = dict(updates)
        copied = options.target == "numpy" or options.check_nan  # the interpreter runs one graph
        roots = inlined([*outputs, *updates.values()], every=copied, to_run=True)
        self._roots, self.patterns = with_host_work(roots)
        self.program: Program = runnable(self._roots)
        self.shared = substitution.require_inputs(self.program.roots, inputs)
        advancing = {
            node: advance(node)
            for node in self.shared
            if node not in self.updates and (advance := _state(node).advance)
        }
        if advancing:
            self.updates |= advancing
            self._roots += advancing.values()
            self.program = runnable(self._roots)

    def refresh_patterns(self, arguments: Sequence[Any]) -> None:
        """Makes the patterns of sparse derivatives fit a call, which has a value for each input."""
        given = dict(zip(self.inputs, arguments))
        for pattern in self.patterns:
            pattern.refresh(given, self.options.allow_input_downcast)

    def labelled(self) -> Program:
        """The program with this function's names and lines, which another's may have replaced."""
        lift_checks(self._roots)
        return self.program

    @property
    def read_states(self) -> list[State]:
        return [_state(node) for node in self.shared]

    @property
    def written_states(self) -> list[State]:
        return [_state(node) for node in self.updates]


def _state(node: Node) -> State:
    state = state_of(node)
    assert state is not None
    return state
