"""Origins in the stored form, which holds a file's name but neither its folder nor its text."""

from __future__ import annotations

import functools
import linecache
import ntpath
import sys
import zlib
from collections.abc import Sequence
from typing import Any

from symcomp.graph.origin import Origin, Site
from symcomp.storage.container import expect, is_count

# A folder that does not exist, so that no line of another file of the same name is ever quoted.
_ELSEWHERE = "<elsewhere>/"


def stored_origin(origin: Origin) -> list[Any]:
    site, (file, line) = origin.site, origin.site.caller
    here = ntpath.basename(site.file), site.line, origin.in_gradient
    return [*here, _checksum(site.file, site.line), site.function, ntpath.basename(file), line]


def read_origins(entries: Sequence[Sequence[Any]]) -> list[Origin]:
    """Each points at a source file of this process only if that still has the same line."""
    named = functools.cache(_sources_named)

    def read(file: Any, line: Any, in_gradient: Any, checksum: Any = None, *called: Any) -> Origin:
        function, *caller = called or ("", "", 0)
        for text, number in (file, line), caller, (function, 0):
            expect(isinstance(text, str) and is_count(number), "a file and a line")
        name = ntpath.basename(file)
        same = (
            path
            for path in named(name)
            # Version 1 has whole paths and no checksums.
            if (path == file if checksum is None else _checksum(path, line) == checksum)
        )
        site = Site(next(same, _ELSEWHERE + name), line, function, tuple(caller))
        return Origin(site, bool(in_gradient))

    return [read(*entry) for entry in entries]


def _sources_named(name: str) -> list[str]:
    endings = name.removesuffix(".py"), "_main__"
    modules = (module for key, module in sys.modules.copy().items() if key.endswith(endings))
    paths = [*linecache.cache, *(str(getattr(module, "__file__", "")) for module in modules)]
    return [path for path in paths if path.endswith(name) and ntpath.basename(path) == name]


def _checksum(file: str, line: int) -> int:
    return zlib.crc32(linecache.getline(file, line).strip().encode(errors="replace"))
