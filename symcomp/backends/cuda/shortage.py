"""Finds the array for which a driver had no room."""

from __future__ import annotations

import ast
import linecache
import traceback
from collections.abc import Callable
from typing import Any

from symcomp.backends.cuda.runtime.call import NoRoom
from symcomp.backends.executor import CompiledExecutor
from symcomp.loops.assumptions import Assumptions
from symcomp.loops.statements import External


def lines_asking(driver: Callable[..., None], methods: tuple[str, ...]) -> list[int]:
    """Where a driver, which may come from the cache, calls one of these methods of its `Call`."""
    tree = ast.parse("".join(linecache.getlines(driver.__code__.co_filename)))
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return sorted(node.lineno for node in calls if getattr(node.func, "attr", "") in methods)


def named(
    error: NoRoom, executor: CompiledExecutor, assumed: Assumptions, driver: Any
) -> MemoryError:
    """The error in the user's terms. The module is made again, for today's names and lines."""
    frames = traceback.walk_tb(error.__traceback__)
    *_, line = (line for frame, line in frames if frame.f_globals is driver.__globals__)
    if line not in (lines := lines_asking(driver, ("scratch", "result", "routine"))):
        return MemoryError(f"{error} for the record of failed checks")
    lowered, module = executor.generate(assumed)
    if isinstance(wanted := module.allocations[lines.index(line)], External):
        return executor.memory_error(lowered, wanted.targets[-1], error.size, is_workspace=True)
    lengths = iter(error.shape)  # for a temporary, without those that are declared as 1
    shape = [1 if n == 1 and wanted.result is None else next(lengths) for n in wanted.shape]
    return executor.memory_error(lowered, wanted, shape)
