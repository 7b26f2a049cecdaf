"""Compiled code, remembered in memory and on disk.

An entry is one file: a checksum of the key and the contents, then the contents. Trouble with the
disk only ever costs time.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha256
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from symcomp.graph.forking import PACKAGE
from symcomp.graph.settings import IMPORTED, config

_ENTRY, _PARTIAL, _LOCK = ".entry", ".partial", ".lock"
_NAME_LENGTH = 40
_CHECKSUM_LENGTH = sha256().digest_size
_MEMORY_LIMIT = 64 << 20
_PATIENCE = 30.0  # seconds to wait for another process that is making the same entry
_ABANDONED = 3600.0  # seconds after which a partial file or a lock belongs to nobody

_memory: dict[str, bytes] = {}
_room: dict[tuple[Path, int], int] = {}  # by folder and limit, the bytes until the next trimming


class CacheInfo(NamedTuple):
    """Where the disk cache is, how many entries it has, and its size and limit in bytes."""

    folder: Path
    entries: int
    size: int
    limit: int


def fetch(key: str, make: Callable[[], bytes], *, from_source: bool = True) -> bytes:
    """Return the bytes stored under `key`, calling `make` and storing them if there are none.

    `from_source` says that the key stands for symcomp's source, which may have been edited since.
    """
    if (contents := _memory.get(key)) is not None:
        return contents
    if (contents := _read(key)) is None:
        with _turn(key):
            if (contents := _read(key)) is None:
                contents = make()
                if not (from_source and _is_edited()):
                    _write(key, contents)
    # Each step is atomic, so threads and forks need no lock.
    if sum(map(len, _memory.copy().values())) > _MEMORY_LIMIT:
        _memory.clear()
    _memory[key] = contents
    return contents


def fetch_with_header(key: str, make: Callable[[], Any], **how: bool) -> tuple[Any, bytes]:
    """Like `fetch`, for some bytes and a header that JSON can hold."""

    def joined() -> bytes:
        header, body = make()
        return json.dumps(header).encode() + b"\n" + body

    header, _, body = fetch(key, joined, **how).partition(b"\n")
    return json.loads(header), body


def discard(key: str) -> None:
    """Forget one entry."""
    _memory.pop(key, None)
    _remove(_path(key, _ENTRY))


def clear() -> None:
    """Forget every entry. Other files in the folder are left alone."""
    _memory.clear()
    for path, _ in _files(_ENTRY, _PARTIAL, _LOCK):
        _remove(path)


def info() -> CacheInfo:
    """Describe the disk cache."""
    sizes = [status.st_size for _, status in _files(_ENTRY)]
    return CacheInfo(config.cache_dir, len(sizes), sum(sizes), config.cache_limit)


@cache
def environment_key() -> str:
    """Digest all that compiled code depends on, apart from its graph, options and processor."""
    if not Path(__file__).with_suffix(".py").is_file():
        raise RuntimeError(
            f"symcomp reads its own source to compile, and {PACKAGE} is an archive or has only "
            "bytecode; install or bundle it as a folder of .py files"
        )
    facts = [sys.version, sys.platform, getattr(sys, "abiflags", "")]
    facts += map(_release, ("numpy", "scipy", "numba", "llvmlite"))
    # The key follows what the source says, which is read again only when a file has been touched.
    files = {x.path: x.stat() for x in _sources(PACKAGE)}
    stamps = [(path, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for path, x in files.items()]
    source = fetch(str(stamps), lambda: _digest_of(files), from_source=False)
    return sha256(repr(facts).encode() + source).hexdigest()[:32]


def _digest_of(paths: Iterable[str]) -> bytes:
    digest = sha256()
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.digest()


def _sources(folder: str) -> Iterator[os.DirEntry[str]]:
    """symcomp's files, in a fixed order. Every start lists them, and `Path.rglob` is slow."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.endswith(".py"):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)


def _is_edited() -> bool:
    """Whether symcomp's source changed after its import, so that a key may name other code."""
    try:
        return any(IMPORTED < x.stat().st_mtime <= time.time() for x in _sources(PACKAGE))
    except OSError:
        return True


def _release(package: str) -> bytes:
    """Identify an installed package by its version file, since importing it is slow."""
    spec = getattr(sys.modules.get(package), "__spec__", None) or PathFinder.find_spec(package)
    if spec and spec.origin:
        for name in ("version.py", "_version.py"):
            with suppress(OSError):
                return Path(spec.origin).with_name(name).read_bytes()
    return __import__(package).__version__.encode()


def _path(key: str, suffix: str) -> Path:
    return config.cache_dir / (sha256(key.encode()).hexdigest()[:_NAME_LENGTH] + suffix)


def _checksum(key: str, contents: bytes) -> bytes:
    return sha256(key.encode() + b"\0" + contents).digest()


def _read(key: str) -> bytes | None:
    path = _path(key, _ENTRY)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    contents = stored[_CHECKSUM_LENGTH:]
    if stored[:_CHECKSUM_LENGTH] != _checksum(key, contents):
        return None
    with suppress(OSError):
        os.utime(path)  # the time of modification serves as the time of last use
    return contents


def _write(key: str, contents: bytes) -> None:
    partial = _path(key, f".{os.urandom(8).hex()}{_PARTIAL}")
    try:
        partial.write_bytes(_checksum(key, contents) + contents)
        partial.replace(_path(key, _ENTRY))
    except OSError:
        _remove(partial)
    # Listing a large cache takes longer than compiling. Others write too, so the room is cut short.
    place = config.cache_dir, config.cache_limit
    room = _room.get(place, 0) - _CHECKSUM_LENGTH - len(contents)
    _room[place] = room if room >= 0 else min(_trim(), config.cache_limit // 64)


def _trim() -> int:
    """Deletes what is past the limit, and gives the bytes that are left below it."""
    entries = []
    for path, status in _files(_ENTRY, _PARTIAL, _LOCK):
        if path.endswith(_ENTRY):
            entries.append((status.st_mtime_ns, status.st_size, path))
        elif time.time() - status.st_mtime > _ABANDONED:
            _remove(path)
    excess = sum(size for _, size, _ in entries) - config.cache_limit
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        _remove(path)
        excess -= size
    return -excess


def _files(*suffixes: str) -> list[tuple[str, os.stat_result]]:
    found = []
    with suppress(OSError), os.scandir(config.cache_dir) as listing:
        for file in listing:
            if file.name.endswith(suffixes) and file.name.find(".") == _NAME_LENGTH:
                with suppress(OSError):
                    found.append((file.path, file.stat()))
    return found


def _remove(path: str | Path) -> None:
    with suppress(OSError):
        os.unlink(path)


@contextmanager
def _turn(key: str) -> Iterator[None]:
    """Wait, though not for ever, until no other process is making this entry."""
    path, descriptor = _path(key, _LOCK), None
    try:
        with suppress(OSError):
            # Entries are machine code, so other users must not be able to plant them.
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            deadline = time.monotonic() + _PATIENCE
            while not _try_to_lock(descriptor) and time.monotonic() < deadline:
                time.sleep(0.01)
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)
            _remove(path)


def _try_to_lock(descriptor: int) -> bool:
    """Take a lock that the system drops if its owner dies, and that a fork does not inherit.

    filelock's would deadlock: a fork stops it, and then waits for a compilation that needs it.
    """
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
