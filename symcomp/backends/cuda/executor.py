"""The "cuda" target: generated kernels on a device, launched by a generated driver."""

from __future__ import annotations

import importlib
import json
import operator
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np

from symcomp.backends.cuda.runtime.call import Call, Failure, NoRoom, Pointer, any_misaligned
from symcomp.backends.cuda.runtime.compiler import execute
from symcomp.backends.cuda.runtime.device import current_device
from symcomp.backends.cuda.runtime.kernels import build_kernels, load_kernels
from symcomp.backends.cuda.runtime.replay import Recent, Recording
from symcomp.backends.executor import CompiledExecutor, Timer
from symcomp.backends.specification import Specification
from symcomp.graph import forking
from symcomp.graph.node import Node
from symcomp.graph.state import State
from symcomp.loops.assumptions import Assumptions
from symcomp.ops.allocation import out_of_memory
from symcomp.ops.user_functions import is_in_user_function
from symcomp.tensor.arguments import as_argument, check_on_device

_MOST_RECORDINGS = 16
# What decides the work of a call: the shapes, and whether an argument is misaligned.
_Layout = tuple[tuple[tuple[int, ...], ...], bool]
_shape_of = operator.attrgetter("shape")


class _Variant(NamedTuple):
    assumed: Assumptions
    driver: Callable[..., None]
    notes: list[Any]  # one for each check
    lines: list[int]  # of the driver's steps, which other names would have wrapped otherwise


