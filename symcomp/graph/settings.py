"""The few settings that apply to a whole process."""

import math
import numbers
import os
import time
from pathlib import Path

from symcomp.graph.dtypes import is_float

IMPORTED = time.time()  # about when this process read symcomp's source


class Config:
    """Settings for the whole process, reached as ``symcomp.config``.

    Attributes
    ----------
    floatX : str
        The dtype of variables declared without one: "float64" (the default) or "float32".
    stabilize : bool
        Whether `grad`, `eval` and `function` apply the stabilizing rewrites.
    threads : int or None
        The most threads that a compiled function uses. None follows ``SYMCOMP_NUM_THREADS``,
        then ``OMP_NUM_THREADS``, then the cores that the process may use.
    cache_dir : pathlib.Path
        Where compiled code is kept: ``SYMCOMP_CACHE_DIR``, else the user's cache folder.
    cache_limit : int
        The size in bytes past which the least recently used compiled code is deleted.
    """

    __slots__ = ("_cache_dir", "_cache_limit", "_float", "_threads", "_watchers", "stabilize")

    def __init__(self) -> None:
        self._float = "float64"
        self._threads: int | None = None
        self._cache_dir: Path | None = None
        self._watchers: list = []  # called when the thread count changes
        self.stabilize = True
        self._cache_limit = 1 << 30

    @property
    def floatX(self) -> str:
        return self._float

    @floatX.setter
    def floatX(self, dtype: str) -> None:
        if not is_float(str(dtype)):
            raise ValueError(f"floatX must be 'float32' or 'float64', not {dtype!r}")
        self._float = str(dtype)

    @property
    def threads(self) -> int | None:
        return self._threads

    @threads.setter
    def threads(self, count: int | None) -> None:
        if count is not None and (not isinstance(count, int) or count < 1):
            raise ValueError(f"threads must be a positive integer or None, not {count!r}")
        self._threads = count
        for notify in self._watchers:
            notify()

    @property
    def cache_dir(self) -> Path:
        if chosen := self._cache_dir or os.environ.get("SYMCOMP_CACHE_DIR"):
            return Path(chosen)
        import platformdirs

        return platformdirs.user_cache_path("symcomp", appauthor=False, opinion=False)

    @cache_dir.setter
    def cache_dir(self, folder: str | os.PathLike | None) -> None:
        self._cache_dir = None if folder is None else Path(folder)

    @property
    def cache_limit(self) -> int:
        return self._cache_limit

    @cache_limit.setter
    def cache_limit(self, size: float) -> None:
        if not isinstance(size, numbers.Real) or not 0 <= float(size) < math.inf:
            raise ValueError(f"cache_limit must be a number of bytes, not {size!r}")
        self._cache_limit = int(size)

    def __repr__(self) -> str:
        names = ("floatX", "stabilize", "threads", "cache_dir", "cache_limit")
        return "config(" + ", ".join(f"{name}={getattr(self, name)!r}" for name in names) + ")"


config = Config()
