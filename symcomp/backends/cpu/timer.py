"""Compiles a copy of a CPU function whose driver reads the clock around each part."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from symcomp.backends.cpu.compiler.build import build
from symcomp.backends.cpu.compiler.short_calls import WORD
from symcomp.backends.cpu.executor import CpuExecutor
from symcomp.backends.cpu.runtime.load import load
from symcomp.backends.cpu.schedule.kernels import ChunkKernel
from symcomp.backends.cpu.schedule.lanes import ThreadedLanes
from symcomp.backends.cpu.source.drivers import DriverWriter
from symcomp.backends.cpu.support import call_native
from symcomp.backends.executor import CompiledExecutor, Timer
from symcomp.backends.source.names import Names
from symcomp.loops.assumptions import Assumptions
from symcomp.loops.elements import Buffer
from symcomp.loops.statements import (
    Call,
    External,
    Loop,
    Procedure,
    Statement,
    all_statements,
    procedures,
)


def _perf_counter_ns(builder: ir.IRBuilder) -> ir.Value:
    """Python's own clock, which every system has, and which needs no interpreter lock."""
    if sys.version_info < (3, 13):
        return call_native(builder, "_PyTime_GetPerfCounter", WORD, [])
    moment = cgutils.alloca_once(builder, WORD)
    call_native(builder, "PyTime_PerfCounterRaw", ir.IntType(32), [moment])
    return builder.load(moment)


@intrinsic
def lap(typing: Any, laps: Any, part: Any, runs: Any) -> Any:
    """Charge the nanoseconds since the last lap to a part. Row 0 of `laps` holds that moment."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        def word(pointer: ir.Value, k: int) -> ir.Value:
            return builder.gep(pointer, [WORD(k)])

        now = _perf_counter_ns(builder)
        row = builder.gep(args[0], [builder.mul(builder.add(args[1], WORD(1)), WORD(2))])
        for k, more in enumerate([builder.sub(now, builder.load(args[0])), args[2]]):
            builder.store(builder.add(builder.load(word(row, k)), more), word(row, k))
        builder.store(now, args[0])

    return types.void(laps, types.int64, types.int64), emit


class _TimingWriter(DriverWriter):
    """A loop is charged only for what its timed parts leave. Part 0 is the driver itself."""

    def __init__(self, names: Names, main: Procedure) -> None:
        super().__init__(names, main)
        self.rows = {statement: k for k, statement in enumerate(_timed(main), 1)}
        self.current = 0
        names.given[laps := Buffer("int64", (len(self.rows) + 2, 2))] = "laps"
        for each in procedures(main):
            each.arguments, each.definition = [*each.arguments, laps], each  # with its own rows
        for call in (s for s in all_statements(main) if isinstance(s, Call)):
            call.arguments = [*call.arguments, laps]

    def steps(self, block: Sequence[Statement]) -> None:
        self.line("lap(laps, -1, 0)")
        self.block(block)
        self.line("lap(laps, 0, 1)")

    def statement(self, statement: Statement) -> None:
        if statement not in self.rows:
            super().statement(statement)
            return
        outer, self.current = self.current, self.rows[statement]
        self.line(f"lap(laps, {outer}, 0)")
        super().statement(statement)
        self.line(f"lap(laps, {self.current}, 1)")
        self.current = outer


def _timed(main: Procedure) -> list[Statement]:
    """Lanes are timed as a whole, since their threads would share the clock."""
    lanes = (s for s in all_statements(main) if isinstance(s, ThreadedLanes))
    calls = (s for loop in lanes for s in loop.body if isinstance(s, Call))
    inside = {s for call in calls for s in all_statements(call.procedure)}
    parts = (s for s in all_statements(main) if isinstance(s, ChunkKernel | External | Loop))
    return [s for s in parts if s not in inside]


class _TimedExecutor(CompiledExecutor):
    """Its variants take the arguments of the real ones, and give a `Timer` for them."""

    def __init__(self, real: CpuExecutor) -> None:
        vars(self).update(vars(real))
        self.real, self.variants = real, {}

    def compile(self, assumed: Assumptions) -> _Variant:
        return _Variant(self, assumed)


class _Variant:
    def __init__(self, executor: _TimedExecutor, assumed: Assumptions) -> None:
        self.executor, self.assumed = executor, assumed
        real = executor.real
        self.lowered, self.module = real.generate(
            assumed, writer_class=_TimingWriter, reserved=["lap", "laps"]
        )
        self.timed = _timed(self.lowered.procedure)
        inputs = (*real.signature.inputs, ("int64", (len(self.timed) + 2, 2)))
        source = f"from {__name__} import lap\n{self.module.source}"
        signature = real.signature._replace(inputs=inputs)
        self.entry = load(build(source, signature, uuid.uuid4().hex, self.module.arrays), self)

    def __call__(self, *arguments: np.ndarray) -> Timer:
        def laps() -> np.ndarray:
            return np.zeros((len(self.timed) + 2, 2), "int64")

        def run() -> np.ndarray:
            self.entry(*arguments, taken := laps())
            return taken[1:] * (1e-9, 1)

        answer = self.entry(*arguments, laps())
        if isinstance(answer, Timer):  # another variant's
            return answer
        return Timer(self.module, "scalar code, checks and memory", self.timed, run)

    def convert(self, *args: Any, **kwargs: Any) -> Any:
        raise AssertionError("the arguments have been converted already")

    def failed(self, check: int, details: tuple[int, ...], args: tuple[Any, ...]) -> Timer:
        executor = self.executor
        if isinstance(note := executor.note_for(self.module.checks[check]), str):
            return executor.next_variant(self.assumed, args[:-1], note)(*args[:-1])
        raise executor.error_for(note, details)

    def out_of_memory(self, array: int, details: tuple[int, ...]) -> MemoryError:
        return self.executor.real.allocation_error(self.lowered, self.module, array, details)


def timer(executor: CpuExecutor, arrays: Sequence[np.ndarray]) -> Timer:
    return _TimedExecutor(executor).variant(executor.USUAL)(*executor.constants, *arrays)