def _downloaded(value: Any, node: Node) -> np.ndarray:
    try:
        return value.get()
    except MemoryError:
        raise out_of_memory(node, node.dtype, value.shape, "host's copy") from None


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
        self.dtypes = [np.dtype(node.dtype) for node in specification.inputs]
        self.checked: list[Any] = [None] * len(self.dtypes)  # the last shape that each one took
        self.uploaded: list[Any] | None = None
        self.variant(self.USUAL)

    def run(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """The outputs, then the new values of the shared variables."""
        given = self.binder.ordered(args, kwargs)
        with self.shelter, self.device.lock, self.device.session(given):
            try:
                return self.run_on_device(given)
            except MemoryError as error:
                if is_in_user_function(traceback.walk_tb(error.__traceback__)):
                    raise
                message = f"{self.binder.title} ran out of memory on {self.device.name}: {error}"
        # Raised here, so that no traceback keeps the call's arrays alive.
        raise MemoryError(message)

    def run_on_device(self, given: Sequence[Any]) -> list[Any]:
        if self.uploaded is None:
            self.uploaded = [*map(self.upload, self.constants, self.leaves)]
        arguments, any_on_device = [*self.uploaded], False
        for position, (value, dtype, shape) in enumerate(zip(given, self.dtypes, self.checked)):
            if self.device.is_ready(value, dtype) and value.shape == shape:
                array, was_on_device = value, True
            else:
                array, was_on_device = self.argument(value, position)
                self.checked[position] = array.shape
            arguments.append(array)
            any_on_device |= was_on_device
        shared = self.specification.shared
        values = self.compute([*arguments, *map(self.resident, self.states, shared)])
        if not any_on_device:
            count = len(self.specification.outputs)
            values[:count] = map(_downloaded, values[:count], self.specification.outputs)
        return values

    def upload(self, array: np.ndarray, node: Node | None = None) -> Any:
        try:
            return self.device.upload(np.require(array, requirements=("C", "A")))
        except MemoryError:
            raise out_of_memory(node, array.dtype.name, array.shape) from None

    @np.errstate(all="ignore")
    def argument(self, value: Any, position: int) -> tuple[Any, bool]:
        """An input as an array on the device, and whether it came from there."""
        binder = self.binder
        node, label = binder.inputs[position], binder.labels[position]
        try:
            array = self.device.adopt(value)
        except ValueError as error:
            raise ValueError(f"{label} cannot be used: {error}") from None
        if array is None:
            return self.upload(as_argument(value, node, label, binder.downcast), node), False
        check_on_device(array, node, label, binder.downcast)
        return self.device.converted(array, node.dtype), True

    def resident(self, state: State, node: Node) -> Any:
        """A shared value, which stays on this device from now on."""
        if not self.device.holds(state.value):
            state.value = self.upload(state.on_host(), node)
        return state.value

    def compute(self, arguments: list[Any]) -> list[Any]:
        addresses = [*map(self.device.address, arguments)]
        layout = tuple(map(_shape_of, arguments)), any_misaligned(addresses)
        variant, recording = self.recordings.get(layout) or (self.variant(self.USUAL), None)
        while True:
            try:
                if recording is not None:
                    with suppress(MemoryError):  # the driver tells which array is at fault
                        return recording.replay(arguments, addresses)
                return self.drive(variant, arguments, layout)
            except NoRoom as error:
                raise self.shortage(error, variant) from None
            except Failure as failure:
                note, details = variant.notes[failure.check], failure.details
            if not isinstance(note, str):
                raise self.error_for(note, details)
            variant, recording = self.next_variant(variant.assumed, arguments, note), None

    def shortage(self, error: NoRoom, variant: _Variant) -> MemoryError:
        """The error in the user's terms. The module is made again, for today's names and lines."""
        frames, own = traceback.walk_tb(error.__traceback__), variant.driver.__globals__
        *_, line = (line for frame, line in frames if frame.f_globals is own)
        if line not in variant.lines:
            return MemoryError(f"{error} for the record of failed checks")
        lowered, module = self.generate(variant.assumed)
        wanted = [*module.steps.values()][variant.lines.index(line)]
        if hasattr(wanted, "targets"):  # a routine
            return self.memory_error(lowered, wanted.targets[-1], error.size, is_workspace=True)
        lengths = iter(error.shape)  # for a temporary, without those that are declared as 1
        shape = [1 if n == 1 and wanted.result is None else next(lengths) for n in wanted.shape]
        return self.memory_error(lowered, wanted, shape)

    @np.errstate(all="ignore")
    def drive(self, variant: _Variant, arguments: list[Any], layout: _Layout) -> list[Any]:
        call = Call(self.device, arguments, self.specification.options.fastmath)
        try:
            variant.driver(call, *self.for_driver(arguments))
        except (Failure, MemoryError):
            call.check_record()  # an earlier failure on the device may be the cause of this one
            raise
        call.check_record()
        if call.steps is not None:
            inputs = range(len(self.constants), len(self.constants) + len(self.dtypes))
            recording = Recording(call, inputs, len(self.specification.outputs))
            self.recordings.put(layout, (variant, recording))
        return list(call.of_kind("result").values())

    def for_driver(self, arguments: Sequence[Any]) -> list[Any]:
        """A pointer to each argument, and then the sizes that were not declared."""
        pointers = [Pointer(("argument", k), leaf.dtype) for k, leaf in enumerate(self.leaves)]
        return pointers + [arguments[k].shape[axis] for k, axis in self.unknown_sizes]

    def generate(self, assumed: Assumptions) -> tuple[Any, Any]:
        with forking.lock:
            from symcomp.backends.cuda.passes import PASSES
            from symcomp.backends.cuda.routines.bindings import TARGET_RULES
            from symcomp.backends.cuda.source.module import write_module

            lowered = self.lowered(assumed, TARGET_RULES, passes=PASSES, most_groups=1 << 20)
            return lowered, write_module(lowered.procedure)

    def build(self, module: Any, key: str) -> bytes:
        built = build_kernels(self.device, module.source, module.kernels, module.spare)
        return json.dumps([built, module.driver, [*module.steps]]).encode()

    def load(self, assumed: Assumptions, notes: list[Any], code: bytes) -> _Variant:
        built, driver, lines = json.loads(code)
        with self.shelter, self.device.lock, self.device.session([]):
            kernels = load_kernels(self.device, built)
        return _Variant(assumed, execute(driver, kernels)["run"], notes, lines)

    def timer(self, arrays: Sequence[np.ndarray]) -> Timer:
        from symcomp.backends.cuda.timer import timer

        return timer(self, arrays)

    def llvm(self) -> str:
        raise AttributeError("the cuda target has no llvm; asm holds its PTX")

    def asm(self) -> str:
        module = self.generate(self.USUAL)[1]
        return "\n".join(self.device.ptx(module.source, list(module.kernels)).values())
