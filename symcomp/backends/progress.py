"""The line of progress that a long compilation shows on a terminal."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Shorter compilations stay silent.
PATIENCE = 2.0


@contextmanager
def compiling(title: str) -> Iterator[Callable[[str], None]]:
    """Gives a function through which the compilation says what it is doing."""
    began, done, doing = time.monotonic(), threading.Event(), ["rewriting"]

    def report() -> None:
        if done.wait(PATIENCE):
            return
        from tqdm import tqdm

        class Line(tqdm):
            _lock = threading.RLock()  # the usual one would fix `multiprocessing`'s start method
            monitor_interval = 0

        with Line(bar_format="{desc}", leave=False) as line:
            while not done.wait(0.25):
                state = f"{doing[-1]}, {time.monotonic() - began:.0f} s"
                line.set_description_str(f"symcomp: compiling {title:.30}: {state}")

    reporter = threading.Thread(target=report, daemon=True)
    if shown := sys.stderr is not None and sys.stderr.isatty():
        reporter.start()
    try:
        yield doing.append
    finally:
        done.set()
        if shown:
            reporter.join()
