"""Writes a file so that a reader finds the old one or the new one, and never a part."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which then takes the place and permissions of the one that `path` leads to."""
    path = os.fsdecode(path)
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    is_file = stat.S_ISREG(old.st_mode) if old else os.path.basename(path)
    if not is_file:  # a pipe or a device is written to, and a folder is refused
        with open(path, "wb") as file:
            yield file
        return
    target = os.path.realpath(path)
    partial = os.path.join(os.path.dirname(target), f"{os.urandom(8).hex()}.partial")
    mode = 0o600 if old else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old:
            _take_permissions(partial, old)
        os.replace(partial, target)
    except OSError as error:
        if error.filename == partial:
            error.filename = path
        raise
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)


def _take_permissions(path: str, old: os.stat_result) -> None:
    if hasattr(os, "chown"):
        for owner, group in (-1, old.st_gid), (old.st_uid, -1):
            with contextlib.suppress(OSError):
                os.chown(path, owner, group)
    # What the old group could do is not granted to another.
    denied = stat.S_IRWXG if os.stat(path).st_gid != old.st_gid else 0
    os.chmod(path, stat.S_IMODE(old.st_mode) & ~denied)
