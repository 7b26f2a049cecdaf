"""Pauses Python's collector of cycles while a pass makes many objects that all stay alive."""

import functools
import gc
import sys
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from symcomp.graph.forking import after_fork

P = ParamSpec("P")
T = TypeVar("T")

_pausing: set[int] = set()  # the threads that owe the collector a restart


def without_collector(work: Callable[P, T]) -> Callable[P, T]:
    """A decorator. Ctrl-C could come between a context manager and its block."""

    @functools.wraps(work)
    def paused(*args: P.args, **kwargs: P.kwargs) -> T:
        if not gc.isenabled():
            return work(*args, **kwargs)
        thread, modules = threading.get_ident(), len(sys.modules)
        try:
            _pausing.add(thread)
            gc.disable()
            return work(*args, **kwargs)
        finally:
            if len(sys.modules) > modules and not gc.get_freeze_count():
                # What imports make stays. This moves it to the oldest generation with no scan.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
            _pausing.discard(thread)

    return paused


@after_fork
def _restart() -> None:
    if _pausing:
        gc.enable()
        _pausing.clear()
