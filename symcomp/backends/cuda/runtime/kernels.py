"""Builds a module's kernels, and loads them. The spare ones wait until a call needs one."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from symcomp.backends import cache
from symcomp.backends.cuda.runtime.device import Device
from symcomp.backends.progress import compiling
from symcomp.graph import forking

Parameters = Mapping[str, list[str]]  # the types of each kernel's


class LoadedKernel(NamedTuple):
    loaded: Any
    parameters: list[str]


class _Spare:
    """Stands for a `LoadedKernel`."""

    def __init__(self, name: str, load: Callable[[], Mapping[str, LoadedKernel]]) -> None:
        self.name, self.load = name, load

    def __getattr__(self, field: str) -> Any:
        return getattr(self.load()[self.name], field)


def build_kernels(device: Device, source: str, kernels: Parameters, spare: Sequence[str]) -> Any:
    """Something that JSON can hold."""
    built = device.build(source, [name for name in kernels if name not in spare])
    return built, kernels, spare, source if spare else None


def load_kernels(device: Device, stored: Any) -> dict[str, Any]:
    built, parameters, spare, source = stored

    def loaded(built: Any, names: Sequence[str]) -> dict[str, LoadedKernel]:
        found = device.load(built)
        return {name: LoadedKernel(found[name], parameters[name]) for name in names}

    def build_spare() -> bytes:
        with compiling("kernels for other sizes"):
            return json.dumps(forking.sheltered(lambda: device.build(source, spare))).encode()

    @functools.cache
    def load_spare() -> dict[str, LoadedKernel]:
        key = repr((cache.environment_key(), device.key, source))
        return loaded(json.loads(cache.fetch(key, build_spare)), spare)

    usual = loaded(built, [name for name in parameters if name not in spare])
    return usual | {name: _Spare(name, load_spare) for name in spare}
