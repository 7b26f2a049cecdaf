"""The "cuda" target: generated kernels on a device, launched by a generated driver."""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from symcomp.backends.cuda.runtime.call import Call, Failure, LoadedKernel, Pointer, any_misaligned
from symcomp.backends.cuda.runtime.compiler import execute
from symcomp.backends.cuda.runtime.device import current_device
from symcomp.backends.cuda.runtime.replay import Recent, Recording
from symcomp.backends.executor import CompiledExecutor, Timer
from symcomp.backends.specification import Specification
from symcomp.graph import forking
from symcomp.graph.node import Node
from symcomp.graph.state import State
from symcomp.loops.assumptions import Assumptions
from symcomp.tensor.arguments import as_argument, check_on_device

_MOST_RECORDINGS = 16
# What decides the work of a call: the unknown sizes, and whether an argument is misaligned.
_Layout = tuple[tuple[int, ...], bool]


class _Variant(NamedTuple):
    assumed: Assumptions
    driver: Callable[..., None]
    notes: list[Any]  # one for each check


class CudaExecutor(CompiledExecutor):
    def __init__(self, specification: Specification) -> None:
        super().__init__(specification)
        self.device = current_device()
        self.facts = self.device.key
        self.shelter: Any = nullcontext()
        if self.device.is_simulated:  # its state is in this process, so a fork waits for a call
            self.shelter = forking.lock
            forking.sheltered(lambda: importlib.import_module(f"{__package__}.dialect"))
        self.unknown_sizes = [
            (position, axis)
            for position, leaf in enumerate(self.leaves)
            for axis, size in enumerate(leaf.shape)
            if isinstance(size, Node)
        ]
        self.recordings = Recent[tuple[_Variant, Recording]](_MOST_RECORDINGS)
        self.uploaded: list[Any] | None = None
        self.variant(self.USUAL)

    def run(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """The outputs, then the new values of the shared variables."""
        given = self.binder.ordered(args, kwargs)
        with self.shelter, self.device.lock, self.device.session(given), np.errstate(all="ignore"):
            try:
                return self.run_on_device(given)
            except MemoryError as error:
                message = f"{self.binder.title} ran out of memory on {self.device.name}: {error}"
        # Raised here, so that no traceback keeps the call's arrays alive.
        raise MemoryError(message)

    def run_on_device(self, given: Sequence[Any]) -> list[Any]:
        inputs = [self.argument(value, position) for position, value in enumerate(given)]
        if self.uploaded is None:
            self.uploaded = [self.upload(array) for array in self.constants]
        shared = map(self.resident, self.states)
        values = self.compute([*self.uploaded, *(array for array, _ in inputs), *shared])
        if not any(was_on_device for _, was_on_device in inputs):
            count = len(self.specification.outputs)
            values[:count] = [value.get() for value in values[:count]]
        return values

    def upload(self, array: np.ndarray) -> Any:
        return self.device.upload(np.require(array, requirements=("C", "A")))

    def argument(self, value: Any, position: int) -> tuple[Any, bool]:
        """An input as an array on the device, and whether it came from there."""
        binder = self.binder
        node, label = binder.inputs[position], binder.labels[position]
        try:
            array = self.device.adopt(value)
        except ValueError as error:
            raise ValueError(f"{label} cannot be used: {error}") from None
        if array is None:
            return self.upload(as_argument(value, node, label, binder.downcast)), False
        check_on_device(array, node, label, binder.downcast)
        return self.device.converted(array, node.dtype), True

    def resident(self, state: State) -> Any:
        """A shared value, which stays on this device from now on."""
        if not self.device.holds(state.value):
            state.value = self.upload(state.on_host())
        return state.value

    def compute(self, arguments: list[Any]) -> list[Any]:
        lengths = tuple(arguments[position].shape[axis] for position, axis in self.unknown_sizes)
        layout = lengths, any_misaligned(self.device, arguments)
        variant, recording = self.recordings.get(layout) or (self.variant(self.USUAL), None)
        while True:
            try:
                if recording is not None:
                    return recording.replay(arguments)
                return self.drive(variant, arguments, layout)
            except Failure as failure:
                note, details = variant.notes[failure.check], failure.details
            if not isinstance(note, str):
                raise self.error_for(note, details)
            variant, recording = self.next_variant(variant.assumed, arguments, note), None

    def drive(self, variant: _Variant, arguments: list[Any], layout: _Layout) -> list[Any]:
        call = Call(self.device, arguments, self.specification.options.fastmath)
        pointers = [Pointer(("argument", k), leaf.dtype) for k, leaf in enumerate(self.leaves)]
        try:
            variant.driver(call, *pointers, *layout[0])
        except (Failure, MemoryError):
            call.check_record()  # an earlier failure on the device may be the cause of this one
            raise
        call.check_record()
        if call.steps is not None:
            self.recordings.put(layout, (variant, Recording(call)))
        return list(call.of_kind("result").values())

    def generate(self, assumed: Assumptions) -> tuple[Any, Any]:
        with forking.lock:
            from symcomp.backends.cuda.passes import PASSES
            from symcomp.backends.cuda.routines.bindings import TARGET_RULES
            from symcomp.backends.cuda.source.module import write_module

            lowered = self.lowered(assumed, TARGET_RULES, passes=PASSES)
            return lowered, write_module(lowered.procedure)

    def build(self, module: Any, key: str) -> bytes:
        built = self.device.build(module.source, [*module.kernels])
        return json.dumps([built, module.kernels, module.driver]).encode()

    def load(self, assumed: Assumptions, notes: list[Any], code: bytes) -> _Variant:
        built, parameters, driver = json.loads(code)
        with self.shelter, self.device.lock, self.device.session([]):
            loaded = self.device.load(built)
        kernels = {name: LoadedKernel(loaded[name], types) for name, types in parameters.items()}
        return _Variant(assumed, execute(driver, kernels)["run"], notes)

    def timer(self, arrays: Sequence[np.ndarray]) -> Timer:
        from symcomp.backends.cuda.timer import timer

        return timer(self, arrays)

    def llvm(self) -> str:
        raise AttributeError("the cuda target has no llvm; asm holds its PTX")

    def asm(self) -> str:
        module = self.generate(self.USUAL)[1]
        return "\n".join(self.device.ptx(module.source, list(module.kernels)).values())
