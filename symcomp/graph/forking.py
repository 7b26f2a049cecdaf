"""Keeps forks and Ctrl-C out of the work that cannot survive them: compiling and importing."""

from __future__ import annotations

import _imp
import _thread
import atexit
import contextvars
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

# Held while compiling or loading. A fork waits for it, so a child never starts with LLVM, Numba or
# a cached property locked by a thread that it does not have.
lock = threading.RLock()
# Held while rows of a shared array are written in place. Its holder waits for nothing else.
storing = threading.RLock()


def sheltered(work: Callable[[], T]) -> T:
    """Does `work` under the lock, where no signal handler can raise inside it.

    An exception at the wrong moment leaves Numba half imported, or one of its locks held. Handlers
    run only in the main thread, so another does its work, and finishes it even after Ctrl-C.
    """
    outcome: list[Any] = []
    finished = threading.Lock()

    def run() -> None:
        try:
            with lock:
                outcome.extend([work(), None])
        except BaseException as error:
            outcome.extend([None, error])
        finished.release()

    finished.acquire()
    is_exposed = threading.current_thread() is threading.main_thread()
    if not (is_exposed and not _holds_a_compiler() and _started(run)):
        run()
    while not finished.acquire(timeout=0.1):  # a signal just before a wait would not end it
        pass
    if outcome[1] is not None:
        raise outcome.pop()
    return outcome[0]


def _holds_a_compiler() -> bool:
    """Whether another thread would wait for this one, which may be in an overload of Numba's."""
    numbas = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    return lock._is_owned() or bool(numbas and numbas.is_locked())  # type: ignore[attr-defined]


def _started(run: Callable[[], None]) -> bool:
    try:  # unlike `Thread.start`, this is one step
        _thread.start_new_thread(contextvars.copy_context().run, (run,))
    except RuntimeError:  # the system has no thread to spare, or Python is exiting
        return False
    return True


@atexit.register
def _wait_for_sheltered_work() -> None:
    """LLVM would crash if the process took it apart while it runs."""
    with lock:
        pass


def after_fork(repair: Callable[[], None]) -> Callable[[], None]:
    """Has `repair` called in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=repair)
    return repair


def _imports_for_us(frame: FrameType | None) -> bool:
    """Whether the thread of this frame is inside an import that symcomp began."""
    is_importing = False
    while frame is not None:
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        if is_importing and frame.f_code.co_filename.startswith(PACKAGE):
            return True
        frame = frame.f_back
    return False


def _hold_others() -> None:
    """Waits until no other thread compiles or imports for us, and keeps them from starting to."""
    lock.acquire()
    _imp.acquire_lock()
    me = threading.get_ident()
    while any(_imports_for_us(f) for thread, f in sys._current_frames().items() if thread != me):
        _release_others()  # a module may compile while it is imported
        time.sleep(0.002)
        lock.acquire()
        _imp.acquire_lock()


def _release_others() -> None:
    _imp.release_lock()
    lock.release()


if hasattr(os, "register_at_fork"):
    # Numba needs the lock that `logging` takes before a fork. The later hook runs first.
    importlib.import_module("logging")
    os.register_at_fork(
        before=storing.acquire, after_in_parent=storing.release, after_in_child=storing.release
    )
    os.register_at_fork(
        before=_hold_others, after_in_parent=_release_others, after_in_child=_release_others
    )
