"""Runs exported CUDA code: compiles it when it is first needed, and moves arrays to the device."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symcomp.backends.cuda.runtime.call import Call, Failure, Pointer
from symcomp.backends.cuda.runtime.compiler import execute
from symcomp.backends.cuda.runtime.device import Device, current_device
from symcomp.backends.cuda.runtime.kernels import LoadedKernel
from symcomp.graph.containers import mapped
from symcomp.storage.export.standalone.calling import Failure as Worded
from symcomp.storage.export.standalone.calling import Interface
from symcomp.tensor.arguments import check_on_device


class DeviceInterface(Interface):
    """Outputs stay on the device if an argument is there. Updated shared values always do."""

    def __call__(
        self, state: dict[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        given, device = self.binder.ordered(args, kwargs), current_device()
        with device.lock, device.session(given), np.errstate(all="ignore"):
            answer = super().__call__(state, given, {})
            if any(device.adopt(value) is not None for value in given):
                return answer
            return mapped(lambda value: value.get(), answer)

    def argument(self, value: Any, node: Any, label: str, downcast: bool = False) -> Any:
        device = current_device()
        if (array := device.adopt(value)) is None:
            return device.upload(super().argument(value, node, label, downcast))
        check_on_device(array, node, label, downcast)
        return device.converted(array, node.dtype)


@dataclass(eq=False)
class DeviceVariant:
    """A call gives the results, or raises the error that `errors` words for the failed check."""

    source: str
    kernels: dict[str, list[str]]
    errors: Sequence[tuple[str, str] | None]
    constants: list[np.ndarray]
    unknown_sizes: list[tuple[int, int]]
    fastmath: bool

    def __post_init__(self) -> None:
        self.ready = functools.cache(self.prepare)

    def prepare(self, device: Device) -> tuple[Any, list[Any]]:
        """The driver, and the constants on the device."""
        source = f"__package__ = {__package__!r}\n{self.source}"  # for its relative imports
        loaded = device.load(device.build(source, list(self.kernels)))
        module = execute(source)
        module.update(
            {name: LoadedKernel(loaded[name], types) for name, types in self.kernels.items()}
        )
        return module["run"], [device.upload(array) for array in self.constants]

    def __call__(self, *arrays: Any) -> list[Any]:
        device = current_device()
        driver, constants = self.ready(device)
        arguments = [*constants, *arrays]
        call = Call(device, arguments, self.fastmath)
        pointers = [Pointer(("argument", k), x.dtype.name) for k, x in enumerate(arguments)]
        try:
            try:
                driver(
                    call, *pointers, *(arguments[k].shape[axis] for k, axis in self.unknown_sizes)
                )
            finally:
                call.check_record()  # a failure on the device comes before any on the host
        except Failure as failure:
            raise Worded(self.errors[failure.check], *map(int, failure.details)) from None
        return list(call.of_kind("result").values())
