"""Times a CUDA function by waiting for the device around each launch and library call."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from symcomp.backends.cuda.executor import CudaExecutor
from symcomp.backends.cuda.runtime.call import Call, Failure
from symcomp.backends.executor import Timer
from symcomp.loops.elements import Buffer

_TIMED = ("launch", "routine")


class _TimedCall:
    """Stands between a driver and its `Call`. `rows` has the part for each line of the driver."""

    def __init__(self, call: Call, rows: dict[int, int], laps: np.ndarray) -> None:
        self.call, self.rows, self.laps = call, rows, laps
        self.flag = call.device.view(call.device.empty((1,), "uint8"), "uint8", (1,))
        self.last = self.now()

    def now(self) -> float:
        self.call.device.download(self.flag)  # which comes after all the work so far
        return time.perf_counter()

    def lap(self, row: int, runs: int) -> None:
        now = self.now()
        self.laps[row] += now - self.last, runs
        self.last = now

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.call, name)

        def timed(*arguments: Any, **options: Any) -> None:
            self.lap(0, 0)
            method(*arguments, **options)
            self.lap(self.rows[sys._getframe(1).f_lineno], 1)

        return timed if name in _TIMED else method


def timer(executor: CudaExecutor, arrays: Sequence[np.ndarray]) -> Timer:
    device = executor.device
    with device.lock, device.session([]):
        arguments = [executor.upload(array) for array in (*executor.constants, *arrays)]

    def run() -> np.ndarray:
        laps = np.zeros((len(found) + 1, 2))
        with device.lock, device.session([]), np.errstate(all="ignore"):
            call = Call(device, arguments, executor.specification.options.fastmath)
            variant.driver(timed := _TimedCall(call, rows, laps), *executor.for_driver(arguments))
            timed.lap(0, 1)
            call.check_record()
        return laps

    variant = executor.variant(executor.USUAL)
    while True:
        module = executor.generate(variant.assumed)[1]
        steps = zip(variant.lines, module.steps.values(), strict=True)
        found = {line: step for line, step in steps if not isinstance(step, Buffer)}
        rows = {line: row for row, line in enumerate(found, 1)}
        try:
            run()
            break
        except Failure as failure:
            note, details = variant.notes[failure.check], failure.details
        if not isinstance(note, str):
            raise executor.error_for(note, details)
        variant = executor.next_variant(variant.assumed, arguments, note)
    return Timer(module, "the driver, on the host", [*found.values()], run)
