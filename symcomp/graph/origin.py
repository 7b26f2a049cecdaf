"""Where in the user's code an expression was written."""

import linecache
import os
import sys
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (_PACKAGE, os.sep + "numpy" + os.sep)


class Origin(NamedTuple):
    file: str
    line: int
    in_gradient: bool = False

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def quote(self) -> str:
        """The place and, where the file can be read, the text of the line."""
        text = linecache.getline(self.file, self.line).strip()
        return f"{self}: {text}" if text else str(self)


# Passes set this, so that what they build points at the line that it was derived from.
inherited: ContextVar[Origin | None] = ContextVar("origin", default=None)


def current_origin() -> Origin | None:
    """The inherited origin, else the innermost frame outside symcomp and NumPy."""
    if (origin := inherited.get()) is not None:
        return origin
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES[0]) and _LIBRARIES[1] not in file:
            return Origin(file, frame.f_lineno)
        frame = frame.f_back
    return None


class derived_from:
    """A context in which new nodes take the given origin."""

    __slots__ = ("_origin", "_token")

    def __init__(self, origin: Origin | None, *, in_gradient: bool = False) -> None:
        self._origin = origin._replace(in_gradient=True) if origin and in_gradient else origin

    def __enter__(self) -> None:
        self._token = inherited.set(self._origin)

    def __exit__(self, *error: object) -> None:
        inherited.reset(self._token)
