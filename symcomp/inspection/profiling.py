"""The report of `Function.profile`, from a copy of the generated code that reads the clock."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symcomp.graph.node import Node
from symcomp.graph.traverse import toposort
from symcomp.inspection.display import Report, counted, table
from symcomp.inspection.outline import is_size, places
from symcomp.inspection.parts import Part, described
from symcomp.ops.implied import is_silent
from symcomp.ops.interpreter import Interpreter
from symcomp.ops.notation import describe, is_leaf, printable
from symcomp.ops.views import Broadcast
from symcomp.runtime.function import Function

_SECONDS, _MOST_CALLS, _MOST_ROWS = 0.2, 1000, 30


class Timer(NamedTuple):
    """`run` makes one call, and gives a row for each part: its seconds, and how often it ran."""

    parts: list[Part]
    run: Callable[[], np.ndarray]


def profile(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Report:
    specification, executor = function._specification, function._executor
    arrays = executor.binder.arrays(args, kwargs)
    arrays += [state.on_host() for state in specification.read_states]
    if specification.options.target == "numpy":
        timer = _interpreter_timer(executor, arrays)
    else:
        timer = _driver_timer(executor, arrays)
    timer.run()  # the first call touches memory and starts threads
    samples, deadline = [timer.run()], time.perf_counter() + _SECONDS
    while len(samples) < _MOST_CALLS and time.perf_counter() < deadline:
        samples.append(timer.run())
    seconds, runs = np.median(samples, axis=0).T
    total = seconds.sum()
    rows = [("time", "share", "runs", "part", "line", "computes")]
    order = [k for k in np.argsort(-seconds, kind="stable") if runs[k]]
    for k in order[:_MOST_ROWS]:
        part, share = timer.parts[k], f"{seconds[k] / (total or 1):.0%}"
        where = places(part.sources, 2)
        rows.append(
            (_duration(seconds[k]), share, f"{runs[k]:.0f}", part.title, where, part.formula)
        )
    lines = table(rows, right=3)
    if rest := order[_MOST_ROWS:]:
        lines.append(f"and {_duration(seconds[rest].sum())} in {counted(len(rest), 'more part')}")
    title = f"{printable(executor.binder.title)} on {specification.options.target}"
    head = f"{title}: {_duration(total)} a call (medians of {counted(len(samples), 'call')})"
    return Report("\n".join([head, "", *lines]))


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.2f} {unit}"


def _driver_timer(executor: Any, arrays: Sequence[np.ndarray]) -> Timer:
    module, rest, statements, run = executor.timer(arrays)
    found = described(module)
    return Timer([Part(rest, [], ""), *(found[statement] for statement in statements)], run)


def _interpreter_timer(executor: Any, arrays: Sequence[np.ndarray]) -> Timer:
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

    return Timer([*found, Part("sizes and views", [], "")], run)
