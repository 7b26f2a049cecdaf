"""The report of `Function.profile`, from a copy of the generated code that reads the clock."""

from __future__ import annotations

import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symcomp.graph.node import Node
from symcomp.graph.state import updating
from symcomp.graph.traverse import toposort
from symcomp.inspection.display import Report, Row, Table, counted, report
from symcomp.inspection.outline import is_size, place, places
from symcomp.inspection.parts import Part, Parts
from symcomp.ops.implied import is_silent
from symcomp.ops.interpreter import Interpreter
from symcomp.ops.notation import describe, is_leaf
from symcomp.ops.views import Broadcast
from symcomp.runtime.function import Function

# The parts, and what makes one call and gives a row for each: its seconds, and how often it ran.
_Timer = tuple[list[Part], Callable[[], np.ndarray]]

_SECONDS, _MOST_CALLS, _MOST_TOTALS, _MOST_PARTS = 0.2, 1000, 15, 30


def profile(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Report:
    specification, executor = function._specification, function._executor
    given = executor.binder.leaves(specification.input_layout, args, kwargs)
    arrays = executor.binder.arrays(given, {})
    states = specification.read_states

    def read_shared() -> list[np.ndarray]:
        specification.refresh_patterns(arrays)
        return [state.on_host() for state in states]

    arrays += updating(read_shared, states, [], list)()
    target = specification.options.target
    parts, run = (_interpreter_timer if target == "numpy" else _driver_timer)(executor, arrays)
    run()  # the first call touches memory and starts threads
    samples, deadline = [run()], time.perf_counter() + _SECONDS
    while len(samples) < _MOST_CALLS and time.perf_counter() < deadline:
        samples.append(run())
    laps = np.median(samples, axis=0)
    total = laps[:, 0].sum()

    def table(title: str, header: Row, labels: Iterable[tuple[str, ...]], most: int) -> Table:
        """Adds up the parts that have the same labels."""
        sums: dict[tuple[str, ...], np.ndarray] = {}
        for label, lap in zip(labels, laps):
            sums[label] = sums.get(label, 0) + lap
        found = sorted((x for x in sums.items() if x[1][1]), key=lambda x: -x[1][0])
        if rest := [lap for _, lap in found[most:]]:
            found[most:] = [((f"{len(rest):,} more", "", "")[: len(header)], np.sum(rest, axis=0))]
        rows = [[_duration(t), f"{t / (total or 1):.0%}", f"{n:.0f}", *x] for x, (t, n) in found]
        return Table(title, ["time", "share", "runs", *header], [*rows], right=3)

    kinds = ((re.sub(r"_\d+$", "", part.title),) for part in parts)
    each = ((part.title, places(part.sources, 2), part.formula) for part in parts)
    tables = [
        table("By line", ["line"], ((_main_line(part),) for part in parts), _MOST_TOTALS),
        table("By kind", ["kind"], kinds, _MOST_TOTALS),
        table("By part", ["part", "line", "computes"], each, _MOST_PARTS),
    ]
    speed = f"{_duration(total)} a call (medians of {counted(len(samples), 'call')})"
    return report(f"{executor.binder.title} on {target}: {speed}", tables)


def _main_line(part: Part) -> str:
    """A fused kernel counts toward the line of most of its results, or else of the last."""
    lines = [*filter(None, map(place, part.sources))]
    return statistics.mode(reversed(lines)) if lines else part.title


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.2f} {unit}"


def _driver_timer(executor: Any, arrays: Sequence[np.ndarray]) -> _Timer:
    module, rest, statements, run = executor.timer(arrays)
    parts = Parts(module)
    return [Part(rest), *(parts.part(statement, 40) for statement in statements)], run


def _interpreter_timer(executor: Any, arrays: Sequence[np.ndarray]) -> _Timer:
    roots = executor.program.roots
    nodes = [x for x in toposort(roots) if not (is_leaf(x) or is_silent(x) or is_size(x))]
    nodes = [x for x in nodes if not isinstance(x.op, Broadcast)]
    rows = {node: k for k, node in enumerate(nodes)}
    found = [Part(x.op.label, [x], describe(x, 40, use_name=False)) for x in nodes]
    laps = np.zeros((len(nodes) + 1, 2))
    last = 0.0

    def observe(node: Node, values: Any) -> None:
        nonlocal last
        laps[rows.get(node, -1)] += time.perf_counter() - last, 1
        last = time.perf_counter()

    interpreter = Interpreter(roots, set(executor.leaves), observe)

    def run() -> np.ndarray:
        nonlocal last
        laps[:], last = 0, time.perf_counter()
        interpreter(dict(zip(executor.leaves, arrays)))
        return laps.copy()

    return [*found, Part("sizes and views")], run
