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
        width = 0
        while not done.wait(0.25 if width else PATIENCE):
            text = f"symcomp: compiling {title:.30}: {doing[-1]}, {time.monotonic() - began:.0f} s"
            print("\r" + text.ljust(width), end="", file=sys.stderr, flush=True)
            width = max(width, len(text))
        if width:
            print("\r" + " " * width + "\r", end="", file=sys.stderr, flush=True)

    reporter = threading.Thread(target=report, daemon=True)
    if shown := sys.stderr is not None and sys.stderr.isatty():
        reporter.start()
    try:
        yield doing.append
    finally:
        done.set()
        if shown:
            reporter.join()
