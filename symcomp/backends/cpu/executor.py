"""The "cpu" target: generated Numba code, cached as machine code and called natively."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.backends.cpu.row_updates import with_row_updates
from symcomp.backends.cpu.runtime import machine
from symcomp.backends.cpu.runtime.artifact import Artifact
from symcomp.backends.cpu.runtime.load import load
from symcomp.backends.cpu.runtime.signature import Signature
from symcomp.backends.cpu.sparse_checks import with_checks_in_products
from symcomp.backends.cpu.status import THREAD_ROOM
from symcomp.backends.executor import CompiledExecutor, Timer
from symcomp.backends.specification import Specification
from symcomp.graph import forking
from symcomp.graph.containers import is_flat_list
from symcomp.graph.gpu_arrays import on_host
from symcomp.graph.state import Rows
from symcomp.loops.assumptions import Assumptions
from symcomp.ops.user_functions import Handle
from symcomp.tensor.arguments import check_shape
from symcomp.tensor.variable import Variable


class CpuExecutor(CompiledExecutor):
    def __init__(self, specification: Specification, in_place: bool = True) -> None:
        in_place &= not specification.options.check_nan  # which looks at whole results
        program, tables = with_row_updates(specification) if in_place else (None, {})
        super().__init__(specification, with_checks_in_products(program or specification.program))
        # For each update by rows, its position among the results and its array's among the shared.
        self.row_updates = [(k, specification.shared.index(table)) for k, table in tables.items()]
        stateless = not self.states and not specification.updates
        is_plain = stateless and not specification.options.check_nan
        is_direct = is_plain and (specification.layout == 0 or is_flat_list(specification.layout))
        self.signature = Signature(
            tuple((leaf.dtype, Variable(leaf).type.shape) for leaf in self.leaves),
            len(self.program.values),
            single=is_direct and specification.layout == 0,
        )
        self.facts = self.signature.single, machine.processor()
        self.entry = self.variant(self.USUAL)
        # Where nothing has to happen around a call, it goes straight to native code.
        self.direct = None
        if is_direct:
            self.direct = (
                functools.partial(self.entry, *self.constants) if self.constants else self.entry
            )

    def run(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """The outputs, then the new values of the shared variables."""
        shared = [state.value for state in self.states]  # one on a device takes the slow path
        results = self.entry(*self.constants, *self.binder.ordered(args, kwargs), *shared)
        for result, table in reversed(self.row_updates):
            values, places = results.pop(), results.pop()
            if results[result].shape != shared[table].shape:
                results[result] = Rows(shared[table], places, values)
        return results

    def handle(self, op: Handle) -> np.ndarray:
        with forking.lock:
            from symcomp.backends.cpu.routines.callbacks import entry_for
        entry = forking.sheltered(lambda: entry_for(op.function))
        return np.array([id(op.function), entry], "uint64")

    @functools.cached_property
    def entrance(self) -> Any:
        """The way in for other native code."""
        from symcomp.backends.cpu.runtime.foreign import Entrance

        # If two threads get here, the record that the first is using must not be replaced.
        return vars(self).setdefault("entrance", Entrance(self))

    def generate(self, assumed: Assumptions, **how: Any) -> tuple[Any, Any]:
        # Ctrl-C can leave Python's import lock held if it comes while another thread imports.
        with forking.lock:
            from symcomp.backends.cpu.passes import PASSES
            from symcomp.backends.cpu.routines.rules import EARLY_RULES, TARGET_RULES
            from symcomp.backends.cpu.source.module import write_module

            lowered = self.lowered(
                assumed,
                TARGET_RULES,
                EARLY_RULES,
                passes=PASSES,
                masked_loads=machine.has_masked_loads(),
                grouping=True,
            )
            return lowered, write_module(lowered.procedure, self, **how)

    def build(self, module: Any, key: str) -> bytes:
        return _compiler().build(module.source, self.signature, key, module.arrays).to_bytes()

    def load(self, assumed: Assumptions, notes: list[Any], code: bytes) -> Any:
        return load(Artifact.from_bytes(code), _SlowPath(self, assumed, notes))

    def timer(self, arrays: Sequence[np.ndarray]) -> Timer:
        from symcomp.backends.cpu.timer import timer

        return timer(self, arrays)

    def llvm(self) -> str:
        module = self.generate(self.USUAL)[1]
        return forking.sheltered(
            lambda: _compiler().llvm_ir(module.source, self.signature, module.arrays)
        )

    def asm(self) -> str:
        module = self.generate(self.USUAL)[1]
        return forking.sheltered(
            lambda: _compiler().assembly(module.source, self.signature, module.arrays)
        )

    def allocation_error(
        self, lowered: Any, module: Any, array: int, details: Sequence[int]
    ) -> MemoryError:
        """Words what the runtime has recorded. See `leave_if_null` in the translator."""
        buffer = [*module.arrays.values()][max(array, ~array)]
        if array < 0:
            size = details[0] * details[1] or THREAD_ROOM  # whose refusal leaves no details
            return self.memory_error(lowered, buffer, size, is_workspace=True)
        if (rank := len(buffer.shape)) > len(details):
            return self.memory_error(lowered, buffer, math.prod(details))
        return self.memory_error(lowered, buffer, details[:rank])


def _compiler() -> Any:
    """It imports Numba, which only a cold cache needs."""
    from symcomp.backends.cpu.compiler import build

    return build


class _SlowPath:
    """What the native entry leaves to Python: unusual arguments, other variants and errors."""

    def __init__(self, executor: CpuExecutor, assumed: Assumptions, notes: list[Any]) -> None:
        self.executor, self.assumed, self.notes = executor, assumed, notes

    def convert(self, /, *args: Any, **kwargs: Any) -> Any:
        executor = self.executor
        end = len(args) - len(executor.states)
        arrays = executor.binder.arrays(args[len(executor.constants) : end], kwargs)
        shared = [*map(on_host, args[end:])]
        for node, value in zip(executor.specification.shared, shared):
            check_shape(value.shape, node, "a shared value")
        return executor.entry(*executor.constants, *arrays, *shared)

    def failed(self, check: int, details: tuple[int, ...], args: tuple[Any, ...]) -> Any:
        if isinstance(note := self.notes[check], str):
            return self.executor.next_variant(self.assumed, args, note)(*args)
        raise self.executor.error_for(note, details)

    def out_of_memory(self, array: int, details: tuple[int, ...]) -> MemoryError:
        return self.executor.allocation_error(*self.generated, array, details)

    @functools.cached_property
    def generated(self) -> tuple[Any, Any]:
        """Made again, since cached code knows no names and no lines."""
        return self.executor.generate(self.assumed)
