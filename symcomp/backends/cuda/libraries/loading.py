"""Finds NVIDIA's libraries, in wheels or in a toolkit."""

from __future__ import annotations

import ctypes

from symcomp.backends.cuda.runtime.device import INSTALL, Unavailable


def load(name: str, need: str) -> ctypes.CDLL:
    """The library, or Unavailable with a message that begins with `need`."""
    from cuda import pathfinder

    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        raise Unavailable(f"{need}. Run: {INSTALL}") from error
