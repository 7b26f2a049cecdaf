"""Where in the user's code an expression was written."""

from __future__ import annotations

import linecache
import os
import sys
from contextvars import ContextVar
from functools import cached_property
from types import CodeType, FrameType
from typing import NamedTuple

from symcomp.graph.assignments import Frames, target_of

_PACKAGE, _NUMPY = os.path.dirname(os.path.dirname(__file__)) + os.sep, f"{os.sep}numpy{os.sep}"
_INSTALLED = (os.path.dirname(os.__file__), "site-packages", "dist-packages", "<frozen ")
_DEEPEST, _MOST_SITES = 4, 4096


class _Place(NamedTuple):
    file: str
    line: int
    function: str = ""
    caller: tuple[str, int] = ("", 0)


class Site(_Place):
    """One operation in the user's code. Those of one line and one caller are equal."""

    frames: Frames = ()
    callee: CodeType | None = None  # in symcomp

    @cached_property
    def target(self) -> tuple[str | None, bool]:
        return target_of(self.frames)

    def __str__(self) -> str:
        here, there = (
            f"{os.path.basename(file)}:{line}"
            for file, line in ((self.file, self.line), self.caller)
        )
        return f"{here} in {self.function}, from {there}" if self.function else here


class Origin(NamedTuple):
    site: Site
    in_gradient: bool = False

    def __str__(self) -> str:
        return f"{self.site}{' (gradient)' * self.in_gradient}"

    def quote(self) -> str:
        """The place and, where the file can be read, the text of the line."""
        text = linecache.getline(self.site.file, self.site.line).strip()
        return f"{self.site}: {text}" if text else str(self.site)


# Passes set this, so that what they build points at the line that it was derived from.
inherited: ContextVar[Origin | None] = ContextVar("origin", default=None)
# By the identity of code objects, which the sites keep alive. Finding a line takes far longer.
_known: dict[tuple[int, ...], Origin] = {}


def current_origin() -> Origin | None:
    """The inherited origin, else that of the innermost frames outside symcomp and NumPy."""
    if (origin := inherited.get()) is not None:
        return origin
    frame: FrameType | None = sys._getframe(1)
    frames: list[FrameType] = []
    key: list[int] = []
    callee = None
    while frame is not None and len(frames) < _DEEPEST:
        code = frame.f_code
        if not code.co_filename.startswith(_PACKAGE) and _NUMPY not in code.co_filename:
            frames.append(frame)
            key += id(code), frame.f_lasti
        elif not frames:
            callee = code
        frame = frame.f_back
    if (origin := _known.get(whole := (id(callee), *key))) is None and frames:
        if len(_known) > _MOST_SITES:
            _known.clear()
        origin = _known[whole] = Origin(_site(frames, callee))
    return origin


def _site(frames: list[FrameType], callee: CodeType | None) -> Site:
    places = [(frame.f_code.co_filename, frame.f_lineno or 0) for frame in frames]
    site = Site(*places[0])
    for frame, caller in zip(frames, places[1:]):
        # What runs a script, a cell or a test is no part of the model.
        is_outside = is_installed(caller[0]) and not is_installed(places[0][0])
        if is_outside or frame.f_code.co_name == "<module>":
            break
        if caller != places[0]:  # as it is around a comprehension
            site = Site(*places[0], frame.f_code.co_name, caller)
            break
    site.frames, site.callee = tuple((frame.f_code, frame.f_lasti) for frame in frames), callee
    return site


def is_installed(file: str) -> bool:
    return any(part in file for part in _INSTALLED)


class derived_from:
    """A context in which new nodes take the given origin."""

    __slots__ = ("_origin", "_token")

    def __init__(self, origin: Origin | None, *, in_gradient: bool = False) -> None:
        self._origin = origin._replace(in_gradient=True) if origin and in_gradient else origin

    def __enter__(self) -> None:
        self._token = inherited.set(self._origin)

    def __exit__(self, *error: object) -> None:
        inherited.reset(self._token)
