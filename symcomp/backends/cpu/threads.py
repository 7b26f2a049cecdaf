"""How many threads compiled code may use: the settings, the environment and threadpoolctl."""

import math
import os
from pathlib import Path

import threadpoolctl

from symcomp.graph.settings import config

MOST_THREADS = 256
_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # where a Linux container finds its share of processors


def thread_count() -> int:
    """The most threads that a kernel may use, the caller's included."""
    return min(config.threads or _usual_count(), MOST_THREADS)


def _usual_count() -> int:
    return _from_environment() or min(usable_cores(), _quota() or MOST_THREADS)


def _from_environment() -> int | None:
    for name in ("SYMCOMP_NUM_THREADS", "OMP_NUM_THREADS"):
        outermost = os.environ.get(name, "").partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost) > 0:
            return int(outermost)
    return None


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _quota() -> int | None:
    try:
        allowed, period = map(int, _QUOTA.read_bytes().split())
    except (OSError, ValueError):  # no such file, or "max"
        return None
    return math.ceil(allowed / period)


class _Controller(threadpoolctl.LibController):
    user_api = internal_api = "symcomp"
    # A pool is found by its shared library. Ours has none, so NumPy's stands in.
    filename_prefixes = ("_multiarray_umath",)
    check_symbols = ("PyInit__multiarray_umath",)

    def get_num_threads(self) -> int:
        return thread_count()

    def set_num_threads(self, count: int) -> None:
        config.threads = None if count == _usual_count() else max(int(count), 1)

    def get_version(self) -> None:
        return None


def register_with_threadpoolctl() -> None:
    """This cannot wait for the first kernel: a limit reaches only what exists when it is set."""
    threadpoolctl.register(_Controller)
    # Recent versions remember the libraries that had no controller when they last looked.
    seen = getattr(threadpoolctl, "_CDLL_CACHE", None)
    getattr(seen, "_controller_cache", {}).clear()
